"""Where a job's metrics go: one W&B run, or a Lightning logger for each stage. No corpus text is logged."""

import logging
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger
lazy import wandb

from ndam_lightning.adaptation.stage import STUDENT
from ndam_lightning.experiment.components import add_logger_defaults
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.support.components import Component
from ndam_lightning.support.files import read_json, write_json
from ndam_lightning.support.settings import flatten_mapping

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 30
_CSV_LOGGER = Component(target="pytorch_lightning.loggers.CSVLogger")


class Tracker(NamedTuple):
    """The logging functions of one job. The defaults log nothing."""

    create_logger: Callable[[str], Logger | None] = lambda stage_name: None
    """Returns a new Lightning logger for the training stage of that name."""
    log_metrics: Callable[[Mapping[str, Any]], None] = lambda metrics: None
    """Logs nested metrics that describe the whole run."""


class _StepCountingLogger(WandbLogger):
    """Appends a byte to `step_path` for each W&B step, so that the count is cheap to keep and survives SIGKILL."""

    def __init__(self, run: wandb.Run, prefix: str, step_path: Path) -> None:
        super().__init__(experiment=run, prefix=prefix)
        self._step_path = step_path

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with self._step_path.open("ab") as file:
            file.write(b".")
        super().log_metrics(metrics, step)


@contextmanager
def open_tracker(
    config: RunConfig, run: RunDirectory, label: str = "", is_global_zero: bool = True
) -> Iterator[Tracker]:
    """Open the logger that `config.logger` selects, on rank 0 only. A W&B run is named `config.name` and `label`."""
    if config.logger == "none":
        yield Tracker()
    elif not is_global_zero:
        # Callbacks such as LearningRateMonitor require a logger on every rank.
        yield Tracker(lambda stage_name: DummyLogger())
    elif config.logger == "wandb":
        with _open_wandb_run(config, run, label) as wandb_run:
            yield _create_wandb_tracker(wandb_run, run.path / "wandb.steps")
    else:
        with _open_lightning_tracker(_CSV_LOGGER if config.logger == "csv" else config.logger, run) as tracker:
            yield tracker


@contextmanager
def _open_lightning_tracker(component: Component, run: RunDirectory) -> Iterator[Tracker]:
    def create_logger(stage_name: str) -> Logger:
        return cast(Logger, add_logger_defaults(component, run.path / "logs", stage_name).instantiate(Logger))

    results: dict[str, Any] = {}
    yield Tracker(create_logger, results.update)
    logger = create_logger("results")
    logger.log_metrics(
        {key: value for key, value in _flatten_scalars(results).items() if isinstance(value, int | float)}
    )
    logger.finalize("success")


def _create_wandb_tracker(wandb_run: wandb.Run, step_path: Path) -> Tracker:
    if step_path.exists() and wandb_run.offline:
        # An offline run has no server that knows its last step.
        wandb_run.log({}, step=step_path.stat().st_size, commit=False)
    return Tracker(
        lambda stage_name: _StepCountingLogger(wandb_run, "" if stage_name == STUDENT else stage_name, step_path),
        lambda metrics: _StepCountingLogger(wandb_run, "", step_path).log_metrics(_flatten_scalars(metrics)),
    )


@contextmanager
def _open_wandb_run(config: RunConfig, run: RunDirectory, label: str) -> Iterator[wandb.Run]:
    # W&B's own telemetry includes exception messages, which can quote the corpus.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    global_settings = wandb.setup(wandb.Settings(silent=True)).settings
    original_mode = mode = global_settings.mode
    if mode == "online" and not wandb.login(prompt=False, verify=False):
        mode = "offline"
    try:
        try:
            wandb_run = _init_wandb_run(config, run, label, mode)
        except wandb.Error as error:
            if mode != "online":
                raise
            log.warning("W&B did not accept the run (%s).", error)
            wandb_run = _init_wandb_run(config, run, label, mode := "offline")
        if mode == "online":
            log.info("W&B run: %s", wandb_run.url)
        elif mode != "disabled":
            pattern = f"{shlex.quote(str(run.path))}/wandb/offline-*"
            log.info("W&B is logging offline. To upload later: wandb login && wandb sync %s", pattern)
        exit_code = 1
        try:
            yield wandb_run
            exit_code = 0
        finally:
            wandb_run.finish(exit_code)
    finally:
        global_settings.mode = original_mode


def _init_wandb_run(config: RunConfig, run: RunDirectory, label: str, mode: Any) -> wandb.Run:
    identity_path = run.path / "wandb.json"
    identity = {"id": os.urandom(6).hex(), "name": f"{config.name} {label or run.path.name}"}
    if identity_path.exists():
        identity |= read_json(identity_path)
    write_json(identity_path, identity)
    # Telemetry obeys the process-wide mode, and not that of the run.
    wandb.setup(wandb.Settings(mode=mode))
    return wandb.init(
        project=config.wandb.project or os.environ.get("WANDB_PROJECT") or "ndam-lightning",
        entity=config.wandb.entity,
        group=config.wandb.group,
        tags=config.wandb.tags or None,
        name=identity["name"],
        id=identity["id"],
        dir=run.path,
        config=config.to_dict(),
        mode=mode,
        resume="allow",
        reinit="create_new",
        # Error messages can quote the corpus, so the console is not captured.
        settings=wandb.Settings(
            console="off", save_code=False, disable_git=True, silent=True, init_timeout=_CONNECT_TIMEOUT_SECONDS
        ),
    )


def _flatten_scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flatten_mapping(values, "/").items() if not isinstance(value, list)}
