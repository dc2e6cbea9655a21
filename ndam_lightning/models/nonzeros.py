"""The non-zero part of a hidden layer's gradient, summed over groups of examples."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import kernel


class SparseRows(NamedTuple):
    """A matrix in compressed rows."""

    columns: Tensor
    offsets: Tensor
    values: Tensor

    def multiply(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns, dense, self.offsets, mode="sum", per_sample_weights=self.values, include_last_offset=True
        )


def sum_grouped_nonzeros(gradient: Tensor, members: Tensor, starts: Tensor) -> tuple[SparseRows, SparseRows]:
    """The [groups, positions · hidden] matrix of each group's summed gradient, and its transpose.

    `gradient` is [batch, hidden]. `members` is [positions, batch], and a group starts at each of `starts` in it.
    """
    rows = _sum_groups(*_compress_rows(gradient.numpy()), members.numpy(), starts.numpy(), gradient.shape[1])
    columns = _transpose_rows(*rows, len(members) * gradient.shape[1])
    return SparseRows(*map(torch.from_numpy, rows)), SparseRows(*map(torch.from_numpy, columns))


@kernel
def _compress_rows(dense: Array) -> tuple[Array, Array, Array]:
    columns, values = np.empty(dense.size + 1, np.uint32), np.empty(dense.size + 1, np.float32)
    offsets = np.zeros(len(dense) + 1, np.uint32)
    size = np.uint32(0)
    for row in range(len(dense)):
        # Every value is written and only non-zero ones are kept, which avoids an unpredictable branch.
        for column in range(dense.shape[1]):
            columns[size], values[size] = column, dense[row, column]
            size += np.uint32(dense[row, column] != 0)
        offsets[row + 1] = size
    return columns, offsets, values


@kernel
def _sum_groups(
    units: Array, unit_offsets: Array, gradient: Array, members: Array, starts: Array, width: int
) -> tuple[Array, Array, Array]:
    positions, batch = members.shape
    capacity = positions * unit_offsets[-1]
    columns, values = np.empty(capacity, np.int32), np.zeros(capacity, np.float32)
    offsets = np.zeros(len(starts) + 1, np.int32)
    # Where each unit was last stored. An index before the group's own first one means not yet in this group.
    last_indices = np.full(width, -1, np.int32)
    size = 0
    for group in range(len(starts)):
        position, first = divmod(starts[group], batch)
        stop = starts[group + 1] - position * batch if group + 1 < len(starts) else batch
        for example in members[position, first:stop]:
            for entry in range(unit_offsets[example], unit_offsets[example + 1]):
                unit = units[entry]
                is_new = last_indices[unit] < offsets[group]
                index = size if is_new else last_indices[unit]
                size += is_new
                last_indices[unit], columns[index] = index, position * width + unit
                values[index] += gradient[entry]
        offsets[group + 1] = size
    return columns[:size], offsets, values[:size]


@kernel
def _transpose_rows(columns: Array, offsets: Array, values: Array, width: int) -> tuple[Array, Array, Array]:
    ends = np.zeros(width + 2, np.int32)
    for column in columns:
        ends[column + 2] += 1
    for column in range(width):
        ends[column + 2] += ends[column + 1]
    rows, transposed_values = np.empty_like(columns), np.empty_like(values)
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            index = ends[columns[entry] + 1]
            rows[index], transposed_values[index] = row, values[entry]
            ends[columns[entry] + 1] = index + 1
    return rows, ends[:-1], transposed_values
