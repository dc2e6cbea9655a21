"""Training, scoring and the commands on a CUDA GPU, compared with the CPU and with eager execution."""

import csv
import json
import math

import numpy as np
import pytest
import torch
from paths import SAMPLE
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from small_runs import OVERRIDES, QUIET_TRAINER_OPTIONS, SETTINGS, assert_success, parse_number_rows, read_metrics

from ndam_lightning import Adaptation, NDAMDataModule, NDAMModule, SoulSettings, prepare_student
from ndam_lightning.training import cuda_graphs
from ndam_lightning.training.fitting import Runtime

pytestmark = pytest.mark.gpu

# Sizes that are not multiples of 8, and fewer ids in a batch than table rows.
BASE = SETTINGS.replace(
    model=SETTINGS.model.replace(embedding=10, hidden=[22]), recipe=SETTINGS.recipe.replace(batch_size=64)
)
CASES = {
    "nce": BASE.replace(adaptation=Adaptation(method="ndam_v2")),
    "large_batch": BASE.replace(recipe=BASE.recipe.replace(batch_size=400)),
    "sgd": BASE.replace(recipe=BASE.recipe.replace(optimizer="sgd", learning_rate=0.5, dropout=0, batch_dropout=0)),
    "softmax": BASE.replace(output="softmax", self_normalization=0.1),
    "soul": BASE.replace(output="soul", soul=SoulSettings(short_list=50, classes=20, branching=8)),
    "sampled": BASE.replace(
        output="sampled", adaptation=Adaptation(method="tag"), recipe=BASE.recipe.replace(tied=True)
    ),
}


class GradientReader(Callback):
    """A callback with a gradient hook makes the module run eagerly."""

    def on_after_backward(self, trainer, module):
        assert module.network.encoder.projection.grad is not None


def fit_module(data, accelerator="cuda", ckpt_path=None, **options):
    module = NDAMModule.for_data(data)
    trainer = Trainer(accelerator=accelerator, devices=1, **{"max_steps": 40} | QUIET_TRAINER_OPTIONS | options)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return module


def assert_same_weights(actual, expected, data, tolerance=0.02):
    """Compare the distance between two trained modules with the distance that training moved them."""
    initial = NDAMModule.for_data(data).network.state_dict()
    for name, parameter in expected.network.named_parameters():
        error = (actual.network.get_parameter(name) - parameter).norm()
        assert error <= tolerance * (parameter - initial[name]).norm(), name


@pytest.fixture(scope="module", params=CASES)
def data(request, corpora):
    return prepare_student(corpora, CASES[request.param], Runtime())


def test_gradients_equal_cpu_gradients(data):
    batch = next(iter(data.train_dataloader()))
    gradients = []
    for device in "cpu", "cuda":
        module = NDAMModule.for_data(data)
        samples = module.sampler.draw_samples(0, 0, batch.ngrams.cpu())
        module.to(device).compute_loss(
            *module.transfer_batch_to_device((batch, samples), torch.device(device), 0)
        ).backward()
        gradients.append({name: p.grad.to_dense().cpu() for name, p in module.network.named_parameters()})
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("compiles", [False, True], ids=["graph", "compiled"])
def test_graph_replay_equals_eager_steps(data, compiles, monkeypatch, caplog):
    expected = fit_module(data, callbacks=[GradientReader()])
    monkeypatch.setattr(cuda_graphs, "MIN_NGRAMS_TO_COMPILE", 0 if compiles else math.inf)
    with caplog.at_level("INFO", "ndam_lightning"):
        assert_same_weights(fit_module(data), expected, data)
    assert "Training without" not in caplog.text


def test_bfloat16_perplexity_is_close_to_float32(data):
    perplexities = [fit_module(data, precision=name).best.perplexity for name in ("bf16-mixed", "32-true")]
    assert perplexities[0] == pytest.approx(perplexities[1], rel=0.01)


def test_one_nccl_rank_equals_single_process(corpora):
    data = NDAMDataModule(corpora, BASE)
    expected = fit_module(data)
    try:
        actual = fit_module(data, strategy="ddp")
        assert "nccl" in torch.distributed.get_backend()
    finally:
        torch.distributed.destroy_process_group()
    assert_same_weights(actual, expected, data)


