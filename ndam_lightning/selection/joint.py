"""Selection by the cross-entropy difference of two joint models, trained on the domain and on the pool."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ndam_lightning.adaptation.stage import Stage, train_cached_model
from ndam_lightning.adaptation.teachers import (
    get_in_domain_text,
    get_out_of_domain_text,
    hold_out_pairs,
    score_with_teacher,
)
from ndam_lightning.alignment.affiliation import affiliate
from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.selection.moore_lewis import normalize_by_length
from ndam_lightning.selection.sides import REJECTED, Sides, split_by_pool
from ndam_lightning.settings import ModelSettings, Recipe, TrainingSettings
from ndam_lightning.support.arrays import Array, concatenate_arrays, partition_rows, sum_rows
from ndam_lightning.support.cache import Cache
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.sentences import BLOCK_TOKENS, Bitext
from ndam_lightning.text.tokenizer import Tokenizer
from ndam_lightning.training.fitting import Runtime, suppress_lightning_output

# Ranking sentences needs a much smaller model than predicting their words does.
_MODEL = ModelSettings(source_words=5, history=2, target_vocabulary=8000, embedding=64, hidden=(128,))
_RECIPE = Recipe(epochs=2)
_MIN_PAIR_COUNT = 4


def score_nnjm(in_domain: Sides, pools: Sequence[Bitext], seed: int) -> list[Array]:
    """Align the texts and call `score_corpora`. Raise `ConfigError` unless `in_domain` is parallel."""
    source, target = in_domain
    if source is None or target is None or len(source) != len(target):
        raise ConfigError("the nnjm method needs parallel in-domain text; mml takes one language alone")
    texts = [Bitext(source, target), *pools]
    settings = DataSettings()
    aligner = Aligner.train(texts, settings.max_length)
    in_domain_corpus, *pool_corpora = (
        AlignedCorpus(
            text,
            concatenate_arrays((affiliate(*block) for block in aligner.align_blocks(text)), np.uint16),
            text.compute_usable_mask(None if index else settings.max_length),
            "the pool" if index else "the domain",
            str(index),
        )
        for index, text in enumerate(texts)
    )
    _require_pairs([in_domain_corpus], "in-domain")
    (train,), dev = hold_out_pairs([in_domain_corpus])
    with tempfile.TemporaryDirectory(prefix="ndam-") as cache_directory, suppress_lightning_output():
        tokenizers = TokenizerPair(Tokenizer.create_verbatim(), Tokenizer.create_verbatim())
        corpora = Corpora(settings, Cache(cache_directory), tokenizers, aligner, train, pool_corpora, dev, [], texts)
        return score_corpora(corpora, seed, Runtime())


def score_corpora(corpora: Corpora, seed: int, runtime: Runtime) -> list[Array]:
    """Return log p(θi) - log p(θo) per n-gram for the pairs of each out-of-domain corpus; masked pairs are `REJECTED`.

    As in Moore and Lewis (2010), θo is trained on a sample no larger than the in-domain text. It overfits that sample,
    which is therefore scored by a model of a second sample. Raise `InputError` if there are too few pairs.
    """
    pools = corpora.out_domains
    settings = TrainingSettings(model=_MODEL, recipe=_RECIPE, seed=seed)
    vocabularies = corpora.build_in_domain_vocabularies(settings.model, mark_foreign=False)

    def compute_log_probs(text: Corpora, stage: str, scored_corpora: Sequence[AlignedCorpus]) -> Array:
        model_directory = train_cached_model(Stage(text, settings, vocabularies=vocabularies), runtime, stage)
        columns = score_with_teacher(model_directory, corpora, scored_corpora, "sampled", runtime)
        return np.concatenate(list(map(_sum_by_pair, scored_corpora, columns, strict=False)))

    samples = _draw_disjoint_samples(pools, len(corpora.in_domain.rows), seed)
    general_texts = [get_out_of_domain_text(corpora, sample) for sample in samples]
    unsampled = [replace(pool, mask=pool.mask & ~sample.mask) for pool, sample in zip(pools, samples[0], strict=True)]
    log_ratios = compute_log_probs(get_in_domain_text(corpora, vocabularies), "in_domain_selector", pools)
    log_ratios -= compute_log_probs(general_texts[0], "first_general_selector", unsampled)
    log_ratios -= compute_log_probs(general_texts[1], "second_general_selector", samples[0])
    mask = np.concatenate([pool.mask for pool in pools])
    ngram_counts = np.concatenate([np.diff(pool.ngram_offsets) for pool in pools])
    scores = np.where(mask, normalize_by_length(log_ratios, ngram_counts * mask), REJECTED)
    return split_by_pool(scores, [pool.mask for pool in pools])


def _draw_disjoint_samples(pools: Sequence[AlignedCorpus], size: int, seed: int) -> list[list[AlignedCorpus]]:
    pair_count = _require_pairs(pools, "out-of-domain")
    size = min(size, pair_count // 2)
    pool_ranks = split_by_pool(np.random.default_rng(seed).permutation(pair_count), [pool.rows for pool in pools])
    return [
        [pool.select_rows(pool.rows[ranks // size == sample]) for pool, ranks in zip(pools, pool_ranks, strict=True)]
        for sample in range(2)
    ]


def _require_pairs(corpora: Sequence[AlignedCorpus], name: str) -> int:
    pair_count = sum(len(corpus.rows) for corpus in corpora)
    if pair_count < _MIN_PAIR_COUNT:
        raise InputError(f"the nnjm method needs at least {_MIN_PAIR_COUNT} {name} pairs, and there are {pair_count}")
    return pair_count


def _sum_by_pair(corpus: AlignedCorpus, column: Array) -> Array:
    offsets = corpus.ngram_offsets
    sums = np.zeros(corpus.bitext.pair_count)
    for span in partition_rows(offsets, BLOCK_TOKENS):
        block_offsets = offsets[span.start : span.stop + 1]
        sums[span] = sum_rows(column[block_offsets[0] : block_offsets[-1]], block_offsets)
    return sums
