"""Training fast_align's model by EM, with the variational Bayes update of `fast_align -d -o -v`."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ndam_lightning.alignment.fast_align_inference import (
    EStepInput,
    compute_position_factors,
    index_occurrences,
    run_e_step,
)
from ndam_lightning.alignment.links import TrainingCorpus
from ndam_lightning.alignment.parameters import MAX_LENGTH, CellCounts, CountAccumulator, Direction, FastAlign, Table
from ndam_lightning.alignment.vocabulary import NULL_ID, Vocabulary
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges, partition_rows
from ndam_lightning.support.parallel import map_in_threads
from ndam_lightning.support.progress import create_progress_bar

ITERATIONS = 4
# Ten times fast_align's default, which prevents rare words from attracting the links of their neighbours.
DIRICHLET_PRIOR = 0.1
INITIAL_TENSION = 4.0
# fast_align allows 14, but a narrow prior reinforces itself in the next iteration and misses reordered words.
TENSION_RANGE = (0.1, 8.0)
MAX_ENTRIES = 48_000_000
MAX_SAVED_ENTRIES = 12_000_000
_TASK_TOKENS = 100_000
_MAX_IN_MEMORY_BYTES = 1 << 27


class LengthCounts(NamedTuple):
    """The distinct combinations of sentence lengths in a corpus, and the frequency of each."""

    conditioning: Array
    generated: Array
    counts: Array

    def compute_mean_distance(self, tension: float) -> float:
        """Return the expectation of |i/I - j/J| under the diagonal prior, averaged over all generated tokens."""
        lengths, generated_lengths, counts = (np.repeat(column, self.generated) for column in self)
        diagonal = concatenate_ranges(np.ones_like(self.generated), self.generated) / generated_lengths * lengths
        left_count = np.floor(diagonal)

        def compute_log_normalizer(tension: float) -> Array:
            # The weights form a geometric series on each side of the diagonal.
            step = -tension / lengths
            left = np.exp(step * (diagonal - left_count)) * np.expm1(step * left_count)
            right = np.exp(step * (left_count + 1 - diagonal)) * np.expm1(step * (lengths - left_count))
            return np.asarray(np.log((left + right) / np.expm1(step)))

        slopes = (compute_log_normalizer(tension - 1e-4) - compute_log_normalizer(tension + 1e-4)) / 2e-4
        return float(np.average(slopes, weights=counts))


def fit_tension(lengths: LengthCounts, distance: float, tension: float) -> float:
    """Return `tension` after gradient steps towards the value at which the prior's mean distance is `distance`."""
    for _ in range(8):
        tension = float(np.clip(tension + 20 * (lengths.compute_mean_distance(tension) - distance), *TENSION_RANGE))
        if tension in TENSION_RANGE:
            break
    return tension


