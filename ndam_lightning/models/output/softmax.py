"""The softmax output layer, which is also the saved form of the layers that train with noise."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ndam_lightning.models.arithmetic import compute_logits, multiply_aligned, supports_fast_bfloat16
from ndam_lightning.models.base import (
    NPLM_INIT_RANGE,
    ContextEncoder,
    Initialization,
    NetworkSpec,
    Normalizer,
    OutputLayer,
    TrainingData,
    TrainingStep,
    create_parameter,
    create_table,
    select_units,
)
from ndam_lightning.settings import TrainingSettings

# Tiles of logits that stay in a CPU's cache, or that keep a GPU busy.
CPU_TILE_SIZE, GPU_TILE_SIZE = 1024, 16384
# Without it, a word that training never sees would never be drawn as noise, and would keep its initial probability.
_PSEUDO_COUNT = 0.5
_TAIL_SAMPLE_COUNT = 512
_MIN_BFLOAT16_HIDDEN_SIZE = 128


def compute_unigram(counts: Tensor, power: float = 1.0) -> Tensor:
    """Return the smoothed distribution of `counts`, raised to `power`."""
    smoothed = (counts.double() + _PSEUDO_COUNT) ** power
    return smoothed / smoothed.sum()


def compute_softmax_loss(logits: Tensor, words: Tensor, self_normalization: float) -> Tensor:
    """Equation 3, with Devlin's penalty on log Z: [batch, words], [batch] -> [batch]"""
    log_z = logits.logsumexp(1)
    return log_z - logits.gather(1, words[:, None])[:, 0] + self_normalization * log_z.square()


class TableLayer(OutputLayer):
    """The base of the built-in layers: a table of output vectors, and a bias for each row."""

    is_stateless = True
    supports_kept_units = True

    def __init__(self, hidden_size: int, row_count: int, init: Initialization, sparse: bool) -> None:
        super().__init__()
        self._init = init
        self.vectors = create_table(row_count, hidden_size, NPLM_INIT_RANGE if init else None, sparse)
        self.bias = create_parameter(row_count, init_range=None)
        self.bias.data.fill_(-math.log(row_count))

    @torch.no_grad()
    def initialize_bias(self, row_probabilities: Tensor, vocabulary_size: int) -> None:
        self.bias.copy_(row_probabilities.log())
        if self._init == "nplm":
            # NPLM starts every word at 1/V. Rarer words start lower here, because noise would seldom lower them.
            self.bias.clamp_(max=-math.log(vocabulary_size))


