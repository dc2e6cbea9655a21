"""N-gram features over words, word classes or tuples, packed so that one compiled search serves any number of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import END
from ndam_lightning.ngram.automaton import ARC, STATE, Automaton, advance, start_state
from ndam_lightning.support.arrays import Array, concatenate_arrays
from ndam_lightning.support.hash_kernels import HASH_SEED, extend_hash
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.translation.features.base import Feature
from ndam_lightning.translation.primitives import to_int64

WORD_KIND, CLASS_KIND, TUPLE_KIND = "LM", "ClassLM", "TupleLM"
_INITIAL_WEIGHTS = {WORD_KIND: 0.09, CLASS_KIND: 0.16, TUPLE_KIND: 0.1}
_LAYOUT = np.dtype(
    [(name, "<i8") for name in ("arcs", "arcs_stop", "states", "states_stop", "words", "ids", "reads_tuples", "start")]
)


class NgramPart(NamedTuple):
    kind: str
    automaton: Automaton
    ids: Array
    """The model's id for each of the system's target words, or for each tuple."""


class NgramModels(NamedTuple):
    layout: Array
    arcs: Array
    states: Array
    ids: Array


class NgramScorer(NamedTuple):
    """The models with their weights, and their working memory for one sentence."""

    models: NgramModels
    weights: Array
    values: Array
    """Each model's ln p of the option that was scored last."""
    cache: Array


def list_ngram_features(kinds: Sequence[str]) -> list[Feature]:
    """Return a feature for each model. Models of one kind are numbered, and divide its initial weight equally."""
    return [
        Feature(f"{kind}{kinds[:index].count(kind)}", (_INITIAL_WEIGHTS[kind] / kinds.count(kind),))
        for index, kind in enumerate(kinds)
    ]


def pack_ngrams(parts: Sequence[NgramPart]) -> NgramModels:
    rows = []
    arc_start = state_start = id_start = 0
    for kind, model, ids in parts:
        extents = arc_start, arc_start + len(model.arcs), state_start, state_start + len(model.states)
        rows.append((*extents, model.word_count, id_start, kind == TUPLE_KIND, start_state(model)))
        arc_start += len(model.arcs)
        state_start += len(model.states)
        id_start += len(ids)
    return NgramModels(
        np.array(rows, _LAYOUT),
        concatenate_arrays([part.automaton.arcs for part in parts], ARC),
        concatenate_arrays([part.automaton.states for part in parts], STATE),
        concatenate_arrays([part.ids for part in parts], np.int32),
    )


@non_allocating_kernel
def score_ngrams(scorer: NgramScorer, tokens: Array, option: Any, end: int, states: Array) -> float:
    """Return the weighted score of `option`, with `</s>` unless `end` is -1, and advance each model's state."""
    models, weighted_score = scorer.models, 0.0
    for index in range(len(models.layout)):
        layout = models.layout[index]
        start, stop = option["word_start"], option["tuple_start"]
        if layout["reads_tuples"]:
            start, stop = stop, option["stop"]
        state = to_int64(states[index])
        salt = extend_hash(HASH_SEED, index)
        log_prob = 0.0
        for position in range(start, stop + (end >= 0)):
            token = tokens[position] if position < stop else END
            # The tables are far larger than the CPU cache, and one sentence repeats the same queries many times.
            key = extend_hash(salt, state << 32 | token)
            entry = scorer.cache[key & len(scorer.cache) - 1]
            if entry["key"] != key:
                arcs = models.arcs[layout["arcs"] : layout["arcs_stop"]]
                model = Automaton(arcs, models.states[layout["states"] : layout["states_stop"]], layout["words"])
                entry["value"], entry["state"] = advance(model, state, models.ids[layout["ids"] + token])
                entry["key"] = key
            log_prob += entry["value"]
            state = to_int64(entry["state"])
        states[index] = state
        scorer.values[index] = log_prob
        weighted_score += scorer.weights[index] * log_prob
    return weighted_score
