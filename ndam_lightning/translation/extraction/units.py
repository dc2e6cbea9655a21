"""The table of units: single tuples, and runs of tuples that cover a contiguous source span.

With tuples alone, the search would have to assemble each multi-word translation word by word, and would have no
frequency for the whole. A unit stores its tuples, so the bilingual models score the same sequence in either case.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges
from ndam_lightning.support.hash_kernels import HASH_SEED, extend_hash, hash_rows
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.text.spans import SpanKey, get_span_key
from ndam_lightning.translation.extraction.aligned_text import (
    LinkedText,
    find_group_maxima,
    find_group_starts,
    is_linked,
)
from ndam_lightning.translation.extraction.tuples import Tuples, compute_anchors
from ndam_lightning.translation.features.reordering import ORIENTATION_COUNT, ORIENTATION_FEATURES, get_orientation
from ndam_lightning.translation.features.unit_scores import UNIT_FEATURES, UnitStatistics, compute_table

TABLE_FEATURES = UNIT_FEATURES + ORIENTATION_FEATURES
MAX_WIDTH = 16
"""The widest source span that a tuple with gaps may cover."""
MAX_TARGET_WORDS = 10
_MAX_SINGLETON_WORDS = 3
_PRUNING_WEIGHTS = np.array([0.3, 0.15, 1.0, 0.3])
_PRIOR_COUNT = 2.0
_MIN_SPAN_LINKS, _MIN_SPAN_LINK_FRACTION = 2, 0.1
_OCCURRENCE = np.dtype(
    [("source", "<i8"), ("first", "<i8"), ("tuples", "u1"), ("trimmed", "?"), ("previous", "u1"), ("next", "u1")]
)
"""`trimmed` marks an occurrence without the unlinked words at the start of its target side."""


class Units(NamedTuple):
    sources: Array
    """The hash of each source side, sorted."""
    offsets: Array
    """The first unit of each source side."""
    features: Array
    """float16 [units, columns], labelled by `Tables.unit_features`."""
    starts: Array
    """The first token of each unit. Its target words come first, and then its tuples."""
    word_counts: Array
    tokens: Array
    anchors: Array
    """For a token that is a word, the index of its source word within the unit."""


class UnitLimits(NamedTuple):
    words: int
    tuples: int
    translations: int
    protect_spans: bool
    """Whether to drop the units that omit, change or add a protected span."""


class _Extents(NamedTuple):
    """The range of tuples and the range of target tokens of each occurrence."""

    first: Array
    stop: Array
    target_start: Array
    target_stop: Array

    @classmethod
    def from_occurrences(cls, occurrences: Array, tuples: Tuples) -> _Extents:
        first = occurrences["first"]
        stop = first + occurrences["tuples"]
        target_start = np.where(occurrences["trimmed"], tuples.first_linked[first], tuples.target[first])
        return cls(first, stop, target_start, tuples.target[stop])

    def sum_source(self, token_values: Array, tuples: Tuples) -> Array:
        totals = np.cumulative_sum(token_values[tuples.order], include_initial=True)[tuples.source]
        return np.asarray(totals[self.stop] - totals[self.first])

    def sum_target(self, token_values: Array) -> Array:
        totals = np.cumulative_sum(token_values, include_initial=True)
        return np.asarray(totals[self.target_stop] - totals[self.target_start])


def create_fallback_pairs(text: LinkedText, tuples: Tuples) -> LinkedText:
    """Return a one-word pair, with its likeliest link, for each linked word that is never a whole source side."""
    sizes = tuples.target[1:] - tuples.first_linked
    is_single_word = (np.diff(tuples.source) == 1) & (sizes > 0) & (sizes <= MAX_TARGET_WORDS)
    words = text.source.ids[text.link_source]
    links = np.flatnonzero(~np.isin(words, text.source.ids[tuples.order[tuples.source[:-1][is_single_word]]]))
    links = links[np.argsort(words[links], kind="stable")]
    strengths = np.multiply(*text.compute_link_probabilities())
    links = links[find_group_maxima(strengths[links], find_group_starts(words[links]))]
    offsets = np.arange(len(links) + 1)
    source = Sentences(text.source.words, words[links], offsets)
    target = Sentences(text.target.words, text.target.ids[text.link_target[links]], offsets)
    return LinkedText(source, target, offsets[:-1], offsets[:-1])


def build_units(
    text: LinkedText, tuples: Tuples, tuple_ids: Array, trimmed_ids: Array, in_domain: Array, limits: UnitLimits
) -> Units:
    """Count, score and prune the units of `text`. `in_domain` is a mask of its pairs."""
    # Memory pages that are never written are not allocated.
    occurrences = np.empty(2 * min(limits.words, limits.tuples) * len(tuple_ids), _OCCURRENCE)
    count = _list_occurrences(tuples, text.source.ids, tuples.encode_source(text.source.ids), limits, occurrences)
    occurrences = occurrences[:count]
    if limits.protect_spans:
        occurrences = occurrences[_have_equal_spans(text, tuples, _Extents.from_occurrences(occurrences, tuples))]
    extents = _Extents.from_occurrences(occurrences, tuples)
    targets = hash_rows(text.target.ids, extents.target_start, extents.target_stop)
    order = np.lexsort((targets, occurrences["source"]))
    occurrences, targets = occurrences[order], targets[order]
    groups = find_group_starts(occurrences["source"], targets)
    counts = np.diff(groups, append=len(occurrences))

    # The occurrence with the likeliest links supplies a unit's tuples and lexical weights.
    source_weights, target_weights = text.compute_lexical_weights()
    lexical = extents.sum_source(source_weights, tuples), extents.sum_target(target_weights)
    del extents
    best = find_group_maxima(np.add(*lexical).astype(np.float32)[order], groups)
    inverse, direct = (_estimate_log_probs(counts, side[best]) for side in (targets, occurrences["source"]))
    lexicon = np.column_stack([inverse, lexical[0][order[best]], direct, lexical[1][order[best]]])
    del lexical, targets, order

    kept = _prune_units(occurrences[best], tuples, counts, lexicon @ _PRUNING_WEIGHTS, limits.translations)
    units = occurrences[best[kept]]
    extents = _Extents.from_occurrences(units, tuples)
    first_tuples = occurrences["first"]
    is_in_domain = np.repeat(in_domain, np.diff(tuples.sentences))[first_tuples]
    empty_tuple_totals = compute_offsets(np.diff(tuples.target) == 0)
    statistics = UnitStatistics(
        lexicon=lexicon[kept].T,
        counts=counts[kept],
        is_in_domain=np.logical_or.reduceat(is_in_domain, groups)[kept],
        unlinked_source_counts=empty_tuple_totals[extents.stop] - empty_tuple_totals[extents.first],
        unlinked_target_counts=extents.sum_target(~is_linked(text.target, text.link_target)),
        word_counts=extents.target_stop - extents.target_start,
        tuple_counts=units["tuples"],
        previous_orientations=_estimate_orientations(
            occurrences["previous"], trimmed_ids[first_tuples], groups, best, kept
        ),
        next_orientations=_estimate_orientations(
            occurrences["next"], trimmed_ids[first_tuples + occurrences["tuples"] - 1], groups, best, kept
        ),
    )
    features = compute_table(TABLE_FEATURES, statistics, np.float16)
    del statistics
    sources = find_group_starts(units["source"])
    tokens = _pack_tokens(units, text, tuples, tuple_ids, trimmed_ids)
    return Units(units["source"][sources], np.append(sources, len(units)), features, *tokens)


def _have_equal_spans(text: LinkedText, tuples: Tuples, extents: _Extents) -> Array:
    """Return a mask of the occurrences that have the same protected spans on both sides.

    A source side without spans also passes if it has a word that is often linked to spans, as `ten` is to `10`.
    """
    source_codes, target_codes = _encode_span_keys(text.source.words, text.target.words)
    linked_words = text.source.ids[text.link_source]
    is_span_link = target_codes[text.target.ids[text.link_target]] > 0
    span_link_counts = np.bincount(linked_words[is_span_link], minlength=len(source_codes))
    link_counts = np.bincount(linked_words, minlength=len(source_codes))
    denotes_span = span_link_counts >= np.maximum(_MIN_SPAN_LINKS, _MIN_SPAN_LINK_FRACTION * link_counts)
    source_sums = extents.sum_source(source_codes[text.source.ids], tuples)
    mask: Array = source_sums == extents.sum_target(target_codes[text.target.ids])
    mask |= (source_sums == 0) & (extents.sum_source(denotes_span[text.source.ids], tuples) > 0)
    return mask


def _encode_span_keys(*vocabularies: Sequence[str]) -> list[Array]:
    """Return a random code for each word's span key, or 0, so that equal sums indicate equal multisets of keys."""
    indices: dict[SpanKey | None, int] = {None: 0}
    rows = [[indices.setdefault(get_span_key(word), len(indices)) for word in words] for words in vocabularies]
    codes = np.append(0, np.random.default_rng(0).integers(1, 1 << 40, len(indices)))
    return [codes[row] for row in rows]


