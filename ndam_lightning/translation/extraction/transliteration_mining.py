"""Transliteration mining (Sajjad et al. 2012, as used by Durrani et al. 2014).

A pair of linked words is either written letter for letter, as a series of substitutions, deletions and insertions,
or is two unrelated strings. EM learns the letters' probabilities and the prior of each kind, without supervision.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ndam_lightning.support.arrays import Array, sum_rows
from ndam_lightning.support.kernels import kernel
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import Sentences

MAX_LETTERS = 30
_ITERATIONS = 20
_MIN_POSTERIOR = 0.9
# A pair whose posterior falls below this value is skipped in later iterations.
_PRUNING_THRESHOLD = 1e-6


class _EncodedWords(NamedTuple):
    """Words as letter ids. The last row and the last column of a table of edits stand for no letter."""

    letters: Array
    offsets: Array


def mine_transliterations(pairs: Sequence[tuple[str, str]]) -> list[list[str]]:
    """Return each transliteration in `pairs` as a list of units: a source letter followed by its target letters."""
    if not pairs:
        return []
    sides = [Sentences.from_tokens(side) for side in zip(*pairs, strict=True)]
    source, target = (_EncodedWords(side.ids, side.offsets) for side in sides)
    unrelated = np.exp(sum(map(_compute_unigram_log_probs, sides)))
    edits = np.outer(*(np.append(side.count_words() / len(side.ids), 0.25) for side in sides))
    edits[-1, -1] = 0
    prior = 0.5
    posteriors = np.ones(len(pairs))
    with create_progress_bar("Mining transliterations", _ITERATIONS, " iterations") as bar:
        for _ in range(_ITERATIONS):
            counts = np.zeros_like(edits)
            noise = unrelated * (1 - prior) / prior
            _run_e_step(source, target, edits / edits.sum(), noise, posteriors, counts)
            edits = counts + 1e-9
            prior = (posteriors.sum() + 1) / (len(pairs) + 2)
            bar.update()
    log_edits = np.log(edits / edits.sum())
    mined = []
    for row in np.flatnonzero(posteriors > _MIN_POSTERIOR).tolist():
        cuts = _find_best_cuts(_get_word(source, row), _get_word(target, row), log_edits).tolist()
        word, target_word = pairs[row]
        mined.append([letter + target_word[cuts[index] : cuts[index + 1]] for index, letter in enumerate(word)])
    return mined


def _compute_unigram_log_probs(words: Sentences) -> Array:
    return sum_rows(np.log(words.count_words() / len(words.ids))[words.ids], words.offsets)


@kernel
def _get_word(words: _EncodedWords, row: int) -> Array:
    return words.letters[words.offsets[row] : words.offsets[row + 1]]


@kernel
def _run_e_step(
    sources: _EncodedWords, targets: _EncodedWords, edits: Array, noise: Array, posteriors: Array, counts: Array
) -> None:
    """Forward-backward: update each pair's posterior, and add its expected edits to `counts`."""
    forward, backward = np.empty((2, MAX_LETTERS + 1, MAX_LETTERS + 1))
    for row in range(len(noise)):
        if posteriors[row] < _PRUNING_THRESHOLD:
            continue
        source, target = _get_word(sources, row), _get_word(targets, row)
        for i in range(len(source) + 1):
            for j in range(len(target) + 1):
                total = 0.0 if i or j else 1.0
                if i:
                    total += forward[i - 1, j] * edits[source[i - 1], -1]
                if j:
                    total += forward[i, j - 1] * edits[-1, target[j - 1]]
                if i and j:
                    total += forward[i - 1, j - 1] * edits[source[i - 1], target[j - 1]]
                forward[i, j], backward[i, j] = total, 0.0
        likelihood = forward[len(source), len(target)]
        backward[len(source), len(target)] = 1 / (likelihood + noise[row])
        posteriors[row] = likelihood / (likelihood + noise[row])
        for i in range(len(source), -1, -1):
            for j in range(len(target), -1, -1):
                for source_step, target_step in (1, 0), (0, 1), (1, 1):
                    if i >= source_step and j >= target_step:
                        edit = source[i - 1] if source_step else -1, target[j - 1] if target_step else -1
                        path_weight = backward[i, j] * edits[edit]
                        backward[i - source_step, j - target_step] += path_weight
                        counts[edit] += forward[i - source_step, j - target_step] * path_weight


@kernel
def _find_best_cuts(source: Array, target: Array, log_edits: Array) -> Array:
    """Return the offsets of each source letter's target letters. An inserted letter joins the preceding letter."""
    best = np.full((len(source) + 1, len(target) + 1), -np.inf)
    moves = np.zeros((len(source) + 1, len(target) + 1, 2), np.int64)
    best[0, 0] = 0
    for i in range(len(source) + 1):
        for j in range(len(target) + 1):
            for source_step, target_step in (1, 0), (0, 1), (1, 1):
                if i >= source_step and j >= target_step:
                    edit = source[i - 1] if source_step else -1, target[j - 1] if target_step else -1
                    score = best[i - source_step, j - target_step] + log_edits[edit]
                    if score > best[i, j]:
                        best[i, j], moves[i, j, 0], moves[i, j, 1] = score, source_step, target_step
    cuts = np.zeros(len(source) + 1, np.int64)
    end = cuts[-1] = len(target)
    for index in range(len(source), 1, -1):
        while not moves[index, end, 0]:
            end -= 1
        end -= moves[index, end, 1]
        cuts[index - 1] = end
    return cuts
