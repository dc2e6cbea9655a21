"""Minimum error rate training (Och, 2003): exact line searches, along each feature and in random directions."""

import numpy as np

from ndam_lightning.evaluation.bleu import WIDTH, compute_bleu
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import kernel
from ndam_lightning.tuning import mira
from ndam_lightning.tuning.pool import CandidateLists, normalize_weights, sum_best_statistics

MAX_SWEEPS = 10
RESTARTS = 4
_RESTART_NOISE = 0.3
_MIN_GAIN = 0.005
# A longer step would dominate the unit-norm weights, and the lists do not predict the decoder's output that far away.
_MAX_STEP = 2.0
# Scores are float32, which cannot resolve a narrower interval.
_MIN_INTERVAL = 1e-5


def optimize_weights(lists: CandidateLists, start: Array, generator: np.random.Generator) -> Array:
    """The best local optimum of BLEU on `lists`, among those reached from `start` and from `RESTARTS` other points.

    Weights that MERT found earlier are a local optimum already, where no single direction gains from a new feature.
    The first restart is therefore at MIRA's solution, whose smooth objective moves all weights together. The others
    add noise to the best optimum so far.
    """
    axes = np.eye(len(start))[lists.features.any(1)]
    best_weights, best_bleu = _find_local_optimum(lists, start, axes, generator)
    for restart_index in range(RESTARTS if len(axes) else 0):
        if restart_index == 0:
            restart = mira.optimize_weights(lists, start, generator)
        else:
            restart = normalize_weights(best_weights) + _RESTART_NOISE * _sample_directions(axes, generator)[0]
        weights, score = _find_local_optimum(lists, restart, axes, generator)
        if score > best_bleu:
            best_weights, best_bleu = weights, score
    return best_weights


def _find_local_optimum(
    lists: CandidateLists, weights: Array, axes: Array, generator: np.random.Generator
) -> tuple[Array, float]:
    """Search along `axes` and random directions until a sweep gains less than `_MIN_GAIN`."""
    best_bleu = lists.compute_bleu(weights)
    for _ in range(MAX_SWEEPS):
        previous_bleu = best_bleu
        for direction in generator.permutation(np.concatenate([axes, _sample_directions(axes, generator)])):
            weights = normalize_weights(weights)
            step, score = search_line(lists, weights, direction)
            if score > best_bleu:
                weights = weights + step * direction
                best_bleu = score
        if best_bleu - previous_bleu < _MIN_GAIN:
            break
    return weights, best_bleu


def _sample_directions(axes: Array, generator: np.random.Generator) -> Array:
    """One random direction per axis, within the span of `axes` and of about unit norm."""
    directions: Array = generator.normal(size=(len(axes), len(axes))) @ axes / np.sqrt(len(axes))
    return directions


def search_line(lists: CandidateLists, weights: Array, direction: Array) -> tuple[float, float]:
    """The step along `direction` with the best BLEU, in the middle of its interval, and that BLEU."""
    intercepts, slopes = np.empty((2, lists.offsets[-1]), np.float32)
    sum_best_statistics(*lists, direction, slopes)
    initial_statistics = sum_best_statistics(*lists, weights - _MAX_STEP * direction, intercepts)
    crossings = np.empty(len(slopes))
    changes = np.empty((len(slopes), 2), np.int64)
    count = _find_envelope_crossings(intercepts, slopes, lists.offsets, crossings, changes)
    order = np.argsort(crossings[:count], kind="stable")
    edges = np.r_[0, crossings[order], 2 * _MAX_STEP] - _MAX_STEP
    scores = _compute_interval_bleu(initial_statistics, lists.statistics, changes[order])
    scores[np.diff(edges) < _MIN_INTERVAL] = -1
    best = scores.argmax()
    return float(edges[best : best + 2].mean()), float(scores[best])


@kernel
def _find_envelope_crossings(intercepts: Array, slopes: Array, offsets: Array, crossings: Array, changes: Array) -> int:
    """Record each step at which a sentence's best candidate changes, with the old and new one. Returns their count."""
    count = 0
    for sentence in range(len(offsets) - 1):
        top, last_crossing = offsets[sentence], 0.0
        for line in range(top, offsets[sentence + 1]):
            if intercepts[line] > intercepts[top]:
                top = line
        while True:
            successor, crossing = -1, 2 * _MAX_STEP
            for line in range(offsets[sentence], offsets[sentence + 1]):
                intercept_gap = np.float64(intercepts[top]) - intercepts[line]
                slope_gap = np.float64(slopes[line]) - slopes[top]
                if (slope_gap > 0) & (intercept_gap < crossing * slope_gap):
                    successor, crossing = line, intercept_gap / slope_gap
            if successor < 0:
                break
            crossings[count] = last_crossing = max(crossing, last_crossing)
            changes[count, 0], changes[count, 1] = top, successor
            top = successor
            count += 1
    return count


@kernel
def _compute_interval_bleu(total: Array, statistics: Array, changes: Array) -> Array:
    scores = np.empty(len(changes) + 1)
    scores[0] = compute_bleu(total)
    for change in range(len(changes)):
        for column in range(WIDTH):
            total[column] += statistics[changes[change, 1], column] - statistics[changes[change, 0], column]
        scores[change + 1] = compute_bleu(total)
    return scores
