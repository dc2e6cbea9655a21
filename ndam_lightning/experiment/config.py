"""The typed config of a whole run."""

from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.selection.keep import Keep, parse_keep
from ndam_lightning.seq2seq.settings import Seq2SeqSettings
from ndam_lightning.settings import ModelSettings, NameOrComponent, TrainingSettings
from ndam_lightning.support.components import Component
from ndam_lightning.support.settings import PathText, Settings
from ndam_lightning.translation.settings import TranslationSettings


class TrainerSettings(Settings):
    """Arguments of Lightning's Trainer. Any other argument takes a plus, as in `+trainer.min_epochs=2`."""

    model_config = ConfigDict(extra="allow")

    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    """The kind of device. `auto` uses a GPU if there is one."""
    devices: PositiveInt | list[NonNegativeInt] | Literal["auto", -1] = "auto"
    """The number of processes per node, a list of GPU indices, or -1 for all GPUs. `auto` is one, except that it is
    all GPUs with `trainer.strategy=ddp`, and the launcher's count under torchrun or srun."""
    num_nodes: PositiveInt | None = None
    """The number of nodes. If it is set, it must equal the number that torchrun or srun started."""
    strategy: Literal["auto", "ddp"] = "auto"
    """Several processes always train with DDP. `ddp` also makes `trainer.devices=auto` use all GPUs."""
    precision: Literal["32-true", "bf16-mixed"] | None = None
    """The floating-point precision of training. By default it is the faster one for the device and the model."""
    max_epochs: PositiveInt | None = None
    """The student's maximum number of epochs, in place of `recipe.epochs`."""
    max_steps: PositiveInt | None = None
    """The student's maximum number of optimizer steps."""
    max_time: str | None = None
    """The student's maximum training time, as `DD:HH:MM:SS`."""
    limit_train_batches: int | float | None = Field(None, gt=0)
    """The number or fraction of the training batches in each of the student's epochs."""
    limit_val_batches: int | float | None = Field(None, ge=0)
    """The number or fraction of the dev batches in each of the student's validations."""
    val_check_interval: int | float | None = Field(None, gt=0)
    """The number of batches, or the fraction of an epoch, between the student's validations."""
    check_val_every_n_epoch: PositiveInt | None = None
    """The number of epochs between the student's validations."""
    accumulate_grad_batches: PositiveInt | None = None
    """The number of batches whose gradients are accumulated for each of the student's optimizer steps."""
    gradient_clip_val: NonNegativeFloat | None = None
    """The threshold at which Lightning clips the student's gradients."""
    gradient_clip_algorithm: Literal["norm", "value"] | None = None
    """Whether `trainer.gradient_clip_val` limits the gradient's norm or each of its values."""
    log_every_n_steps: PositiveInt = 50
    """The number of steps between two log entries of the training loss."""
    enable_progress_bar: bool = True
    """Whether to draw a progress bar on a terminal."""
    deterministic: bool | None = None
    """Whether PyTorch must use deterministic algorithms."""
    fast_dev_run: bool | int | None = None
    """Train and validate the student on this many batches only, to test a config."""
    profiler: Literal["simple", "advanced", "pytorch"] | None = None
    """The Lightning profiler that measures the student's training."""

    @field_validator("precision", mode="before")
    @classmethod
    def _expand_precision(cls, name: Any) -> Any:
        return {"32": "32-true", "bf16": "bf16-mixed"}.get(str(name), name)

    @field_validator("devices", mode="wrap")
    @classmethod
    def _validate_devices(cls, devices: Any, validate: Any) -> Any:
        """Report one error, instead of one for each member of the union. An empty list is invalid too."""
        try:
            return validate(devices or 0)
        except ValueError:
            raise ValueError(f"{devices} is not auto, -1, a count or a list of GPU indices") from None


class WandbSettings(Settings):
    """Where `logger=wandb` files a run."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    project: str | None = None
    """The W&B project. The default is `$WANDB_PROJECT`, or else `ndam-lightning`."""
    entity: str | None = None
    """The W&B user or team. The default is that of your login."""
    group: str | None = None
    """The W&B group. By default a sweep's jobs are grouped under the name of its directory."""
    tags: tuple[str, ...] = ()
    """The W&B run's tags."""


