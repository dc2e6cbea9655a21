"""The typed settings of a network and of its training."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from ndam_lightning.errors import ConfigError
from ndam_lightning.support.components import Component
from ndam_lightning.support.settings import PathText, Settings

TEACHER_ROLES = ("in_domain", "out_domain")
_REFERENCE_BATCH_SIZE = 1024
# For each batch size, the minimum steps per epoch. With only 2,000, doubling the batch cost 4% of perplexity.
_MIN_STEPS_PER_EPOCH = {256: 0, 512: 1024, 1024: 1024, 2048: 8192, 4096: 8192, 8192: 8192, 16384: 8192}

_FINE_TUNING_KEYS = ("adaptation.epochs", "adaptation.rate", "adaptation.layers")
KEYS_BY_VARIANT: dict[str, dict[str, tuple[str, ...]]] = {
    "adaptation.method": {
        **dict.fromkeys(["none", "mixture", "tag"], ()),
        **dict.fromkeys(["ndam_v1", "ndam_v2"], ("adaptation.lam", "teacher")),
        "finetune": (*_FINE_TUNING_KEYS, "adaptation.general"),
        "fusion": _FINE_TUNING_KEYS,
    },
    "output": {"nce": ("noise",), "sampled": ("noise",), "softmax": (), "soul": ("soul",)},
}
"""For each built-in method and output layer, the settings that it reads and that some of its alternatives ignore."""

type NameOrComponent[Name] = Annotated[
    Annotated[Name, Tag("")] | Annotated[Component, Tag("class")],
    Discriminator(lambda value: "class" if isinstance(value, dict | Component) else ""),
]
# An unset component is left out of `to_dict()`, and so out of cache keys.
OptionalComponent = Annotated[Component | None, Field(exclude_if=lambda value: value is None)]


class ModelSettings(Settings):
    """The sizes of a joint model. The defaults are those of Joty et al."""

    source_words: int = Field(9, ge=0, le=101)
    """The width of the source window, an odd number. It is centred on the affiliated word. 0 gives a language model."""
    history: int = Field(4, ge=0, le=100)
    """The number of target words before the predicted one. The paper's "5 words" include the predicted word."""
    source_vocabulary: int = Field(20_000, ge=5)
    """The maximum size of the source vocabulary, including its markers."""
    target_vocabulary: int = Field(40_000, ge=5)
    """The maximum size of the target vocabulary, including its markers."""
    min_count: PositiveInt = 2
    """Rarer words become `<unk>`, so that it is trained even if all words would fit in the vocabulary."""
    embedding: PositiveInt = 150
    """The size of a word embedding."""
    hidden: tuple[PositiveInt, ...] = Field((750,), min_length=1)
    """The size of each hidden layer: `[750]` is one layer and `[512,256]` is two."""
    activation: Literal["rectifier", "tanh", "hardtanh", "identity"] = "rectifier"
    """The activation function of the hidden layers."""

    @property
    def context_size(self) -> int:
        return self.source_words + self.history

    @field_validator("hidden", mode="before")
    @classmethod
    def _wrap_single_size(cls, sizes: Any) -> Any:
        return [sizes] if isinstance(sizes, int) else sizes

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.source_words and self.source_words % 2 == 0:
            raise ValueError(f"source_words={self.source_words} has no centre; use an odd number")
        if not self.context_size:
            raise ValueError("source_words and history cannot both be 0")
        return self


class SoulSettings(Settings):
    """The output tree of `output=soul`."""

    short_list: int = Field(1024, ge=3)
    """The number of most frequent words, each of which is a class by itself."""
    classes: PositiveInt = 512
    """The number of classes that hold all other words."""
    branching: int = Field(32, ge=2)
    """The maximum number of children of a class, which determines the tree's depth."""


