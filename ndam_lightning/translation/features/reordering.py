"""The features of the order in which units are translated. A step is the use of one unit after another."""

from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.hash_kernels import hash_rows
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.translation.features.base import Feature, FeatureValues, select_weights
from ndam_lightning.translation.features.unit_scores import TableFeature
lazy from ndam_lightning.tuning.weights import Weights

ORIENTATION_COUNT = 4
MONOTONE, SWAP, FORWARD, BACKWARD = range(ORIENTATION_COUNT)
PREVIOUS, NEXT = range(2)
# A negative weight rewards improbable jumps. N-best lists contain too few of those for a tuner to see the harm.
ORIENTATION_FEATURES = (
    TableFeature(
        "PreviousOrientation0", (0.2, 0.15, 0.1, 0.25), lambda units: units.previous_orientations, non_negative=True
    ),
    TableFeature("NextOrientation0", (0.25, 0.05, 0.1, 0.2), lambda units: units.next_orientations, non_negative=True),
)
JUMP_FEATURES = Feature("Distortion0", (0.01,)), Feature("Rules0", (0.0, 0.25))
STEP_FIELDS = [("rule", "<f8"), ("free_jump", "<i4"), ("distortion", "<i2"), ("orientation", "<i2")]
"""The fields that `fill_step` sets in a record."""


class JumpWeights(NamedTuple):
    """The weights of `JUMP_FEATURES`, each named after the field of a step that it multiplies."""

    distortion: float
    rule: float
    free_jump: float


def get_jump_weights(weights: Weights) -> JumpWeights:
    return JumpWeights(*select_weights(weights, JUMP_FEATURES).tolist())


@non_allocating_kernel
def get_orientation(previous_start: int, previous_end: int, start: int, end: int) -> int:
    """Return the orientation of a source span relative to the span that was translated before it."""
    if start == previous_end:
        return MONOTONE
    if end == previous_start:
        return SWAP
    return FORWARD if start > previous_end else BACKWARD


@non_allocating_kernel
def fill_step(step: Any, previous: Any, rule_log_prob: float, is_on_lattice: bool, weights: JumpWeights) -> Any:
    """Set the `STEP_FIELDS` of `step` from the source spans, and return the weighted score of `JUMP_FEATURES`."""
    step["orientation"] = get_orientation(previous["start"], previous["end"], step["start"], step["end"])
    step["distortion"] = -abs(step["start"] - previous["end"])
    step["rule"] = rule_log_prob
    step["free_jump"] = 0 if is_on_lattice or step["orientation"] == MONOTONE else -1
    return weights.distortion * step["distortion"] + weights.rule * step["rule"] + weights.free_jump * step["free_jump"]


def score_orientations(option_values: FeatureValues, weights: Weights) -> Array:
    """Return weighted scores, [options + 1, PREVIOUS or NEXT, orientation]. The last row is 0, for no option."""
    scores = np.stack([option_values[feature.label] * weights[feature.label] for feature in ORIENTATION_FEATURES], 1)
    return np.concatenate([scores, np.zeros((1, 2, ORIENTATION_COUNT))])


def hash_next_orientations(option_values: FeatureValues) -> Array:
    """Return a hash that is equal for options that score the next step alike."""
    values = option_values[ORIENTATION_FEATURES[NEXT].label].ravel() * 2**24
    starts = np.arange(0, len(values), ORIENTATION_COUNT)
    return hash_rows(values, starts, starts + ORIENTATION_COUNT)


def compute_step_values(steps: Array, first_steps: Array, option_values: FeatureValues) -> FeatureValues:
    """Return the values of consecutive `steps`. Each translation begins at an index in `first_steps`."""
    (previous, following), (distortion, rules) = ORIENTATION_FEATURES, JUMP_FEATURES
    is_used = steps["orientation"][:, None] == np.arange(ORIENTATION_COUNT)
    next_values = option_values[following.label][steps["option"][np.arange(len(steps)) - 1]]
    next_values[first_steps] = 0
    return {
        previous.label: np.where(is_used, option_values[previous.label][steps["option"]], 0),
        following.label: np.where(is_used, next_values, 0),
        distortion.label: steps["distortion"][:, None],
        rules.label: np.column_stack([steps["rule"], steps["free_jump"]]),
    }
