"""The extension points of a network: `ContextEncoder` and `OutputLayer`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

from ndam_lightning.settings import TrainingSettings
from ndam_lightning.support.components import Component

type Initialization = Literal["scaled", "nplm"] | None
"""None leaves the parameters uninitialized, for weights that are about to be loaded."""
type Normalizer = Literal["exact", "sampled", "none"]

NPLM_INIT_RANGE = 0.01
# Marks a saved layer whose constructor arguments are unknown.
NEEDS_INSTANCE = "_needs_instance_"


class NetworkSpec(NamedTuple):
    """What the layers of a network are built from."""

    settings: TrainingSettings
    input_vocabulary_size: int
    output_vocabulary_size: int
    domain_count: int = 0
    """The number of domain tags, or 0 without tags."""
    init: Initialization = None


class SampleRequest(NamedTuple):
    """Asks a layer for the random numbers of `step_count` training steps. `generator` is on the layer's device."""

    generator: torch.Generator
    step_count: int
    global_batch_size: int
    local_slice: slice
    """This rank's examples within the global batch."""


class KeptUnits(NamedTuple):
    """The hidden units that a step computes: some of `block_count` equal blocks."""

    blocks: Tensor
    block_count: int

    def select(self, tensor: Tensor, dim: int) -> Tensor:
        """Return the part of dimension `dim` that belongs to the kept units."""
        blocks: Tensor = tensor.unflatten(dim, (self.block_count, -1))
        return blocks.index_select(dim, self.blocks).flatten(dim, dim + 1)

    def expand(self, values: Tensor) -> Tensor:
        """[batch, kept units] -> [batch, all units], with zeros for the others."""
        kept = values.unflatten(1, (len(self.blocks), -1))
        expanded: Tensor = kept.new_zeros(len(kept), self.block_count, kept.shape[2])
        return expanded.index_copy_(1, self.blocks, kept).flatten(1)


def select_units(tensor: Tensor, dim: int, kept_units: KeptUnits | None) -> Tensor:
    return tensor if kept_units is None else kept_units.select(tensor, dim)


class TrainingStep(NamedTuple):
    """The inputs of one training step that a layer may use."""

    context: Tensor
    """[batch, context size]: the input ids."""
    domains: Tensor | None
    """[batch]: the index of each example's corpus."""
    samples: Mapping[str, Tensor]
    """This step's part of what the layers' `draw_samples` returned."""
    kept_units: KeptUnits | None = None
    """For an output layer with `supports_kept_units`, the units that its `hidden` argument has."""


class TrainingData(Protocol):
    """The statistics of the training corpus that an output layer may use."""

    word_order: Sequence[int] | None
    """What the layer's `compute_word_order` returned."""

    def count_outputs(self) -> Tensor:
        """Return how often each output word is predicted."""

    def sample_ngrams(self) -> Iterator[Tensor]:
        """Yield a fixed sample of the n-grams, in blocks of [n-grams, context size + 1]."""


class Layer(nn.Module, ABC):
    """What encoders and output layers have in common."""

    is_stateless: ClassVar[bool] = False
    """Set this if the training step has fixed shapes, never reads a tensor's value on the host, and takes its random
    numbers only from `draw_samples`. The step can then be replayed as a CUDA graph."""
    options: Mapping[str, Any] | None = None
    """The keyword arguments from the config, which are saved with the model. None if no config built the layer."""

    def draw_samples(self, request: SampleRequest) -> dict[str, Tensor]:
        """Return named random tensors whose first dimension is `request.step_count`."""
        return {}

    def describe(self) -> dict[str, Any]:
        """Return the fields of `TrainingSettings` that rebuild this layer."""
        key = "encoder" if isinstance(self, ContextEncoder) else "output"
        return {
            key: Component.from_instance(self, dict({NEEDS_INSTANCE: True} if self.options is None else self.options))
        }


