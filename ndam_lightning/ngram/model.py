"""A back-off n-gram model as plain arrays, and its numbering of words."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import END, MARKERS, UNKNOWN
from ndam_lightning.support.arrays import Array

FIRST_WORD = END + 1

LN_10 = math.log(10)
LOG_ZERO = -99 * LN_10
"""What ARPA files write for an impossible event."""


class Level(NamedTuple):
    """The n-grams of one order. Each is a row of the level below, its context, followed by one word.

    The row of a unigram is its word's id, and its context is 0. Logarithms are natural.
    """

    contexts: Array  # int32
    words: Array  # int32
    log_probs: Array  # float32
    backoffs: Array  # float32; empty at the top order


@dataclass(frozen=True, eq=False)
class NgramModel:
    """What estimation and interpolation give, and an ARPA file holds. `query.compile_model` makes it answer queries."""

    words: Sequence[str]
    """The spelling of each id, starting with `MARKERS`."""
    levels: Sequence[Level]

    @property
    def order(self) -> int:
        return len(self.levels)

    @property
    def ngram_counts(self) -> list[int]:
        """The number of n-grams of each order."""
        return [len(level.words) for level in self.levels]


def prepend_markers(words: Iterable[str]) -> list[str]:
    """A model's word list: the markers, then each other word once."""
    return list(dict.fromkeys(chain(MARKERS, words)))


class WordIds:
    """Finds the ids that a word list gives to words of running text."""

    def __init__(self, words: Sequence[str]) -> None:
        # Text that spells a marker is an unknown word, so that it can never pose as a sentence boundary.
        self._ids = dict(zip(words[FIRST_WORD:], range(FIRST_WORD, len(words)), strict=True))

    def __call__(self, words: Sequence[str]) -> Array:
        return np.fromiter(map(self._ids.get, words, repeat(UNKNOWN)), np.int32, len(words))
