"""The `translation=ncode` stage: a tuned system in the run directory, and its scores."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.data.corpora import Corpora, prepare_corpora
from ndam_lightning.errors import ConfigError
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.translations import Translations
from ndam_lightning.models.compatibility import load_compatible_model
from ndam_lightning.models.network import get_output_class
from ndam_lightning.models.output.softmax import SoftmaxLayer
from ndam_lightning.translation.builder import build_system
from ndam_lightning.translation.extraction.corpus_texts import CorpusTexts
from ndam_lightning.translation.features.joint_models import check_searchable
from ndam_lightning.translation.system import System

_BUILD_BYTES_PER_SOURCE_WORD = 1000


def check_translation(corpora: Corpora, config: RunConfig) -> None:
    """Raise the `NdamError` that `run_translation_stage` would raise, before the network is trained."""
    settings = config.translation
    role = _choose_model_role(corpora, config)
    skips_softmax = role == "search" or (role == "rescoring" and not settings.exact_rescoring)
    if skips_softmax and get_output_class(config).needs_normalization(config):
        raise ConfigError(
            "the translator skips the softmax, which this network will need; set self_normalization=0.1, "
            "or translation.neural=rescoring translation.exact_rescoring=true"
        )
    for path in settings.search_models:
        check_searchable(path, load_compatible_model(path, corpora).decoder_limitation)
    for path in settings.rescoring_models:
        load_compatible_model(path, corpora)
    target = corpora.tokenizers.target
    if target.is_arabic and target.normalize and not target.protects_spans:
        # Only raw text and tokenizer version 2 give a `TargetStyle`, which restores the spelling.
        raise ConfigError("normalised Arabic would be misspelt output; set data.normalize=false to translate into it")
    texts = CorpusTexts(_prepare_translator_corpora(corpora, config), settings.table_settings)
    _check_memory(texts.source_word_count)
    texts.validate_files()


def run_translation_stage(corpora: Corpora, config: RunConfig, run: RunDirectory) -> dict[str, Any]:
    """Build the system of `run` unless it exists, store its translations, and return their `RunMetrics` fields."""
    settings = config.translation
    corpora = _prepare_translator_corpora(corpora, config)
    if not run.system_directory.exists():
        if (role := _choose_model_role(corpora, config)) != "none":
            key = f"{role}_models"
            settings = settings.replace(**{key: (run.model_directory, *getattr(settings, key))})
        build_system(corpora, settings, run.system_directory, config.seed)
    system = System.load(run.system_directory)
    texts = CorpusTexts(corpora, settings.table_settings)

    def score_splits(splits: list[str], output_path: Path) -> dict[str, Any]:
        translations = Translations.from_system(system, texts.read_held_out_text(splits))
        translations.save(output_path)
        return translations.compute_scores() | {"cased_bleu": translations.compute_cased_bleu()}

    dev = score_splits([corpus.name for corpus in corpora.dev], run.dev_translations_path)
    tests = {test.name: score_splits([test.name], run.get_test_translations_path(test.name)) for test in corpora.test}
    by_split = {metric: {split: scores[metric] for split, scores in tests.items()} for metric in dev}
    return {"dev_bleu": dev["bleu"], "dev_cased_bleu": dev["cased_bleu"], "dev_chrf": dev["chrf"], **by_split}


def _choose_model_role(corpora: Corpora, config: RunConfig) -> str:
    """Return where the translator uses the run's network: `search`, `rescoring` or `none`."""
    if not config.train_model:
        return "none"
    limitation = "is a mixture" if create_method(config).is_mixture else None
    if config.encoder or not issubclass(get_output_class(config), SoftmaxLayer):
        limitation = limitation or "is not a feed-forward network with a softmax layer"
    if config.start_from:
        limitation = limitation or load_compatible_model(config.start_from, corpora).decoder_limitation
    if config.translation.neural == "auto":
        return "rescoring" if limitation else "search"
    if config.translation.neural == "search":
        check_searchable("this run's model", limitation)
    return config.translation.neural


def _check_memory(word_count: int) -> None:
    required_bytes = word_count * _BUILD_BYTES_PER_SOURCE_WORD
    total_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if required_bytes > total_bytes:
        raise ConfigError(
            f"a translator for {word_count:,} source words needs about {required_bytes / 1e9:.0f} GB to build, and "
            f"this machine has {total_bytes / 1e9:.0f}; use selection=mml, fewer translation.out_domains, or "
            "translation.bilingual=in"
        )


def _prepare_translator_corpora(corpora: Corpora, config: RunConfig) -> Corpora:
    """Return the corpora of `translation.out_domains`, or else the network's without `data.max_out_pairs`."""
    if config.translation.out_domains is not None:
        data = corpora.settings.replace(
            out_domains=config.translation.resolved_out_domains, max_out_pairs=None, use_in_domain=True
        )
        return prepare_corpora(data, config.cache_dir)
    if config.selection.method != "none":
        return corpora
    max_length = config.data.max_length
    pools = [replace(corpus, mask=corpus.bitext.compute_usable_mask(max_length)) for corpus in corpora.out_domains]
    return replace(corpora, out_domains=pools)
