"""Helpers for in-domain text that may have only one language, and for arrays that span several pools."""

from collections.abc import Iterator, Sequence, Sized

import numpy as np

from ndam_lightning.errors import InputError
from ndam_lightning.support.arrays import Array
from ndam_lightning.text.sentences import Bitext, Sentences

type Sides = tuple[Sentences | None, Sentences | None]
"""Source and target text, such as a `Bitext`. Either may be None, and they need not be parallel."""

REJECTED = -np.inf  # the score of a pair that is never kept


def iterate_sides(text: Sides, pools: Sequence[Bitext]) -> Iterator[tuple[Sentences, list[Sentences]]]:
    """Yield each side that `text` has, with the same side of every pool."""
    for side, sentences in enumerate(text):
        if sentences is not None:
            yield sentences, [pool[side] for pool in pools]


def require_words(text: Sides, name: str) -> None:
    """Raise `InputError` if `text` has no side, or a side without tokens."""
    sides = [sentences for sentences in text if sentences is not None]
    if not sides or not all(len(sentences.ids) for sentences in sides):
        raise InputError(f"the {name} text has no words{' on one side or both' if len(sides) > 1 else ''}")


def split_by_pool(values: Array, pools: Sequence[Sized]) -> list[Array]:
    """Split `values`, which has an element per line of the concatenated pools, into an array per pool."""
    return np.split(values, np.cumsum([len(pool) for pool in pools], dtype=np.int64))[:-1]


def select_sentences(pools: Sequence[Sentences], mask: Array) -> list[Sentences]:
    """Return the sentences of each pool that `mask`, which spans the concatenated pools, selects."""
    return [pool.take(np.flatnonzero(part)) for pool, part in zip(pools, split_by_pool(mask, pools), strict=True)]
