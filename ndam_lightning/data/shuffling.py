"""Shuffling without an index of all n-grams.

An epoch permutes the sentences of all corpora together, cuts that sequence into buffers of n-grams, and shuffles each
buffer. Every buffer is a fair sample of all domains, and memory does not grow with the number of n-grams.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ndam_lightning.data.windows import WindowReader, Windows
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges


def derive_seed(*numbers: int) -> int:
    """Return a seed that depends only on `numbers`, so that no generator state has to be saved or broadcast."""
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


class NgramSource(NamedTuple):
    reader: WindowReader
    teacher_scores: Sequence[Array] = ()
    """Each teacher's log-probability of every n-gram in the store."""


class ShuffleBuffer(NamedTuple):
    windows: Windows
    teacher_scores: Tensor  # float16 [n-grams, teachers]
    domains: Tensor  # int16 [n-grams]: the index of each n-gram's source

    @classmethod
    def concatenate(cls, buffers: Sequence[ShuffleBuffer]) -> ShuffleBuffer:
        windows, teacher_scores, domains = zip(*buffers, strict=True)
        return cls(Windows.concatenate(windows), torch.cat(teacher_scores), torch.cat(domains))

    def to(self, device: torch.device) -> ShuffleBuffer:
        windows = Windows(*(tensor.to(device) for tensor in self.windows))
        return ShuffleBuffer(windows, self.teacher_scores.to(device), self.domains.to(device))


class SentenceOrder:
    """The pairs in use of several corpora as one sequence, shuffled by `seed` or, for None, in stored order."""

    def __init__(self, sources: Sequence[NgramSource], seed: int | None) -> None:
        corpora = [source.reader.corpus for source in sources]
        rows = [corpus.rows for corpus in corpora]
        counts = np.concatenate([corpus.count_ngrams(part) for corpus, part in zip(corpora, rows, strict=True)])
        order = np.arange(len(counts)) if seed is None else np.random.default_rng(seed).permutation(len(counts))
        self._sources = sources
        self._source_indices = np.repeat(np.arange(len(rows), dtype=np.int32), list(map(len, rows)))[order]
        self._rows = np.concatenate(rows)[order]
        self._offsets = compute_offsets(counts[order])

    def read_buffer(self, start: int, stop: int) -> ShuffleBuffer:
        """Return the n-grams from `start` to `stop` of the sequence. A sentence may span two buffers."""
        first_sentence = np.searchsorted(self._offsets, start, "right") - 1
        sentences = np.arange(first_sentence, np.searchsorted(self._offsets[:-1], stop))
        parts = []
        for source_index in np.unique(self._source_indices[sentences]).tolist():
            reader, columns = self._sources[source_index]
            indices = sentences[self._source_indices[sentences] == source_index]
            # Sorted rows make the reads sequential.
            indices = indices[np.argsort(self._rows[indices])]
            rows = self._rows[indices]
            counts = reader.corpus.count_ngrams(rows)
            positions = concatenate_ranges(self._offsets[indices], counts)
            is_in_range = (positions >= start) & (positions < stop)
            scores = np.empty((is_in_range.sum(), len(columns)), np.float16)
            stored_indices = concatenate_ranges(reader.corpus.ngram_offsets[rows], counts)[is_in_range]
            for index, column in enumerate(columns):
                scores[:, index] = column[stored_indices]
            words, starts = reader.read_windows(rows)
            windows = Windows(words, starts[torch.from_numpy(is_in_range)])
            domains = torch.full((len(scores),), source_index, dtype=torch.int16)
            parts.append(ShuffleBuffer(windows, torch.from_numpy(scores), domains))
        return ShuffleBuffer.concatenate(parts)
