"""k-best batch MIRA (Cherry and Foster, 2012)."""

import numpy as np

from ndam_lightning.evaluation.bleu import REFERENCE_LENGTH, WIDTH, compute_bleu
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import kernel
from ndam_lightning.tuning.pool import CandidateLists, score_candidates, sum_best_statistics

PASSES = 30
STEP_PER_PASS = 10.0
"""The paper's C times the number of sentences, so that the weights can move as far on a dev set of any size."""
START_DEVIATION = 0.25
"""The standard deviation of the starting scores, in units of the gain: about one matched word."""


def optimize_weights(
    lists: CandidateLists, start: Array, generator: np.random.Generator, non_negative: Array | None = None
) -> Array:
    """Run `PASSES` shuffled passes from `start`, and return the averaged weights of the pass with the best BLEU.

    After each update, the weights in the mask `non_negative` are clipped at 0.
    """
    lower_bounds = np.full(len(start), -np.inf) if non_negative is None else np.where(non_negative, 0, -np.inf)
    sentence_count = len(lists.offsets) - 1
    scores = np.empty(lists.offsets[-1], np.float32)
    # The background corpus is the model's best output. The paper's consists of hope candidates, whose different
    # length would shift the brevity penalty.
    background = sum_best_statistics(*lists, start, scores) + 1.0
    weights = start * (START_DEVIATION / (scores.std() or 1))
    total = np.zeros(len(start))
    averages = []
    for pass_count in range(1, PASSES + 1):
        order = generator.permutation(sentence_count)
        _run_pass(*lists, order, STEP_PER_PASS / sentence_count, lower_bounds, weights, total, background, scores)
        averages.append(total / (pass_count * sentence_count))
    return max(averages, key=lists.compute_bleu)


@kernel
def _run_pass(
    features: Array, statistics: Array, offsets: Array, order: Array, max_step: float, lower_bounds: Array,
    weights: Array, total: Array, background: Array, scores: Array,
) -> None:  # fmt: skip
    combined = np.empty(WIDTH)
    decay = 1 - 1 / (len(order) + 1)
    for sentence in order:
        best = hope = fear = score_candidates(features, weights, offsets[sentence], offsets[sentence + 1], scores)
        hope_score = fear_score = -np.inf
        for candidate in range(offsets[sentence], offsets[sentence + 1]):
            for column in range(WIDTH):
                combined[column] = background[column] + statistics[candidate, column]
            gain = compute_bleu(combined) * (background[REFERENCE_LENGTH] * 0.01)
            if scores[candidate] + gain > hope_score:
                hope, hope_score = candidate, scores[candidate] + gain
            if scores[candidate] - gain > fear_score:
                fear, fear_score = candidate, scores[candidate] - gain
        loss = hope_score + fear_score - 2 * scores[hope]
        norm = 0.0
        for feature in range(len(weights)):
            norm += (features[feature, hope] - features[feature, fear]) ** 2
        step = min(max_step, loss / norm) if loss > 0 and norm > 0 else 0.0
        for feature in range(len(weights)):
            weights[feature] += step * (features[feature, hope] - features[feature, fear])
            weights[feature] = max(weights[feature], lower_bounds[feature])
            total[feature] += weights[feature]
        for column in range(WIDTH):
            background[column] = decay * (background[column] + statistics[best, column])
