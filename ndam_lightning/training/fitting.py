"""Training with a Trainer of our own: one network with `fit`, or a whole adaptation method with `adapt`."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning_fabric.plugins import CheckpointIO, ClusterEnvironment
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.loggers import Logger

from ndam_lightning.adaptation.method import StageTrainer
from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.adaptation.stage import STUDENT, Stage, Teacher
from ndam_lightning.adaptation.teachers import train_teachers
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.errors import ConfigError
from ndam_lightning.models.arithmetic import supports_fast_bfloat16
from ndam_lightning.models.model import Model
from ndam_lightning.settings import TrainingSettings
from ndam_lightning.support.distributed import DistributedContext
from ndam_lightning.training.checkpoints import Checkpointer, SafeCheckpointIO, compute_fingerprint
from ndam_lightning.training.datamodule import NDAMDataModule
from ndam_lightning.training.environment import ConnectedEnvironment
from ndam_lightning.training.module import NDAMModule
from ndam_lightning.training.monitor import Monitor

# The other options apply to the student only, so that they do not truncate a teacher that later runs reuse.
_SHARED_OPTIONS = (
    *("accelerator", "devices", "num_nodes", "strategy", "precision", "deterministic"),
    *("log_every_n_steps", "enable_progress_bar"),
)
# Per context position and batch. Below this, matrix products are too small a part of a CPU step to pay for the casts.
_MIN_BFLOAT16_MULTIPLICATIONS = 25_000_000
_TRIAL_VOCABULARY_SIZE = 1000


@dataclass(frozen=True)
class Runtime:
    """Where stages train and what they record. The default is this process, on a GPU if it has one."""

    distributed: DistributedContext = field(default_factory=DistributedContext)
    """The ranks that train together."""
    trainer_options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of `Trainer`. None means unset."""
    create_logger: Callable[[str], Logger | None] = lambda stage_name: None
    """Returns the Lightning logger for a stage's name."""
    checkpoint_directory: Path | None = None
    """Where each stage saves its checkpoint and resumes from. None disables both."""
    checkpoint_minutes: float = 10.0
    """The interval between checkpoints."""

    @property
    def device(self) -> torch.device:
        if self.trainer_options.get("accelerator") == "cpu" or not torch.cuda.is_available():
            return torch.device("cpu")
        devices = self.trainer_options.get("devices")
        local_rank = self.distributed.local_rank
        return torch.device("cuda", devices[local_rank] if isinstance(devices, list) else local_rank)

    def fit_stage(self, stage: Stage, name: str) -> Model:
        return fit(NDAMDataModule.from_stage(stage), self, name)

    def remove_checkpoints(self, name: str) -> None:
        if self.checkpoint_directory and self.distributed.is_global_zero:
            for path in self.checkpoint_directory.glob(f"{name}-*.ckpt"):
                path.unlink()


def create_stage_trainer(corpora: Corpora, settings: TrainingSettings, runtime: Runtime | None = None) -> StageTrainer:
    """Return the `StageTrainer` of a run. Raise `ConfigError` if `settings` do not suit `corpora` or `runtime`."""
    runtime = runtime or Runtime()
    settings.import_components()
    method = create_method(settings)
    options = runtime.trainer_options
    student_options = [name for name in options if options[name] is not None and name not in _SHARED_OPTIONS]
    if method.is_mixture and student_options:
        raise ConfigError(
            f"trainer.{student_options[0]} applies to one network, and this run has several; use recipe.epochs"
        )
    if settings.list_components():
        # A small trial module reports a wrong option before the teachers are trained.
        NDAMModule(settings, _TRIAL_VOCABULARY_SIZE, _TRIAL_VOCABULARY_SIZE).configure_optimizers()
    return StageTrainer(corpora, method, runtime)


def adapt(corpora: Corpora, settings: TrainingSettings, runtime: Runtime | None = None) -> Model:
    """Train every network that `settings` need on `corpora`, and return the adapted model."""
    return create_stage_trainer(corpora, settings, runtime).train_model()


def prepare_student(corpora: Corpora, settings: TrainingSettings, runtime: Runtime | None = None) -> NDAMDataModule:
    """Train the teachers, tree or starting model that `settings` need, and return the data of the last network."""
    stage_trainer = create_stage_trainer(corpora, settings, runtime)
    return NDAMDataModule.from_stage(stage_trainer.method.prepare_stage(stage_trainer.corpora, stage_trainer))


def prepare_teachers(corpora: Corpora, settings: TrainingSettings, runtime: Runtime | None = None) -> list[Teacher]:
    """Train or load the teachers that `settings` need (none, θi, or θi and θo), and score `corpora` with them."""
    settings.import_components()
    return train_teachers(corpora, settings, create_method(settings).teacher_count, runtime or Runtime())