class SoftmaxLayer(TableLayer):
    """The exact softmax of equation 2. A subclass may replace `compute_loss`, and is saved as this class."""

    def __init__(
        self,
        hidden_size: int,
        vocabulary_size: int,
        self_normalization: float = 0.0,
        init: Initialization = "scaled",
        sparse: bool = False,
    ) -> None:
        super().__init__(hidden_size, vocabulary_size, init, sparse)
        self.self_normalization = self_normalization

    @classmethod
    def from_spec(cls, spec: NetworkSpec, encoder: ContextEncoder, **options: Any) -> Self:
        defaults: dict[str, Any] = {"self_normalization": spec.settings.self_normalization, "init": spec.init}
        return cls(encoder.output_size, spec.output_vocabulary_size, **defaults | options)

    @classmethod
    def needs_normalization(cls, settings: TrainingSettings) -> bool:
        return not settings.self_normalization

    def describe(self) -> dict[str, Any]:
        return {"output": "softmax"}

    def fit_statistics(self, data: TrainingData) -> None:
        self.initialize_bias(compute_unigram(data.count_outputs()), len(self.bias))

    def compute_loss(self, hidden: Tensor, words: Tensor, step: TrainingStep) -> Tensor:
        logits = multiply_aligned(hidden, select_units(self.vectors.weight, 1, step.kept_units)).float() + self.bias
        return compute_softmax_loss(logits, words, self.self_normalization)

    def compute_log_probs(self, hidden: Tensor, words: Tensor) -> Tensor:
        return self.evaluate_words(hidden, words)[0]

    def evaluate_words(self, hidden: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        log_z = self.compute_log_partition(hidden)
        return self.compute_scores(hidden, words) - log_z, log_z

    def compute_scores(self, hidden: Tensor, words: Tensor) -> Tensor:
        """Return the unnormalized score of one word for each example: [batch]"""
        return functional.embedding(words, self.vectors.weight).mul_(hidden).sum(1) + self.bias[words]

    @torch.no_grad()
    def compute_log_partition(self, hidden: Tensor) -> Tensor:
        """log Z of equation 4, without holding all logits in memory: [batch, hidden] -> [batch]"""
        tile_size = CPU_TILE_SIZE if hidden.is_cpu else GPU_TILE_SIZE
        tiles = list(zip(self.vectors.weight.split(tile_size), self.bias.split(tile_size), strict=True))
        tile_sums = hidden.new_empty(len(hidden), len(tiles))
        for block, block_sums in zip(hidden.split(tile_size), tile_sums.split(tile_size), strict=True):
            for index, (weight, bias) in enumerate(tiles):
                block_sums[:, index] = _log_sum_exp_in_place(compute_logits(block, weight, bias))
        return tile_sums.logsumexp(1)

    def create_scorer(self, normalizer: Normalizer) -> Callable[[Tensor, Tensor], Tensor]:
        """`none` assumes Z = 1, as decoders do. `sampled` sums the most likely words and estimates the rest of Z."""
        if normalizer == "none":
            return self.compute_scores
        sample = _sample_words(self) if normalizer == "sampled" else None
        return partial(_estimate_log_probs, self, sample) if sample else self.compute_log_probs

    @torch.no_grad()
    def shift_scores(self, offset: float) -> None:
        self.bias.add_(offset)

    def compute_output_vectors(self) -> Tensor:
        return self.vectors.weight

    @torch.no_grad()
    def merge_training_parameters(self) -> OutputLayer:
        merged = SoftmaxLayer(self.vectors.embedding_dim, len(self.bias), init=None)
        weights = {"vectors.weight": self.compute_output_vectors().detach(), "bias": self.bias.detach()}
        merged.load_state_dict(weights, assign=True)
        return merged


class _WordSample(NamedTuple):
    weight: Tensor  # [sample + 1, hidden]
    bias: Tensor  # [sample + 1], including the log of each word's importance weight
    column: Tensor  # [vocabulary]: each word's index in the sample, or -1


def _estimate_log_probs(layer: SoftmaxLayer, sample: _WordSample, hidden: Tensor, words: Tensor) -> Tensor:
    scores = layer.compute_scores(hidden, words)
    logits = compute_logits(hidden, sample.weight, sample.bias)
    # The scored word is often most of Z, so it counts exactly once, in the last column.
    logits.scatter_(1, sample.column[words, None] % len(sample.bias), -math.inf)
    logits[:, -1] = scores
    return scores - _log_sum_exp_in_place(logits)


@torch.no_grad()
def _sample_words(layer: SoftmaxLayer) -> _WordSample | None:
    """Return None if the vocabulary is too small for sampling to save time."""
    # The cumulative sum is deterministic only on a CPU.
    bias = layer.bias.cpu()
    head_size = 1024 if len(bias) <= 16384 else 2048
    if len(bias) <= head_size + _TAIL_SAMPLE_COUNT:
        return None
    # A word's bias is close to its log frequency, which makes it a good proposal distribution.
    ranked = bias.argsort(descending=True, stable=True)
    head, tail = ranked[:head_size], ranked[head_size:]
    proposal = bias[tail].double().softmax(0)
    quantiles = (torch.arange(_TAIL_SAMPLE_COUNT) + 0.5) / _TAIL_SAMPLE_COUNT
    drawn, counts = torch.searchsorted(proposal.cumsum(0), quantiles.double()).unique(return_counts=True)
    log_weights = (counts / (_TAIL_SAMPLE_COUNT * proposal[drawn])).log().float()

    words = torch.cat([head, tail[drawn]])
    column = torch.full_like(ranked, -1)
    column[words] = torch.arange(len(words))
    biases = torch.cat([bias[head], bias[tail[drawn]] + log_weights, bias.new_zeros(1)])
    weight = functional.pad(layer.vectors.weight[words], (0, 0, 0, 1))
    # Rounding to bfloat16 adds less error to the estimate of Z than sampling does. The scored word stays float32.
    if weight.is_cpu and weight.shape[1] >= _MIN_BFLOAT16_HIDDEN_SIZE and supports_fast_bfloat16("cpu"):
        weight = weight.bfloat16()
    return _WordSample(weight, biases.to(weight.device), column.to(weight.device))


def _log_sum_exp_in_place(logits: Tensor) -> Tensor:
    peaks = logits.amax(1, keepdim=True)
    return logits.sub_(peaks).exp_().sum(1).log_() + peaks[:, 0]
