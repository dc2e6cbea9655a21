"""Tokenized text as integer arrays."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import NamedTuple, Self

import numpy as np

from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges, partition_rows

BLOCK_TOKENS = 1 << 20
_CPU_CACHE_TOKENS = 1 << 14
_KEY_BYTES = 16
_PADDING = np.triu(np.full((_KEY_BYTES + 1, _KEY_BYTES), 0xFF, np.uint8)).view(np.uint64)  # a row per length
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class WordIndex:
    """Numbers words in the order in which they are first seen."""

    def __init__(self) -> None:
        self._ids: defaultdict[str, int] = defaultdict(count().__next__)

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def words(self) -> list[str]:
        return list(self._ids)

    def add(self, words: Iterable[str]) -> Array:
        """The int32 id of each word."""
        return np.fromiter(map(self._ids.__getitem__, words), np.int32)


@dataclass(frozen=True, eq=False)
class Sentences:
    """Sentence `n` is `ids[offsets[n]:offsets[n + 1]]`, and `words[id]` is the word of an id.

    The ids mean nothing outside this object: a model reads it through a lookup table over `words`.
    """

    words: Sequence[str]
    ids: Array  # int32
    offsets: Array  # int64, from 0

    @classmethod
    def from_tokens(cls, sentences: Iterable[Sequence[str]]) -> Self:
        index = WordIndex()
        lengths = []

        # One pass, so that each sentence's strings are freed while they are still in the processor's cache.
        def record_length(tokens: Sequence[str]) -> Sequence[str]:
            lengths.append(len(tokens))
            return tokens

        ids = index.add(chain.from_iterable(map(record_length, sentences)))
        return cls(index.words, ids, compute_offsets(np.array(lengths, np.int64)))

    @classmethod
    def from_lines(cls, lines: Sequence[str]) -> Self:
        """Split at spaces and tabs. Repeats are found in the bytes, so few tokens ever become Python strings."""
        encoded = [line.encode(errors="surrogatepass") for line in lines]
        data = b" ".join([b"", *encoded, b" " * _KEY_BYTES])
        text = np.frombuffer(data, np.uint8)
        is_space = (text == ord(" ")) | (text == ord("\t"))
        edges = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
        starts, stops = edges[::2].copy(), edges[1::2]
        first_indices = _find_first_occurrences(data, starts, stops - starts)
        distinct = np.flatnonzero(first_indices == np.arange(len(starts)))
        byte_indices = concatenate_ranges(starts[distinct], stops[distinct] - starts[distinct] + 1)
        spellings = text[byte_indices].tobytes().replace(b"\t", b" ")
        index = WordIndex()
        ids = np.empty(len(starts), np.int32)
        ids[distinct] = index.add(spellings.decode(errors="surrogatepass").split(" ")[:-1])
        line_starts = compute_offsets(np.fromiter(map(len, encoded), np.int64, len(encoded)) + 1)
        return cls(index.words, ids.take(first_indices), np.searchsorted(starts, line_starts))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def to_token_lists(self) -> list[list[str]]:
        flat = [self.words[word] for word in self.ids.tolist()]
        return [flat[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def take(self, rows: slice | Array) -> Sentences:
        """Select sentences. The result is a view for a slice, and a copy for an array of indices."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : stop + 1]
            return Sentences(self.words, self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Sentences(self.words, self.ids[concatenate_ranges(starts, lengths)], compute_offsets(lengths))

    def count_words(self, mask: Array | None = None) -> Array:
        """How often each of `words` occurs, in all sentences or in those that the mask `mask` marks."""
        totals = np.zeros(len(self.words), np.int64)
        for span in partition_rows(self.offsets, 4 * BLOCK_TOKENS):
            block = self.take(span)
            ids = block.ids if mask is None else block.ids[np.repeat(mask[span], block.lengths)]
            totals += np.bincount(ids, minlength=len(totals))
        return totals


def _find_first_occurrences(data: bytes, starts: Array, lengths: Array) -> Array:
    """For each token, the index of the first equal one. Long tokens and hash collisions get their own index."""
    windows: Array = np.ndarray(len(data) - _KEY_BYTES + 1, f"V{_KEY_BYTES}", data, strides=(1,))
    bits = min(len(starts).bit_length() + 2, 20)
    first_in_slot = np.full(1 << bits, len(starts), np.int32)
    spellings = np.empty((len(starts), 2), np.uint64)
    first_indices = np.arange(len(starts), dtype=np.int32)
    for start in range(0, len(starts), _CPU_CACHE_TOKENS):
        span = slice(start, start + _CPU_CACHE_TOKENS)
        keys = spellings[span]
        # Setting the bytes past a token's end to 0xFF, which UTF-8 never uses, leaves an exact key.
        keys[:] = windows[starts[span]].view(np.uint64).reshape(-1, 2) | _PADDING.take(lengths[span], 0, mode="clip")
        hashes = ((keys[:, 0] * _HASH_MULTIPLIER >> 29) + keys[:, 0] + keys[:, 1]) * _HASH_MULTIPLIER
        slots = (hashes >> 64 - bits).view(np.int64)
        np.minimum.at(first_in_slot, slots, first_indices[span])
        first = first_in_slot.take(slots)
        differences = spellings.take(first, 0) ^ keys
        is_equal = (differences[:, 0] | differences[:, 1] == 0) & (lengths[span] < _KEY_BYTES)
        np.copyto(first_indices[span], first, where=is_equal)
    return first_indices


class Bitext(NamedTuple):
    """Sentence pairs, one per input line, the empty and over-long ones included."""

    source: Sentences
    target: Sentences

    @property
    def pair_count(self) -> int:
        return len(self.source)

    def take(self, rows: slice | Array) -> Bitext:
        return Bitext(self.source.take(rows), self.target.take(rows))

    def iterate_blocks(self, token_count: int = BLOCK_TOKENS) -> Iterator[tuple[slice, Bitext]]:
        """Consecutive runs of pairs with about `token_count` words on both sides together, and their rows."""
        for span in partition_rows(self.source.offsets + self.target.offsets, token_count):
            yield span, self.take(span)

    def compute_usable_mask(self, max_length: int | None = None) -> Array:
        """A mask of the pairs that have words on both sides, and at most `max_length` on each."""
        source, target = self.source.lengths, self.target.lengths
        mask: Array = np.minimum(source, target) > 0
        if max_length is not None:
            mask &= np.maximum(source, target) <= max_length
        return mask
