"""Finds the finished runs under some directories, and reads their settings, metrics and translations."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from ndam_lightning.errors import InputError
from ndam_lightning.evaluation.sacrebleu_inputs import check_references
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.run_metrics import RunMetrics, validate_record
from ndam_lightning.experiment.translations import Translations
from ndam_lightning.support.files import PathLike, expand_path, wrap_read_errors
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.support.settings import flatten_mapping

DEV = "dev"
TEST_MEAN = "test mean"

type SkipReasons = dict[Path, str]


class ReportedConfig(BaseModel):
    """The settings that a report interprets. It only prints and compares the others, which may be of any release."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    train_model: bool = True
    adaptation: str = Field("none", alias="adaptation.method")
    weighting: str | None = None
    lam: FiniteFloat | None = Field(None, alias="adaptation.lam")
    selection: str = Field("none", alias="selection.method")
    source: str = Field(alias="data.source")
    target: str = Field(alias="data.target")
    in_domain: str = Field(alias="data.in_domain")
    use_in_domain: bool = Field(True, alias="data.use_in_domain")
    out_domains: frozenset[str] | None = Field(None, alias="data.out_domains")
    translator_domains: frozenset[str] | None = Field(None, alias="translation.out_domains")


class _ScoreOptions(BaseModel):
    lowercase: bool = False
    target_language: str = ""
    tokenized: bool = False


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    settings: dict[str, str]
    """The whole config, as `format_settings` returns it."""
    config: ReportedConfig
    choices: dict[str, str]
    """The option of each Hydra group. Runs of release 0.2 and of the Python API have none."""
    metrics: RunMetrics
    translations: dict[str, Translations]
    """By column. Empty unless the run stored the translations of every split."""

    @property
    def seeds(self) -> tuple[str | None, ...]:
        return self.settings.get("seed"), self.settings.get("data.seed")

    def get_scores(self, metric: str) -> dict[str, float]:
        """Return the values of `metric` by column. It is `perplexity`, or a `RunMetrics` field such as `bleu`."""
        if metric == "perplexity":
            return _map_to_columns(self.metrics.dev_perplexity, self.metrics.test_perplexity)
        test_scores = getattr(self.metrics, metric)
        scores = _map_to_columns(getattr(self.metrics, f"dev_{metric}", None), test_scores)
        return scores | {TEST_MEAN: fmean(test_scores.values())} if len(test_scores) > 1 else scores


def find_runs(directories: Iterable[PathLike]) -> tuple[list[Run], SkipReasons]:
    """Return each finished run under `directories` once, and the reasons for skipping unfinished or damaged ones.

    Raise `InputError` if one of `directories` is not a directory.
    """
    runs: list[Run] = []
    skipped: SkipReasons = {}
    visited: set[Path] = set()

    def record_error(error: OSError) -> None:
        skipped[Path(error.filename)] = str(error.strerror)

    with create_progress_bar("Reading runs", None, "run") as progress_bar:
        for root in map(expand_path, directories):
            if not root.is_dir():
                raise InputError(f"{root} is not a directory" if root.exists() else f"{root}: no such directory")
            for path, children, files in root.walk(on_error=record_error, follow_symlinks=True):
                children[:] = sorted(child for child in children if not child.startswith("."))
                if path.resolve() in visited:
                    children.clear()
                    continue
                visited.add(path.resolve())
                directory = RunDirectory(path)
                if directory.config_path.name in files or directory.metrics_path.name in files:
                    try:
                        config = directory.read_config()
                        # An invalid config.yaml may belong to a project that has runs in its subdirectories.
                        children.clear()
                        runs.append(_read_run(path, directory, config))
                    except InputError as error:
                        skipped[path] = " ".join(str(error).replace(f"{directory.path}{os.sep}", "").split())
                    progress_bar.update()
    return runs, skipped


def format_settings(config: Mapping[str, Any]) -> dict[str, str]:
    """Return `config` by dotted key, with each value in Hydra's override syntax."""
    return {key: _format_value(value) for key, value in _flatten_config(config).items()}


def _flatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten `config`. The `_target_` of a class becomes the value of its parent key, as a built-in name is."""
    values = flatten_mapping(config)
    return {key.removesuffix("._target_"): value for key, value in values.items() if not key.endswith("._partial_")}


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _read_run(path: Path, directory: RunDirectory, config: dict[str, Any]) -> Run:
    if not directory.metrics_path.exists():
        raise InputError(f"unfinished: it has no {directory.metrics_path.name}")
    reported_config = validate_record(ReportedConfig, _flatten_config(config), directory.config_path)
    metrics = RunMetrics.load(directory.metrics_path)
    if metrics.dev_perplexity is None and metrics.dev_bleu is None and not metrics.bleu:
        raise InputError(f"{directory.metrics_path} has neither perplexity nor BLEU")
    dev_path = None if metrics.dev_bleu is None else directory.dev_translations_path
    files = _map_to_columns(dev_path, {split: directory.get_test_translations_path(split) for split in metrics.bleu})
    is_complete = all(file.exists() for file in files.values())
    translations = {column: _read_translations(file) for column, file in files.items()} if is_complete else {}
    return Run(path, format_settings(config), reported_config, directory.read_choices(), metrics, translations)


def _read_translations(path: Path) -> Translations:
    stored = Translations.load(path)
    with wrap_read_errors(path, TypeError, InputError):
        check_references([stored.sources, *stored.references], len(stored.hypotheses))
        check_references(stored.references)
        # The runs of a sweep repeat most of their lines, so interning saves memory.
        texts = stored.sources, stored.hypotheses, *stored.references
        sources, hypotheses, *references = (list(map(sys.intern, lines)) for lines in texts)
    options = validate_record(_ScoreOptions, stored.options, path)
    return Translations(sources, hypotheses, references, options.model_dump())


def _map_to_columns[Value](dev: Value | None, tests: Mapping[str, Value]) -> dict[str, Value]:
    # The name of a test split may collide with that of a fixed column.
    columns = {f"{split} (test)" if split in (DEV, TEST_MEAN) else split: value for split, value in tests.items()}
    return columns if dev is None else {DEV: dev, **columns}
