"""LIMSI's filter (Lavergne et al. 2011, section 3.1.2): reject foreign text, then keep low perplexity on both sides.

The paper thresholds each side at the same quantile and intersects the two sets. A pair's score is therefore the
fraction of the pool that has a higher perplexity, minimized over the sides: a cut-off of 0.5 is the paper's median.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.query import compile_model
from ndam_lightning.selection.sides import REJECTED, Sides, iterate_sides, split_by_pool
from ndam_lightning.support.arrays import Array, partition_rows, sum_rows
from ndam_lightning.text.sentences import BLOCK_TOKENS, Bitext, Sentences

ORDER = 3
LEXICON_TOKEN_FRACTION = 0.9
MIN_COVERAGE = 0.5


def score_perplexity(in_domain: Sides, pools: Sequence[Bitext], seed: int) -> list[Array]:
    """Return the scores of each pool, with `REJECTED` for pairs of low lexical coverage. `seed` is unused."""
    is_accepted = np.concatenate([pool.compute_usable_mask() for pool in pools])
    entropies = []
    for in_domain_side, pool_sides in iterate_sides(in_domain, pools):
        lexicon, expected_coverage = _build_lexicon(in_domain_side)
        coverage = np.concatenate([_compute_coverage(pool, lexicon) for pool in pool_sides])
        is_accepted &= coverage >= MIN_COVERAGE * expected_coverage
        model = compile_model(estimate(in_domain_side, ORDER, quiet=True))
        entropies.append(np.concatenate([-model.sentence_log_probs(pool) / (pool.lengths + 1) for pool in pool_sides]))
    scores = np.full(len(is_accepted), REJECTED)
    scores[is_accepted] = np.min([_compute_fraction_above(entropy[is_accepted]) for entropy in entropies], axis=0)
    return split_by_pool(scores, [pool.source for pool in pools])


def _compute_fraction_above(values: Array) -> Array:
    return np.asarray((len(values) - np.searchsorted(np.sort(values), values, "right")) / max(len(values), 1))


def _build_lexicon(in_domain: Sentences) -> tuple[set[str], float]:
    """Return the frequent words, as rare ones include names and quotations, and their expected coverage of new text."""
    counts = in_domain.count_words() * _compute_letter_mask(in_domain.words)
    if not counts.any():
        return set(), 0
    descending = np.sort(counts)[::-1]
    is_frequent = counts >= descending[np.searchsorted(np.cumsum(descending), LEXICON_TOKEN_FRACTION * counts.sum())]
    # Singletons estimate the mass of unseen words (Good-Turing), so they do not count as covered.
    return set(compress(in_domain.words, is_frequent.tolist())), counts[is_frequent & (counts > 1)].sum() / counts.sum()


def _compute_coverage(sentences: Sentences, lexicon: set[str]) -> Array:
    """Return the fraction of each sentence's words that are in `lexicon`. Tokens without letters are ignored."""
    is_word = _compute_letter_mask(sentences.words)
    is_known = np.fromiter(map(lexicon.__contains__, sentences.words), bool)
    coverage = np.ones(len(sentences))
    for span in partition_rows(sentences.offsets, BLOCK_TOKENS):
        block = sentences.take(span)
        known_counts, word_counts = (sum_rows(mask[block.ids], block.offsets) for mask in (is_known, is_word))
        np.divide(known_counts, word_counts, out=coverage[span], where=word_counts > 0)
    return coverage


def _compute_letter_mask(words: Sequence[str]) -> Array:
    return np.fromiter((any(map(str.isalpha, word)) for word in words), bool)
