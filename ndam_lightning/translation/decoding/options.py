"""The translation options for each span of one sentence, with estimates of their scores."""

from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import START, UNKNOWN
from ndam_lightning.ngram.automaton import NO_HISTORY
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.translation.decoding.lattice import NO_UNITS, Lattice
from ndam_lightning.translation.extraction.tables import Tables
from ndam_lightning.translation.extraction.units import MAX_WIDTH
from ndam_lightning.translation.features.base import FeatureValues, label_columns
from ndam_lightning.translation.features.joint_models import ANY_WORD, NetworkScorer, score_networks
from ndam_lightning.translation.features.ngram_models import NgramScorer, score_ngrams
from ndam_lightning.translation.features.reordering import hash_next_orientations, score_orientations
from ndam_lightning.translation.features.unit_scores import UNIT_FEATURES
from ndam_lightning.translation.primitives import to_int64
lazy from ndam_lightning.tuning.weights import Weights

OPTION = np.dtype(
    [
        *((name, "<i4") for name in ("span", "word_start", "tuple_start", "stop")),
        *((name, "<f8") for name in ("score", "estimate", "neural_estimate")),
        ("orientation_hash", "<i8"),
    ]
)
"""`score` is the weighted score of the unit features, and `estimate` adds an estimate of the models' scores."""


class Options(NamedTuple):
    """The options, sorted by span and then by descending estimate."""

    rows: Array
    tokens: Array
    """Each option's target words, followed by its tuples."""
    anchors: Array
    """The source position of each token that is a word."""
    orientation_scores: Array


class Scorers(NamedTuple):
    """The context-dependent features. A context is the state of each n-gram model, followed by the last words."""

    ngrams: NgramScorer
    neural: NetworkScorer

    def create_start_context(self) -> Array:
        history = np.full(self.neural.networks.history_size, START)
        return np.append(self.ngrams.models.layout["start"], history).astype(np.int32)


def list_options(
    lattice: Lattice, tables: Tables, copy_ids: Array, scorers: Scorers, weights: Weights
) -> tuple[Options, FeatureValues]:
    """Return the options with their table features, and store each span's range of options in `lattice`.

    `copy_ids` has the target id to output for each source word that has no unit.
    """
    spans, units = lattice.spans, tables.units
    has_units = spans["source"] != NO_UNITS
    known_spans, unknown_spans = np.flatnonzero(has_units), np.flatnonzero(~has_units)
    sources = spans["source"][known_spans]
    unit_counts = units.offsets[sources + 1] - units.offsets[sources]
    unit_rows = concatenate_ranges(units.offsets[sources], unit_counts)
    sizes = units.starts[unit_rows + 1] - units.starts[unit_rows]
    token_indices = concatenate_ranges(units.starts[unit_rows], sizes)

    # The option for an unknown word has two tokens: the copied word and an unknown tuple.
    sizes = np.append(sizes, np.full(len(unknown_spans), 2))
    offsets = compute_offsets(sizes)
    rows = np.empty(len(sizes), OPTION)
    rows["span"] = np.append(np.repeat(known_spans, unit_counts), unknown_spans)
    rows["word_start"], rows["stop"] = offsets[:-1], offsets[1:]
    rows["tuple_start"] = offsets[:-1] + np.append(units.word_counts[unit_rows], np.ones_like(unknown_spans))
    tokens = np.full(offsets[-1], UNKNOWN, np.int32)
    tokens[: len(token_indices)] = units.tokens[token_indices]
    tokens[len(token_indices) :: 2] = copy_ids[spans["start"][unknown_spans]]
    span_indices, bits = np.nonzero(spans["mask"][:, None] >> np.arange(MAX_WIDTH) & 1)
    anchors = np.repeat(compute_offsets(spans["size"])[rows["span"]], sizes)
    anchors[: len(token_indices)] += units.anchors[token_indices]
    anchors = (spans["start"][span_indices] + bits)[anchors]

    table = np.vstack([units.features[unit_rows], tables.unknown_word_row.repeat(len(unknown_spans), axis=0)])
    values = label_columns(table, tables.unit_features)
    rows["score"] = sum(
        np.einsum("ov,v->o", values[feature.label], weights[feature.label]) for feature in UNIT_FEATURES
    )
    rows["orientation_hash"] = hash_next_orientations(values)
    options = Options(rows, tokens, anchors, score_orientations(values, weights))
    _estimate_scores(options, spans, scorers, len(copy_ids))

    order = np.lexsort((-rows["estimate"], rows["span"]))
    offsets = compute_offsets(np.bincount(rows["span"]))
    spans["options"], spans["options_stop"] = offsets[:-1], offsets[1:]
    options = Options(rows[order], tokens, anchors, options.orientation_scores[np.append(order, -1)])
    return options, label_columns(table[order], tables.unit_features)


def _estimate_scores(options: Options, spans: Array, scorers: Scorers, length: int) -> None:
    rows = options.rows
    contexts = np.tile(scorers.create_start_context(), (length + 3, 1))
    contexts[-2] = np.where(np.arange(contexts.shape[1]) < len(scorers.ngrams.weights), NO_HISTORY, ANY_WORD)
    prefix_scores = np.append(0, np.full(length, -np.inf))
    scores = np.empty((2, 2, len(rows)))
    _score_options(np.argsort(rows["span"], kind="stable"), options, spans, scorers, contexts, prefix_scores, scores)
    ngram_scores, rows["neural_estimate"] = scores.mean(axis=0)
    rows["estimate"] = rows["score"] + ngram_scores + rows["neural_estimate"]


@non_allocating_kernel
def _score_options(
    order: Array, options: Options, spans: Array, scorers: Scorers, contexts: Array, prefix_scores: Array, scores: Array
) -> None:
    """Score each option without context, and after the best monotone translation of the words before it.

    `contexts` has a row for each source position, then the empty context, then a scratch row.
    """
    context = contexts[-1]
    end = to_int64(-1)  # A literal argument would be compiled as a separate signature.
    for index in order:
        option = options.rows[index]
        span = spans[option["span"]]
        for has_prefix in range(2):
            copy_context(contexts[span["start"] if has_prefix else -2], context)
            scores[has_prefix, 0, index] = score_ngrams(scorers.ngrams, options.tokens, option, end, context)
            scores[has_prefix, 1, index] = score_neural(scorers, options, option, end, context)
        total = prefix_scores[span["start"]] + option["score"] + scores[1, 0, index] + scores[1, 1, index]
        if span["end"] - span["start"] == span["size"] and total > prefix_scores[span["end"]]:
            prefix_scores[span["end"]] = total
            copy_context(context, contexts[span["end"]])


@non_allocating_kernel
def copy_context(source: Array, destination: Array) -> None:
    for index in range(len(source)):
        destination[index] = source[index]


@non_allocating_kernel
def score_neural(scorers: Scorers, options: Options, option: Any, end: int, context: Array) -> Any:
    """Apply `score_networks` to the words in `context`."""
    if not len(scorers.neural.weights):
        return 0.0
    history = context[len(scorers.ngrams.weights) :]
    return score_networks(scorers.neural, options.tokens, options.anchors, option, end, history)