class SelectionSettings(Settings):
    """Which out-of-domain pairs a run trains on."""

    method: Literal["none", "mml", "nnjm", "perplexity"] = "none"
    """The method that ranks the out-of-domain pairs. `none` keeps them all."""
    keep: Keep = "auto"
    """A fraction such as 0.2, a number of pairs, or `auto`, which chooses the number on the dev set."""

    @field_validator("keep", mode="before")
    @classmethod
    def _parse_keep(cls, keep: Any) -> Keep:
        return parse_keep(keep)


class Seq2SeqModelSettings(Seq2SeqSettings, ModelSettings):
    """The `model` of a run with `model=seq2seq`. The sizes of `ModelSettings` are those of its joint teachers."""


class RunConfig(TrainingSettings):
    """Every setting of a run."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    model: SerializeAsAny[ModelSettings] = Field(default_factory=ModelSettings)
    """The sizes of the joint model. `model=seq2seq` adds the keys of a pretrained model."""
    name: str = "nnjm"
    """The run's name in W&B and in `metrics.json`."""
    train_model: bool = True
    """Whether to train a network. `model=none` sets it to false, so that the run only builds a translator."""
    data: DataSettings = Field(default_factory=DataSettings)
    """The corpora, and how they are tokenized and aligned."""
    selection: SelectionSettings = Field(default_factory=SelectionSettings)
    """The selection of out-of-domain pairs."""
    translation: TranslationSettings = Field(default_factory=TranslationSettings)
    """The translator that the run builds."""
    trainer: TrainerSettings = Field(default_factory=TrainerSettings)
    """The arguments of Lightning's Trainer."""
    callbacks: dict[str, Component] = Field(default_factory=dict)
    """Lightning callbacks for the student's training, each with its `_target_` under a name of your choice."""
    logger: NameOrComponent[Literal["wandb", "csv", "none"]] = "wandb"
    """A built-in logger, or the `_target_` of a Lightning logger, which is instantiated once for each stage."""
    wandb: WandbSettings = Field(default_factory=WandbSettings)
    """The settings of `logger=wandb`."""
    cache_dir: PathText | None = None
    """The cache directory. The default is `$NDAM_CACHE_DIR`, or else `~/.cache/ndam-lightning`."""
    checkpoint_minutes: NonNegativeFloat = 10.0
    """The number of minutes between two checkpoints within an epoch."""
    resume: PathText | None = None
    """The directory of a run to continue, with its stored settings and the overrides on this command line."""

    @property
    def training(self) -> TrainingSettings:
        values = {name: getattr(self, name) for name in TrainingSettings.model_fields}
        values["model"] = {name: getattr(self.model, name) for name in ModelSettings.model_fields}
        return TrainingSettings(**values)

    @property
    def seq2seq(self) -> Seq2SeqSettings | None:
        """The settings of the pretrained model, or None if the student is a joint model."""
        return self.model if isinstance(self.model, Seq2SeqSettings) else None

    @field_validator("model", mode="wrap")
    @classmethod
    def _parse_model(cls, model: Any, validate: Any) -> Any:
        """The key `pretrained`, which `model=seq2seq` adds, selects the class."""
        if isinstance(model, dict) and "pretrained" in model:
            return Seq2SeqModelSettings.model_validate(model)
        return validate(model)

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if not self.train_model and self.translation.method == "none":
            raise ValueError("model=none leaves nothing to do; add translation=ncode")
        return self

    @field_validator("logger", mode="before")
    @classmethod
    def _convert_null_logger(cls, logger: Any) -> Any:
        return logger or "none"

    @field_validator("callbacks", mode="before")
    @classmethod
    def _drop_null_callbacks(cls, callbacks: Any) -> Any:
        """A null removes a callback that another config file added."""
        if isinstance(callbacks, dict):
            return {name: callback for name, callback in callbacks.items() if callback is not None}
        return callbacks or {}