class Recipe(Settings):
    """How a network is optimized. The defaults are the `fast` recipe."""

    optimizer: Literal["adam", "sgd"] = "adam"
    """`adam` is Adam for the hidden layers and biases, with row-wise RMSprop for the embedding tables."""
    learning_rate: PositiveFloat = 0.002
    """The peak learning rate. With `adam`, it is that of the hidden layers at batch size 1024."""
    table_learning_rate: PositiveFloat = 0.03
    """With `adam`, the peak learning rate of the embedding tables at batch size 1024."""
    weight_decay: NonNegativeFloat = 0.1
    """With `adam`, as in AdamW. A row of an embedding table decays only when it is updated."""
    schedule: Literal["linear", "halving"] = "linear"
    """`linear` warms up and then decays to 0. `halving` halves the learning rate whenever dev perplexity rises."""
    warmup: float = Field(0.02, ge=0, lt=1)
    """The fraction of the steps over which the `linear` schedule rises."""
    epochs: PositiveInt = 6
    """The maximum number of epochs."""
    patience: PositiveInt | None = 3
    """Training stops after this many validations without a lower dev perplexity."""
    batch_size: PositiveInt | None = None
    """N-grams per step, summed over all devices. By default it grows with the corpus."""
    noise_samples: PositiveInt = 100
    """The number of noise words for each n-gram."""
    noise_groups: PositiveInt = 8
    """A batch is split into this many groups, and the examples of a group share their noise words."""
    candidates: int = Field(6, ge=1, le=1000)
    """With `output=sampled`, this many of the source word's most frequent translations are always in the softmax."""
    tied: bool = False
    """Whether an output vector also includes a learned linear map of the word's embedding."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The fraction of the first hidden layer that is dropped for one example."""
    batch_dropout: float = Field(0.4, ge=0, lt=1)
    """The fraction of the first hidden layer that is dropped for a whole batch, which saves its arithmetic."""
    clip: PositiveFloat | None = 5.0
    """The limit on each value of the batch's mean gradient."""
    init: Literal["scaled", "nplm"] = "scaled"
    """`scaled` fits the initial weights to each layer's size. `nplm` draws them all from ±0.01."""

    def resolve_batch_size(self, ngram_count: int) -> Self:
        """Return a copy with a `batch_size`: if it is unset, the largest that leaves an epoch enough steps."""
        sizes = [size for size, steps in _MIN_STEPS_PER_EPOCH.items() if ngram_count >= size * steps]
        return self.replace(batch_size=self.batch_size or max(sizes))

    @property
    def effective_batch_size(self) -> int:
        return self.batch_size or _REFERENCE_BATCH_SIZE

    @property
    def peak_rates(self) -> tuple[float, float]:
        """The peak learning rates of the hidden layers and of the embedding tables."""
        if self.optimizer == "sgd":
            return self.learning_rate, self.learning_rate
        # The rates follow the square root of the batch size, up to a cap above which the rectifiers die.
        scale = math.sqrt(self.effective_batch_size / _REFERENCE_BATCH_SIZE)
        return self.learning_rate * min(scale, 1), self.table_learning_rate * min(scale, 2)


class Adaptation(Settings):
    """The adaptation method and its settings."""

    method: NameOrComponent[Literal["none", "ndam_v1", "ndam_v2", "finetune", "mixture", "fusion", "tag"]] = "none"
    """A built-in method, or the `_target_` of an `AdaptationMethod`."""
    lam: float = Field(0.5, ge=0, le=1)
    """λ of NDAM. With `lam=1` the teacher term is zero, and the loss equals that of the unadapted model."""
    epochs: PositiveInt = 2
    """For `finetune` and `fusion`, the number of epochs on in-domain text."""
    rate: PositiveFloat = 0.3
    """For `finetune` and `fusion`, the learning rates of those epochs as a fraction of the recipe's."""
    layers: Literal["all", "output"] = "all"
    """For `finetune` and `fusion`, the layers that those epochs train."""
    general: Literal["none", "tag"] = "none"
    """For `finetune`, the method that trains the general model."""


class Ensemble(Settings):
    """Several networks, each trained on a random part of the text, interpolated (Lavergne et al., section 4.2)."""

    members: int = Field(1, ge=1, le=100)
    """The number of networks."""
    share: float = Field(0.5, gt=0, le=1)
    """The fraction of each corpus that a member is trained on."""


