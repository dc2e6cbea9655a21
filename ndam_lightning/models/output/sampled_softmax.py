"""A softmax whose normalizing constant is estimated from candidate translations and noise words."""

import math
from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ndam_lightning.models.base import ContextEncoder, NetworkSpec, TrainingData, TrainingStep
from ndam_lightning.models.output.nce import NoiseLayer
from ndam_lightning.models.output.softmax import compute_softmax_loss
from ndam_lightning.settings import TrainingSettings

NO_CANDIDATE = -1


class SampledSoftmaxLayer(NoiseLayer):
    """Equation 3 with an estimate of Z. Create it with `from_spec`.

    The true word and the most frequent translations of the affiliated source word count exactly once each, and the
    noise words stand for all other words.
    """

    candidates: Tensor  # [input vocabulary, recipe.candidates]

    @classmethod
    def from_spec(cls, spec: NetworkSpec, encoder: ContextEncoder, **options: Any) -> Self:
        layer = super().from_spec(spec, encoder, **options)
        shape = (spec.input_vocabulary_size, spec.settings.recipe.candidates)
        layer.register_buffer("candidates", torch.full(shape, NO_CANDIDATE))
        return layer

    @classmethod
    def get_fingerprint_parts(cls, settings: TrainingSettings) -> dict[str, str]:
        return {"candidates": f"{settings.recipe.candidates} candidates"}

    @property
    def _key_position(self) -> int:
        """The context position that selects the candidates: the affiliated source word, or else the previous word."""
        model = self.settings.model
        return model.source_words // 2 if model.source_words else model.context_size - 1

    def fit_statistics(self, data: TrainingData) -> None:
        super().fit_statistics(data)
        keys, words = torch.cat([ngrams[:, [self._key_position, -1]] for ngrams in data.sample_ngrams()]).T
        self.candidates.copy_(find_most_frequent_outputs(keys, words, *self.candidates.shape))

    def compute_loss(self, hidden: Tensor, words: Tensor, step: TrainingStep) -> Tensor:
        candidates = self.candidates[step.context[:, self._key_position]]
        exact_words = torch.cat([words[:, None], candidates], 1)
        scores, noise_log_odds = self.score_with_noise(hidden, exact_words.clamp(min=0), step)

        noise = step.samples["noise"].int()
        noise = noise.repeat(math.ceil(len(words) / len(noise)), 1)[: len(words)]
        is_counted = reduce(torch.logical_or, (noise == column for column in exact_words.int().split(1, 1)))
        is_redundant = (candidates == words[:, None]) | (candidates == NO_CANDIDATE)
        candidate_logits = scores[:, 1:].masked_fill(is_redundant, -math.inf)
        logits = torch.cat([scores[:, :1], candidate_logits, noise_log_odds.masked_fill(is_counted, -math.inf)], 1)
        return compute_softmax_loss(logits, torch.zeros_like(words), self.self_normalization)


def find_most_frequent_outputs(keys: Tensor, words: Tensor, key_count: int, count: int) -> Tensor:
    """Return [key_count, count]: the `words` that occur most often with each key, padded with `NO_CANDIDATE`."""
    pairs, frequencies = np.unique(keys.numpy() << 32 | words.numpy(), return_counts=True)
    pairs = pairs[np.lexsort((-frequencies, pairs >> 32))]
    ranks = np.arange(len(pairs)) - np.searchsorted(pairs >> 32, pairs >> 32)
    is_kept = ranks < count
    table = np.full((key_count, count), NO_CANDIDATE)
    table[pairs[is_kept] >> 32, ranks[is_kept]] = pairs[is_kept] & 0xFFFFFFFF
    return torch.from_numpy(table)
