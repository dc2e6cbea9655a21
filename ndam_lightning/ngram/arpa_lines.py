"""Compiled loops that parse ARPA entries, and find n-grams by 64-bit hashes of their spelling."""

from typing import Any

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.hash_kernels import HASH_MULTIPLIER, mix_bits
from ndam_lightning.support.kernels import kernel

ENTRY = np.dtype(
    [
        ("log_prob", "f8"),
        ("backoff", "f8"),
        ("ngram", "u8"),
        ("context", "u8"),
        ("word", "u8"),
        ("word_start", "i8"),
        ("word_stop", "i8"),
        ("line", "i8"),
    ],
    align=True,
)
MISSING = -1

_TAB, _NEWLINE, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _BACKSLASH, _E, _I, _N, _F = b"\t\n +-.0\\einf"
_LOWER_CASE_BIT = 32
_IS_DELIMITER = np.isin(np.arange(256), [_TAB, _NEWLINE, _SPACE])
_POWERS = 10.0 ** np.arange(-64, 65)


@kernel
def _parse_number(text: Array, position: int, stop: int) -> float:
    """The value of a field, or NaN if it is not a number."""
    sign = -1.0 if text[position] == _MINUS else 1.0
    position += text[position] == _MINUS or text[position] == _PLUS
    if stop - position == 3 and (text[position], text[position + 1], text[position + 2]) == (_I, _N, _F):
        return sign * 99.0
    value = 0.0
    digit_count = 0
    point_index = -1
    while position < stop:
        digit = text[position] - _ZERO
        if 0 <= digit <= 9:
            value = 10 * value + digit
            digit_count += 1
        elif text[position] == _POINT and point_index < 0:
            point_index = digit_count
        else:
            break
        position += 1
    exponent = 0
    exponent_sign = 1
    if position + 1 < stop and text[position] | _LOWER_CASE_BIT == _E:
        exponent_sign = -1 if text[position + 1] == _MINUS else 1
        position += 1 + (text[position + 1] == _MINUS or text[position + 1] == _PLUS)
        while position < stop and 0 <= text[position] - _ZERO <= 9 and exponent < 1000:
            exponent = 10 * exponent + text[position] - _ZERO
            position += 1
    power = exponent_sign * exponent - (digit_count - point_index if point_index >= 0 else 0)
    if position < stop or not digit_count or power > 64:
        return np.nan
    return sign * value * _POWERS[power + 64] if power >= -64 else 0.0


@kernel
def parse_entries(text: Array, position: int, line_number: int, order: int, entries: Array) -> tuple[int, int, int]:
    """Parse whole lines until the text or the section ends, or `entries` is full.

    Returns the number of entries, and the position and number of the next line. A malformed entry has a NaN in it.
    """
    entry_count = 0
    while position < len(text) and entry_count < len(entries):
        entry = entries[entry_count]
        entry["backoff"] = 0.0
        ngram = np.uint64(0)
        field_count = 0
        while text[position] != _NEWLINE:
            if _IS_DELIMITER[text[position]]:
                position += 1
                continue
            if field_count == 0 and text[position] == _BACKSLASH:
                return entry_count, position, line_number
            start = position
            word = np.uint64(0xCBF29CE484222325)
            while not _IS_DELIMITER[text[position]]:
                word = (word ^ np.uint64(text[position])) * HASH_MULTIPLIER
                position += 1
            if field_count == 0:
                entry["log_prob"] = _parse_number(text, start, position)
            elif field_count <= order:
                entry["context"] = ngram
                entry["word"] = mix_bits(word)
                ngram = extend_hash(ngram, entry["word"]) if field_count > 1 else entry["word"]
                entry["word_start"] = start
                entry["word_stop"] = position
            else:
                entry["backoff"] = _parse_number(text, start, position)
            field_count += 1
        if field_count:
            if not order < field_count <= order + 2:
                entry["log_prob"] = np.nan
            entry["ngram"] = ngram
            entry["line"] = line_number
            entry_count += 1
        position += 1
        line_number += 1
    return entry_count, position, line_number


@kernel
def extend_hash(context: Any, word: Any) -> Any:
    """The hash of an n-gram, from those of its context and its last word. They may be arrays."""
    return mix_bits(context * HASH_MULTIPLIER + word)


class HashIndex:
    """An open-addressing table from each of `hashes` to its row."""

    def __init__(self, hashes: Array) -> None:
        self._hashes = np.ascontiguousarray(hashes)
        self._slots = np.full(1 << (2 * len(hashes)).bit_length(), MISSING, np.int32)
        self.repeats = np.flatnonzero(self._probe_slots(self._hashes, True) != MISSING)
        """The rows whose hash repeats that of an earlier row."""

    def find(self, hashes: Array) -> Array:
        """Each hash's row, or `MISSING`."""
        return self._probe_slots(np.ascontiguousarray(hashes), False)

    def _probe_slots(self, queries: Array, insert: bool) -> Array:
        rows = np.empty(len(queries), np.int32)
        _probe_slots(self._slots, self._hashes, queries, rows, insert)
        return rows


@kernel
def _probe_slots(slots: Array, hashes: Array, queries: Array, rows: Array, insert: bool) -> None:
    mask = len(slots) - 1
    for index in range(len(queries)):
        slot = np.int64(queries[index]) & mask
        while slots[slot] != MISSING and hashes[slots[slot]] != queries[index]:
            slot = (slot + 1) & mask
        rows[index] = slots[slot]
        if insert:
            slots[slot] = index
