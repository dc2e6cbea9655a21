"""Modified Moore-Lewis (Axelrod et al. 2011): in-domain minus general log-probability per word, on each side."""

import zlib
from collections.abc import Sequence
from itertools import compress

import numpy as np

from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.query import compile_model
from ndam_lightning.selection.sides import Sides, iterate_sides, select_sentences, split_by_pool
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_arrays, partition_rows
from ndam_lightning.support.hash_kernels import HASH_MULTIPLIER
from ndam_lightning.text.sentences import BLOCK_TOKENS, Bitext, Sentences

ORDER = 3
MIN_COUNT = 2
PRIOR_WORDS = 10


def score_moore_lewis(in_domain: Sides, pools: Sequence[Bitext], seed: int) -> list[Array]:
    """Return the scores of each pool, summed over the sides of `in_domain`. `seed` determines the general samples."""
    scores = np.zeros(sum(pool.pair_count for pool in pools))
    for in_domain_side, pool_sides in iterate_sides(in_domain, pools):
        lengths = np.concatenate([pool.lengths for pool in pool_sides])
        scores += normalize_by_length(_compute_log_ratios(in_domain_side, pool_sides, lengths, seed), lengths + 1)
    return split_by_pool(scores, [pool.source for pool in pools])


def normalize_by_length(log_ratios: Array, lengths: Array) -> Array:
    """Return each sentence's mean per word, with a prior of `PRIOR_WORDS` average words.

    Without the prior, the variance of the mean would put very short sentences at the top of the ranking.
    """
    return np.asarray((log_ratios + PRIOR_WORDS * log_ratios.sum() / lengths.sum()) / (lengths + PRIOR_WORDS))


def _compute_log_ratios(in_domain: Sentences, pools: Sequence[Sentences], lengths: Array, seed: int) -> Array:
    """Return ln p_in - ln p_general for each sentence. Both models use the words that recur in `in_domain`."""
    vocabulary = list(compress(in_domain.words, (in_domain.count_words() >= MIN_COUNT).tolist()))

    def compute_log_probs(training_text: Sentences | list[Sentences], mask: Array) -> Array:
        model = compile_model(estimate(training_text, ORDER, vocabulary, quiet=True))
        log_probs = map(model.sentence_log_probs, pools, split_by_pool(mask, pools), strict=True)
        return concatenate_arrays(log_probs, np.float64)

    log_ratios = compute_log_probs(in_domain, np.ones(len(lengths), bool))
    # A general model would overfit its training text and rank it last, so each half of the pool is scored by a model
    # of a sample of the other half. The halves are assigned by hash, which keeps duplicate sentences together.
    hashes = np.concatenate([_hash_sentences(pool, seed) for pool in pools])
    shuffled_rows = np.argsort(hashes)
    shuffled_rows = shuffled_rows[lengths[shuffled_rows] > 0]
    is_odd = (hashes & 1).astype(bool)
    for is_scored in is_odd, ~is_odd:
        other_rows = shuffled_rows[~is_scored[shuffled_rows]]
        candidates = other_rows if len(other_rows) else shuffled_rows
        is_sampled = np.zeros(len(hashes), bool)
        is_sampled[candidates[compute_offsets(lengths[candidates])[:-1] < len(in_domain.ids)]] = True
        log_ratios -= compute_log_probs(select_sentences(pools, is_sampled), is_scored)
    return log_ratios


def _hash_sentences(sentences: Sentences, seed: int) -> Array:
    """Return a uint64 hash of each sentence, which depends only on `seed` and on the sentence's words."""
    salt = np.random.default_rng(abs(seed)).integers(2**64, dtype=np.uint64)
    word_hashes = np.fromiter((zlib.crc32(word.encode()) for word in sentences.words), np.uint64) + salt
    for _ in range(2):
        word_hashes *= HASH_MULTIPLIER
        word_hashes ^= word_hashes >> 32
    hashes = np.empty(len(sentences), np.uint64)
    for span in partition_rows(sentences.offsets, BLOCK_TOKENS):
        block = sentences.take(span)
        cumulative_sums = np.zeros(len(block.ids) + 1, np.uint64)
        np.cumsum(word_hashes.take(block.ids), out=cumulative_sums[1:])
        hashes[span] = np.diff(cumulative_sums[block.offsets])
    return hashes
