"""The link posteriors of both HMMs for a block of text, and posterior decoding."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ndam_lightning.alignment.forward_backward import PADDING, run_forward_backward
from ndam_lightning.alignment.links import Links
from ndam_lightning.alignment.parameters import JUMP_COUNT, Hmm, Table
from ndam_lightning.alignment.vocabulary import Vocabulary, hash_prefixes
from ndam_lightning.support.arrays import (
    Array,
    compute_offsets,
    compute_row_indices,
    concatenate_arrays,
    partition_rows,
)
from ndam_lightning.support.kernels import kernel
from ndam_lightning.text.sentences import Bitext

NULL_ODDS = 0.1
SMOOTHING = 5.0  # the total pseudo-count of the other language's unigram distribution in each stem's translations
COGNATE_COUNT = 1.0  # the pseudo-count for two words with equal prefixes
JUMP_FLOOR = 7e-4
LINK_THRESHOLD = 0.5  # for the mean of the two posteriors
TASK_CELLS = 1 << 22
_SCALE, _BACKOFF, _NULL = range(3)


class HmmProbabilities(NamedTuple):
    """The result of the M step: t(f | e) = (table[e, f] + backoff[f]) * scale[e], and likewise for t(e | f)."""

    table: Table
    source: Array  # float32 [stems, 3]: scale, backoff, and t(stem | NULL) * NULL_ODDS
    target: Array
    jumps: Array  # float32 [2, 3, JUMP_COUNT + PADDING]: the `jumps` of `run_forward_backward` for each direction

    @classmethod
    def from_counts(cls, model: Hmm) -> Self:
        offsets, columns, values = model.table
        sides = []
        for stem_ids, frequencies in zip((compute_row_indices(offsets), columns), model[1:3], strict=True):
            link_counts = np.bincount(stem_ids, values, len(frequencies))
            backoff = SMOOTHING * (frequencies + 1) / (frequencies + 1).sum()
            null_counts = np.maximum(frequencies - link_counts, 0) + 0.01
            null_weights = NULL_ODDS * null_counts / null_counts.sum()
            sides.append(np.stack([1 / (link_counts + SMOOTHING), backoff, null_weights], axis=1, dtype=np.float32))
        weights = model.jumps / model.jumps.sum(1, keepdims=True) + JUMP_FLOOR
        jumps = np.stack([weights, weights[:, ::-1], weights.cumsum(1)], axis=1, dtype=np.float32)
        return cls(model.table, sides[0], sides[1], np.pad(jumps, [(0, 0), (0, 0), (0, PADDING)]))


class WordFeatures(NamedTuple):
    """Lookup tables that are indexed by the word ids of a bitext: one for the source, and one for the target."""

    stem_ids: list[Array]
    prefix_hashes: list[Array]

    @classmethod
    def from_bitext(cls, bitext: Bitext, stems: Sequence[Vocabulary]) -> Self:
        stem_ids = [vocabulary.lookup_ids(side.words) for vocabulary, side in zip(stems, bitext, strict=True)]
        return cls(stem_ids, [hash_prefixes(side.words) for side in bitext])


class LinkPosteriors(NamedTuple):
    """Sorted candidate links, as token indices within a block, with each direction's posteriors and jump counts."""

    source: Array
    target: Array
    forward: Array
    reverse: Array
    jumps: Array


def partition_pairs(bitext: Bitext, mask: Array | bool = True) -> list[slice]:
    """Partition `bitext` into slices in which the pairs that `mask` selects have about `TASK_CELLS` possible links."""
    return partition_rows(compute_offsets(bitext.source.lengths * bitext.target.lengths * mask), TASK_CELLS)


def decode_posterior_links(probabilities: HmmProbabilities, features: WordFeatures, bitext: Bitext) -> Links:
    """Return the links whose mean posterior exceeds `LINK_THRESHOLD`."""
    source_parts, target_parts = [], []
    for span in partition_pairs(bitext):
        posteriors = compute_posteriors(probabilities, features, bitext.take(span), 2 * LINK_THRESHOLD)
        source_parts.append(posteriors.source + bitext.source.offsets[span.start])
        target_parts.append(posteriors.target + bitext.target.offsets[span.start])
    source, target = concatenate_arrays(source_parts, np.int64), concatenate_arrays(target_parts, np.int64)
    offsets = np.searchsorted(source, bitext.source.offsets)
    source -= np.repeat(bitext.source.offsets[:-1], np.diff(offsets))
    target -= np.repeat(bitext.target.offsets[:-1], np.diff(offsets))
    return Links(source.astype(np.uint16), target.astype(np.uint16), offsets)


