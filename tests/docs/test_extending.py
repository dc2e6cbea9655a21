"""The modules in examples/, used as docs/extending.md describes."""

import runpy
import sys

import numpy as np
import pytest
import torch
from doc_pages import DOCS, EXAMPLES, read_code_blocks, run_python_blocks
from paths import SAMPLE
from small_runs import (
    OVERRIDES,
    assert_success,
    get_error_line,
    load_weights,
    read_metrics,
    start_training,
    wait_for_process,
)

from ndam_lightning import Model, NDAMModule

pytestmark = pytest.mark.usefixtures("example_modules")

PAGE = DOCS / "extending.md"
EXAMPLE_FILES = sorted([*EXAMPLES.glob("*.py"), *EXAMPLES.rglob("*.yaml")])
MAX_EXAMPLE_LINE_COUNT = 39
GRU_RATIO_RUN = [
    "--config-dir",
    EXAMPLES,
    "+experiment=en_de_nnjm_cat",
    "encoder=gru",
    "weighting=ratio",
    *OVERRIDES,
    "recipe.batch_size=2048",
]
DEV_FILES = [SAMPLE / "en-de" / "ted" / f"dev.{language}" for language in ("en", "de")]


@pytest.mark.parametrize("path", EXAMPLE_FILES, ids=lambda path: path.name)
def test_page_shows_each_example_in_full(path):
    text = path.read_text(encoding="utf-8")
    assert text in read_code_blocks(PAGE, "python" if path.suffix == ".py" else "yaml")
    assert len(text.splitlines()) <= MAX_EXAMPLE_LINE_COUNT


@pytest.mark.slow
def test_python_blocks_train_with_custom_components():
    namespace = run_python_blocks(PAGE)
    assert type(Model.load("gru-model").network.encoder).__name__ == "GRUEncoder"
    assert Model.load("ratio-model").info["settings"]["weighting"]["floor"] == 0.5

    # A network that has learned nothing has a perplexity near the size of its vocabulary.
    data = namespace["data"]
    (batch,) = data.val_dataloader()
    logits = namespace["module"].network(batch.ngrams[:, :-1])
    perplexity = torch.nn.functional.cross_entropy(logits, batch.ngrams[:, -1]).exp()
    assert perplexity < data.vocabularies.output_size / 4


def test_ratio_weighting_limits_the_ratio():
    weighting = runpy.run_path(EXAMPLES / "ratio_weighting.py")["RatioWeighting"](floor=0.2)
    weights = weighting.compute_weights(torch.tensor([0.3, 0.01, 0.9, 0.0]), torch.tensor([0.6, 0.5, 0.0, 0.0]))
    torch.testing.assert_close(weights, torch.tensor([0.5, 0.2, 1.0, 0.2]))


@pytest.mark.slow
def test_custom_encoder_and_weighting_match_on_one_and_two_ranks(ndam, tmp_path):
    arguments = [*GRU_RATIO_RUN, "encoder.dropout=0"]  # Each rank draws a different mask for `nn.Dropout`.
    assert_success(ndam("train", *arguments, "hydra.run.dir=one"))
    process = start_training(*arguments, "trainer.devices=2", "hydra.run.dir=two", cwd=tmp_path)
    assert_success(wait_for_process(process))

    weights = load_weights(tmp_path / "two")
    assert any("gru" in name for name in weights)
    torch.testing.assert_close(weights, load_weights(tmp_path / "one"), atol=2e-3, rtol=0)
    metrics = read_metrics(tmp_path / "two")
    assert metrics["dev_perplexity"] == pytest.approx(read_metrics(tmp_path / "one")["dev_perplexity"], rel=1e-4)
    assert 0.5 <= metrics["ndam_weights"]["news"]["mean"] < metrics["ndam_weights"]["ted"]["mean"] <= 1


@pytest.mark.slow
def test_run_with_all_custom_components_resumes_exactly_and_scores(ndam, tmp_path, monkeypatch):
    components = ["output._target_=cosine_output.CosineOutput", "adaptation.method._target_=curriculum.Curriculum"]
    arguments = [*GRU_RATIO_RUN, *components, "checkpoint_minutes=0"]
    assert_success(ndam("train", *arguments, "hydra.run.dir=unbroken"))

    def exit_in_second_epoch(module, *_):
        if module.global_step == 12:
            raise SystemExit(137)

    with monkeypatch.context() as patch:
        patch.setattr(NDAMModule, "on_train_batch_start", exit_in_second_epoch)
        assert ndam("train", *arguments, "hydra.run.dir=resumed").returncode == 137
    assert_success(ndam("train", "resume=resumed"))
    torch.testing.assert_close(load_weights(tmp_path / "resumed"), load_weights(tmp_path / "unbroken"), atol=0, rtol=0)

    del sys.modules["gru_encoder"]
    assert "gru_encoder" in get_error_line(ndam("score", "resumed", *DEV_FILES))
    assert "gru_encoder" not in sys.modules
    scores = assert_success(ndam("--import", "gru_encoder", "score", "resumed", *DEV_FILES)).stdout.split()
    expected = Model.load("unbroken").score(*(path.read_text().splitlines() for path in DEV_FILES), share_unk=True)
    np.testing.assert_allclose(np.array(scores, float), expected, atol=1e-3)
