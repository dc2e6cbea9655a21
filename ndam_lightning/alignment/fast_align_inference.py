"""The E step and Viterbi decoding of fast_align's model.

Both iterate over the occurrences of each generated word, not over sentences. One table row is densified and serves all
occurrences of its word, so no hashing or searching is needed, and no two threads write to the same row.
"""

from typing import NamedTuple

import numpy as np

from ndam_lightning.alignment.links import Links
from ndam_lightning.alignment.parameters import LENGTH_BITS, MAX_LENGTH, Direction, FastAlign, Table
from ndam_lightning.alignment.symmetrization import grow_diag_final_and
from ndam_lightning.alignment.vocabulary import NULL_ID, UNKNOWN_ID
from ndam_lightning.support.arrays import Array, compute_offsets
from ndam_lightning.support.kernels import kernel
from ndam_lightning.text.sentences import Bitext, Sentences

NULL_PROBABILITY = 0.08
NULL_ODDS = NULL_PROBABILITY / (1 - NULL_PROBABILITY)
# Variational Bayes shrinks smaller counts by a factor of 100 or more, and they are the majority of the table.
MIN_COUNT = 0.02
# For two known words without a table entry. If all candidate links of a word have it, the diagonal prior decides.
UNSEEN_PROBABILITY = 1e-20
# t(known word | unknown word). It is higher than for chance co-occurrences, and lower than for true translations.
UNKNOWN_WORD_PROBABILITY = 1e-3
_PROBABILITY, _COUNT = range(2)
_PREFETCH_COUNT = 32


class EStepInput(NamedTuple):
    """The training corpora of one direction, indexed by generated word."""

    conditioning_ids: Array  # uint32: the concatenated conditioning sentences
    occurrences: Array  # int64, from `index_occurrences`
    word_starts: Array  # int64: the offsets of each word's occurrences
    supplied_counts: Table  # the counts of the links in Pharaoh files


class ExpectedCounts(NamedTuple):
    """The result of the E step for consecutive table rows."""

    row_sizes: Array
    columns: Array
    values: Array
    column_totals: Array  # the sum of each column before pruning
    column_sizes: Array  # the number of entries in each column before pruning
    distance: float  # the expected total distance of the links from the diagonal


def compute_position_factors(tension: float, max_length: int) -> Array:
    """Return [length, position, 3]: x = (position + 1) / length, exp(tension * x) and exp(-tension * x).

    The diagonal prior links position j of J to position i of I with the weight exp(-tension * |i/I - j/J|). That is the
    smaller of two products of these factors, so the inner loops need no `exp`.
    """
    lengths = np.maximum(np.arange(max_length + 1), 1)
    x = np.minimum(np.arange(1, max_length + 1) / lengths[:, None], 1)
    return np.stack([x, np.exp(tension * x), np.exp(-tension * x)], axis=-1)


@kernel
def index_occurrences(
    ids: Array, offsets: Array, conditioning_offsets: Array, cursors: Array, occurrences: Array, slots: Array
) -> None:
    """Write each generated token to `occurrences` at its word's cursor, and record that index in `slots`."""
    for pair in range(len(offsets) - 1):
        length = offsets[pair + 1] - offsets[pair]
        conditioning_length = conditioning_offsets[pair + 1] - conditioning_offsets[pair]
        header = (conditioning_offsets[pair] << LENGTH_BITS | conditioning_length) << LENGTH_BITS | length
        for position in range(length):
            word = ids[offsets[pair] + position]
            slots[offsets[pair] + position] = cursors[word]
            occurrences[cursors[word]] = header << LENGTH_BITS | position
            cursors[word] += 1


@kernel
def _unpack_occurrence(occurrence: int) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    """Return the conditioning sentence's start and length, the generated sentence's length, and the token's position.

    They are unsigned, so that indexing with them needs no check for negative values.
    """
    return (
        np.uint64(occurrence >> 3 * LENGTH_BITS),
        np.uint64(occurrence >> 2 * LENGTH_BITS & MAX_LENGTH),
        np.uint64(occurrence >> LENGTH_BITS & MAX_LENGTH),
        np.uint64(occurrence & MAX_LENGTH),
    )


