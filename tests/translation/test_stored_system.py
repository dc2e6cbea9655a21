"""Stored systems must give their pinned results, and must load their features by label."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from paths import GOLDEN

from ndam_lightning import NdamError, System
from ndam_lightning.translation.extraction.tables import Tables
from ndam_lightning.translation.features.base import label_columns

STORED = GOLDEN / "format-3"
WEIGHT_FIELDS = ("weights", "second_pass_weights")


def test_format_3_gives_the_pinned_tokens_and_translations():
    system, pinned = System.load(STORED / "system"), json.loads((STORED / "results.json").read_text())
    assert [system.tokenizers.source.tokenize(line) for line in pinned["sources"]] == pinned["tokens"]
    assert system.translate(pinned["sources"]) == pinned["translations"]


def test_damaged_style_file_is_named(tmp_path):
    system_directory = shutil.copytree(STORED / "system", tmp_path / "system")
    (system_directory / "style.json").write_text('{"recaser": {}}')
    with pytest.raises(NdamError, match=r"style\.json"):
        System.load(system_directory)


@pytest.mark.parametrize("stored", [GOLDEN / "format-2", STORED], ids=["format-2", "format-3"])
def test_weights_and_table_columns_are_matched_by_label(tmp_path, stored):
    sources = json.loads((STORED / "results.json").read_text())["sources"]
    system = System.load(stored / "system")
    tables = system.decoder.tables
    columns = label_columns(tables.units.features, tables.unit_features)
    units = tables.units._replace(features=np.hstack(list(columns.values())[::-1]))
    directory = shutil.copytree(stored / "system", tmp_path / "system", ignore=shutil.ignore_patterns("tables"))
    replace(tables, units=units, unit_features=tables.unit_features[::-1]).save(directory / "tables")
    weights = {name: dict(reversed(getattr(system.decoding, name).items())) for name in WEIGHT_FIELDS}
    replace(system, decoding=replace(system.decoding, **weights)).write_header(directory)

    reordered = System.load(directory)
    assert reordered.decoder.tables.unit_features[0].label == "NextOrientation0"
    for actual, expected in zip(reordered.nbest(sources, 3), system.nbest(sources, 3), strict=True):
        assert reordered.format_nbest(0, actual) == system.format_nbest(0, expected)


def test_unknown_table_label_is_named(tmp_path):
    System.load(STORED / "system").decoder.tables.save(tmp_path)
    (tmp_path / "tables.json").write_text((tmp_path / "tables.json").read_text().replace("Rarity0", "Other0"))
    with pytest.raises(NdamError, match=r"tables\.json.*Other0"):
        Tables.load(tmp_path)
