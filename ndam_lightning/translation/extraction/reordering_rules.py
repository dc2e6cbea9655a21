"""Reordering rules over word classes, learned from the unfolded source (Lavergne et al. 2011, section 2.2)."""

from typing import NamedTuple

import numpy as np

from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges
from ndam_lightning.support.hash_kernels import HASH_SEED, extend_hash, hash_rows
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.translation.extraction.aligned_text import find_group_starts
from ndam_lightning.translation.primitives import find_index

POSITION_BITS = 4
MAX_RULE_WORDS = (1 << POSITION_BITS) - 1


class Rules(NamedTuple):
    classes: Array
    """The class of each source word."""
    patterns: Array
    """The hash of each rule's classes, sorted."""
    permutations: Array
    """The positions in their new order, `POSITION_BITS` each, with the first in the lowest bits."""
    log_probs: Array
    """ln of the fraction of the pattern's occurrences that have this permutation."""


def learn_rules(
    source: Sentences, order: Array, classes: Array, max_words: int, min_count: int, min_probability: float
) -> Rules:
    """Return a rule for each minimal source span that the unfolding `order` permutes within itself."""
    stops = np.flatnonzero(np.maximum.accumulate(order) == np.arange(len(order))) + 1
    sizes = np.diff(stops, prepend=0)
    is_rule = (sizes > 1) & (sizes <= max_words)
    stops, sizes = stops[is_rule], sizes[is_rule]
    token_classes = classes[source.ids]
    patterns = hash_rows(token_classes, stops - sizes, stops)
    tokens, starts = concatenate_ranges(stops - sizes, sizes), np.repeat(stops - sizes, sizes)
    permutations = np.add.reduceat(
        order[tokens] - starts << POSITION_BITS * (tokens - starts), compute_offsets(sizes)[:-1]
    )

    sorted_rows = np.lexsort((permutations, patterns))
    group_starts = find_group_starts(patterns[sorted_rows], permutations[sorted_rows])
    counts = np.diff(group_starts, append=len(sorted_rows))
    rows, counts = sorted_rows[group_starts[counts >= min_count]], counts[counts >= min_count]
    patterns, permutations = patterns[rows], permutations[rows]
    matches = np.zeros(len(patterns), np.int64)
    _count_matches(token_classes, np.array(source.offsets), max_words, patterns, matches)
    probabilities = counts / matches[np.searchsorted(patterns, patterns)]
    kept = probabilities >= min_probability
    return Rules(classes, patterns[kept], permutations[kept], np.log(probabilities[kept]).astype(np.float32))


@non_allocating_kernel
def _count_matches(token_classes: Array, offsets: Array, max_words: int, patterns: Array, matches: Array) -> None:
    for row in range(len(offsets) - 1):
        for start in range(offsets[row], offsets[row + 1]):
            pattern = extend_hash(HASH_SEED, token_classes[start])
            for position in range(start + 1, min(start + max_words, offsets[row + 1])):
                pattern = extend_hash(pattern, token_classes[position])
                rule = find_index(patterns, pattern)
                if rule >= 0:
                    matches[rule] += 1
