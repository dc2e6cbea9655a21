"""Scoring n-grams with a frozen network."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ndam_lightning.models.base import Normalizer
from ndam_lightning.models.feed_forward import FeedForwardEncoder
from ndam_lightning.models.network import Mixture, Network
from ndam_lightning.models.output.softmax import CPU_TILE_SIZE, GPU_TILE_SIZE, SoftmaxLayer
from ndam_lightning.support.arrays import Array
lazy from ndam_lightning.models.scoring_kernel import compute_rectified_products

_FUSED_BATCH_SIZE = 8192
# Enough for every row at the paper's sizes. Only the rows in use take memory.
_TABLE_BYTES = 1 << 30


def create_scorer(network: Network | Mixture, normalizer: Normalizer = "exact") -> Callable[[Tensor], Tensor]:
    """Return a function from [n-grams, context size + 1] ids to their log-probabilities, on the CPU."""
    if isinstance(network, Network):
        return _Scorer(network.eval(), normalizer)
    scorers = [create_scorer(member, normalizer) for member in network.members]
    log_weights = network.weights.cpu().log()
    return lambda ngrams: (torch.stack([scorer(ngrams) for scorer in scorers], 1) + log_weights).logsumexp(1)


class _Scorer:
    def __init__(self, network: Network, normalizer: Normalizer) -> None:
        encoder = network.encoder
        self._output_layer = network.output_layer
        self._score_words = network.output_layer.create_scorer(normalizer)
        self._device = next(network.parameters()).device
        self._encode: Callable[[Tensor], Tensor] = encoder
        self._batch_size = CPU_TILE_SIZE if self._device.type == "cpu" else GPU_TILE_SIZE
        self._is_fused = False
        if self._device.type == "cpu" and type(encoder) is FeedForwardEncoder:
            self._encode = PremultipliedEncoder(encoder)
            is_one_rectifier_layer = not len(encoder.layers) and encoder.settings.activation == "rectifier"
            if normalizer == "none" and is_one_rectifier_layer and network.supports_decoder_scoring:
                self._is_fused = True
                self._batch_size = _FUSED_BATCH_SIZE

    @torch.no_grad()
    def __call__(self, ngrams: Tensor) -> Tensor:
        scores = torch.empty(len(ngrams), device=self._device)
        batches = ngrams.to(self._device).split(self._batch_size)
        for batch, batch_scores in zip(batches, scores.split(self._batch_size), strict=True):
            batch_scores.copy_(self._score_batch(batch))
        return scores.cpu()

    def _score_batch(self, ngrams: Tensor) -> Tensor:
        if self._is_fused:
            assert isinstance(self._encode, PremultipliedEncoder) and isinstance(self._output_layer, SoftmaxLayer)
            if (scores := self._encode.compute_fused_scores(ngrams, self._output_layer)) is not None:
                return scores
        return self._score_words(self._encode(ngrams[:, :-1]), ngrams[:, -1])


class PremultipliedEncoder:
    """Devlin's precomputed hidden layer: φ(x) as a sum of stored rows, one for each (position, word).

    Computing every row in advance takes gigabytes and seconds, and a text uses few of them. So a row is computed when
    it is first needed, and a full table is cleared.
    """

    def __init__(self, encoder: FeedForwardEncoder) -> None:
        self._encoder = encoder
        position_count, width, _ = encoder.projection.shape
        vocabulary_size = encoder.embeddings.num_embeddings
        self._key_offsets = np.arange(position_count) * vocabulary_size
        self._slots = np.full(position_count * vocabulary_size, -1, np.int32)
        row_count = min(_TABLE_BYTES // (4 * width), len(self._slots))
        # NumPy requests huge pages, which makes both filling and reading the table faster.
        self._table = torch.from_numpy(np.empty((row_count, width), np.float32))
        self._used_count = 0

    def __call__(self, context: Tensor) -> Tensor:
        """[batch, context size] ids -> [batch, hidden]"""
        slots = self._find_slots(context)
        if slots is None:
            return self._encoder.forward(context)
        return self._encoder.activate(functional.embedding_bag(torch.from_numpy(slots), self._table, mode="sum"))

    def compute_fused_scores(self, ngrams: Tensor, layer: SoftmaxLayer) -> Tensor | None:
        """Return unnormalized scores of one rectifier layer without storing φ(x), or None if the table is full."""
        slots = self._find_slots(ngrams[:, :-1])
        if slots is None:
            return None
        bias = self._encoder.projection_bias.detach().numpy()
        vectors = layer.vectors.weight.detach().numpy()
        words = ngrams[:, -1].contiguous()
        scratch = np.empty((2, len(bias)), np.float32)
        products = np.empty(len(ngrams), np.float32)
        source_width = self._encoder.settings.source_words
        compute_rectified_products(
            self._table.numpy(), slots, source_width, bias, vectors, words.numpy(), scratch, products
        )
        return torch.from_numpy(products) + layer.bias[words]

    def _find_slots(self, context: Tensor) -> Array | None:
        """Return each id's row in the table, or None if the table is full."""
        keys = context.numpy() + self._key_offsets
        slots: Array = self._slots[keys]
        missing_keys = np.unique(keys[slots < 0])
        if self._used_count + len(missing_keys) > len(self._table):
            self._slots.fill(-1)
            self._used_count = 0
            return None
        if len(missing_keys):
            self._compute_rows(missing_keys)
            slots = self._slots[keys]
        return slots

    def _compute_rows(self, keys: Array) -> None:
        sizes = np.diff(np.searchsorted(keys, self._key_offsets), append=len(keys)).tolist()
        embeddings = self._encoder.embeddings
        vectors = embeddings(torch.from_numpy(keys % embeddings.num_embeddings)).split(sizes)
        rows = self._table[self._used_count : self._used_count + len(keys)].split(sizes)
        for position_vectors, weight, position_rows in zip(vectors, self._encoder.projection, rows, strict=True):
            torch.mm(position_vectors, weight.T, out=position_rows)
        self._slots[keys] = np.arange(self._used_count, self._used_count + len(keys))
        self._used_count += len(keys)
