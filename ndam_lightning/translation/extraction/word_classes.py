"""Word classes: induced by the exchange algorithm (Kneser and Ney 1993), or taken from part-of-speech tags."""

import math
from collections.abc import Sequence

import numpy as np

from ndam_lightning.corpus.vocabulary import END
from ndam_lightning.support.arrays import Array, compute_offsets
from ndam_lightning.support.kernels import kernel, non_allocating_kernel
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.translation.extraction.aligned_text import find_group_maxima, find_group_starts

_PASSES = 8
_TABLE_SIZE = 1 << 16


def induce_classes(texts: Sequence[Sentences], word_count: int, class_count: int) -> Array:
    """Return the class of each word id, chosen to maximize the likelihood of `texts` under a class bigram model."""
    stream = np.concatenate([[END], *(np.insert(text.ids, text.offsets[1:], END) for text in texts)]).astype(np.int64)
    # Bigrams of a repeated word are excluded, so that moving a word never changes the class of its neighbors.
    bigrams, counts = np.unique((stream[:-1] << 32 | stream[1:])[stream[:-1] != stream[1:]], return_counts=True)
    first, second = bigrams >> 32, bigrams & 0xFFFFFFFF
    frequencies = np.bincount(first, counts, word_count).astype(np.int64)
    ranked = np.argsort(-frequencies, kind="stable")[: np.count_nonzero(frequencies)]
    classes = np.zeros(word_count, np.int32)
    classes[ranked] = np.arange(len(ranked)) % class_count

    # A word's followers are row 2 * word of one ragged array, and its predecessors the next row.
    rows = np.concatenate([2 * first, 2 * second + 1])
    order = np.argsort(rows, kind="stable")
    neighbors = np.concatenate([second, first])[order], np.tile(counts, 2)[order]
    offsets = compute_offsets(np.bincount(rows, minlength=2 * word_count))
    pairs = np.zeros((2, class_count, class_count), np.int64)
    np.add.at(pairs[1], (classes[first], classes[second]), counts)
    pairs[0] = pairs[1].T
    sizes = pairs[1].sum(axis=1)
    table = np.arange(_TABLE_SIZE) * np.log(np.maximum(np.arange(_TABLE_SIZE), 1))
    with create_progress_bar("Finding word classes", _PASSES, " passes") as bar:
        for _ in range(_PASSES):
            _run_exchange_pass(ranked, frequencies, offsets, *neighbors, classes, pairs, sizes, table)
            bar.update()
    return _assign_unseen_words(classes, frequencies)


def assign_tag_classes(words: Array, tags: Array, word_count: int) -> Array:
    """Return each word's most frequent tag, so that new text needs no tagger."""
    pairs, counts = np.unique(words.astype(np.int64) << 32 | tags, return_counts=True)
    best = pairs[find_group_maxima(counts, find_group_starts(pairs >> 32))]
    classes = np.zeros(word_count, np.int32)
    classes[best >> 32] = best & 0xFFFFFFFF
    return _assign_unseen_words(classes, np.bincount(words, minlength=word_count))


def _assign_unseen_words(classes: Array, frequencies: Array) -> Array:
    """Assign the words with a frequency of 0 to the class with the most words."""
    classes[frequencies == 0] = np.bincount(classes[frequencies > 0]).argmax()
    return classes


@non_allocating_kernel
def _get_n_log_n(count: int, table: Array) -> float:
    return table[count] if count < _TABLE_SIZE else count * math.log(count)


@non_allocating_kernel
def _update_counts(pairs: Array, sizes: Array, adjacent: Array, label: int, frequency: int, sign: int) -> None:
    """Add a word's bigrams to the class `label`, or subtract them. `pairs[0]` is the transpose of `pairs[1]`."""
    sizes[label] += sign * frequency
    for side in range(2):
        for other in range(len(sizes)):
            if adjacent[side, other]:
                pairs[side, other, label] += sign * adjacent[side, other]
                pairs[1 - side, label, other] += sign * adjacent[side, other]


@kernel
def _run_exchange_pass(
    words: Array, frequencies: Array, offsets: Array, neighbors: Array, counts: Array, classes: Array, pairs: Array,
    sizes: Array, table: Array,
) -> None:  # fmt: skip
    """Move each word in turn to the class with the greatest gain in likelihood."""
    adjacent, gains = np.empty((2, len(sizes)), np.int64), np.empty(len(sizes))
    for word in words:
        adjacent[:] = 0
        for side in range(2):
            for index in range(offsets[2 * word + side], offsets[2 * word + side + 1]):
                adjacent[side, classes[neighbors[index]]] += counts[index]
        _update_counts(pairs, sizes, adjacent, classes[word], frequencies[word], -1)
        for label in range(len(sizes)):
            gains[label] = 2 * (
                _get_n_log_n(sizes[label], table) - _get_n_log_n(sizes[label] + frequencies[word], table)
            )
            inner, after, before = pairs[0, label, label], adjacent[0, label], adjacent[1, label]
            if after and before:
                # The loop below adds these two to the same cell one at a time.
                gains[label] += _get_n_log_n(inner + after + before, table) + _get_n_log_n(inner, table)
                gains[label] -= _get_n_log_n(inner + after, table) + _get_n_log_n(inner + before, table)
        for side in range(2):
            for other in range(len(sizes)):
                added = adjacent[side, other]
                if added:
                    for label in range(len(sizes)):
                        count = pairs[side, other, label]
                        gains[label] += _get_n_log_n(count + added, table) - _get_n_log_n(count, table)
        for label in range(len(sizes)):
            if gains[label] > gains[classes[word]]:
                classes[word] = label
        _update_counts(pairs, sizes, adjacent, classes[word], frequencies[word], 1)
