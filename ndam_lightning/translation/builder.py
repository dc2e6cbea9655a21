"""Building and tuning a system."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import PathLike, require_empty_directory, write_directory_atomically
from ndam_lightning.text.masking import mask_lines
from ndam_lightning.translation.decoding.decoder import Translation
from ndam_lightning.translation.extraction.corpus_texts import CorpusTexts, HeldOutText
from ndam_lightning.translation.extraction.estimation import estimate_tables
from ndam_lightning.translation.extraction.tables import Tables
from ndam_lightning.translation.extraction.transliteration import have_different_scripts, learn_transliteration
from ndam_lightning.translation.features.base import get_initial_weights, label_weights, select_weights
from ndam_lightning.translation.features.joint_models import check_searchable
from ndam_lightning.translation.features.neural_models import PackedModels, create_rescorer
from ndam_lightning.translation.settings import TranslationSettings
from ndam_lightning.translation.system import RESCORING_MODELS, SEARCH_MODELS, TABLES, TRANSLITERATION, Decoding, System
from ndam_lightning.tuning.pool import Candidates, rerank_candidates
from ndam_lightning.tuning.tune import tune
lazy from ndam_lightning.data.corpora import Corpora
lazy from ndam_lightning.models.compatibility import load_compatible_model

log = logging.getLogger(__name__)


def build_system(corpora: Corpora, settings: TranslationSettings, directory: PathLike, seed: int = 1) -> System:
    """Estimate a translator from `corpora`, tune it on their dev splits with `seed`, and return it.

    The system is written atomically to `directory`, which must be new or empty. Raises `ConfigError` if `settings`
    name text or models that cannot be used, and `InputError` for unreadable files or a corpus without word links.
    """
    require_empty_directory(directory)
    search_models = [load_compatible_model(path, corpora) for path in settings.search_models]
    rescoring_models = [load_compatible_model(path, corpora) for path in settings.rescoring_models]
    for path, model in zip(settings.search_models, search_models, strict=True):
        check_searchable(path, model.decoder_limitation)
    texts = CorpusTexts(corpora, settings.table_settings)
    dev = texts.read_held_out_text([corpus.name for corpus in corpora.dev])
    cached_parts = _build_cached_parts(corpora, texts, settings)
    with write_directory_atomically(directory) as staging_directory:
        for part in cached_parts:
            shutil.copytree(part, staging_directory / part.name)
        target_words = Tables.load(staging_directory / TABLES).target_words
        PackedModels.from_models(search_models, target_words).save(staging_directory / SEARCH_MODELS)
        create_rescorer(rescoring_models, target_words).save(staging_directory / RESCORING_MODELS)
        if corpora.tokenizers.target.protects_spans:
            texts.learn_target_style().save(staging_directory)
        limits = settings.beam, settings.expansions, settings.distortion_limit, settings.nbest
        decoding = Decoding(*limits, settings.exact_rescoring, weights={}, second_pass_weights={})
        system = System.load_parts(staging_directory, corpora.tokenizers, decoding)
        _tune_system(system, dev, settings, seed).write_header(staging_directory)
    return System.load(directory)


def _build_cached_parts(corpora: Corpora, texts: CorpusTexts, settings: TranslationSettings) -> list[Path]:
    """Return the cache's directories with the tables and, if there is one, the transliteration model."""
    key, name = texts.compute_cache_key(), corpora.settings.directory
    read_text = cache(texts.read_training_text)

    def write_tables(entry: Path) -> None:
        tables = estimate_tables(read_text(), settings.table_settings, corpora.tokenizers.source.protects_spans)
        tables.save(entry / TABLES)

    def write_transliteration(entry: Path) -> None:
        learn_transliteration(read_text().parallel, entry / TRANSLITERATION)

    entry = corpora.cache.get_or_build("translation-tables", key, f"translation tables for {name}", write_tables)
    parts = [entry / TABLES]
    if settings.transliterate and have_different_scripts(corpora.in_domain.bitext):
        entry = corpora.cache.get_or_build("transliteration", key, f"transliteration for {name}", write_transliteration)
        parts += entry.glob(TRANSLITERATION)
    return parts


def _tune_system(system: System, dev: HeldOutText, settings: TranslationSettings, seed: int) -> System:
    """Tune the search's weights, and then the second pass's weights on the resulting n-best lists."""
    sources = system.tokenize(dev.sources)
    references = [
        [" ".join(line.words) for line in mask_lines(lines, system.tokenizers.target)] for lines in dev.references
    ]
    # The tuner's BLEU is over tokens, so it is not comparable with the scores that the run reports.
    run_tuner = partial(tune, runs=settings.tuning_runs, seed=seed, tokenized=True, log_level=logging.DEBUG)
    features, all_features = system.decoder.features, system.second_pass_features
    weights = get_initial_weights(features)
    first_pass = replace(system, rescoring=PackedModels.from_models([], ()))
    if not settings.tuning_iterations:
        # Decoding once compiles the search, which would otherwise delay the first use of the system.
        first_pass.with_decoding(weights=weights).decode(max(sources, key=len))
        return system.with_decoding(weights=weights, second_pass_weights=get_initial_weights(all_features))

    def decode_dev(vector: Array) -> list[Candidates]:
        trial = first_pass.with_decoding(weights=label_weights(vector, features))
        return list(map(_create_candidates, trial.decode_all(sources, settings.nbest)))

    log.info("Tuning the search on %d sentences.", len(sources))
    start = select_weights(weights, features)
    mask = np.array([feature.non_negative for feature in features for _ in feature.initial_weights])
    result = run_tuner(
        decode_dev, references, start, method=settings.tuner, iterations=settings.tuning_iterations, non_negative=mask
    )
    weights = label_weights(result.weights, features)
    if not system.rescoring:
        return system.with_decoding(weights=weights)

    # With zero weights the rescoring features have no effect, so the second pass cannot end below the first on dev.
    second_pass_weights = {feature.label: [0.0] * len(feature.initial_weights) for feature in all_features} | weights
    system = system.with_decoding(weights=weights, second_pass_weights=second_pass_weights)
    lists = list(map(_create_candidates, system.decode_all(sources, settings.nbest)))
    log.info("Tuning the second pass.")
    start = select_weights(second_pass_weights, all_features)
    result = run_tuner(partial(rerank_candidates, lists), references, start, method="mira")
    return system.with_decoding(second_pass_weights=label_weights(result.weights, all_features))


def _create_candidates(translations: Sequence[Translation]) -> Candidates:
    texts = [" ".join(translation.tokens) for translation in translations]
    return Candidates(texts, np.array([translation.features for translation in translations]))