def test_resumed_run_equals_unbroken_run(corpora, tmp_path):
    data = NDAMDataModule(corpora, BASE)
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=13, save_top_k=-1)
    unbroken = fit_module(data, callbacks=[saver], enable_checkpointing=True)
    assert_same_weights(fit_module(data, ckpt_path=tmp_path / "step=13.ckpt"), unbroken, data)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
def test_run_resumes_on_other_device(ndam, tmp_path, devices):
    first, second = tmp_path / "first", tmp_path / "second"
    options = ["+experiment=en_de_nnjm_cat", *OVERRIDES, "logger=csv", "trainer.log_every_n_steps=10"]
    assert_success(ndam("train", *options, f"trainer.accelerator={devices[0]}", f"hydra.run.dir={first}"))
    changes = [f"trainer.accelerator={devices[1]}", "trainer.max_epochs=4"]
    assert_success(ndam("train", f"resume={first}", *changes, f"hydra.run.dir={second}"))
    assert read_metrics(second)["dev_perplexity"] < read_metrics(first)["dev_perplexity"]
    steps = [torch.load(run / "checkpoints/student.ckpt")["global_step"] for run in (first, second)]
    assert steps[1] == 2 * steps[0]
    with next(first.glob("logs/student/*/metrics.csv")).open() as file:
        logged = [int(row["step"]) for row in csv.DictReader(file) if row["train/loss"]]
    assert logged == list(range(9, steps[0], 10))


@pytest.mark.parametrize(
    "overrides",
    [
        *(f"adaptation={method}" for method in ("none", "ndam_v1", "ndam_v2", "finetune", "fusion", "mixture", "tag")),
        "adaptation=finetune adaptation.layers=output",
        "output=soul soul.short_list=50 soul.classes=20",
        "output=softmax",
        "recipe=best output=sampled adaptation=finetune adaptation.general=tag",
        "recipe=paper",
        "ensemble.members=2",
        "selection=nnjm selection.keep=0.5",
        "model.source_words=0",
        "trainer.accumulate_grad_batches=2 trainer.gradient_clip_val=1",
        "trainer.deterministic=true",
    ],
)
def test_perplexity_is_close_to_cpu(ndam, tmp_path, overrides):
    perplexities = []
    for device in "cuda", "cpu":
        paths = [f"hydra.run.dir={tmp_path / device}", f"cache_dir={tmp_path / device}-cache"]
        options = [*OVERRIDES, *overrides.split(), f"trainer.accelerator={device}", *paths]
        assert_success(ndam("train", "+experiment=en_de_nnjm_cat", *options))
        perplexities.append(read_metrics(tmp_path / device)["dev_perplexity"])
    torch.use_deterministic_algorithms(False)
    # The devices shuffle and draw differently, so they differ as two seeds do.
    assert perplexities[0] == pytest.approx(perplexities[1], rel=0.05)


def test_translator_uses_network_trained_on_gpu(ndam, tmp_path):
    assert_success(
        ndam("train", "+experiment=en_de_nnjm_in", *OVERRIDES, "translation=ncode", f"hydra.run.dir={tmp_path}")
    )
    assert read_metrics(tmp_path)["dev_bleu"] > 0


@pytest.mark.parametrize("command", ["score", "score --per-word --unnormalized", "weights", "evaluate", "rescore"])
def test_command_output_equals_cpu_output(ndam, finished_run, tmp_path, command):
    source, target = (SAMPLE / f"en-de/ted/dev.{language}" for language in ("en", "de"))
    if command == "rescore":
        lines = target.read_text().splitlines()
        target = tmp_path / "nbest"
        target.write_text("".join(f"{index} ||| {line} ||| LM0= -1 ||| -1\n" for index, line in enumerate(lines)))
    values = []
    for device in "cuda", "cpu":
        output = assert_success(ndam(*command.split(), finished_run, source, target, "--device", device)).stdout
        if command == "evaluate":
            values.append(json.loads(output)["perplexity"])
        elif command == "rescore":
            values.append([float(line.split("|||")[2].split()[-1]) for line in output.splitlines()])
        else:
            values.append(np.concatenate(parse_number_rows(output)))
    np.testing.assert_allclose(*values, rtol=1e-3, atol=1e-3)
