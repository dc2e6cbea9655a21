"""Coalescing, clipping and averaging gradients that may be sparse."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, distributed


def coalesce_gradient(parameter: Tensor) -> tuple[Tensor | None, Tensor]:
    """Return the distinct rows that have a gradient (None if it is dense) and its values, as a mutable view."""
    assert parameter.grad is not None
    if not parameter.grad.is_sparse:
        return None, parameter.grad
    parameter.grad = parameter.grad.coalesce()
    return parameter.grad.indices()[0], parameter.grad.values()


def clip_gradients(parameters: Iterable[Tensor], limit: float, by_value: bool) -> None:
    """Clip each gradient value to ±`limit`, or else the total norm to `limit`."""
    gradients = [coalesce_gradient(parameter)[1] for parameter in parameters if parameter.grad is not None]
    if by_value:
        for values in gradients:
            values.clamp_(-limit, limit)
    else:
        scale = (limit / torch.nn.utils.get_total_norm(gradients)).clamp(max=1)
        for values in gradients:
            values.mul_(scale)


def all_reduce_row_gradients(tables: Sequence[Tensor]) -> None:
    """Replace the sparse gradient of each table with its mean over all ranks.

    NCCL cannot reduce sparse tensors. So the ranks first agree on the rows that any of them used, and then reduce
    those rows as one dense block.
    """
    if not tables:
        return
    gradients = [coalesce_gradient(table) for table in tables]
    is_used = tables[0].new_zeros(sum(map(len, tables)), dtype=torch.uint8)
    masks = is_used.split([len(table) for table in tables])
    for mask, (local_rows, _) in zip(masks, gradients, strict=True):
        mask[local_rows] = 1
    distributed.all_reduce(is_used, distributed.ReduceOp.MAX)

    used_rows = [mask.nonzero()[:, 0] for mask in masks]
    sizes = [len(rows) * table.shape[1] for table, rows in zip(tables, used_rows, strict=True)]
    block = tables[0].new_zeros(sum(sizes))
    for table, rows, part, (local_rows, values) in zip(tables, used_rows, block.split(sizes), gradients, strict=True):
        assert local_rows is not None
        summed = part.view(len(rows), -1).index_copy_(0, torch.searchsorted(rows, local_rows), values)
        table.grad = torch.sparse_coo_tensor(rows[None], summed, table.shape, is_coalesced=True, check_invariants=False)
    # The gradients' values are views of `block`.
    distributed.all_reduce(block.div_(distributed.get_world_size()))
