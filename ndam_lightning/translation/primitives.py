"""Binary search and a heap, for the translator's compiled loops."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import non_allocating_kernel

HEAP = np.dtype([("priority", "<f8"), ("item", "<i8")])
CACHE_ENTRY = np.dtype([("key", "<i8"), ("value", "<f4"), ("state", "<i4")])
"""A row of a direct-mapped cache, in which a new entry replaces the entry in its slot."""

to_int64 = cast(Callable[[Any], int], np.int64)
"""In a kernel, `int` does not convert an int32, and each integer width of an argument is compiled separately."""


@non_allocating_kernel
def find_lower_bound(keys: Array, key: int) -> int:
    """Return the first index in the sorted `keys` whose value is at least `key`."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@non_allocating_kernel
def find_index(keys: Array, key: int) -> int:
    """Return the first index of `key` in the sorted `keys`, or -1."""
    index = find_lower_bound(keys, key)
    return index if index < len(keys) and keys[index] == key else -1


@non_allocating_kernel
def push_heap(heap: Array, size: int, priority: float, item: int) -> int:
    """Add `item` to a max-heap of `size` rows, and return the new size."""
    index = size
    while index and heap[(index - 1) >> 1]["priority"] < priority:
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index]["priority"] = priority
    heap[index]["item"] = item
    return size + 1


@non_allocating_kernel
def replace_heap_top(heap: Array, size: int, priority: float, item: int) -> None:
    index, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += heap[child + 1]["priority"] > heap[child]["priority"]
        if heap[child]["priority"] <= priority:
            break
        heap[index] = heap[child]
        index, child = child, 2 * child + 1
    heap[index]["priority"] = priority
    heap[index]["item"] = item


@non_allocating_kernel
def pop_heap(heap: Array, size: int) -> int:
    replace_heap_top(heap, size - 1, heap[size - 1]["priority"], heap[size - 1]["item"])
    return size - 1
