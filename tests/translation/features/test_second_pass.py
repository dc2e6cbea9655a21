"""SOUL and mixtures in the translator."""

import shutil

import numpy as np
import pytest
from paths import SAMPLE
from small_runs import OVERRIDES, assert_success, get_error_line, read_metrics

from ndam_lightning import Model, System

SOURCES = (SAMPLE / "en-fr" / "ted" / "test.en").read_text().splitlines()[:4]
QUICK = ["translation.tuning_iterations=1", "translation.nbest=20", "translation.beam=10", "translation.class_order=0"]
LIMSI = ["+experiment=en_fr_limsi", "ensemble.members=2", "soul.short_list=40", "soul.classes=10"]
MIXTURE = ["+experiment=en_fr_nnjm_cat", "adaptation=mixture", "translation=ncode", "translation.exact_rescoring=true"]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [LIMSI, MIXTURE], ids=["soul", "mixture"])
def test_rescoring_feature_equals_model_score(ndam, tmp_path, arguments):
    result = assert_success(ndam("train", *arguments, *OVERRIDES, *QUICK, f"hydra.run.dir={tmp_path / 'run'}"))
    assert "Mixture weights: " in result.stdout
    system, model = System.load(shutil.move(tmp_path / "run" / "system", tmp_path)), Model.load(tmp_path / "run")
    for source, translations in zip(system.tokenize(SOURCES), system.nbest(SOURCES, 5), strict=True):
        targets = [" ".join(translation.tokens) for translation in translations]
        links = [
            " ".join(f"{anchor}-{index}" for index, anchor in enumerate(translation.anchors))
            for translation in translations
        ]
        expected = model.score([" ".join(source)] * len(targets), targets, links=links)
        np.testing.assert_allclose([translation.features[-2] for translation in translations], expected, atol=1e-3)


def test_soul_in_search_is_rejected_before_training(ndam, tmp_path):
    result = ndam("train", *LIMSI, "translation.neural=search", "logger=none", f"hydra.run.dir={tmp_path}")
    assert "translation.neural=rescoring" in get_error_line(result)
    assert not (tmp_path / "checkpoints").exists()


def test_run_builds_a_translator_without_a_network(ndam, tmp_path):
    arguments = ["+experiment=en_fr_nnjm_cat", "model=none", "logger=none", f"hydra.run.dir={tmp_path}"]
    assert "add translation=ncode" in get_error_line(ndam("train", *arguments))
    assert_success(ndam("train", *arguments, "translation=ncode", *QUICK))
    assert read_metrics(tmp_path)["dev_perplexity"] is None
    assert read_metrics(tmp_path)["bleu"]["test"] > 30
    assert not (tmp_path / "model").exists()
