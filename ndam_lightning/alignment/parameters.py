"""The parameters of the two alignment models, and the sparse tables that hold them."""

from typing import Literal, NamedTuple, Self

import numpy as np

from ndam_lightning.support.arrays import Array

type Method = Literal["hmm", "fast_align"]
METHODS: tuple[Method, ...] = ("hmm", "fast_align")
DEFAULT_METHOD: Method = "hmm"

LENGTH_BITS = 10
MAX_LENGTH = (1 << LENGTH_BITS) - 1
MAX_JUMP = MAX_LENGTH + 1
JUMP_COUNT = 2 * MAX_JUMP + 1
"""The size of an array over jump distances, in which distance `d` has the index `MAX_JUMP + d`."""


class Table(NamedTuple):
    """A matrix in compressed sparse row format. The field names are stored."""

    offsets: Array  # int64
    columns: Array  # uint32
    values: Array  # float32

    @classmethod
    def create_empty(cls, row_count: int) -> Self:
        return cls(np.zeros(row_count + 1, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32))


class Direction(NamedTuple):
    """The model of Dyer et al. (2013): each generated word is linked to one conditioning word or to NULL."""

    table: Table  # t(generated word | conditioning word), with a row per generated word
    tension: float  # the strength of the diagonal prior


class FastAlign(NamedTuple):
    forward: Direction  # generates the target from the source
    reverse: Direction


class Hmm(NamedTuple):
    """The two HMMs of Liang et al. (2006). They are trained to agree, so they use one table of counts."""

    table: Table  # expected link counts, with a row per source stem and a column per target stem
    source_counts: Array  # int64 stem frequencies
    target_counts: Array
    jumps: Array  # float64 [2, JUMP_COUNT]: jump counts over source positions, then over target positions


class CellCounts(NamedTuple):
    """Counts for table cells. A cell is one int64: `row << 32 | column`."""

    cells: Array
    counts: Array

    def sum_duplicates(self, has_sorted_runs: bool = False) -> CellCounts:
        """Return the distinct cells in ascending order with their total counts. `has_sorted_runs` is a speed hint."""
        order = np.argsort(self.cells, kind="stable" if has_sorted_runs else None)
        cells = self.cells[order]
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        return CellCounts(cells[starts], np.add.reduceat(self.counts[order], starts, dtype=np.float64))


class CountAccumulator:
    """Sums sorted, distinct `CellCounts` into a `Table`. Beyond `max_entries` cells, the lowest counts are pruned."""

    def __init__(self, max_entries: int | None = None) -> None:
        self._max_entries = max_entries
        self._runs = [CellCounts(np.empty(0, np.int64), np.empty(0))]

    def add_counts(self, counts: CellCounts) -> None:
        self._runs.append(counts)
        # As in merge sort, each cell is moved a logarithmic number of times.
        while len(self._runs) > 1 and len(self._runs[-2].cells) < 2 * len(self._runs[-1].cells):
            self._merge_last_runs()

    def build_table(self, row_count: int) -> Table:
        while len(self._runs) > 1:
            self._merge_last_runs()
        cells, counts = self._runs[0]
        offsets = np.searchsorted(cells, np.arange(row_count + 1) << 32)
        return Table(offsets, cells.astype(np.uint32), counts.astype(np.float32))

    def _merge_last_runs(self) -> None:
        merged = CellCounts(*map(np.concatenate, zip(self._runs.pop(), self._runs.pop(), strict=True)))
        merged = merged.sum_duplicates(has_sorted_runs=True)
        if self._max_entries and len(merged.cells) > self._max_entries:
            is_kept = merged.counts > np.partition(merged.counts, -self._max_entries - 1)[-self._max_entries - 1]
            merged = CellCounts(merged.cells[is_kept], merged.counts[is_kept])
        self._runs.append(merged)
