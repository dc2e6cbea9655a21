"""The posterior probability of each link of one sentence pair, under one HMM.

A state is a position in the conditioning sentence, counted from 1; state 0 precedes the sentence. Each generated word
is either emitted by the word at the destination of a jump, or by NULL with no change of state (Och and Ney, 2003).
Indices are unsigned, which removes the checks for negative indices and lets the loops vectorize.
"""

import numpy as np

from ndam_lightning.alignment.parameters import MAX_JUMP
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import kernel

PADDING = 8  # the number of extra elements that `rows` and `jumps` need on their last axis
# Beam thresholds: the forward pass prunes less probable states, and the backward pass less probable links.
_MIN_STATE_MASS, _MIN_LINK_POSTERIOR = np.float32(1e-4), np.float32(1e-3)
_ZERO, _ONE, _MAX_JUMP = np.uint64(0), np.uint64(1), np.uint64(MAX_JUMP)
_MASS, _JUMP_SCALE, _JUMP_SUM, _WEIGHTS = range(4)


@kernel
def run_forward_backward(
    cells: Array, null_weights: Array, position_count: np.uint64, word_count: np.uint64, jumps: Array,
    alphas: Array, link_alphas: Array, rows: Array, jump_starts: Array, jump_counts: Array, count_jumps: bool,
) -> None:  # fmt: skip
    """Replace the emission probabilities in `cells`, a flat [word_count, position_count] array, with posteriors.

    `jumps` holds the weight of each distance, the reversed weights, and their cumulative sum. If `count_jumps`, the
    expected jumps are added to `jump_counts` in reversed order. The other arrays, and `null_weights`, are overwritten.
    """
    state_count = position_count + _ONE
    for state in range(state_count):
        rows[_JUMP_SCALE, state] = 1 / (jumps[2, _MAX_JUMP + position_count - state] - jumps[2, _MAX_JUMP - state])
        rows[_MASS, state] = state == 0

    for word in range(word_count):
        row = word * position_count
        count = _ZERO
        for state in range(state_count):
            alphas[word * state_count + state] = rows[_WEIGHTS, count] = rows[_MASS, state] * rows[_JUMP_SCALE, state]
            jump_starts[count] = _MAX_JUMP + _ONE - state
            count += np.uint64(rows[_MASS, state] > _MIN_STATE_MASS)
        _sum_jumps(jumps, 0, jump_starts, count, rows, position_count)
        total = null_weights[word]
        for i in range(position_count):
            total += cells[row + i] * rows[_JUMP_SUM, i]
        scale = np.float32(1) / total
        null_weight = null_weights[word] = null_weights[word] * scale
        rows[_MASS, 0] *= null_weight
        for i in range(position_count):
            cells[row + i] *= scale
            link_alphas[row + i] = cells[row + i] * rows[_JUMP_SUM, i]
            rows[_MASS, i + _ONE] = rows[_MASS, i + _ONE] * null_weight + link_alphas[row + i]

    # The sentence ends with a jump past the last position. From here on, `rows[_MASS]` holds beta.
    total = np.float32(0)
    for state in range(state_count):
        total += rows[_MASS, state] * jumps[0, _MAX_JUMP + state_count - state]
    for state in range(state_count):
        rows[_MASS, state] = jumps[0, _MAX_JUMP + state_count - state] / total

    for step in range(word_count):
        j = word_count - _ONE - step
        row = j * position_count
        count = _ZERO
        for i in range(position_count):
            rows[_WEIGHTS, count] = rows[_MASS, i + _ONE] * cells[row + i]
            cells[row + i] = posterior = rows[_MASS, i + _ONE] * link_alphas[row + i]
            jump_starts[count] = _MAX_JUMP - _ONE - i
            count += np.uint64(posterior > _MIN_LINK_POSTERIOR)
        if count_jumps:
            for link in range(count):
                for state in range(state_count):
                    jump = jump_starts[link] + state
                    jump_counts[jump] += rows[_WEIGHTS, link] * alphas[j * state_count + state] * jumps[1, jump]
        _sum_jumps(jumps, 1, jump_starts, count, rows, state_count)
        null_weight = null_weights[j]
        for state in range(state_count):
            rows[_MASS, state] = rows[_MASS, state] * null_weight + rows[_JUMP_SCALE, state] * rows[_JUMP_SUM, state]


@kernel
def _sum_jumps(jumps: Array, order: int, starts: Array, count: np.uint64, rows: Array, length: np.uint64) -> None:
    """Set `rows[_JUMP_SUM]` to the sum of weights[n] * jumps[order, starts[n]:] over n < `count`, unrolled by 4."""
    length = (length + np.uint64(PADDING - 1)) & ~np.uint64(PADDING - 1)
    for i in range(length):
        rows[_JUMP_SUM, i] = 0
    for padding_index in range(count, count + np.uint64(3)):
        rows[_WEIGHTS, padding_index], starts[padding_index] = 0, _MAX_JUMP
    for group in range((count + np.uint64(3)) >> np.uint64(2)):
        n = group * np.uint64(4)
        a, b, c, d = starts[n], starts[n + _ONE], starts[n + np.uint64(2)], starts[n + np.uint64(3)]
        u, v = rows[_WEIGHTS, n], rows[_WEIGHTS, n + _ONE]
        w, x = rows[_WEIGHTS, n + np.uint64(2)], rows[_WEIGHTS, n + np.uint64(3)]
        for i in range(length):
            first = u * jumps[order, a + i] + v * jumps[order, b + i]
            rows[_JUMP_SUM, i] += first + (w * jumps[order, c + i] + x * jumps[order, d + i])