class TeacherSettings(Settings):
    """The teachers θi and θo. They do not depend on λ, nor on the student's encoder, output layer or noise."""

    in_domain: PathText | None = None
    """The directory of a trained model to use as θi."""
    out_domain: PathText | None = None
    """The directory of a trained model to use as θo."""
    model: dict[str, Any] = Field(default_factory=dict)
    """The keys of `model` in which the teachers differ from the student."""
    recipe: dict[str, Any] = Field(default_factory=dict)
    """The keys of `recipe` in which the teachers differ from the student, as in `teacher.recipe.epochs=3`."""
    output: Literal["nce", "softmax"] = "nce"
    """The teachers' output layer."""
    noise: Literal["unigram", "uniform"] = "unigram"
    """The teachers' noise distribution."""
    unk_o: bool = True
    """Whether words that never occur in-domain (`<unk_o>`) differ from those pruned from its vocabulary (`<unk>`)."""
    exact: bool = False
    """Whether to score the corpus with the full softmax in float32, instead of an estimate."""

    @property
    def normalizer(self) -> Literal["exact", "sampled"]:
        return "exact" if self.exact else "sampled"


class TrainingSettings(Settings):
    """Everything that determines a trained model, apart from its data."""

    model: ModelSettings = Field(default_factory=ModelSettings)
    recipe: Recipe = Field(default_factory=Recipe)
    adaptation: Adaptation = Field(default_factory=Adaptation)
    teacher: TeacherSettings = Field(default_factory=TeacherSettings)
    ensemble: Ensemble = Field(default_factory=Ensemble)
    output: NameOrComponent[Literal["nce", "sampled", "softmax", "soul"]] = "nce"
    """A built-in output layer, or the `_target_` of an `OutputLayer`."""
    soul: SoulSettings = Field(default_factory=SoulSettings)
    noise: Literal["unigram", "uniform", "damped"] = "unigram"
    """The noise distribution of `output=nce` and `output=sampled`. `damped` is the unigram to the power 0.6."""
    self_normalization: NonNegativeFloat = 0.0
    """With `output=softmax` or `sampled`, Devlin's α: the loss gains α (log Z)²."""
    start_from: PathText | None = None
    """A model to train further. Its vocabularies and sizes replace `model`."""
    seed: NonNegativeInt = Field(1, lt=2**32)
    """Determines the initial weights, the order of the n-grams, the noise and the dropout."""
    encoder: OptionalComponent = None
    """The `_target_` of a `ContextEncoder`, which replaces the feed-forward encoder."""
    weighting: OptionalComponent = None
    """The `_target_` of an `InstanceWeighting`, which weights the student's losses."""
    optimizer: OptionalComponent = None
    """The `_target_` of a torch optimizer, which replaces the recipe's optimizer and clipping."""
    scheduler: OptionalComponent = None
    """The `_target_` of a torch learning rate scheduler, which replaces `recipe.schedule`."""

    def without_adaptation(self) -> TrainingSettings:
        """Return the settings of the models that a method builds on. Sweeps over its settings share those models."""
        return self.replace(adaptation=Adaptation(), teacher=TeacherSettings(), ensemble=Ensemble(), weighting=None)

    def for_teachers(self) -> TrainingSettings:
        """Return the settings that train the teachers."""
        recipe = self.recipe.replace(**_drop_unset(self.teacher.recipe))
        return TrainingSettings(
            model=self.model.replace(**_drop_unset(self.teacher.model)),
            recipe=recipe.replace(tied=recipe.tied and self.teacher.output == "nce"),
            output=self.teacher.output,
            noise=self.teacher.noise,
            seed=self.seed,
        )

    def import_components(self) -> None:
        """Import every class that a `_target_` names. Raise `ConfigError` if one does not exist."""
        for component in self.list_components():
            component.import_class()

    def list_components(self) -> list[Component]:
        return [value for value in (self.adaptation.method, *dict(self).values()) if isinstance(value, Component)]

    @model_validator(mode="after")
    def _check_teachers(self) -> Self:
        for name in ("model", "recipe"):
            try:
                getattr(self, name).replace(**_drop_unset(getattr(self.teacher, name)))
            except ConfigError as error:
                raise ValueError(f"teacher.{name}.{error}") from None
        return self


def _drop_unset(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
