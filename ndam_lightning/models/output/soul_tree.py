"""SOUL's output tree. The sizes determine its shape, and clustering determines which word is on which leaf."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ndam_lightning.settings import SoulSettings
from ndam_lightning.support.arrays import Array, concatenate_ranges

_COMPONENT_COUNT = 32
_ITERATION_COUNT = 8
_BLOCK_SIZE = 1 << 14


@dataclass(frozen=True)
class Tree:
    """The root's children are the short list and then the classes. All other words are leaves of equal depth.

    Nodes are numbered level by level, so siblings are adjacent. A group of leaves may end in one empty slot.
    """

    word_count: int
    short_list: int
    class_count: int
    fanouts: tuple[int, ...]
    """The number of children of a node, for the classes and for every level below them."""

    @classmethod
    def from_settings(cls, word_count: int, settings: SoulSettings) -> Self:
        tail_size = word_count - settings.short_list
        class_count = settings.classes
        if tail_size <= class_count:
            return cls(word_count, word_count, 0, ())
        depth = next(depth for depth in count(1) if class_count * settings.branching**depth >= tail_size)
        fanout = next(fanout for fanout in count(2) if class_count * fanout**depth >= tail_size)
        last_fanout = math.ceil(tail_size / (class_count * fanout ** (depth - 1)))
        return cls(word_count, settings.short_list, class_count, (*[fanout] * (depth - 1), last_fanout))

    @property
    def tail_size(self) -> int:
        return self.word_count - self.short_list

    @property
    def level_starts(self) -> list[int]:
        """The first node of each level below the root's children, followed by the node count."""
        widths = (self.class_count * math.prod(self.fanouts[: depth + 1]) for depth in range(len(self.fanouts)))
        return list(accumulate(widths, initial=self.short_list + self.class_count))

    @property
    def group_bounds(self) -> Array:
        """The offsets of the groups of sibling leaves among the words outside the short list."""
        group_count = self.class_count * math.prod(self.fanouts[:-1])
        return np.arange(group_count + 1) * self.tail_size // max(group_count, 1)

    @property
    def filled_slots(self) -> Array:
        """The indices in the last level that hold a word, in order."""
        sizes = np.diff(self.group_bounds)
        return concatenate_ranges(np.arange(len(sizes)) * (self.fanouts[-1] if self.fanouts else 0), sizes)


@torch.no_grad()
def reduce_word_vectors(tables: Sequence[Tensor]) -> Array:
    """Return the principal components of the concatenated, normalized rows of `tables`."""

    def generate_blocks() -> Iterator[Tensor]:
        for parts in zip(*(table.split(_BLOCK_SIZE) for table in tables), strict=True):
            yield torch.cat([functional.normalize(part) for part in parts], 1)

    word_count = len(tables[0])
    mean = torch.stack([block.sum(0) for block in generate_blocks()]).sum(0) / word_count
    scatter = -word_count * mean.outer(mean)
    for block in generate_blocks():
        scatter.addmm_(block.T, block)
    directions = torch.linalg.eigh(scatter).eigenvectors[:, -_COMPONENT_COUNT:]
    return torch.cat([functional.normalize((block - mean) @ directions) for block in generate_blocks()]).numpy()


def cluster_words(vectors: Array, tree: Tree) -> Array:
    """Return the rows of `vectors` in leaf order, so that the words under a node are similar.

    Two-means splits the words recursively, always at a boundary between nodes, which keeps the tree balanced.
    """
    order = np.arange(len(vectors))
    bounds = tree.group_bounds.tolist()
    node_sizes = [math.prod(tree.fanouts[depth:-1]) for depth in range(len(tree.fanouts))]
    pending = [(0, len(bounds) - 1)]
    while pending:
        first, stop = pending.pop()
        if stop - first > 1:
            size = next(size for size in node_sizes if size < stop - first)
            middle = first + (stop - first) // size // 2 * size
            rows = order[bounds[first] : bounds[stop]]
            rows[:] = rows[_bisect_points(vectors[rows], bounds[middle] - bounds[first])]
            pending += [(first, middle), (middle, stop)]
    return order


def _bisect_points(points: Array, left_count: int) -> Array:
    """Return an order in which the first `left_count` points are one cluster and the rest are another."""
    points = points - points.mean(0)
    direction = points[np.einsum("nd,nd->n", points, points).argmax()]
    for _ in range(_ITERATION_COUNT):
        order = np.argpartition(points @ direction, left_count)
        # The points sum to zero, so both cluster means lie on this line.
        direction = points[order[left_count:]].sum(0)
    return order