def compute_posteriors(
    probabilities: HmmProbabilities, features: WordFeatures, bitext: Bitext, threshold: float, stride: int = 0
) -> LinkPosteriors:
    """Return the links whose two posteriors sum to more than `threshold`, and the jumps of every `stride`th pair."""
    source, target = (stem_ids[side.ids] for stem_ids, side in zip(features.stem_ids, bitext, strict=True))
    heights, widths = bitext.source.lengths, bitext.target.lengths
    row_starts = compute_offsets(np.repeat(widths, heights))
    counts = np.empty(row_starts[-1], np.float32)
    _gather_counts(
        source, target, np.repeat(bitext.target.offsets[:-1], heights), row_starts, *probabilities.table,
        np.full(len(probabilities.source), -1, np.int32), np.empty(len(source), np.int32),
        np.zeros(len(probabilities.target), np.float32), counts,
    )  # fmt: skip

    # A token's posteriors sum to at most 1 in the direction that generates it.
    capacity = min(len(counts), int((len(source) + len(target)) / threshold * 1.01)) + 1
    links, posteriors = np.empty((2, capacity), np.int32), np.empty((2, capacity), np.float32)
    row_size = int(max(heights.max(initial=0), widths.max(initial=0))) + 1 + PADDING
    jumps = np.zeros((2, JUMP_COUNT))
    size = _infer_links(
        counts, bitext.source.offsets, bitext.target.offsets,
        features.prefix_hashes[0][bitext.source.ids], features.prefix_hashes[1][bitext.target.ids],
        np.ascontiguousarray(probabilities.source[source].T), np.ascontiguousarray(probabilities.target[target].T),
        probabilities.jumps, np.float32(threshold), stride, np.empty((4, row_size * row_size), np.float32),
        np.empty((4, row_size), np.float32), np.empty(row_size, np.uint64), links, posteriors, jumps,
    )  # fmt: skip
    return LinkPosteriors(links[0, :size], links[1, :size], posteriors[0, :size], posteriors[1, :size], jumps[:, ::-1])


@kernel
def _gather_counts(
    source: Array, target: Array, target_starts: Array, row_starts: Array, offsets: Array, columns: Array,
    values: Array, last_tokens: Array, previous_tokens: Array, dense_row: Array, counts: Array,
) -> None:  # fmt: skip
    """Fill `counts` with the table's value for each possible link. Each row is densified once for all its tokens."""
    for token in range(len(source)):
        previous_tokens[token] = last_tokens[source[token]]
        last_tokens[source[token]] = token
    for stem in range(len(last_tokens)):
        token = last_tokens[stem]
        if token < 0:
            continue
        entries = range(np.uint64(offsets[stem]), np.uint64(offsets[stem + 1]))
        for entry in entries:
            dense_row[columns[entry]] = values[entry]
        while token >= 0:
            row_start, target_start = np.uint64(row_starts[token]), np.uint64(target_starts[token])
            for j in range(np.uint64(row_starts[token + 1]) - row_start):
                counts[row_start + j] = dense_row[target[target_start + j]]
            token = previous_tokens[token]
        for entry in entries:
            dense_row[columns[entry]] = 0


@kernel
def _infer_links(
    counts: Array, source_offsets: Array, target_offsets: Array, source_prefixes: Array, target_prefixes: Array,
    source: Array, target: Array, jumps: Array, threshold: np.float32, stride: int,
    grids: Array, rows: Array, jump_starts: Array, links: Array, posteriors: Array, jump_counts: Array,
) -> int:  # fmt: skip
    """Fill `links`, `posteriors` and `jump_counts`, and return the number of links."""
    forward, reverse, alphas, link_alphas = grids[0], grids[1], grids[2], grids[3]
    cell = np.uint64(0)
    size = 0
    for pair in range(len(source_offsets) - 1):
        top, left = np.uint64(source_offsets[pair]), np.uint64(target_offsets[pair])
        height, width = np.uint64(source_offsets[pair + 1]) - top, np.uint64(target_offsets[pair + 1]) - left
        if not height * width:
            continue
        for i in range(height):
            prefix, scale, backoff = source_prefixes[top + i], source[_SCALE, top + i], source[_BACKOFF, top + i]
            for j in range(width):
                count = counts[cell + j] + np.float32(COGNATE_COUNT) * np.float32(prefix == target_prefixes[left + j])
                forward[j * height + i] = (count + target[_BACKOFF, left + j]) * scale
                reverse[i * width + j] = (count + backoff) * target[_SCALE, left + j]
            cell += width
        count_jumps = stride > 0 and pair % stride == 0
        run_forward_backward(
            forward, target[_NULL, left:], height, width, jumps[0],
            alphas, link_alphas, rows, jump_starts, jump_counts[0], count_jumps,
        )  # fmt: skip
        run_forward_backward(
            reverse, source[_NULL, top:], width, height, jumps[1],
            alphas, link_alphas, rows, jump_starts, jump_counts[1], count_jumps,
        )  # fmt: skip
        for i in range(height):
            for j in range(width):
                forward_posterior, reverse_posterior = forward[j * height + i], reverse[i * width + j]
                if forward_posterior + reverse_posterior > threshold and size < links.shape[1]:
                    links[0, size], links[1, size] = top + i, left + j
                    posteriors[0, size], posteriors[1, size] = forward_posterior, reverse_posterior
                    size += 1
    return size
