"""The mapping between a model's words and their ids."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Self

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.text.sentences import Sentences

MARKERS = ("<unk>", "<s>", "</s>")
UNKNOWN, START, END = range(len(MARKERS))
FOREIGN_MARKER = "<unk_o>"
WORD_TYPE_LIMIT = 10**7
"""The assumed number of word types in a language, as in IRSTLM's dictionary upper bound."""


@dataclass(frozen=True)
class Vocabulary:
    """Ids for the markers, then for `words`. Text never maps to a boundary marker, whatever its spelling."""

    words: Sequence[str]
    pruned: Sequence[str] | None = None
    """If given, only these are `<unk>`, and all other words get a last id, `<unk_o>` (Joty et al., section 4.3.3)."""

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], size: int, min_count: int, mark_foreign: bool = False) -> Self:
        """At most `size` ids, markers included. Ties are broken by spelling, so corpus order does not matter."""
        frequent = sorted(word for word, count in counts.items() if count >= min_count)
        frequent.sort(key=counts.__getitem__, reverse=True)
        words = frequent[: size - len(MARKERS) - mark_foreign]
        return cls(words, sorted(counts.keys() - set(words)) if mark_foreign else None)

    def __len__(self) -> int:
        return len(MARKERS) + len(self.words) + (self.pruned is not None)

    def list_spellings(self) -> list[str]:
        """The word or marker of each id."""
        return [*MARKERS, *self.words, *([] if self.pruned is None else [FOREIGN_MARKER])]

    def lookup_ids(self, words: Sequence[str]) -> Array:
        """The int32 id of each word."""
        return np.fromiter(map(self._ids.get, words, repeat(self._unseen_id)), np.int32, len(words))

    def is_unknown(self, ids: Array) -> Array:
        unknown: Array = (ids == UNKNOWN) | (ids == self._unseen_id)
        return unknown

    def compute_unk_log_shares(self, ids: Array) -> Array:
        """float32 ln p(word | id) for each of `ids`: 0 for a known word, and -ln n for a marker of n word types."""
        log_probs, pruned_count = np.zeros(len(ids), np.float32), len(self.pruned or ())
        log_probs[ids == UNKNOWN] = -math.log(max(pruned_count, 1))
        log_probs[ids == self._unseen_id] = -math.log(max(WORD_TYPE_LIMIT - len(self.words) - pruned_count, 1))
        return log_probs

    @property
    def _unseen_id(self) -> int:
        return UNKNOWN if self.pruned is None else len(self) - 1

    @cached_property
    def _ids(self) -> dict[str, int]:
        # Backwards, so that of two equal spellings in an imported list the more frequent one wins.
        numbered = zip(reversed(self.words), range(len(MARKERS) + len(self.words) - 1, 0, -1), strict=False)
        return dict.fromkeys(self.pruned or (), UNKNOWN) | dict(numbered)


def count_words(corpora: Iterable[tuple[Sentences, Array]]) -> Counter[str]:
    """Word counts over the sentences that each corpus's mask marks."""
    totals: Counter[str] = Counter()
    for sentences, mask in corpora:
        counts = sentences.count_words(mask).tolist()
        totals.update({word: count for word, count in zip(sentences.words, counts, strict=True) if count})
    return totals