def run_e_step(
    inputs: EStepInput, table: Table, factors: Array, row_limits: Array, column_count: int, rows: slice
) -> ExpectedCounts:
    """Return the expected counts of `rows`, pruned to `row_limits` entries. An empty `table` means a uniform one."""
    row_sizes = np.empty(rows.stop - rows.start, np.int64)
    capacity = int(row_limits[rows].sum()) + column_count + 1
    columns, values = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    column_totals, column_sizes = np.zeros(column_count), np.zeros(column_count, np.int32)
    distance = _accumulate_counts(
        rows.start, *inputs[:3], *inputs.supplied_counts, *table, factors, row_limits,
        np.zeros((column_count, 2)), np.empty(len(factors)), row_sizes, columns, values, column_totals, column_sizes,
    )  # fmt: skip
    size = row_sizes.sum()
    return ExpectedCounts(row_sizes, columns[:size].copy(), values[:size].copy(), column_totals, column_sizes, distance)


@kernel
def _accumulate_counts(
    first_word: int, conditioning_ids: Array, occurrences: Array, word_starts: Array,
    supplied_offsets: Array, supplied_columns: Array, supplied_counts: Array,
    table_offsets: Array, table_columns: Array, probabilities: Array, factors: Array, row_limits: Array,
    dense_row: Array, scores: Array,
    row_sizes: Array, columns: Array, values: Array, column_totals: Array, column_sizes: Array,
) -> float:  # fmt: skip
    is_uniform = len(probabilities) == 0
    distance = 0.0
    row_start = 0
    for word in range(first_word, first_word + len(row_sizes)):
        # `columns[row_start:row_end]` lists exactly the columns at which `dense_row` is non-zero.
        row_end = row_start
        for entry in range(table_offsets[word], table_offsets[word + 1]):
            columns[row_end] = table_columns[entry]
            dense_row[table_columns[entry], _PROBABILITY] = probabilities[entry]
            row_end += 1
        if dense_row[NULL_ID, _PROBABILITY] == 0 and word_starts[word] < word_starts[word + 1]:
            columns[row_end] = NULL_ID
            dense_row[NULL_ID, _PROBABILITY] = 1.0 if is_uniform else 1e-30
            row_end += 1

        for slot in range(word_starts[word], word_starts[word + 1]):
            if slot % _PREFETCH_COUNT == 0:
                scores[0] = _prefetch_sentences(conditioning_ids, occurrences, slot)
            start, length, generated_length, j = _unpack_occurrence(occurrences[slot])
            if is_uniform:
                for i in range(length):
                    column = conditioning_ids[start + i]
                    columns[row_end] = column
                    row_end += dense_row[column, _PROBABILITY] == 0
                    dense_row[column, _PROBABILITY] = 1.0
            relative_position = factors[generated_length, j, 0]
            growth, decay = factors[generated_length, j, 1], factors[generated_length, j, 2]
            normalizer = total_score = weighted_distance = 0.0
            for i in range(length):
                prior = min(factors[length, i, 1] * decay, factors[length, i, 2] * growth)
                scores[i] = score = prior * dense_row[conditioning_ids[start + i], _PROBABILITY]
                normalizer += prior
                total_score += score
                weighted_distance += score * abs(factors[length, i, 0] - relative_position)
            null_score = NULL_ODDS * normalizer * dense_row[NULL_ID, _PROBABILITY]
            scale = 1 / (total_score + null_score)
            dense_row[NULL_ID, _COUNT] += null_score * scale
            distance += weighted_distance * scale
            for i in range(length):
                dense_row[conditioning_ids[start + i], _COUNT] += scores[i] * scale

        for entry in range(supplied_offsets[word], supplied_offsets[word + 1]):
            column = supplied_columns[entry]
            columns[row_end] = column
            row_end += dense_row[column, _PROBABILITY] == 0
            dense_row[column, _COUNT] += supplied_counts[entry]

        for entry in range(row_start, row_end):
            column = columns[entry]
            values[entry] = dense_row[column, _COUNT]
            column_totals[column] += dense_row[column, _COUNT]
            column_sizes[column] += 1
            dense_row[column, _PROBABILITY] = dense_row[column, _COUNT] = 0.0

        threshold = MIN_COUNT
        while threshold == MIN_COUNT or row_end - row_start > row_limits[word]:
            pruned_end = row_start
            for entry in range(row_start, row_end):
                columns[pruned_end], values[pruned_end] = columns[entry], values[entry]
                pruned_end += values[entry] >= threshold
            row_end = pruned_end
            threshold *= 1.2
        row_sizes[word - first_word] = row_end - row_start
        row_start = row_end
    return distance


