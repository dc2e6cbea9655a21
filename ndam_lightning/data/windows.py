"""Bilingual n-grams, cut from stored sentences when they are needed.

An n-gram is laid out as Moses does it: the source window, the history, then the predicted word. Target words keep
their ids, as inputs and as outputs, and source ids follow them.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ndam_lightning.corpus.vocabulary import END, Vocabulary
from ndam_lightning.data.padding import pad_sentences, pad_sources
from ndam_lightning.settings import ModelSettings
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges
from ndam_lightning.text.sentences import Bitext


class Vocabularies(NamedTuple):
    source: Vocabulary
    target: Vocabulary

    @property
    def input_size(self) -> int:
        return len(self.target) + len(self.source)

    @property
    def output_size(self) -> int:
        return len(self.target)


@dataclass(frozen=True, eq=False)
class AlignedCorpus:
    """Sentence pairs, the source position of each target word, and a mask of the pairs in use."""

    bitext: Bitext
    affiliation: Array
    mask: Array
    name: str = ""
    key: str = ""
    """A hash of `bitext` and `affiliation`, for the cache."""

    @classmethod
    def without_links(cls, bitext: Bitext) -> AlignedCorpus:
        """For a model with no source window."""
        return cls(bitext, np.zeros(len(bitext.target.ids), np.uint16), np.ones(bitext.pair_count, bool))

    @cached_property
    def ngram_offsets(self) -> Array:
        """Where each pair's n-grams start. A pair has one per target word, and one for `</s>`."""
        offsets: Array = self.bitext.target.offsets + np.arange(self.bitext.pair_count + 1)
        return offsets

    @property
    def rows(self) -> Array:
        return np.flatnonzero(self.mask)

    @property
    def ngram_count(self) -> int:
        return int(self.count_ngrams(self.rows).sum())

    def count_ngrams(self, rows: Array) -> Array:
        counts: Array = self.ngram_offsets[rows + 1] - self.ngram_offsets[rows]
        return counts

    def fingerprint(self) -> list[str]:
        """What identifies the n-grams in use."""
        return [self.key, hashlib.sha256(self.mask.data).hexdigest()]

    def select_rows(self, rows: Array) -> AlignedCorpus:
        """The same store with just these pairs in use."""
        mask = np.zeros(self.bitext.pair_count, bool)
        mask[rows] = True
        return replace(self, mask=mask)


class Windows(NamedTuple):
    """Padded sentences end to end, and where each n-gram's two parts start. It can live on any device."""

    words: Tensor  # int32
    starts: Tensor  # int32 [n-grams, 2]

    @classmethod
    def concatenate(cls, parts: Sequence[Windows]) -> Windows:
        shifts = compute_offsets(np.array([len(part.words) for part in parts])).tolist()
        starts = [part.starts + shift for part, shift in zip(parts, shifts, strict=False)]
        return cls(torch.cat([part.words for part in parts]), torch.cat(starts))

    def gather_ngrams(self, settings: ModelSettings, index: Tensor | slice = slice(None)) -> Tensor:
        """int64 [n-grams, context + 1]"""
        source, target = self.starts[index].unbind(1)
        parts = [(source, settings.source_words), (target, settings.history + 1)]
        return torch.cat([self.words.unfold(0, width, 1).index_select(0, starts) for starts, width in parts], 1).long()


class WindowReader:
    """Reads a corpus through one model's vocabularies."""

    def __init__(self, corpus: AlignedCorpus, vocabularies: Vocabularies, settings: ModelSettings) -> None:
        self.corpus = corpus
        self._vocabularies = vocabularies
        self._settings = settings
        self._source_ids = vocabularies.source.lookup_ids(corpus.bitext.source.words)
        self._target_ids = vocabularies.target.lookup_ids(corpus.bitext.target.words)

    def count_outputs(self) -> Array:
        """How often each output id is predicted in the pairs in use."""
        target = self.corpus.bitext.target
        mask = self.corpus.mask
        counts = np.bincount(self._target_ids, target.count_words(mask), self._vocabularies.output_size)
        counts[END] += mask.sum()
        return counts.astype(np.int64)

    def read_windows(self, rows: Array) -> Windows:
        """The n-grams of these pairs, in order."""
        source, target = self.corpus.bitext.take(rows)
        source_ids = self._source_ids[source.ids]
        source_words, source_starts = pad_sources(source_ids, source.lengths, self._settings.source_words)
        source_words += self._vocabularies.output_size
        target_ids = self._target_ids[target.ids]
        target_words, target_starts = pad_sentences(target_ids, target.lengths, self._settings.history, 1)

        counts = target.lengths + 1
        word_indices = concatenate_ranges(self.corpus.bitext.target.offsets[rows], target.lengths)
        affiliation = self.corpus.affiliation[word_indices]
        starts = np.empty((counts.sum(), 2), np.int32)
        # The two sentence ends are linked to each other.
        starts[:, 0] = np.repeat(source_starts, counts) + np.insert(affiliation, target.offsets[1:], source.lengths)
        starts[:, 1] = concatenate_ranges(target_starts + len(source_words), counts)
        return Windows(torch.from_numpy(np.concatenate([source_words, target_words])), torch.from_numpy(starts))
