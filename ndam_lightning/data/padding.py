"""Padding of sentences with `<s>` and `</s>`, shared by training and by decoding, which does not import PyTorch."""

import numpy as np

from ndam_lightning.corpus.vocabulary import END, START
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges


def pad_sentences(ids: Array, lengths: Array, start_count: int, end_count: int) -> tuple[Array, Array]:
    """Return the concatenated int32 sentences with their padding, and the start index of each padded sentence."""
    offsets = compute_offsets(lengths + start_count + end_count)
    starts = offsets[:-1]
    padded = np.full(offsets[-1], END, np.int32)
    padded[starts[:, None] + np.arange(start_count)] = START
    padded[concatenate_ranges(starts + start_count, lengths)] = ids
    return padded, starts


def pad_sources(ids: Array, lengths: Array, window_size: int) -> tuple[Array, Array]:
    """Pad so that the window centered on position `i`, which may be that of `</s>`, begins at `start + i`."""
    return pad_sentences(ids, lengths, window_size // 2, window_size // 2 + 1)
