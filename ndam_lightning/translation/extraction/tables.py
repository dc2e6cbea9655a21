"""The tables that a system estimates from text, and their files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ndam_lightning.support.arrays import Array, load_arrays, save_arrays
from ndam_lightning.support.files import read_json, wrap_read_errors, write_json
from ndam_lightning.translation.extraction.reordering_rules import Rules
from ndam_lightning.translation.extraction.units import TABLE_FEATURES, Units
from ndam_lightning.translation.features.ngram_models import NgramModels
from ndam_lightning.translation.features.unit_scores import TableFeature, UnitStatistics, compute_table

_HEADER = "tables.json"
_ARRAY_TYPES = {"units": Units, "rules": Rules, "ngrams": NgramModels}
# The columns of tables whose header has no `unit_labels`.
_DEFAULT_LABELS = "Lexicon0 Rarity0 Unlinked0 WordBonus0 TupleBonus0 UnitBonus0 PreviousOrientation0 NextOrientation0"


@dataclass(frozen=True, eq=False)
class Tables:
    source_words: Sequence[str]
    target_words: Sequence[str]
    """Both word lists start with the markers."""
    ngram_kinds: Sequence[str]
    unit_words: int
    units: Units
    rules: Rules
    ngrams: NgramModels
    unit_features: Sequence[TableFeature] = TABLE_FEATURES
    """The features in the columns of `units.features`, in their stored order."""

    @cached_property
    def unknown_word_row(self) -> Array:
        return compute_table(self.unit_features, UnitStatistics(), float)

    def save(self, directory: Path) -> None:
        header = {name: getattr(self, name) for name in ("source_words", "target_words", "ngram_kinds", "unit_words")}
        header["unit_labels"] = [feature.label for feature in self.unit_features]
        write_json(directory / _HEADER, header, indent=None)
        for name in _ARRAY_TYPES:
            save_arrays(directory / name, getattr(self, name))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Memory-map the files that `save` wrote. Raise `InputError` if one is missing or damaged."""
        header = read_json(directory / _HEADER)
        with wrap_read_errors(directory / _HEADER, TypeError, AttributeError):
            labels = header.pop("unit_labels", _DEFAULT_LABELS.split())
            features = {feature.label: feature for feature in TABLE_FEATURES}
            if sorted(labels) != sorted(features):
                raise ValueError(f"unit_labels is {labels}, but the decoder's table features are {list(features)}")
            arrays: dict[str, Any] = {name: load_arrays(directory / name, kind) for name, kind in _ARRAY_TYPES.items()}
            return cls(**header | arrays, unit_features=[features[label] for label in labels])
