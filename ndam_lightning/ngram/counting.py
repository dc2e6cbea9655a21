"""Counting n-grams by sorting the positions of a text, one order after another.

Positions stay sorted by the n-gram that ends at them, so the next order only has to sort within each context. That
takes small sorts which fit the processor's cache, and no Numba, whose start-up would cost more than it saved.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import START
from ndam_lightning.support.arrays import Array

RUN_BITS = 16
_ROW_BITS = 31
_NO_NGRAM = -1


class Counts(NamedTuple):
    """The distinct n-grams of one order, sorted by context. All arrays are int32."""

    contexts: Array
    """The row of the first n - 1 words, in the order below."""
    suffixes: Array
    """The row of the last n - 1 words."""
    words: Array
    counts: Array


def count_ngrams(text: Array, word_count: int, order: int) -> Iterator[Counts]:
    """The counts of each order in turn. `text` holds sentences between `START` and `END`, and is overwritten."""
    ends = _sort_positions_by_word(text)
    rows = text[ends]
    words = np.arange(word_count, dtype=np.int32)
    counts = np.diff(np.searchsorted(rows, words), append=len(rows)).astype(np.int32)
    counts[START] = 0
    yield Counts(np.zeros_like(words), np.zeros_like(words), words, counts)

    # The row of the n-gram that ends just after each position, within the same sentence.
    text[:-1] = text[1:]
    text[-1] = START
    following = text
    following[following == START] = _NO_NGRAM
    del text
    for remaining in reversed(range(order - 1)):
        level, ends, rows = _extend_ngrams(ends, rows, following, words)
        words = level.words
        if remaining:
            following.fill(_NO_NGRAM)
            for run in split_at_group_boundaries(rows):
                following[ends[run].astype(np.intp) - 1] = rows[run]
        else:
            del ends, rows, following
        yield level


def split_at_group_boundaries(rows: Array) -> list[slice]:
    """Split sorted values into runs of one value only, or with length and range of values below `2 ** RUN_BITS`."""
    if not len(rows):
        return []
    step = 1 << RUN_BITS
    boundary_values = np.concatenate([rows[::step], np.arange(0, rows[-1], step, dtype=rows.dtype)])
    boundaries = {
        len(rows),
        *np.searchsorted(rows, boundary_values).tolist(),
        *np.searchsorted(rows, boundary_values, "right").tolist(),
    }
    return [slice(start, stop) for start, stop in pairwise(sorted(boundaries))]


def _sort_positions_by_word(text: Array) -> Array:
    keys = text.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(text), dtype=np.int32)
    keys.sort()
    return keys.astype(np.int32)


def _extend_ngrams(ends: Array, rows: Array, following: Array, words: Array) -> tuple[Counts, Array, Array]:
    """Extend by one word the n-grams `rows` that end at `ends`. The new ends and rows overwrite those arrays."""
    # Pages that are never written take no memory, so allocating the maximum size costs nothing.
    level = Counts(*(np.empty(len(ends), np.int32) for _ in Counts._fields))
    ngram_count = position_count = 0
    for run in split_at_group_boundaries(rows):
        suffixes = following.take(ends[run])
        extensible = np.flatnonzero(suffixes != _NO_NGRAM)
        if not len(extensible):
            continue
        first_context = int(rows[run.start])
        index_bits = len(suffixes).bit_length()
        # One sort of (context, suffix, index) packed in 64 bits is much faster than an argsort.
        keys = (rows[run] - first_context).astype(np.int64) << _ROW_BITS | suffixes
        keys = keys.take(extensible) << index_bits | extensible
        keys.sort()
        new_ends = ends[run].take(keys & ((1 << index_bits) - 1)) + 1
        keys >>= index_bits
        is_first = np.ones(len(keys), bool)
        np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
        first_indices = np.flatnonzero(is_first)
        keys = keys.take(first_indices)

        ngram_span = slice(ngram_count, ngram_count + len(keys))
        level.contexts[ngram_span] = (keys >> _ROW_BITS) + first_context
        keys &= (1 << _ROW_BITS) - 1
        level.suffixes[ngram_span] = keys
        level.words[ngram_span] = words.take(keys)
        level.counts[ngram_span] = np.diff(first_indices, append=len(extensible))
        position_span = slice(position_count, position_count + len(extensible))
        ends[position_span] = new_ends
        rows[position_span] = np.cumsum(is_first, dtype=np.int32) + (ngram_count - 1)
        ngram_count = ngram_span.stop
        position_count = position_span.stop
    return Counts(*(column[:ngram_count] for column in level)), ends[:position_count], rows[:position_count]
