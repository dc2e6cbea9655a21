"""The unique segmentation of word-aligned pairs into tuples (Lavergne et al. 2011, section 2.1)."""

from typing import NamedTuple

import numpy as np

from ndam_lightning.support.arrays import Array, compute_row_indices
from ndam_lightning.support.hash_kernels import hash_rows
from ndam_lightning.translation.extraction.aligned_text import LinkedText, find_group_starts, is_linked


class Tuples(NamedTuple):
    """Tuple `k` joins the source tokens `order[source[k]:source[k + 1]]` to the targets `target[k]:target[k + 1]`."""

    order: Array
    """The source tokens, unfolded into target order. Within a tuple they keep their source order."""
    source: Array
    target: Array
    first_linked: Array
    """The first target token of each tuple that has a link."""
    sentences: Array
    """The first tuple of each pair."""

    def encode_source(self, words: Array) -> Array:
        """Return twice the id of each unfolded word, plus 1 if its tuple has a gap before it."""
        skips = np.diff(self.order, prepend=0) > 1
        skips[self.source[:-1]] = False
        return np.asarray(2 * words[self.order].astype(np.int64) + skips)


def segment_tuples(text: LinkedText) -> Tuples:
    """Cut the target wherever no source word is linked to both sides of the cut.

    An unlinked target word joins the next tuple, or at the end of a pair the last, so no source side is empty. An
    unlinked source word is a tuple with no target, and moves with the linked word after it.
    """
    first_links = find_group_starts(text.link_source)
    linked_words, min_targets = text.link_source[first_links], text.link_target[first_links]
    stops = _find_target_stops(text, min_targets, np.maximum.reduceat(text.link_target, first_links))
    groups = np.searchsorted(stops, min_targets, "right")

    tokens = np.arange(len(text.source.ids))
    rows = compute_row_indices(text.source.offsets)
    after = np.minimum(np.searchsorted(linked_words, tokens), len(groups) - 1)
    before = np.maximum(np.searchsorted(linked_words, tokens, "right") - 1, 0)
    is_trailing = (linked_words[after] < tokens) | (rows[linked_words[after]] != rows)
    is_member = (groups[before] == groups[after]) & (linked_words[before] <= tokens) & ~is_trailing
    last_groups = np.searchsorted(stops, text.target.offsets[1:])
    # Each group of links has three sort keys: for unlinked words before it, for its words, and for trailing words.
    sort_keys = np.where(is_trailing, 3 * last_groups[rows] + 2, 3 * groups[after] + is_member)
    order = np.argsort(sort_keys, kind="stable")
    sort_keys = sort_keys[order]
    starts = np.flatnonzero((np.diff(sort_keys, prepend=-1) > 0) | (sort_keys % 3 != 1))

    sort_keys = sort_keys[starts]
    target = np.append(np.append(0, stops)[(sort_keys + 1) // 3], len(text.target.ids))
    linked_targets = np.append(np.flatnonzero(is_linked(text.target, text.link_target)), target[-1])
    first_linked = np.minimum(linked_targets[np.searchsorted(linked_targets, target[:-1])], target[1:])
    sentences = np.searchsorted(starts, text.source.offsets)
    return Tuples(order, np.append(starts, len(order)), target, first_linked, sentences)


def _find_target_stops(text: LinkedText, min_targets: Array, max_targets: Array) -> Array:
    """Return the end of each non-empty target side, from the range of each source word's links."""
    max_linked = np.zeros(len(text.target.ids), np.int64)
    np.maximum.at(max_linked, min_targets, max_targets)
    is_closed = np.maximum.accumulate(max_linked) <= np.arange(len(max_linked))
    stops = np.flatnonzero(is_closed & is_linked(text.target, text.link_target)) + 1
    ends = text.target.offsets[1:]
    stops[np.searchsorted(stops, ends, "right") - 1] = ends
    return stops


def assign_tuple_ids(text: LinkedText, tuples: Tuples) -> tuple[Array, Array, int]:
    """Return each tuple's id, its id without leading unlinked target words, and the number of distinct ids."""
    # Source symbols are negated so that they cannot collide with target word ids.
    sources = hash_rows(-1 - tuples.encode_source(text.source.ids), tuples.source[:-1], tuples.source[1:])
    starts = tuples.target[:-1], tuples.first_linked
    hashes = [hash_rows(text.target.ids, start, tuples.target[1:], sources) for start in starts]
    distinct, ids = np.unique(np.concatenate(hashes), return_inverse=True)
    tuple_ids, trimmed_ids = ids.astype(np.int32).reshape(2, -1)
    return tuple_ids, trimmed_ids, len(distinct)


def compute_anchors(text: LinkedText, tuples: Tuples) -> Array:
    """Return each target token's affiliated source token, by the rule of `affiliate` but within its tuple."""
    by_target = np.argsort(text.link_target, kind="stable")
    first_links = find_group_starts(text.link_target[by_target])
    linked = text.link_target[by_target[first_links]]
    middles = text.link_source[by_target[first_links + (np.diff(first_links, append=len(by_target)) - 1) // 2]]
    tokens = np.arange(len(text.target.ids))
    tuple_indices = compute_row_indices(tuples.target)
    right = np.minimum(np.searchsorted(linked, tokens), len(linked) - 1)
    left = np.maximum(right - 1, 0)
    right_distance, left_distance = (
        np.where(tuple_indices[linked[side]] == tuple_indices, abs(linked[side] - tokens), len(tokens))
        for side in (right, left)
    )
    return np.asarray(middles[np.where(right_distance <= left_distance, right, left)])