@kernel
def _prefetch_sentences(ids: Array, occurrences: Array, first_slot: int) -> int:
    """Read from the next sentences, so that their cache misses overlap. The result only keeps the reads alive."""
    total = 0
    for slot in range(first_slot, min(first_slot + _PREFETCH_COUNT, len(occurrences))):
        start, length, _, _ = _unpack_occurrence(occurrences[slot])
        total += ids[start] + ids[start + length // np.uint64(2)] + ids[start + length - np.uint64(1)]
    return total


def decode_symmetrized_links(model: FastAlign, id_maps: tuple[Array, Array], bitext: Bitext) -> Links:
    """Decode and symmetrize both directions. `id_maps` maps the word ids of each side to the aligner's ids."""
    source, target = (Sentences((), ids[side.ids], side.offsets) for ids, side in zip(id_maps, bitext, strict=True))
    forward = decode_direction(model.forward, source, target, len(model.reverse.table.offsets) - 1)
    reverse = decode_direction(model.reverse, target, source, len(model.forward.table.offsets) - 1)
    return grow_diag_final_and(bitext, forward, reverse)


def decode_direction(direction: Direction, conditioning: Sentences, generated: Sentences, column_count: int) -> Array:
    """Return the most probable int16 conditioning position of each generated token, or -1 for NULL."""
    word_starts = compute_offsets(np.bincount(generated.ids))
    occurrences, slots = np.empty((2, len(generated.ids)), np.int64)
    index_occurrences(generated.ids, generated.offsets, conditioning.offsets, word_starts.copy(), occurrences, slots)
    max_length = max(conditioning.lengths.max(initial=0), generated.lengths.max(initial=0))
    factors = compute_position_factors(direction.tension, max_length)
    dense_row = np.zeros(column_count, np.float32)
    positions = np.empty(len(occurrences), np.int16)
    _find_best_positions(conditioning.ids, occurrences, word_starts, *direction.table, factors, dense_row, positions)
    return positions[slots]


@kernel
def _find_best_positions(
    conditioning_ids: Array, occurrences: Array, word_starts: Array, offsets: Array, columns: Array,
    probabilities: Array, factors: Array, dense_row: Array, positions: Array,
) -> None:  # fmt: skip
    for word in range(len(word_starts) - 1):
        if word_starts[word] == word_starts[word + 1]:
            continue
        for entry in range(offsets[word], offsets[word + 1]):
            dense_row[columns[entry]] = probabilities[entry]
        # Unknown words tend to translate each other.
        dense_row[UNKNOWN_ID] = 1.0 if word == UNKNOWN_ID else UNKNOWN_WORD_PROBABILITY
        for slot in range(word_starts[word], word_starts[word + 1]):
            start, length, generated_length, j = _unpack_occurrence(occurrences[slot])
            growth, decay = factors[generated_length, j, 1], factors[generated_length, j, 2]
            normalizer = best_score = 0.0
            best_position = -1
            for i in range(length):
                prior = min(factors[length, i, 1] * decay, factors[length, i, 2] * growth)
                score = prior * (dense_row[conditioning_ids[start + i]] + UNSEEN_PROBABILITY)
                normalizer += prior
                if score > best_score:
                    best_score, best_position = score, np.int64(i)  # type: ignore[assignment]
            null_score = NULL_ODDS * normalizer * (dense_row[NULL_ID] + UNSEEN_PROBABILITY)
            positions[slot] = best_position if best_score > null_score else -1
        for entry in range(offsets[word], offsets[word + 1]):
            dense_row[columns[entry]] = 0.0
