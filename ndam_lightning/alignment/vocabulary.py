"""The aligner's units: whole words for fast_align's model, and stems (word prefixes) for the HMMs."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.text.sentences import Sentences, WordIndex

NULL_ID, UNKNOWN_ID, FIRST_WORD_ID = range(3)
MIN_STEM_LENGTH, MAX_STEM_LENGTH = 4, 8
MIN_STEM_FREQUENCY = 30
# Arabic attaches "and", "the" and some prepositions to the next word, where they would fill most of the stem.
_PROCLITICS = re.compile("^و?(?:[بكف]?ال|لل)(?=..)|^و(?=...)")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The words of one language in descending order of frequency, which improves cache locality."""

    words: Sequence[str]

    @classmethod
    def from_corpora(cls, corpora: Sequence[Sentences], masks: Sequence[Array]) -> tuple[Self, Array]:
        """Return the vocabulary of the sentences that `masks` select in `corpora`, and the frequency of each id."""
        index = WordIndex()
        ids = [index.add(corpus.words) for corpus in corpora]
        totals = np.zeros(len(index), np.int64)
        for corpus, corpus_ids, mask in zip(corpora, ids, masks, strict=True):
            np.add.at(totals, corpus_ids, corpus.count_words(mask))
        order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        return cls(list(map(index.words.__getitem__, order.tolist()))), np.pad(totals[order], (FIRST_WORD_ID, 0))

    def __len__(self) -> int:
        return FIRST_WORD_ID + len(self.words)

    def lookup_ids(self, words: Sequence[str]) -> Array:
        """Return the uint32 id of each word, or `UNKNOWN_ID`."""
        return np.fromiter(map(self._ids.get, words, repeat(UNKNOWN_ID)), np.uint32, len(words))

    @cached_property
    def _ids(self) -> dict[str, int]:
        return dict(zip(self.words, range(FIRST_WORD_ID, len(self)), strict=True))


class StemVocabulary(Vocabulary):
    """Maps a word to the longest stem that is a prefix of it."""

    @classmethod
    def from_corpora(cls, corpora: Sequence[Sentences], masks: Sequence[Array]) -> tuple[Self, Array]:
        """Truncate rare words by one letter at a time, until their prefix has `MIN_STEM_FREQUENCY` tokens."""
        vocabulary, frequencies = Vocabulary.from_corpora(corpora, masks)
        pending = list(zip(map(_normalize_word, vocabulary.words), frequencies[FIRST_WORD_ID:].tolist(), strict=True))
        stems: list[tuple[str, int]] = []
        for length in range(MAX_STEM_LENGTH, MIN_STEM_LENGTH - 1, -1):
            prefix_counts: Counter[str] = Counter()
            for word, count in pending:
                prefix_counts[word[:length]] += count
            pending = []
            for prefix, count in prefix_counts.items():
                is_final = length == MIN_STEM_LENGTH or (len(prefix) == length and count >= MIN_STEM_FREQUENCY)
                (stems if is_final else pending).append((prefix, count))
        stems.sort(key=lambda item: -item[1])
        return cls([stem for stem, _ in stems]), np.pad([count for _, count in stems], (FIRST_WORD_ID, 0))

    def lookup_ids(self, words: Sequence[str]) -> Array:
        return np.fromiter(map(self._find_longest_stem, words), np.uint32, len(words))

    def _find_longest_stem(self, word: str) -> int:
        word = _normalize_word(word)
        for length in range(max(min(len(word), MAX_STEM_LENGTH), MIN_STEM_LENGTH), MIN_STEM_LENGTH - 1, -1):
            if stem_id := self._ids.get(word[:length]):
                return stem_id
        return UNKNOWN_ID


def _normalize_word(word: str) -> str:
    return word.lower() if word.isascii() else _PROCLITICS.sub("", word.lower())


def hash_prefixes(words: Sequence[str]) -> Array:
    """Return a uint32 hash of each word's prefix. Names, numbers and cognates have equal prefixes across languages."""
    prefixes = (word.lower()[:MIN_STEM_LENGTH].encode(errors="surrogatepass") for word in words)
    return np.fromiter(map(zlib.crc32, prefixes), np.uint32, len(words))
