"""Unnormalised scores from pre-computed rows, in one pass over memory."""

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import non_allocating_kernel


@non_allocating_kernel
def compute_rectified_products(
    table: Array,
    slots: Array,
    source_words: int,
    bias: Array,
    vectors: Array,
    words: Array,
    sums: Array,
    products: Array,
) -> None:
    """For each n-gram, relu(bias + its rows of `table`) · its word's vector. `sums` is [2, hidden], for scratch."""
    source, total = sums[0], sums[1]
    for ngram in range(len(slots)):
        # Neighbouring target words often share their source window.
        has_same_source = ngram > 0
        for position in range(source_words):
            has_same_source = has_same_source and slots[ngram, position] == slots[ngram - 1, position]
        if not has_same_source:
            _add_rows(table, slots[ngram, :source_words], bias, source)
        _add_rows(table, slots[ngram, source_words:], source, total)
        vector, product = vectors[words[ngram]], np.float32(0)
        for unit in range(len(total)):
            product += max(total[unit], np.float32(0)) * vector[unit]
        products[ngram] = product


@non_allocating_kernel
def _add_rows(table: Array, rows: Array, start: Array, total: Array) -> None:
    # Several rows at once, so that their cache misses overlap.
    remainder = len(rows) % 4
    for unit in range(len(total)):
        total[unit] = start[unit]
    for index in range(remainder):
        row = table[rows[index]]
        for unit in range(len(total)):
            total[unit] += row[unit]
    for index in range(remainder, len(rows), 4):
        a, b, c, d = table[rows[index]], table[rows[index + 1]], table[rows[index + 2]], table[rows[index + 3]]
        for unit in range(len(total)):
            total[unit] += a[unit] + b[unit] + c[unit] + d[unit]