def _estimate_log_probs(counts: Array, conditions: Array) -> Array:
    """Return ln p(unit | condition), with `counts` discounted as in Kneser-Ney smoothing (Foster et al. 2006)."""
    singletons, doubletons = (int(np.count_nonzero(counts == count)) for count in (1, 2))
    discount = min(singletons / max(singletons + 2 * doubletons, 1), 0.9)
    _, indices = np.unique(conditions, return_inverse=True)
    return np.asarray(np.log((counts - discount) / np.bincount(indices, counts)[indices]))


def _prune_units(units: Array, tuples: Tuples, counts: Array, scores: Array, max_translations: int) -> Array:
    """Return the indices of the units to keep, sorted by source side and then by descending score."""
    first, stop, target_start, target_stop = _Extents.from_occurrences(units, tuples)
    sources = find_group_starts(units["source"])
    sizes = np.diff(sources, append=len(units))
    # A source word whose only translation is empty is dropped from the table, so that the decoder copies it.
    is_kept = (target_stop > target_start) | (np.repeat(sizes, sizes) > 1)
    # A long run of tuples that occurs once adds nothing to the bilingual n-gram models.
    is_kept &= (counts > 1) | (stop - first == 1) | (tuples.source[stop] - tuples.source[first] <= _MAX_SINGLETON_WORDS)
    order = np.lexsort((-scores, np.repeat(sources, sizes)))
    return np.asarray(order[is_kept[order] & (np.arange(len(units)) - np.repeat(sources, sizes) < max_translations)])


