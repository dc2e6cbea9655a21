"""Labelled features, and conversions between weights by label and weight vectors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from ndam_lightning.errors import ConfigError
from ndam_lightning.support.arrays import Array
lazy from ndam_lightning.tuning.weights import Weights

type FeatureValues = dict[str, Array]
"""For each label, an array of shape [rows, the feature's size]."""


@dataclass(frozen=True)
class Feature:
    """One or more scores that share a label in `system.json` and in n-best lists."""

    label: str
    initial_weights: tuple[float, ...]
    non_negative: bool = field(default=False, kw_only=True)
    """Whether tuning for the search must keep the weights at 0 or above."""


def get_initial_weights(features: Iterable[Feature]) -> Weights:
    return {feature.label: list(feature.initial_weights) for feature in features}


def select_weights(weights: Weights, features: Iterable[Feature]) -> Array:
    """Return the weights of `features` as one vector."""
    return np.array([value for feature in features for value in weights[feature.label]], float)


def label_weights(vector: Array, features: Iterable[Feature]) -> Weights:
    """Invert `select_weights`."""
    values = iter(vector.tolist())
    return {feature.label: list(islice(values, len(feature.initial_weights))) for feature in features}


def label_columns(matrix: Array, features: Iterable[Feature]) -> FeatureValues:
    """Split a `matrix` that has the columns of `features` into a view for each label."""
    values = {}
    stop = 0
    for feature in features:
        start, stop = stop, stop + len(feature.initial_weights)
        values[feature.label] = matrix[:, start:stop]
    return values


def validate_weights(weights: Weights, features: Sequence[Feature]) -> Weights:
    """Return `weights` in the order of `features`. Raise `ConfigError` unless they match and are finite."""
    expected = get_initial_weights(features)
    for label in expected | weights:
        if len(weights.get(label, ())) != len(expected.get(label, ())):
            raise ConfigError(f"{label} takes {len(expected.get(label, ()))} weights, not {weights.get(label, [])}")
    if not np.isfinite(select_weights(weights, features)).all():
        raise ConfigError("weights must be finite numbers")
    return {label: weights[label] for label in expected}
