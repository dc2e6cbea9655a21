import json
import shutil

import numpy as np
import pytest

from ndam_lightning import Model
from ndam_lightning.errors import InputError

PAIR = (["The load is heavy."], ["Die Last ist schwer."])


@pytest.fixture
def copy(finished_run, tmp_path):
    return shutil.copytree(finished_run / "model", tmp_path / "moved ünï")


def test_a_model_moves_and_holds_only_data(finished_run, copy):
    assert np.array_equal(Model.load(copy).score(*PAIR), Model.load(finished_run).score(*PAIR))
    assert {path.suffix for path in copy.rglob("*") if path.is_file()} == {".json", ".safetensors"}
    assert not any(str(finished_run.parent.parent) in path.read_text() for path in copy.rglob("*.json"))


def test_any_file_cut_short_is_named(copy):
    for path in [path for path in copy.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(InputError, match=path.name):
            Model.load(copy)
        path.write_bytes(whole)


def test_a_newer_format_asks_for_an_upgrade(copy):
    (copy / "model.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="format 99; upgrade"):
        Model.load(copy)


def test_saving_never_overwrites(copy):
    with pytest.raises(InputError, match="already exists"):
        Model.load(copy).save(copy)
