"""Decoding of one tokenized sentence into its best translations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import UNKNOWN
from ndam_lightning.ngram.model import WordIds
from ndam_lightning.support.arrays import Array
from ndam_lightning.text.sentences import WordIndex
from ndam_lightning.translation.decoding.derivations import Derivations, compute_model_values, extract_derivations
from ndam_lightning.translation.decoding.lattice import NO_UNITS, build_lattice
from ndam_lightning.translation.decoding.options import Options, Scorers, list_options
from ndam_lightning.translation.decoding.search import Limits, search_lattice
from ndam_lightning.translation.extraction.tables import Tables
from ndam_lightning.translation.extraction.units import MAX_TARGET_WORDS, TABLE_FEATURES
from ndam_lightning.translation.features.base import FeatureValues, label_columns, select_weights
from ndam_lightning.translation.features.joint_models import SEARCH_KIND, NetworkScorer, list_network_features
from ndam_lightning.translation.features.neural_models import PackedModels, Rescorer, rescore_translations
from ndam_lightning.translation.features.ngram_models import NgramScorer, list_ngram_features
from ndam_lightning.translation.features.reordering import JUMP_FEATURES, compute_step_values, get_jump_weights
from ndam_lightning.translation.features.unit_scores import UNIT_FEATURES
from ndam_lightning.translation.primitives import CACHE_ENTRY
lazy from ndam_lightning.ngram.query import CompiledModel
lazy from ndam_lightning.translation.extraction.transliteration import Transliterator
lazy from ndam_lightning.tuning.weights import Weights

_CACHE_SIZE = 1 << 15


class Translation(NamedTuple):
    tokens: list[str]
    anchors: Array
    """The source position of each token."""
    features: Array
    """The feature values, in the order of the labels in the weights."""
    score: float


class SecondPass(NamedTuple):
    """Models that rescore the `nbest` best translations of the search, with weights for all features."""

    models: Rescorer
    weights: Weights
    nbest: int
    exact: bool


class Decoder:
    """A thread-safe decoder. With a `letter_model` it transliterates unknown words, with a capital if `cased`."""

    def __init__(
        self, tables: Tables, neural: PackedModels, letter_model: CompiledModel | None = None, cased: bool = False
    ) -> None:
        self.tables = tables
        self.neural = neural
        self._ngram_features = list_ngram_features(tables.ngram_kinds)
        self._network_features = list_network_features(SEARCH_KIND, len(neural))
        self.features = [*TABLE_FEATURES, *JUMP_FEATURES, *self._ngram_features, *self._network_features]
        self._source_ids, self._target_ids = WordIds(tables.source_words), WordIds(tables.target_words)
        self._transliterate = letter_model and Transliterator(letter_model, self._target_ids, cased)

    def decode(
        self, source: Sequence[str], weights: Weights, limits: Limits, count: int = 1, second: SecondPass | None = None
    ) -> list[Translation]:
        """Return up to `count` distinct translations, best first. An empty `source` has one empty translation."""
        final_weights = second.weights if second else weights
        weight_vector = np.concatenate(list(final_weights.values()))
        if not source:
            return [Translation([], np.empty(0, np.int64), np.zeros(len(weight_vector)), 0.0)]
        tables = self.tables
        lattice = build_lattice(self._source_ids(source), tables.rules, tables.units.sources, tables.unit_words)
        copies = list(source)
        if self._transliterate:
            for position in np.unique(lattice.spans["start"][lattice.spans["source"] == NO_UNITS]).tolist():
                copies[position] = self._transliterate(source[position])
        scorers = self._create_scorers(source, weights)
        options, option_values = list_options(lattice, tables, self._target_ids(copies), scorers, weights)
        graph = search_lattice(lattice, options, scorers, get_jump_weights(weights), limits)

        # Negative ids distinguish the copied words that are not in the target vocabulary.
        copy_index = WordIndex()
        word_ids = np.where(options.tokens == UNKNOWN, ~copy_index.add(copies)[options.anchors], options.tokens)
        derivations = extract_derivations(graph, options, word_ids, max(count, second.nbest if second else 1))
        words, anchors, offsets = derivations.words, derivations.anchors, derivations.word_offsets
        values = self._compute_values(derivations, options, option_values, scorers)
        if second:
            known_words = np.maximum(words, UNKNOWN)
            values |= rescore_translations(second.models, source, known_words, anchors, offsets, second.exact)
        features = np.hstack([values[label] for label in final_weights])
        scores = (features * weight_vector).sum(axis=1) if second else derivations.scores
        ranking = np.argsort(-scores, kind="stable") if second else np.arange(len(scores))

        copied_words = copy_index.words
        translations = []
        for row in ranking[:count].tolist():
            span = slice(offsets[row], offsets[row + 1])
            tokens = [tables.target_words[word] if word >= 0 else copied_words[~word] for word in words[span].tolist()]
            translations.append(Translation(tokens, anchors[span], features[row], float(scores[row])))
        return translations

    def _create_scorers(self, source: Sequence[str], weights: Weights) -> Scorers:
        cache = np.zeros(_CACHE_SIZE, CACHE_ENTRY)
        vector = select_weights(weights, self._ngram_features)
        ngrams = NgramScorer(self.tables.ngrams, vector, np.zeros_like(vector), cache)
        vector = select_weights(weights, self._network_features)
        buffer = np.empty((2, self.neural.history_size + MAX_TARGET_WORDS + 1), np.int32)
        activations = self.neural.encode_source(source)
        neural = NetworkScorer(self.neural.networks, activations, vector, np.zeros_like(vector), cache, buffer)
        return Scorers(ngrams, neural)

    def _compute_values(
        self, derivations: Derivations, options: Options, option_values: FeatureValues, scorers: Scorers
    ) -> FeatureValues:
        steps, first_steps = derivations.steps, derivations.step_offsets[:-1]
        step_values = {feature.label: option_values[feature.label][steps["option"]] for feature in UNIT_FEATURES}
        step_values |= compute_step_values(steps, first_steps, option_values)
        values = {label: np.add.reduceat(rows, first_steps, dtype=float) for label, rows in step_values.items()}
        ngram_values, network_values = compute_model_values(derivations, options, scorers)
        values |= label_columns(ngram_values, self._ngram_features)
        return values | label_columns(network_values, self._network_features)
