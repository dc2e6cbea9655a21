from typing import NamedTuple

import numpy as np
import pytest

from ndam_lightning.errors import InputError
from ndam_lightning.support.arrays import load_array, load_arrays, save_arrays
from ndam_lightning.support.hash_kernels import HASH_SEED, hash_rows, mix_bits


class ExampleArrays(NamedTuple):
    matrix: np.ndarray
    empty: np.ndarray


def test_named_tuple_of_arrays_round_trips(tmp_path):
    expected = ExampleArrays(np.arange(6, dtype=np.float32).reshape(2, 3).T, np.empty(0, np.uint16))
    save_arrays(tmp_path / "arrays", expected)
    for actual_array, expected_array in zip(load_arrays(tmp_path / "arrays", ExampleArrays), expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


def test_load_array_rejects_pickled_objects(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(InputError, match=r"objects\.npy is damaged"):
        load_array(tmp_path / "objects.npy")


def compute_reference_mix(value):
    value = (value ^ value >> 32) * 0xD6E8FEB86659FD93 % 2**64
    return value ^ value >> 32


def test_hashes_match_python_integer_arithmetic():
    values = np.random.default_rng(0).integers(2**64, size=20, dtype=np.uint64)
    assert mix_bits(values).tolist() == list(map(compute_reference_mix, values.tolist()))
    expected = HASH_SEED
    for value in values.tolist():
        expected = compute_reference_mix((expected ^ value) * 0x9E3779B97F4A7C15 % 2**64)
    assert hash_rows(values, np.array([0, 5]), np.array([20, 5])).view(np.uint64).tolist() == [expected, HASH_SEED]
