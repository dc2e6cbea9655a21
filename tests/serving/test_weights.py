import json
import shutil

import pytest
import torch
from doc_pages import DOCS, run_python_blocks
from tiny_seq2seq import generate_pairs
from transformers import AutoModelForSeq2SeqLM

from ndam_lightning import Pretrained, load_config, train


@pytest.fixture(scope="module")
def workspace(get_pretrained, clinic, tmp_path_factory):
    """A directory with a fine-tuned `run`, and the files `pool.en` and `pool.de`."""
    directory = tmp_path_factory.mktemp("workspace")
    config = load_config(
        *("model=seq2seq", f"model.pretrained={get_pretrained('marian').base_model}", "model.learning_rate=0.007"),
        *(f"data.root={clinic.settings.root}", "data.source=en", "data.target=de", "data.in_domain=clinic"),
        *("model.epochs=2", "model.freeze=none", "logger=none", "trainer.accelerator=cpu", "trainer.precision=32"),
    )
    train(config, directory / "run")
    for language, lines in zip(("en", "de"), generate_pairs(6, seed=9), strict=True):
        (directory / f"pool.{language}").write_text("".join(f"{line}\n" for line in [*lines, ""]))
    return directory


@pytest.fixture
def print_weights(ndam, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return lambda *options, run="run": ndam("weights", run, "pool.en", "pool.de", *options)


def parse_rows(text):
    return [list(map(float, line.split())) for line in text.splitlines()]


def test_weights_follow_ndam_v2_over_the_labels(print_weights, workspace):
    adapted = Pretrained.open(workspace / "run")
    models = [AutoModelForSeq2SeqLM.from_pretrained(name) for name in (adapted.directory, adapted.base_model)]
    rows = parse_rows(print_weights("--per-word", "--lam", 0.25).stdout)
    assert len(rows) == 7
    for row, source, target in zip(rows, *generate_pairs(6, seed=9), strict=False):
        inputs = adapted.tokenizer(source, text_target=target, return_tensors="pt")
        p_in, p_out = (model(**inputs).logits[0].softmax(-1)[range(len(row)), inputs.labels[0]] for model in models)
        assert row == pytest.approx((0.25 + 0.75 * (p_in - p_out)).tolist(), abs=1e-5)
    assert max(map(max, rows)) > 0.26
    means = [mean for (mean,) in parse_rows(print_weights("--lam", 0.25).stdout)]
    assert means == pytest.approx([sum(row) / len(row) for row in rows], abs=1e-5)


def test_inapplicable_requests_are_refused(print_weights, workspace, tmp_path):
    assert "do not apply" in print_weights("--tokenized").stderr
    run = shutil.copytree(workspace / "run", tmp_path / "frozen")
    metrics = json.loads((run / "metrics.json").read_text())
    (run / "metrics.json").write_text(json.dumps(metrics | {"is_fine_tuned": False}))
    assert "has the unadapted model" in print_weights(run=run).stderr


def test_documented_trainer_applies_the_weights(print_weights, workspace):
    (workspace / "pool.weights").write_text(print_weights("--per-word").stdout)
    script = run_python_blocks(DOCS / "seq2seq-serving.md")
    trainer, model = script["trainer"], script["model"].eval()
    assert trainer.state.global_step == 1
    batch = script["collate_examples"](script["dataset"]).to(model.device)
    batch["weights"] = torch.full_like(batch["weights"], 0.5)
    assert trainer.compute_loss(model, batch).item() == pytest.approx(0.5 * model(**batch).loss.item())
