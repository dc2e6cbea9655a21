"""Building a reranker from in-domain text, and tuning its weights on dev."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.query import compile_model
from ndam_lightning.serving import reranking
from ndam_lightning.serving.memory import TranslationMemory
from ndam_lightning.serving.reranking import FeatureModels, Reranker, list_feature_names, select_best_texts
from ndam_lightning.serving.translator import Seq2SeqTranslator
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import PathLike, write_directory_atomically
from ndam_lightning.text.lines import read_blocks
from ndam_lightning.translation.extraction.corpus_texts import CorpusTexts, HeldOutText
from ndam_lightning.translation.settings import TranslationSettings
from ndam_lightning.tuning.metrics import corpus_scores
from ndam_lightning.tuning.pool import Candidates, rerank_candidates
from ndam_lightning.tuning.tune import tune
lazy from ndam_lightning.data.corpora import Corpora
lazy from ndam_lightning.models.model import find_model_directory
lazy from ndam_lightning.translation.builder import build_system

log = logging.getLogger(__name__)

_NGRAM_ORDER = 4
_FOLD_COUNT = 5
# With these weights the best candidate is the model's own.
_START_WEIGHTS = {"mean_log_probability": 1.0, "is_external": -1.0}


class _NoGainError(Exception):
    """Discards the staging directory of a reranker that will not be used."""


class RerankingResult(NamedTuple):
    is_used: bool
    """Whether reranking gained BLEU on dev, both with the final weights and in cross-validation."""
    dev_translations: list[str]
    """What the translator now gives for the dev set."""
    model_dev_translations: list[str]
    """What the model alone gives."""
    model_bleu: float
    tuned_bleu: float
    cross_validated_bleu: float
    """With each line translated by weights that were tuned without it. Unlike `tuned_bleu`, it is not optimistic."""
    weights: dict[str, float]


def build_reranker(
    translator: Seq2SeqTranslator,
    corpora: Corpora,
    output_directory: PathLike,
    *,
    joint_model: PathLike | None = None,
    ncode: TranslationSettings | None = None,
    seed: int = 1,
) -> RerankingResult:
    """Build a reranker, and if it gains on dev, store it and set it as `translator.reranker`.

    Args:
        translator: A frozen or fine-tuned model.
        corpora: What `prepare_corpora` returned. Only the in-domain training pairs and the dev set are used.
        output_directory: A new directory: `reranker` in the run, for `ndam translate` to find it.
        joint_model: The directory of a joint model, whose score becomes a feature.
        ncode: The settings of an n-code system to build, whose output becomes a candidate and a feature.
        seed: For the tuning.

    Raises:
        InputError: `output_directory` is not empty, or `joint_model` is missing or damaged.
    """
    corpora = replace(corpora, out_domains=[])
    texts = CorpusTexts(corpora, TranslationSettings().table_settings)
    dev = texts.read_held_out_text([corpus.name for corpus in corpora.dev])
    assert corpora.text, "CorpusTexts checks this"
    blocks = read_blocks(*corpora.text.train[corpora.in_domain.name].files[:2])
    pairs = (pair for sources, targets in blocks for pair in zip(sources.text, targets.text, strict=True))
    memory = TranslationMemory.from_pairs(compress(pairs, corpora.in_domain.mask))
    with suppress(_NoGainError), write_directory_atomically(output_directory) as directory:
        memory.save(directory / reranking.MEMORY_FILE_NAME)
        sentences = translator.generator.tokenizers.target.encode(memory.targets)
        compile_model(estimate(sentences, _NGRAM_ORDER, quiet=True)).save(directory / reranking.NGRAM_DIRECTORY)
        if joint_model:
            shutil.copytree(find_model_directory(joint_model), directory / reranking.JOINT_MODEL_DIRECTORY)
        if ncode:
            build_system(corpora, ncode, directory / reranking.SYSTEM_DIRECTORY, seed)
        models = FeatureModels.load(directory, list_feature_names(bool(joint_model), bool(ncode)))
        nbest_lists = translator.generator.generate_candidates(dev.sources, translator.beam_size)
        lists = models.build_lists(translator.generator, dev.sources, nbest_lists)
        result = tune_reranker(lists, models.feature_names, dev, corpora.tokenizers.target.language, seed)
        if not result.is_used:
            raise _NoGainError
        translator.reranker = Reranker(models, result.weights)
        translator.reranker.write_header(directory, translator.beam_size)
    return result


def tune_reranker(
    lists: Sequence[Candidates], feature_names: Sequence[str], dev: HeldOutText, target_language: str, seed: int = 1
) -> RerankingResult:
    """Tune weights on `lists`, whose first candidates are the model's, and decide whether they should be used."""
    start = np.array([_START_WEIGHTS.get(name, 0.0) for name in feature_names])

    def tune_weights(rows: Sequence[int]) -> Array:
        subset = [lists[row] for row in rows]
        references = [[lines[row] for row in rows] for lines in dev.references]
        options: dict[str, Any] = {"seed": seed, "target_language": target_language, "log_level": logging.DEBUG}
        return tune(partial(rerank_candidates, subset), references, start, iterations=1, **options).weights

    def compute_bleu(translations: Sequence[str]) -> float:
        return float(corpus_scores(translations, dev.references, target_language=target_language)["bleu"])

    weights = tune_weights(range(len(lists)))
    model_translations = [candidates.texts[0] for candidates in lists]
    tuned_translations = select_best_texts(lists, weights)
    held_out_translations = list(model_translations)
    # Neighboring lines often come from one document, so a fold is a contiguous range.
    for fold in np.array_split(np.arange(len(lists)), _FOLD_COUNT) if len(lists) >= _FOLD_COUNT else ():
        first, stop = int(fold[0]), int(fold[-1]) + 1
        fold_weights = tune_weights([*range(first), *range(stop, len(lists))])
        held_out_translations[first:stop] = select_best_texts(lists[first:stop], fold_weights)
    scores = list(map(compute_bleu, (model_translations, tuned_translations, held_out_translations)))
    is_used = min(scores[1:]) > scores[0]
    log.info("Dev BLEU is %.2f for the model alone, %.2f with reranking, and %.2f in cross-validation.", *scores)
    return RerankingResult(
        is_used,
        tuned_translations if is_used else model_translations,
        model_translations,
        scores[0],
        scores[1],
        scores[2],
        dict(zip(feature_names, weights.tolist(), strict=True)),
    )
