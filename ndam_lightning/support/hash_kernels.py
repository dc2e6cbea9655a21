"""64-bit hashes of integer sequences, for compiled loops. Stored models depend on their exact values."""

from typing import Any

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import kernel, non_allocating_kernel

HASH_SEED = 0x243F6A8885A308D3
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def mix_bits(value: Any) -> Any:
    """Return a bijective hash of a uint64 scalar or array, in which each output bit depends on all input bits."""
    value = (value ^ value >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ value >> np.uint64(32)


@non_allocating_kernel
def extend_hash(prefix_hash: Any, value: Any) -> Any:
    """Return the int64 hash of a sequence, from that of its prefix and its last `value`. Start from `HASH_SEED`."""
    return np.int64(mix_bits((np.uint64(prefix_hash) ^ np.uint64(value)) * HASH_MULTIPLIER))


@non_allocating_kernel
def _hash_rows(values: Array, starts: Array, stops: Array, hashes: Array) -> None:
    for row in range(len(starts)):
        for index in range(starts[row], stops[row]):
            hashes[row] = extend_hash(hashes[row], values[index])


def hash_rows(values: Array, starts: Array, stops: Array, prefix_hashes: Array | int = HASH_SEED) -> Array:
    """Return the int64 hash of each `values[start:stop]`, continuing from `prefix_hashes`."""
    hashes = np.full(len(starts), prefix_hashes, np.int64)
    _hash_rows(values.astype(np.int64, copy=False), starts.astype(np.int64), stops.astype(np.int64), hashes)
    return hashes