def fit(data: NDAMDataModule, runtime: Runtime | None = None, stage_name: str = STUDENT) -> Model:
    """Train on `data`, from the stage's checkpoint if there is one, and return the model that was best on dev.

    Raises `ConfigError` for invalid Trainer options, and `TrainingError` if the loss is not finite.
    """
    runtime = runtime or Runtime()
    recipe = data.settings.recipe
    module = NDAMModule.for_data(data)
    shows_bar = runtime.trainer_options.get("enable_progress_bar", True)
    monitor = Monitor(stage_name.replace("_", " "), data.stage.ngram_count, recipe.effective_batch_size, shows_bar)
    callbacks: list[Callback] = [monitor]
    checkpoint_path = None
    if directory := runtime.checkpoint_directory:
        fingerprint = compute_fingerprint(data.stage)
        checkpointer = Checkpointer(
            directory, stage_name, data.settings, fingerprint, runtime.checkpoint_minutes, runtime.distributed
        )
        callbacks.append(checkpointer)
        checkpoint_path = checkpointer.find_resume_path()
    with suppress_lightning_output(runtime.distributed.is_global_zero):
        precision = choose_precision(runtime.device, data.settings)
        trainer = create_trainer(runtime, stage_name, recipe.epochs, callbacks, precision)
        batch_count = math.ceil(data.stage.ngram_count / recipe.effective_batch_size)
        run_trainer(trainer, module, data, batch_count, checkpoint_path)

    model = data.to_model(module.network)
    # `teacher` and `start_from` hold local paths, which do not belong in a model that may be distributed.
    settings = data.settings.model_dump(mode="json", exclude={"teacher", "start_from"})
    model.info = {"settings": settings, "ngrams_per_second": monitor.ngrams_per_second, "learning_curve": monitor.curve}
    return model


def run_trainer(
    trainer: Trainer, module: LightningModule, data: LightningDataModule, batch_count: int, checkpoint_path: Path | None
) -> None:
    """Call `trainer.fit` on epochs of `batch_count` batches. Raise `ConfigError` for invalid Trainer options."""
    interval = trainer.val_check_interval
    if isinstance(interval, int) and interval > batch_count:
        raise ConfigError(f"trainer.val_check_interval={interval}, but an epoch has only {batch_count} batches")
    try:
        trainer.fit(module, datamodule=data, ckpt_path=checkpoint_path, weights_only=True)
    except MisconfigurationException as error:
        raise ConfigError(f"trainer: {error}") from None


def choose_precision(device: torch.device, settings: TrainingSettings) -> str:
    """Return the faster of `bf16-mixed` and `32-true` for training with `settings` on `device`."""
    multiplications = settings.recipe.effective_batch_size * settings.model.embedding * settings.model.hidden[0]
    is_large = multiplications >= _MIN_BFLOAT16_MULTIPLICATIONS and not settings.encoder
    is_faster = (is_large or device.type != "cpu") and supports_fast_bfloat16(device.type)
    return "bf16-mixed" if is_faster else "32-true"


def create_trainer(
    runtime: Runtime,
    stage_name: str = STUDENT,
    epochs: int = 1,
    callbacks: Sequence[Callback] = (),
    precision: str = "32-true",
) -> Trainer:
    """Return a Trainer with `runtime.trainer_options`, which override the arguments. Raise `ConfigError` if invalid."""
    context = runtime.distributed
    options = {
        name: value
        for name, value in runtime.trainer_options.items()
        if value is not None and (stage_name == STUDENT or name in _SHARED_OPTIONS)
    }
    callbacks = [*callbacks, *_as_list(options.get("callbacks", []))]
    plugins = _as_list(options.get("plugins", []))
    default_plugins = {ClusterEnvironment: ConnectedEnvironment(context), CheckpointIO: SafeCheckpointIO()}
    plugins += [plugin for base, plugin in default_plugins.items() if not any(isinstance(p, base) for p in plugins)]
    defaults: dict[str, Any] = {
        "max_epochs": epochs,
        "precision": precision,
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "default_root_dir": runtime.checkpoint_directory and runtime.checkpoint_directory.parent / "lightning",
        "logger": "logger" not in options and (runtime.create_logger(stage_name) or False),
    }
    has_gpu_list = runtime.device.type == "cuda" and isinstance(options.get("devices"), list)
    resolved: dict[str, Any] = {
        "accelerator": runtime.device.type,
        "devices": options["devices"] if has_gpu_list else context.local_world_size,
        "num_nodes": context.world_size // context.local_world_size,
        "strategy": "ddp" if context.world_size > 1 else "auto",
        "plugins": plugins,
        "callbacks": callbacks,
        # `Monitor` draws the bar that `trainer.enable_progress_bar` controls.
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
    }
    try:
        return Trainer(**(defaults | options | resolved))
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise ConfigError(f"trainer: {error}") from None


@contextmanager
def suppress_lightning_output(is_global_zero: bool = True) -> Iterator[None]:
    """Hide Lightning's banners, which it repeats for every stage, and the log messages of all ranks but 0."""
    levels = {"pytorch_lightning": logging.WARNING, "lightning_fabric": logging.WARNING}
    if not is_global_zero:
        levels["ndam_lightning"] = logging.ERROR
    previous_levels = {name: logging.getLogger(name).level for name in levels}
    with warnings.catch_warnings():
        for message in ".*LeafSpec", ".*smaller than the logging interval", "The `srun` command is available":
            warnings.filterwarnings("ignore", message)
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        try:
            yield
        finally:
            for name, level in previous_levels.items():
                logging.getLogger(name).setLevel(level)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value]
