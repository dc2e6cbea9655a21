"""The features whose values depend only on a unit, and are therefore stored in the unit table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ndam_lightning.support.arrays import Array
from ndam_lightning.translation.features.base import Feature


class UnitStatistics(NamedTuple):
    """What extraction measures, with the units on the last axis. The defaults describe a copied unknown word."""

    lexicon: Array = np.zeros((4, 1))
    """ln p(source | target), its lexical weight, ln p(target | source) and its lexical weight."""
    counts: Array = np.full(1, np.inf)
    is_in_domain: Array = np.ones(1, bool)
    unlinked_source_counts: Array = np.zeros(1)
    unlinked_target_counts: Array = np.zeros(1)
    word_counts: Array = np.ones(1)
    tuple_counts: Array = np.ones(1)
    previous_orientations: Array = np.log([[0.7], [0.05], [0.15], [0.1]])
    """ln p of each orientation of the unit relative to the previous unit."""
    next_orientations: Array = previous_orientations
    """ln p of each orientation of the next unit relative to this one."""


@dataclass(frozen=True)
class TableFeature(Feature):
    compute_columns: Callable[[UnitStatistics], Iterable[Array]]


UNIT_FEATURES = (
    TableFeature("Lexicon0", (0.07, 0.03, 0.18, 0.1), lambda units: units.lexicon),
    TableFeature("Rarity0", (-0.7, -0.2), lambda units: [1 / units.counts, ~units.is_in_domain]),
    TableFeature("Unlinked0", (-0.6, 0.12), lambda units: [units.unlinked_source_counts, units.unlinked_target_counts]),
    TableFeature("WordBonus0", (0.8,), lambda units: [units.word_counts]),
    TableFeature("TupleBonus0", (0.07,), lambda units: [units.tuple_counts]),
    TableFeature("UnitBonus0", (-0.1,), lambda units: [np.ones(len(units.counts))]),
)
"""The features that add the same values wherever a unit is used."""


def compute_table(features: Iterable[TableFeature], units: UnitStatistics, dtype: DTypeLike) -> Array:
    """Return the values of `features`, with a row for each unit."""
    return np.stack([column for feature in features for column in feature.compute_columns(units)], axis=1, dtype=dtype)
