"""Linear interpolation of n-gram models, merged into one back-off model.

A model gives probability 0 to a word that only others contain, so the mixture sums to one over the joint vocabulary.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import START, UNKNOWN
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.ngram.automaton import NO_HISTORY, Automaton, advance_in_parallel, build_automaton
from ndam_lightning.ngram.model import FIRST_WORD, LOG_ZERO, Level, NgramModel, WordIds, prepend_markers
from ndam_lightning.ngram.query import CompiledModel, compile_model, get_scored_token_mask
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import Sentences

_MAX_ITERATIONS = 1000
_TOLERANCE = 1e-7
_MIN_MASS = 1e-6  # of a sum of probabilities that were read with six decimals


class Mixture(NamedTuple):
    model: NgramModel
    weights: list[float]


def mix(models: Sequence[NgramModel], dev: Sentences | None = None, weights: Sequence[float] | None = None) -> Mixture:
    """Interpolate models of any orders and vocabularies, with `weights` or with those that EM fits on `dev`.

    An n-gram that any model lists gets exactly the weighted sum of probabilities. The rest back off, with weights
    that make every distribution sum to one.

    Returns the model and the normalized weights. Raises `ConfigError` unless one of `dev` and valid `weights` is given.
    """
    check_mixture(len(models), dev is not None, weights)
    compiled = [compile_model(model) for model in models]
    mixture_weights = fit_weights(compiled, dev) if dev is not None else np.array(weights, float)
    mixture_weights /= mixture_weights.sum()

    words = prepend_markers(chain.from_iterable(model.words for model in models))
    levels = list(_merge_levels(models, words))
    with create_progress_bar("Mixing n-grams", len(models) + len(levels) - 1, " steps") as bar:
        for weight, model in zip(mixture_weights, compiled, strict=True):
            table = _map_word_ids(model.ids_of, words)
            in_vocabulary = table != UNKNOWN
            in_vocabulary[UNKNOWN] = True
            for level, log_probs in zip(levels, _score_levels(model.automaton, table, levels), strict=True):
                level.log_probs[:] += weight * np.exp(log_probs) * in_vocabulary[level.words]
            bar.update()
        del compiled, model
        for level in levels:
            with np.errstate(divide="ignore"):
                np.clip(np.log(level.log_probs), LOG_ZERO, 0, out=level.log_probs)
        levels[0].log_probs[START] = 0
        for order in range(1, len(levels)):
            backoffs = _compute_backoffs(NgramModel(words, levels[:order]), levels[order])
            levels[order - 1] = levels[order - 1]._replace(backoffs=backoffs)
            bar.update()
    return Mixture(NgramModel(words, levels), mixture_weights.tolist())


def check_mixture(model_count: int, has_dev: bool, weights: Sequence[float] | None) -> None:
    if not model_count:
        raise ConfigError("there are no models to mix")
    if has_dev == (weights is not None):
        raise ConfigError("mixing needs either dev text or weights, and not both")
    if weights is not None and not (len(weights) == model_count and min(weights) >= 0 and 0 < sum(weights) < np.inf):
        raise ConfigError(
            f"{model_count} models need {model_count} weights, none negative and not all 0, but got {weights}"
        )


def fit_weights(models: Sequence[CompiledModel], dev: Sentences) -> Array:
    """The interpolation weights that maximize the likelihood of `dev`, by EM."""
    if not len(dev.ids):
        raise InputError("the dev text has no words to choose interpolation weights on")
    known = np.array([model.ids_of(dev.words) != UNKNOWN for model in models])
    predicts = np.insert((known | ~known.any(axis=0))[:, dev.ids], dev.offsets[1:], True, axis=1)
    probs = (np.exp([model.word_log_probs(dev) for model in models]) * predicts)[:, get_scored_token_mask(dev)]
    return fit_interpolation_weights(probs)


def fit_interpolation_weights(probs: Array) -> Array:
    """By EM, from each model's probability of each dev word: [models, words] -> [models]"""
    probs = probs[:, probs.any(axis=0)]
    weights = np.full(len(probs), 1 / len(probs))
    for _ in range(_MAX_ITERATIONS):
        previous = weights
        weights = weights * (probs / (weights @ probs)).mean(axis=1)
        if np.abs(weights - previous).max() < _TOLERANCE:
            break
    return weights


def _map_word_ids(word_ids: WordIds, words: Sequence[str]) -> Array:
    """A table from one model's ids to another's, markers included."""
    table = word_ids(words)
    table[:FIRST_WORD] = range(FIRST_WORD)
    return table


def _merge_levels(models: Sequence[NgramModel], words: Sequence[str]) -> Iterator[Level]:
    """Levels that list the n-grams of every model, with zeros for probabilities."""
    word_ids = WordIds(words)
    tables = [_map_word_ids(word_ids, model.words) for model in models]
    rows = [np.zeros(1, np.int64) for _ in models]  # the merged row of each model's contexts
    for depth in range(max(model.order for model in models)):
        keys = {
            index: rows[index][level.contexts] << 32 | tables[index][level.words]
            for index, model in enumerate(models)
            for level in model.levels[depth : depth + 1]
        }
        merged, merged_rows = np.unique(np.concatenate(list(keys.values())), return_inverse=True)
        for index, model_keys in keys.items():
            rows[index], merged_rows = merged_rows[: len(model_keys)], merged_rows[len(model_keys) :]
        contexts = (merged >> 32).astype(np.int32)
        yield Level(contexts, merged.astype(np.int32), np.zeros(len(merged), np.float32), np.empty(0, np.float32))


def _score_levels(automaton: Automaton, table: Array, levels: Sequence[Level]) -> Iterator[Array]:
    """The log-probabilities that `automaton` gives to the n-grams of each level."""
    states = np.full(1, NO_HISTORY, np.int32)
    for level in levels:
        states = states[level.contexts]
        log_probs = np.empty(len(level.words))
        advance_in_parallel(automaton, states, table[level.words], log_probs)
        yield log_probs


def _compute_backoffs(lower: NgramModel, level: Level) -> Array:
    """For each context of `level`: the probability mass outside its n-grams, divided by the same in `lower`."""
    for log_probs in _score_levels(build_automaton(lower), lower.levels[0].words, [*lower.levels, level]):
        lower_log_probs = log_probs
    remaining_mass, lower_remaining_mass = (
        np.maximum(1 - np.bincount(level.contexts, probs * (level.words != START), lower.ngram_counts[-1]), _MIN_MASS)
        for probs in (np.exp(level.log_probs, dtype=np.float64), np.exp(lower_log_probs))
    )
    backoffs: Array = np.log(remaining_mass / lower_remaining_mass).astype(np.float32)
    return backoffs