class DirectedCorpora:
    """The training corpora of the direction that generates `generated_side`: 0 is the source, and 1 the target."""

    def __init__(
        self, corpora: Sequence[TrainingCorpus], vocabularies: Sequence[Vocabulary], generated_side: int
    ) -> None:
        self._corpora = corpora
        self._vocabularies = vocabularies
        self._conditioning_side, self._generated_side = 1 - generated_side, generated_side
        self.row_count, self.column_count = len(vocabularies[generated_side]), len(vocabularies[1 - generated_side])

    def count_lengths(self) -> LengthCounts:
        """Count the combinations of sentence lengths among the usable pairs."""
        keys = [
            (bitext[self._conditioning_side].lengths * (MAX_LENGTH + 1) + bitext[self._generated_side].lengths)[mask]
            for bitext, mask, _ in self._corpora
        ]
        counts = np.bincount(np.concatenate(keys))
        distinct_keys = np.flatnonzero(counts)
        return LengthCounts(distinct_keys // (MAX_LENGTH + 1), distinct_keys % (MAX_LENGTH + 1), counts[distinct_keys])

    def build_e_step_input(self) -> tuple[EStepInput, float]:
        """Return the input of the E step, and the total distance of the supplied links from the diagonal."""
        unlinked = [corpus for corpus in self._corpora if corpus.links_path is None]
        frequencies = np.zeros(self.row_count, np.int64)
        token_count = 0
        for corpus in unlinked:
            word_counts = corpus.bitext[self._generated_side].count_words(corpus.mask)
            np.add.at(frequencies, self._lookup_ids(corpus, self._generated_side), word_counts)
            token_count += int(corpus.bitext[self._conditioning_side].lengths[corpus.mask].sum())
        word_starts = compute_offsets(frequencies)
        conditioning_ids = _allocate_array(token_count, np.uint32)
        occurrences = _allocate_array(int(word_starts[-1]), np.int64)
        cursors = word_starts.copy()
        start = 0
        for corpus in unlinked:
            columns = self._lookup_ids(corpus, self._conditioning_side)
            rows = self._lookup_ids(corpus, self._generated_side)
            for span, block in corpus.bitext.iterate_blocks():
                usable_pairs = block.take(np.flatnonzero(corpus.mask[span]))
                conditioning, generated = usable_pairs[self._conditioning_side], usable_pairs[self._generated_side]
                conditioning_ids[start : start + len(conditioning.ids)] = columns[conditioning.ids]
                slots = np.empty(len(generated.ids), np.int64)
                offsets = conditioning.offsets + start
                index_occurrences(rows[generated.ids], generated.offsets, offsets, cursors, occurrences, slots)
                start += len(conditioning.ids)
        supplied_counts, distance = self._count_supplied_links()
        return EStepInput(conditioning_ids, occurrences, word_starts, supplied_counts), distance

    def _lookup_ids(self, corpus: TrainingCorpus, side: int) -> Array:
        return self._vocabularies[side].lookup_ids(corpus.bitext[side].words)

    def _count_supplied_links(self) -> tuple[Table, float]:
        """As in the model, each generated token has a weight of 1, which is divided among its links or goes to NULL."""
        accumulator = CountAccumulator()
        total_distance = 0.0
        for corpus in (corpus for corpus in self._corpora if corpus.links_path is not None):
            columns = self._lookup_ids(corpus, self._conditioning_side)
            rows = self._lookup_ids(corpus, self._generated_side)
            for block, mask, pairs, positions in corpus.read_usable_links():
                conditioning, generated = block[self._conditioning_side], block[self._generated_side]
                i, j = positions[self._conditioning_side], positions[self._generated_side]
                tokens = generated.offsets[pairs] + j
                link_counts = np.bincount(tokens, minlength=len(generated.ids))
                row_keys = rows[generated.ids].astype(np.int64) << 32
                cells = row_keys[tokens] | columns[conditioning.ids[conditioning.offsets[pairs] + i]]
                null_cells = row_keys[(link_counts == 0) & np.repeat(mask, generated.lengths)] | NULL_ID
                weights = 1 / link_counts[tokens]
                counts = CellCounts(np.r_[cells, null_cells], np.r_[weights, np.ones(len(null_cells))])
                accumulator.add_counts(counts.sum_duplicates())
                distances = np.abs((i + 1) / conditioning.lengths[pairs] - (j + 1) / generated.lengths[pairs])
                total_distance += float((distances * weights).sum())
        return accumulator.build_table(self.row_count), total_distance


def _allocate_array(size: int, dtype: DTypeLike) -> Array:
    """Return an uninitialized array. A large one is mapped to an unnamed temporary file, so it can be paged out."""
    byte_count = size * np.dtype(dtype).itemsize
    if byte_count <= _MAX_IN_MEMORY_BYTES:
        return np.empty(size, dtype)
    with tempfile.TemporaryFile(prefix="ndam-") as file:
        if hasattr(os, "posix_fallocate"):
            # A full disk then raises `OSError` here, instead of SIGBUS at a later write.
            os.posix_fallocate(file.fileno(), 0, byte_count)
        return np.asarray(np.memmap(file, dtype, "r+", shape=size))


def train_fast_align(
    corpora: Sequence[TrainingCorpus], vocabularies: Sequence[Vocabulary], frequencies: Sequence[Array]
) -> FastAlign:
    """Train both directions. `vocabularies` and `frequencies` hold the source's value and then the target's."""
    total = ITERATIONS * int(sum(map(np.sum, frequencies)))
    with create_progress_bar("Training the aligner", total, " words") as progress_bar:
        forward = train_direction(DirectedCorpora(corpora, vocabularies, 1), frequencies[1], progress_bar.update)
        reverse = train_direction(DirectedCorpora(corpora, vocabularies, 0), frequencies[0], progress_bar.update)
    return FastAlign(forward, reverse)


def train_direction(
    corpora: DirectedCorpora, frequencies: Array, report_progress: Callable[[int], object], iterations: int = ITERATIONS
) -> Direction:
    """Train one direction. `frequencies` are those of the generated words; `report_progress` receives token counts."""
    inputs, supplied_distance = corpora.build_e_step_input()
    lengths = corpora.count_lengths()
    max_length = int(max(lengths.conditioning.max(), lengths.generated.max()))
    # The tasks depend only on the text and are summed in order, so the thread count does not affect the result.
    # Each task allocates arrays of `column_count` values, and has enough tokens to amortize that.
    tasks = partition_rows(compute_offsets(frequencies), max(_TASK_TOKENS, corpora.column_count))
    table = Table.create_empty(corpora.row_count)
    tension = INITIAL_TENSION
    for iteration in range(1, iterations + 1):
        # Rows may keep entries in proportion to the square root of their frequency. Only large corpora reach the limit.
        entry_budget = MAX_SAVED_ENTRIES if iteration == iterations else MAX_ENTRIES
        row_limits = np.ceil(np.sqrt(frequencies) * (entry_budget / np.sqrt(frequencies).sum())).astype(np.int64)
        row_limits = np.minimum(row_limits, frequencies * max_length + 1)
        factors = compute_position_factors(tension, max_length)
        count_links = partial(run_e_step, inputs, table, factors, row_limits, corpora.column_count)
        column_totals, column_sizes = np.zeros((2, corpora.column_count))
        distance = supplied_distance
        table_parts = []
        for rows, counts in zip(tasks, map_in_threads(count_links, tasks), strict=True):
            table_parts.append((counts.row_sizes, counts.columns, counts.values))
            column_totals += counts.column_totals
            column_sizes += counts.column_sizes
            distance += counts.distance
            report_progress(int(frequencies[rows].sum()))
        del table, count_links
        if iteration == 1:
            # Every pair of co-occurring words contributes to the prior, even if it is pruned later.
            prior_mass = DIRICHLET_PRIOR * np.maximum(column_sizes, 1)
        else:
            tension = fit_tension(lengths, distance / max(frequencies.sum() - column_totals[NULL_ID], 1), tension)
        table = _run_m_step(table_parts, column_totals + prior_mass)
    return Direction(table, tension)


def _run_m_step(table_parts: list[tuple[Array, Array, Array]], column_totals: Array) -> Table:
    """Normalize expected counts in place. Each part has the sizes, columns and counts of consecutive rows."""
    scales = 1 / _compute_exp_digamma(column_totals)
    for _, columns, values in table_parts:
        values[:] = _compute_exp_digamma(values + DIRICHLET_PRIOR) * scales[columns]
    row_sizes, columns, values = map(np.concatenate, zip(*table_parts, strict=True))
    return Table(compute_offsets(row_sizes), columns, values)


def _compute_exp_digamma(x: Array) -> Array:
    """Return exp(ψ(x)) within a few parts per million: three steps of ψ's recurrence, then an asymptotic series."""
    y = x + 2.5
    result: Array = (y + (1 / 24 - 37 / 5760 / (y * y)) / y) * np.exp(-1 / x - 1 / (x + 1) - 1 / (x + 2))
    return result
