"""Ragged arrays, represented as flat values with row offsets, and array storage on disk."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ndam_lightning.support.files import wrap_read_errors

type Array = NDArray[Any]


def compute_offsets(lengths: Array) -> Array:
    """Return the start index of each row, followed by the end index of the last row."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def compute_row_indices(offsets: Array) -> Array:
    """Return the row index of each value."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def concatenate_arrays(arrays: Iterable[Array], dtype: DTypeLike) -> Array:
    """Flatten zero or more `arrays` and concatenate them as `dtype`."""
    return np.concatenate([np.empty(0, dtype), *(array.ravel() for array in arrays)], dtype=dtype)


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `arange(start, start + length)` over all rows."""
    offsets = compute_offsets(lengths)
    indices: Array = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(offsets[-1])
    return indices


def sum_rows(values: Array, offsets: Array) -> Array:
    """Return the float64 sum of each row, which is 0 for an empty row."""
    return np.bincount(compute_row_indices(offsets), values, len(offsets) - 1)


def partition_rows(offsets: Array, size: int) -> list[slice]:
    """Partition the rows into consecutive slices of about `size` values each."""
    boundaries = np.searchsorted(offsets, np.arange(offsets[0] + size, offsets[-1], size))
    return [slice(start, stop) for start, stop in pairwise(sorted({0, *boundaries.tolist(), len(offsets) - 1}))]


def save_array(path: Path, array: Array) -> None:
    """Write a `.npy` file. Unlike `np.save`, report a full disk as an `OSError` with its `errno`."""
    array = np.ascontiguousarray(array)
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.reshape(-1).view(np.uint8).data)


def load_array(path: Path) -> Array:
    """Memory-map a `.npy` file read-only. Raise `InputError` if it is missing, damaged or contains pickled objects."""
    with wrap_read_errors(path):
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def save_arrays(directory: Path, arrays: Any) -> None:
    """Create `directory` and write each field of the named tuple `arrays` to `<field>.npy` in it."""
    directory.mkdir(parents=True)
    for name, array in arrays._asdict().items():
        save_array(directory / f"{name}.npy", array)


def load_arrays[Arrays: tuple[Array, ...]](directory: Path, tuple_type: type[Arrays]) -> Arrays:
    """Load the files of `save_arrays` with `load_array`, and return them as a `tuple_type`."""
    return tuple_type(*(load_array(directory / f"{name}.npy") for name in tuple_type._fields))  # type: ignore[attr-defined]


def map_array(path: Path, dtype: DTypeLike) -> Array:
    """Memory-map a headerless file of `dtype` values read-only."""
    if not path.stat().st_size:
        return np.empty(0, dtype)
    return np.asarray(np.memmap(path, dtype, "r"))
