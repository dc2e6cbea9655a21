"""A run's directory: its layout, and the checks that keep its config and its results consistent."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ndam_lightning.errors import InputError, NdamError
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.provenance import Composition, InputFile, Provenance, SettingChange, Stage
from ndam_lightning.support.files import (
    STAGING_SUFFIX,
    PathLike,
    expand_path,
    wrap_read_errors,
    write_directory_atomically,
    write_file_atomically,
)
from ndam_lightning.support.migrations import migrate_config, migrate_precision
from ndam_lightning.support.settings import describe_differences, find_differences, is_nested_key

EXECUTION_KEYS = (
    *("logger", "wandb", "cache_dir", "checkpoint_minutes", "resume"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy"),
    *("trainer.enable_progress_bar", "trainer.log_every_n_steps", "trainer.profiler"),
)
"""Settings that decide where a run executes and what it logs, but not its results."""


class RunDirectory:
    """The paths inside the run directory `path`, which need not exist yet."""

    def __init__(self, path: PathLike) -> None:
        self.path = expand_path(path).absolute()
        self.config_path = self.path / "config.yaml"
        self.provenance_path = self.path / "provenance.json"
        self.model_directory = self.path / "model"
        self.system_directory = self.path / "system"
        self.teacher_directory = self.path / "teachers"
        self.checkpoint_directory = self.path / "checkpoints"
        self.selection_plot_path = self.path / "selection.png"
        self.dev_translations_path = self.path / "translations" / "dev.json"
        self.metrics_path = self.path / "metrics.json"
        """Written last, so it marks a finished run."""
        self._lock_path = self.path / ".lock"

    def get_test_translations_path(self, split: str) -> Path:
        return self.dev_translations_path.with_name(f"test-{split}.json")

    def read_config(self) -> dict[str, Any]:
        """Return the migrated values of `config.yaml`. Raise `InputError` if it is missing or damaged."""
        return migrate_config(self._read_stored_config())

    def load_config(self) -> RunConfig:
        """Return the config with which the run continues. Raise `NdamError` if it is missing or invalid."""
        return RunConfig.parse(migrate_config(migrate_precision(self._read_stored_config())))

    def read_choices(self) -> dict[str, str]:
        """Return the option that Hydra chose for each config group, or an empty mapping if none were recorded."""
        return Provenance.load(self.provenance_path).composition.choices

    def has_config(self, config: RunConfig) -> bool:
        """Return whether the stored config equals `config`, apart from `EXECUTION_KEYS`."""
        return self.config_path.is_file() and not _compare_configs(self.load_config(), config)

    def has_final_results(self) -> bool:
        """Return whether a model, a system or metrics exist. The run's settings are fixed from then on."""
        return any(path.exists() for path in (self.model_directory, self.system_directory, self.metrics_path))

    def record_inputs(self, stage: Stage, inputs: Mapping[str, InputFile]) -> None:
        """Record the files that `stage` reads. Raise `InputError` if existing results were made from others."""
        provenance = Provenance.load(self.provenance_path)
        has_results = self.system_directory.exists() if stage == "system" else self._get_result_versions()
        if has_results:
            provenance.check_inputs(stage, inputs)
        provenance.inputs[stage] = dict(inputs)
        provenance.save(self.provenance_path)

    @contextmanager
    def reserve(self, config: RunConfig, composition: Composition) -> Iterator[None]:
        """Lock the directory for one job, and store `config` and `composition`.

        The previous files are restored if an `NdamError` is raised before the job has stored any result.
        Raise `InputError` if another job holds the lock, or if existing results do not belong to `config`.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock_path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another job is running in {self.path}") from None
        try:
            self._check_compatible(config)
            self._remove_staging_files()
            if self.metrics_path.exists():
                yield
            else:
                with self._store_config(config, composition):
                    yield
        finally:
            lock.release()

    def _read_stored_config(self) -> dict[str, Any]:
        if not self.config_path.is_file():
            problem = f"it has no {self.config_path.name}" if self.path.exists() else "there is no such directory"
            raise InputError(f"{self.path} is not the directory of a run: {problem}")
        with wrap_read_errors(self.config_path, yaml.YAMLError, TypeError):
            values = dict(yaml.safe_load(self.config_path.read_bytes()))
            if missing := {"name", "data", "model", "logger"} - values.keys():
                raise ValueError(f"it lacks {min(missing)}")
            return values | {group: dict(values.get(group, {})) for group in ("data", "translation", "trainer")}

    def _load_recorded_config(self) -> RunConfig | None:
        """Return the config of the latest job, whether or not `config.yaml` was edited since."""
        if values := Provenance.load(self.provenance_path).config:
            return RunConfig.parse(migrate_config(values))
        return self.load_config() if self.config_path.exists() else None

    def _check_compatible(self, config: RunConfig) -> None:
        is_resumed = bool(config.resume and self.path.samefile(config.resume))
        recorded = self._load_recorded_config()
        differences = _compare_configs(recorded, config) if recorded else {}
        is_same = bool(recorded) and not differences
        details = f" ({describe_differences(differences, 'that run', 'this job')})" if differences else ""
        if self.has_final_results() and differences and self.has_config(config):
            raise InputError(
                f"{self.config_path} was edited after the run's results were made{details}; "
                "undo the edit, and give the new value as an override after resume=RUN"
            )
        if (self.metrics_path.exists() and not is_resumed) or (self.has_final_results() and not is_same):
            raise InputError(
                f"{self.path} holds finished results, which are never overwritten{details}; choose another directory"
            )
        if not is_resumed and not is_same and self._get_result_versions():
            raise InputError(
                f"{self.path} holds an unfinished run with other settings{details}; "
                f"continue it with resume={self.path}, or choose another directory"
            )

    @contextmanager
    def _store_config(self, config: RunConfig, composition: Composition) -> Iterator[None]:
        original_files = {path: path.read_bytes() for path in (self.config_path, self.provenance_path) if path.exists()}
        is_fork = bool(config.resume and not self.path.samefile(config.resume) and not self._get_result_versions())
        origin = RunDirectory(config.resume) if config.resume and is_fork else self
        provenance = Provenance.load(origin.provenance_path)
        recorded = origin._load_recorded_config()
        if recorded and origin._list_checkpoints():
            provenance.setting_changes += [
                SettingChange(key=key, old=old, new=new)
                for key, (old, new) in _compare_configs(recorded, config).items()
                if not is_nested_key(key, ("name", "translation"))
            ]
        elif not self.has_final_results():
            provenance.setting_changes = []
        if is_fork:
            provenance.inputs.pop("system", None)
        if composition.choices or not config.resume:
            provenance.composition = composition
        provenance.config = config.replace(resume=None).to_dict()
        provenance.save(self.provenance_path)
        with write_file_atomically(self.config_path) as staging_path:
            text = yaml.safe_dump(provenance.config, allow_unicode=True, sort_keys=False)
            staging_path.write_text(text, encoding="utf-8")
        if is_fork and config.train_model:
            self._copy_checkpoints(origin)
        if config.selection.method == "none":
            self.selection_plot_path.unlink(missing_ok=True)
        result_versions = self._get_result_versions()
        try:
            yield
        except NdamError:
            # Overrides that were refused must not stay in the config, and those that made a result must.
            if result_versions == self._get_result_versions():
                if is_fork:
                    shutil.rmtree(self.checkpoint_directory, ignore_errors=True)
                self._restore_files(original_files)
            raise

    def _restore_files(self, original_files: Mapping[Path, bytes]) -> None:
        if original_files:
            self.provenance_path.unlink()
            for path, contents in original_files.items():
                with write_file_atomically(path) as staging_path:
                    staging_path.write_bytes(contents)
        elif set(self.path.iterdir()) <= (record_files := {self.config_path, self.provenance_path, self._lock_path}):
            # No stage has started, so reports need not list the run as unfinished.
            for path in record_files:
                path.unlink(missing_ok=True)

    def _list_checkpoints(self) -> list[Path]:
        """Return the checkpoints of the student or ensemble. Those of cached models are keyed by their input."""
        return [*self.checkpoint_directory.glob("student.ckpt"), *self.checkpoint_directory.glob("member_*.ckpt")]

    def _get_result_versions(self) -> dict[Path, tuple[int, int]]:
        paths = filter(
            Path.exists, [*self._list_checkpoints(), self.model_directory, self.system_directory, self.metrics_path]
        )
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}

    def _remove_staging_files(self) -> None:
        """Remove what a killed job was writing."""
        tag = "[0-9a-f]" * 8 + STAGING_SUFFIX
        for directory in (
            self.path,
            self.checkpoint_directory,
            self.teacher_directory,
            self.dev_translations_path.parent,
        ):
            for file in directory.glob(f".{tag}.*"):
                file.unlink()
            for subdirectory in directory.glob(f"*.{tag}"):
                shutil.rmtree(subdirectory)

    def _copy_checkpoints(self, origin: RunDirectory) -> None:
        shutil.rmtree(self.checkpoint_directory, ignore_errors=True)
        with write_directory_atomically(self.checkpoint_directory) as staging_directory:
            for checkpoint in origin.checkpoint_directory.glob("[!.]*.ckpt"):
                shutil.copyfile(checkpoint, staging_directory / checkpoint.name)


def _compare_configs(old: RunConfig, new: RunConfig) -> dict[str, tuple[Any, Any]]:
    differences = find_differences(old.to_dict(), new.to_dict())
    return {key: values for key, values in differences.items() if not is_nested_key(key, EXECUTION_KEYS)}
