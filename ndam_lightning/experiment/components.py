"""Importing, checking and instantiating the classes that a run's config names with `_target_`.

Importing a module runs its code, and a stored run may come from anyone. A resumed run therefore imports only modules
that this user has named on a command line before, which `trust_components` records outside the run directory.
"""

import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins import CheckpointIO, ClusterEnvironment
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import LayerSync, Precision
from torch.optim.lr_scheduler import LRScheduler

from ndam_lightning.errors import ConfigError
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.support.components import Component
from ndam_lightning.support.directories import get_cache_directory
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.support.user_modules import import_user_modules

_TRAINER_BASE_CLASSES: dict[str, tuple[type, ...]] = {
    "callbacks": (Callback,),
    "logger": (Logger,),
    "plugins": (CheckpointIO, ClusterEnvironment, LayerSync, Precision),
}


def list_components(config: RunConfig) -> list[Component]:
    """Return every component of `config`. Raise `ConfigError` if one under `trainer` is malformed."""
    values = [config.adaptation.method, *dict(config).values(), *config.callbacks.values()]
    for name in _TRAINER_BASE_CLASSES:
        values += _parse_trainer_components(config, name)
    return [value for value in values if isinstance(value, Component)]


def import_components(config: RunConfig, config_directories: Sequence[str] = ()) -> None:
    """Append `config_directories` to `sys.path`, and import the classes of `config`, or raise `ConfigError`."""
    sys.path += [directory for directory in config_directories if directory not in sys.path]
    import_user_modules()
    for component in list_components(config):
        component.import_class()


def trust_components(config: RunConfig, config_directories: Sequence[str]) -> None:
    """Record that this user lets a resumed run import the classes of `config` from `config_directories`."""
    for component in list_components(config):
        path = _get_trust_path(component, config_directories)
        path.parent.mkdir(exist_ok=True)
        path.touch()


def resolve_stored_component(
    component: Component, stored_directories: Sequence[str], config_directories: Sequence[str]
) -> Sequence[str]:
    """Return the directories to add to `sys.path` for a `component` of a run that had `stored_directories`.

    Raises `ConfigError` unless its class is in the command line's `config_directories`, or was passed to
    `trust_components`, or is imported already.
    """
    module_name = component.target.rpartition(".")[0]
    if PathFinder.find_spec(module_name.partition(".")[0], config_directories):
        return ()
    if _get_trust_path(component, stored_directories).exists():
        return stored_directories
    import_user_modules()
    with suppress(ConfigError):
        component.get_class(object)
        return ()
    raise ConfigError(
        f"the run names the class {component.target}, and importing it would run its code; if you trust it, add "
        f"--config-dir with the directory of {module_name}, or run ndam --import {module_name} train"
    )


def check_components(config: RunConfig) -> None:
    """Raise `ConfigError` if the logger, optimizer or scheduler of `config` has the wrong class or arguments."""
    if isinstance(config.logger, Component):
        # A logger is not instantiated here, because that may contact its server.
        logger = add_logger_defaults(config.logger, Path(), "")
        try:
            inspect.signature(logger.get_class(Logger)).bind(**logger.options)
        except TypeError as error:
            raise ConfigError(f"cannot instantiate {logger.target}: {error}") from None
    if config.optimizer or config.scheduler:
        parameters = [torch.zeros(1, 1, requires_grad=True)]
        optimizer = config.optimizer and config.optimizer.instantiate(torch.optim.Optimizer, parameters)
        if config.scheduler:
            config.scheduler.instantiate(LRScheduler, optimizer or torch.optim.SGD(parameters))


def add_logger_defaults(logger: Component, log_directory: Path, stage_name: str) -> Component:
    """Return `logger` with `save_dir` and `name`, if its class has these parameters and the config omits them."""
    parameters = inspect.signature(logger.get_class(Logger)).parameters
    defaults = {"save_dir": str(log_directory), "name": stage_name}
    return logger.replace(**{name: defaults[name] for name in defaults.keys() & parameters - logger.options.keys()})


def create_trainer_options(config: RunConfig, run: RunDirectory) -> dict[str, Any]:
    """Return the keyword arguments of `Trainer`, with the callbacks, loggers and plugins instantiated.

    Raises `ConfigError` if one of them has the wrong class or arguments.
    """
    options = config.trainer.to_dict()
    for name, base_classes in _TRAINER_BASE_CLASSES.items():
        if components := _parse_trainer_components(config, name):
            with _prefix_errors(f"trainer.{name}"):
                options[name] = [component.instantiate(base_classes) for component in components]
    for name, component in config.callbacks.items():
        with _prefix_errors(f"callbacks.{name}"):
            options["callbacks"] = [*(options.get("callbacks") or ()), component.instantiate(Callback)]
    for callback in options.get("callbacks") or ():
        if isinstance(callback, ModelCheckpoint) and not callback.dirpath:
            # Lightning's default is the logger's directory, which for W&B is the working directory.
            callback.dirpath = str(run.path / "lightning" / "checkpoints")
        if isinstance(callback, LearningRateMonitor) and not options.get("logger", config.logger != "none"):
            raise ConfigError("the callback LearningRateMonitor needs a logger; set logger=csv, for example")
    return options


def _parse_trainer_components(config: RunConfig, name: str) -> list[Component]:
    """Parse `trainer.<name>`, which may be a flag, one component, or a list or mapping of components."""
    value = getattr(config.trainer, name, None)
    if value is None or (name == "logger" and isinstance(value, bool)):
        return []
    if isinstance(value, Mapping) and "_target_" not in value:
        value = list(value.values())
    with _prefix_errors(f"trainer.{name}"):
        return [Component.parse(item) for item in (value if isinstance(value, list) else [value])]


def _get_trust_path(component: Component, config_directories: Sequence[str]) -> Path:
    return get_cache_directory() / "trusted-classes" / compute_digest([component.target, *config_directories])


@contextmanager
def _prefix_errors(key: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{key}: {error}") from None