class ContextEncoder(Layer):
    """Maps context ids to a hidden vector. A subclass sets `output_size` and implements `forward`.

    The ids are the source window and then the target history, from one vocabulary for both languages. A class that a
    config names is called as `cls(vocabulary_size, context_size, **options)`, unless it overrides `from_spec`.
    """

    output_size: int
    """The size of the hidden vector."""

    @classmethod
    def from_spec(cls, spec: NetworkSpec, **options: Any) -> Self:
        return cls(spec.input_vocabulary_size, spec.settings.model.context_size, **options)

    @abstractmethod
    def forward(self, context: Tensor) -> Tensor:
        """[batch, context size] ids -> [batch, output_size]"""

    def encode_step(self, step: TrainingStep) -> tuple[Tensor, KeptUnits | None]:
        """Return the hidden vectors for training, and their units if they are not all."""
        return self(step.context), None

    def merge_training_parameters(self) -> ContextEncoder:
        """Return the encoder for inference, without the parameters that only training needs."""
        return self


class OutputLayer(Layer):
    """Maps a hidden vector to word probabilities. A subclass implements `compute_log_probs`.

    A class that a config names is called as `cls(hidden_size, vocabulary_size, **options)`, unless it overrides
    `from_spec`.
    """

    supports_kept_units: ClassVar[bool] = False
    """Whether `compute_loss` accepts a `hidden` that has only the units in `step.kept_units`."""
    supports_tying: ClassVar[bool] = False
    """Whether `from_spec` obeys `recipe.tied`."""
    needs_word_order: ClassVar[bool] = False
    """Whether `compute_word_order` must run before training."""

    @classmethod
    def from_spec(cls, spec: NetworkSpec, encoder: ContextEncoder, **options: Any) -> Self:
        return cls(encoder.output_size, spec.output_vocabulary_size, **options)

    @classmethod
    def needs_normalization(cls, settings: TrainingSettings) -> bool:
        """Whether scores with the normalizer `none` are meaningless after training with `settings`."""
        return False

    @classmethod
    def get_fingerprint_parts(cls, settings: TrainingSettings) -> dict[str, str]:
        """Return the values that must not change between a checkpoint and its resume."""
        return {}

    @classmethod
    def compute_word_order(cls, spec: NetworkSpec, pretrain: Callable[[], Sequence[Tensor]]) -> list[int]:
        """With `needs_word_order`, arrange the output words. `pretrain` returns trained tables of their vectors."""
        raise NotImplementedError

    @abstractmethod
    def compute_log_probs(self, hidden: Tensor, words: Tensor) -> Tensor:
        """Return the exact log-probability of each word: [batch, hidden], [batch] -> [batch]"""

    def compute_loss(self, hidden: Tensor, words: Tensor, step: TrainingStep) -> Tensor:
        """Return the training loss of each example: [batch, hidden], [batch] -> [batch]"""
        return -self.compute_log_probs(hidden, words)

    def evaluate_words(self, hidden: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """Return `compute_log_probs` and log Z, the log of the normalizing constant."""
        log_probs = self.compute_log_probs(hidden, words)
        return log_probs, torch.zeros_like(log_probs)

    def create_scorer(self, normalizer: Normalizer) -> Callable[[Tensor, Tensor], Tensor]:
        """Return a function like `compute_log_probs`, which may approximate unless `normalizer` is `exact`."""
        return self.compute_log_probs

    def fit_statistics(self, data: TrainingData) -> None:
        """Prepare for training on `data`."""

    def shift_scores(self, offset: float) -> None:
        """Add `offset` to every unnormalized score, which changes no probability."""

    def merge_training_parameters(self) -> OutputLayer:
        """Return the layer for inference, without the parameters that only training needs."""
        return self


def create_table(row_count: int, width: int, init_range: float | None, sparse: bool = True) -> nn.Embedding:
    """Return an embedding table drawn from ±`init_range`, or an uninitialized one."""
    weight = create_parameter(row_count, width, init_range=init_range)
    table: nn.Embedding = nn.Embedding.from_pretrained(weight.data, freeze=False, sparse=sparse)
    return table


def create_parameter(*shape: int, init_range: float | None) -> nn.Parameter:
    values = torch.empty(shape)
    return nn.Parameter(values if init_range is None else values.uniform_(-init_range, init_range))
