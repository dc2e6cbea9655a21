"""A back-off model as a finite-state machine in two flat arrays, for compiled code to query.

A state is one integer. It stands for the longest stretch of history that can still change a probability, so two
hypotheses in the same state may be recombined.
"""

from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import END, START
from ndam_lightning.errors import InputError
from ndam_lightning.ngram.model import NgramModel
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.hash_kernels import HASH_MULTIPLIER, mix_bits
from ndam_lightning.support.kernels import kernel
from ndam_lightning.support.parallel import map_in_threads
from ndam_lightning.support.progress import create_progress_bar

NO_HISTORY = 0
"""The state that gives unigram probabilities."""

ARC = np.dtype([("state", "<i4"), ("word", "<i4"), ("log_prob", "<f4"), ("next", "<i4")], align=True)
STATE = np.dtype([("backoff", "<f4"), ("shorter", "<i4")], align=True)
_SLOTS_PER_ARC = 1.5
_BLOCK_NGRAMS = 1 << 22
_ROWS_PER_TASK = 1 << 16


class Automaton(NamedTuple):
    """All models have the same Numba type, built or mapped from disk, so a `numba.typed.List` can hold any number."""

    arcs: Array
    """A row per unigram, then a hash table of the longer n-grams. A free slot has the state `NO_HISTORY`."""
    states: Array
    word_count: int


@kernel
def _find_slot(model: Automaton, state: int, word: int) -> int:
    """The index of the arc, or of the free slot where it would be inserted."""
    arcs = model.arcs
    key_hash = mix_bits((np.uint64(state) << np.uint64(32) | np.uint64(word)) * HASH_MULTIPLIER)
    hashed_rows = np.uint64(len(arcs) - model.word_count)
    slot: int = model.word_count + np.int64((key_hash >> np.uint64(32)) * hashed_rows >> np.uint64(32))  # type: ignore[assignment]
    while arcs[slot]["state"] != NO_HISTORY and (arcs[slot]["state"] != state or arcs[slot]["word"] != word):
        slot = slot + 1 if slot + 1 < len(arcs) else model.word_count
    return slot


@kernel
def advance(model: Automaton, state: int, word: int) -> tuple[float, int]:
    """ln p(word | state), and the state after the word. `word` is one of the model's own ids; nothing checks that."""
    backoff = 0.0
    while state != NO_HISTORY:
        arc = model.arcs[_find_slot(model, state, word)]
        if arc["state"] != NO_HISTORY:
            return backoff + arc["log_prob"], arc["next"]
        backoff += model.states[state]["backoff"]
        state = model.states[state]["shorter"]
    arc = model.arcs[word]
    return backoff + arc["log_prob"], arc["next"]


@kernel
def start_state(model: Automaton) -> int:
    """The state at the start of a sentence."""
    return model.arcs[START]["next"]  # type: ignore[no-any-return]


def advance_in_parallel(model: Automaton, states: Array, words: Array, log_probs: Array) -> None:
    """`advance_each` for a whole level of a model. It is bound by memory latency, so threads speed it up."""
    spans = (slice(start, start + _ROWS_PER_TASK) for start in range(0, len(states), _ROWS_PER_TASK))
    list(map_in_threads(lambda span: advance_each(model, states[span], words[span], log_probs[span]), spans))


@kernel
def advance_each(model: Automaton, states: Array, words: Array, log_probs: Array) -> None:
    """`advance` for each of `states`, which are overwritten with the next states."""
    for row in range(len(states)):
        log_probs[row], states[row] = advance(model, states[row], words[row])


@kernel
def score_words(model: Automaton, words: Array, offsets: Array, log_probs: Array) -> None:
    """Fill `log_probs` with ln p of each sentence's words, and then of its end."""
    for sentence in range(len(offsets) - 1):
        state = model.arcs[START]["next"]
        stop = offsets[sentence + 1]
        for position in range(offsets[sentence], stop + 1):
            word: Any = words[position] if position < stop else np.int32(END)
            log_probs[position + sentence], state = advance(model, state, word)


def build_automaton(model: NgramModel) -> Automaton:
    """Index `model` for queries. Raises `InputError` if it has 2**31 n-grams or more."""
    sizes = model.ngram_counts
    if sum(sizes) >= 2**31:
        raise InputError(f"a model of {sum(sizes):,} n-grams is too large to query; the limit is {2**31 - 1:,}")
    arcs = np.zeros(sizes[0] + int(_SLOTS_PER_ARC * sum(sizes[1:])) + 1, ARC)
    states = np.zeros(1 + sum(sizes[:-1]), STATE)
    automaton = Automaton(_make_read_only_view(arcs), _make_read_only_view(states), sizes[0])
    first_context, first_state = NO_HISTORY, 1
    with create_progress_bar("Indexing n-grams", sum(sizes), " n-grams") as bar:
        for order, level in enumerate(model.levels, 1):
            is_state = np.zeros(len(level.words), bool)
            if order < model.order:
                states["backoff"][first_state : first_state + len(is_state)] = level.backoffs
                is_state |= level.backoffs != 0
                is_state[model.levels[order].contexts] = True
            for start in range(0, len(is_state), _BLOCK_NGRAMS):
                span = slice(start, start + _BLOCK_NGRAMS)
                contexts = level.contexts[span] + np.int32(first_context)
                words = level.words[span]
                # The state after an n-gram that is not a state is the one after its longest listed suffix.
                next_states = states["shorter"][contexts]
                if order > 1:
                    advance_in_parallel(automaton, next_states, words, np.empty(len(words)))
                if order < model.order:
                    ngram_states = np.arange(len(words), dtype=np.int32) + np.int32(first_state + start)
                    states["shorter"][ngram_states] = next_states
                    np.copyto(next_states, ngram_states, where=is_state[span])
                if order > 1:
                    _insert_arcs(automaton, arcs, contexts, words, level.log_probs[span], next_states)
                else:
                    arcs["log_prob"][words], arcs["next"][words] = level.log_probs[span], next_states
                bar.update(len(words))
            first_context, first_state = first_state, first_state + len(is_state)
    return automaton


@kernel
def _insert_arcs(
    model: Automaton, arcs: Array, states: Array, words: Array, log_probs: Array, next_states: Array
) -> None:
    for row in range(len(states)):
        arc = arcs[_find_slot(model, states[row], words[row])]
        arc["state"] = states[row]
        arc["word"] = words[row]
        arc["log_prob"] = log_probs[row]
        arc["next"] = next_states[row]


def _make_read_only_view(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