def _estimate_orientations(observed: Array, edge_tuples: Array, groups: Array, best: Array, kept: Array) -> Array:
    """Return ln p as [orientations, kept units]. A unit backs off to its tuple at that edge, and then to the corpus."""
    overall = (np.bincount(observed, minlength=ORIENTATION_COUNT) + 1) / (len(observed) + ORIENTATION_COUNT)
    edges, orientations = edge_tuples[best[kept]], range(ORIENTATION_COUNT)
    by_tuple = np.array([np.bincount(edge_tuples, observed == value)[edges] for value in orientations])
    by_unit = np.array([np.add.reduceat(observed == value, groups, dtype=np.int32)[kept] for value in orientations])
    # An occurrence of a tuple counts once for each unit that it starts or ends, so its prior must be stronger.
    prior = (by_tuple + 4 * _PRIOR_COUNT * overall[:, None]) / (by_tuple.sum(axis=0) + 4 * _PRIOR_COUNT)
    return np.asarray(np.log((by_unit + _PRIOR_COUNT * prior) / (by_unit.sum(axis=0) + _PRIOR_COUNT)))


def _pack_tokens(
    units: Array, text: LinkedText, tuples: Tuples, tuple_ids: Array, trimmed_ids: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the `starts`, `word_counts`, `tokens` and `anchors` of `Units`."""
    first, stop, target_start, target_stop = _Extents.from_occurrences(units, tuples)
    word_counts, tuple_counts = target_stop - target_start, stop - first
    starts = compute_offsets(word_counts + tuple_counts)
    tuple_starts = starts[:-1] + word_counts
    words, word_slots = concatenate_ranges(target_start, word_counts), concatenate_ranges(starts[:-1], word_counts)
    tuple_indices = concatenate_ranges(first, tuple_counts)
    tokens = np.empty(starts[-1], np.int32)
    tokens[word_slots] = text.target.ids[words]
    tokens[concatenate_ranges(tuple_starts, tuple_counts)] = tuple_ids[tuple_indices]
    tokens[tuple_starts[units["trimmed"]]] = trimmed_ids[first[units["trimmed"]]]

    source_tokens = compute_anchors(text, tuples)[words]
    span_starts = np.minimum.reduceat(tuples.order[tuples.source[tuple_indices]], compute_offsets(tuple_counts)[:-1])
    within_span = source_tokens - np.repeat(span_starts, word_counts)
    # A single tuple may have gaps, whose width differs between sentences.
    within_tuple = np.argsort(tuples.order)[source_tokens] - np.repeat(tuples.source[first], word_counts)
    anchors = np.zeros(starts[-1], np.uint8)
    anchors[word_slots] = np.where(np.repeat(tuple_counts == 1, word_counts), within_tuple, within_span)
    return starts, word_counts.astype(np.uint8), tokens, anchors


@non_allocating_kernel
def _list_occurrences(tuples: Tuples, words: Array, symbols: Array, limits: UnitLimits, occurrences: Array) -> int:
    """Fill `occurrences` and return their count. One that starts with unlinked target words is also listed trimmed."""
    order, source = tuples.order, tuples.source
    count = 0
    for row in range(len(tuples.sentences) - 1):
        row_start, row_stop = tuples.sentences[row], tuples.sentences[row + 1]
        for first in range(row_start, row_stop):
            start, end = len(words), 0
            for last in range(first, min(first + limits.tuples, row_stop)):
                size = source[last + 1] - source[first]
                if size > limits.words:
                    break
                start, end = min(start, order[source[last]]), max(end, order[source[last + 1] - 1] + 1)
                key = HASH_SEED
                if last == first and end - start <= MAX_WIDTH:
                    for index in range(source[first], source[first + 1]):
                        key = extend_hash(key, symbols[index])
                elif end - start == size and tuples.target[last + 1] > tuples.target[first]:
                    for index in range(start, end):
                        key = extend_hash(key, 2 * words[index])
                else:
                    continue
                before = (source[first], source[first])
                if first > row_start:
                    before = (order[source[first - 1]], order[source[first] - 1] + 1)
                after = (source[row_stop], source[row_stop] + 1)
                if last + 1 < row_stop:
                    after = (order[source[last + 1]], order[source[last + 2] - 1] + 1)
                for trimmed in range(1 + (tuples.first_linked[first] > tuples.target[first])):
                    target_start = tuples.first_linked[first] if trimmed else tuples.target[first]
                    if tuples.target[last + 1] - target_start <= MAX_TARGET_WORDS:
                        unit = occurrences[count]
                        unit["source"], unit["first"], unit["tuples"] = key, first, last + 1 - first
                        unit["trimmed"] = trimmed > 0
                        unit["previous"] = get_orientation(before[0], before[1], start, end)
                        unit["next"] = get_orientation(start, end, after[0], after[1])
                        count += 1
    return count
