"""The first layer on a CPU: each distinct (position, word) of a batch is projected once.

The result equals `einsum("bpe,phe->bh", embeddings[context], weight)`. Natural text repeats its words so much that this
more than halves the arithmetic at 1000 n-grams a batch, and saves more at larger ones. The backward pass also skips the
units that a rectifier or dropout set to zero, when those are most of them.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

lazy from ndam_lightning.models.nonzeros import sum_grouped_nonzeros

# Above this fraction of non-zero gradients, dense products are faster on one thread.
_MAX_SPARSE_DENSITY = 0.2
# The part of the sparse pass that more threads do not speed up.
_SERIAL_FRACTION = 0.4
_PROBED_ROWS = 32
# oneDNN, which multiplies bfloat16, compiles a kernel for each new shape. Rounding the row counts keeps shapes few.
_BFLOAT16_ROW_MULTIPLE = 32


class _Groups(NamedTuple):
    """The cells of a [batch, positions] array, grouped by position and then by word."""

    words: Tensor  # [groups]
    spans: list[slice]  # the groups of each position
    cell_groups: Tensor  # [batch, positions]
    members: Tensor  # [positions, batch]: each position's examples, group after group
    starts: Tensor  # [groups]: where a group starts in `members`, flattened


def project_distinct(context: Tensor, embeddings: nn.Embedding, weight: Tensor) -> Tensor:
    """[batch, positions] ids -> [batch, hidden]"""
    is_autocast = torch.is_autocast_enabled("cpu")
    groups = _group_cells(context)
    if is_autocast:
        groups = _pad_groups(groups, _BFLOAT16_ROW_MULTIPLE)
    vectors = embeddings(groups.words)
    if is_autocast:
        vectors, weight = (tensor.to(torch.get_autocast_dtype("cpu")) for tensor in (vectors, weight))
    projected: Tensor = _ProjectAndSum.apply(vectors, weight, groups)
    return projected


def _group_cells(context: Tensor) -> _Groups:
    batch, positions = context.shape
    # One sort orders the words and carries each one's example along.
    words, members = np.divmod(np.sort(context.numpy().T * batch + np.arange(batch)), batch)
    is_first = np.diff(words, prepend=-1) != 0
    numbers = np.cumsum(is_first).reshape(positions, batch) - 1
    cell_groups = np.empty((batch, positions), np.int64)
    cell_groups[members, np.arange(positions)[:, None]] = numbers
    bounds = [*numbers[:, 0].tolist(), int(numbers[-1, -1]) + 1]
    return _Groups(
        torch.from_numpy(words[is_first]),
        [slice(start, stop) for start, stop in pairwise(bounds)],
        torch.from_numpy(cell_groups),
        torch.from_numpy(np.ascontiguousarray(members)),
        torch.from_numpy(np.flatnonzero(is_first)),
    )


def _pad_groups(groups: _Groups, multiple: int) -> _Groups:
    """Prepend empty groups to each position, so that its group count is a multiple of `multiple`."""
    first_groups = np.array([span.start for span in groups.spans])
    counts = np.diff(first_groups, append=len(groups.words))
    padding = -counts % multiple
    # A copy of a position's first group starts where that group does, and so has no members.
    index = np.insert(np.arange(len(groups.words)), first_groups.repeat(padding), first_groups.repeat(padding))
    spans = [slice(start, stop) for start, stop in pairwise([0, *np.cumsum(counts + padding).tolist()])]
    cell_groups = groups.cell_groups + torch.from_numpy(padding.cumsum())
    return _Groups(groups.words[index], spans, cell_groups, groups.members, groups.starts[index])


class _ProjectAndSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, weight: Tensor, groups: _Groups) -> Tensor:
        context.save_for_backward(vectors, weight)
        context.groups = groups
        projected = vectors.new_empty(len(vectors), weight.shape[1])
        for position, span in enumerate(groups.spans):
            torch.mm(vectors[span], weight[position].T, out=projected[span])
        return functional.embedding_bag(groups.cell_groups, projected, mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        gradient = gradients[0].contiguous()
        probe = gradient[:_PROBED_ROWS]
        limit = _MAX_SPARSE_DENSITY / (1 + _SERIAL_FRACTION * (torch.get_num_threads() - 1))
        is_sparse = gradient.dtype == torch.float32 and probe.count_nonzero() < limit * probe.numel()
        vectors, weight = context.saved_tensors
        compute_backward = _compute_sparse_backward if is_sparse else _compute_dense_backward
        return *compute_backward(gradient, vectors, weight, context.groups), None


def _compute_dense_backward(
    gradient: Tensor, vectors: Tensor, weight: Tensor, groups: _Groups
) -> tuple[Tensor, Tensor]:
    vector_gradient, weight_gradient = torch.empty_like(vectors), torch.empty_like(weight)
    starts = groups.starts % len(gradient)
    # A position at a time, so that its sums are still in the processor's cache for both products.
    for position, span in enumerate(groups.spans):
        summed = functional.embedding_bag(groups.members[position], gradient, starts[span], mode="sum")
        torch.mm(summed, weight[position], out=vector_gradient[span])
        torch.mm(summed.T, vectors[span], out=weight_gradient[position])
    return vector_gradient, weight_gradient


def _compute_sparse_backward(
    gradient: Tensor, vectors: Tensor, weight: Tensor, groups: _Groups
) -> tuple[Tensor, Tensor]:
    summed, transposed = sum_grouped_nonzeros(gradient, groups.members, groups.starts)
    return summed.multiply(weight.detach().flatten(0, 1)), transposed.multiply(vectors.detach()).view_as(weight)
