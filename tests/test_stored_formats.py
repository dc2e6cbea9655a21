"""What users stored with an earlier release must open, and behave as it did."""

import copy
import shutil

import numpy as np
import pytest
import torch
import yaml
from paths import GOLDEN
from pytorch_lightning import Callback, Trainer
from safetensors.torch import load_file
from small_runs import QUIET_TRAINER_OPTIONS, assert_success, read_golden_text, read_metrics
from torch.utils.data import DataLoader

from ndam_lightning import Model, NDAMModule, System
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.models.network import export_weights

FORMAT_1, FORMAT_2 = GOLDEN / "format-1", GOLDEN / "format-2"
SOURCES, TARGETS, _ = (lines[:3] for lines in read_golden_text())


def test_a_model_gives_the_same_scores():
    scores = Model.load(FORMAT_1 / "model").score(SOURCES, TARGETS)
    np.testing.assert_allclose(scores, np.loadtxt(FORMAT_1 / "scores.txt"), atol=1e-4)


def test_a_system_gives_the_same_translations():
    assert (
        System.load(FORMAT_1 / "system").translate(SOURCES) == (FORMAT_1 / "translations.txt").read_text().splitlines()
    )


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2], ids=["format-1", "format-2"])
@pytest.mark.filterwarnings("ignore")
def test_checkpoint_resumes_through_trainer_fit(directory):
    path = directory / "student.ckpt"
    stored = torch.load(path, weights_only=True)
    module = NDAMModule.load_from_checkpoint(path, map_location="cpu")
    restored = {}

    class StateRecorder(Callback):
        def on_train_start(self, trainer, module):
            restored["weights"] = copy.deepcopy(export_weights(module.network))
            restored["state"] = copy.deepcopy(trainer.optimizers[0].state_dict()["state"])

    ngrams = torch.randint(5, (64, module.settings.model.context_size + 1), generator=torch.Generator().manual_seed(0))
    examples = [{"ngrams": row, "p_in": torch.tensor(0.5), "p_out": torch.tensor(0.5), "domains": 0} for row in ngrams]
    step_count = stored["global_step"] + 2
    trainer = Trainer(accelerator="cpu", max_steps=step_count, callbacks=[StateRecorder()], **QUIET_TRAINER_OPTIONS)
    loader = DataLoader(examples, 10)
    loader.state_dict, loader.load_state_dict = dict, dict
    trainer.fit(module, loader, ckpt_path=path)

    torch.testing.assert_close(
        {name.removeprefix("output_layer."): value for name, value in restored["weights"].items()},
        {name.removeprefix("network.").removeprefix("sampler."): value for name, value in stored["state_dict"].items()},
    )
    optimizer = trainer.optimizers[0]
    assert optimizer.state[module.network.encoder.projection]["step"] == step_count
    if directory == FORMAT_2:
        stored_order = ["projection", "projection_bias", "output_bias", "domain_biases", "tie"]
        for index, name in enumerate(["projection", "projection_bias", "domain_biases", "output_bias", "tie"]):
            expected = stored["optimizer_states"][0]["state"][stored_order.index(name)]
            torch.testing.assert_close(restored["state"][index], expected)
    else:
        expected = Model.load(FORMAT_1 / "model").network.state_dict()
        torch.testing.assert_close(module.network.merge_training_parameters().state_dict(), expected)


def test_format_2_holds_a_mixture_of_soul_networks_that_splits_clitics():
    sources, targets = ((FORMAT_2 / f"text.{language}").read_text().splitlines() for language in ("ar", "en"))
    scores = Model.load(FORMAT_2 / "model").score(sources, targets)
    np.testing.assert_allclose(scores, np.loadtxt(FORMAT_2 / "scores.txt"), atol=1e-4)
    candidates = [
        candidate for translations in System.load(FORMAT_2 / "system").nbest(sources, 2) for candidate in translations
    ]
    stored = (FORMAT_2 / "nbest.txt").read_text().splitlines()
    np.testing.assert_allclose(
        [candidate.score for candidate in candidates], [float(line.split("|||")[3]) for line in stored], atol=1e-3
    )


def test_a_checkpoint_with_tags_and_tied_embeddings_folds_to_the_same_network():
    module = NDAMModule.load_from_checkpoint(FORMAT_2 / "student.ckpt", map_location="cpu", weights_only=True)
    weights = export_weights(module.network.merge_training_parameters())
    stored = load_file(FORMAT_2 / "folded.safetensors")
    # The saved model's output biases were centred.
    for state in weights, stored:
        state["output_bias"] = state["output_bias"] - state["output_bias"].mean()
    torch.testing.assert_close(weights, stored)


def test_unfinished_run_of_format_2_ends_like_its_unbroken_run(ndam, tmp_path):
    run = shutil.copytree(FORMAT_2 / "unfinished-run", tmp_path / "run")
    assert "student, epoch 1" not in assert_success(ndam("train", f"resume={run}")).stderr
    # The metrics of the same command, run to its end by release 0.2. Other CPUs round differently.
    assert read_metrics(run)["comparison_id"] == "0c095d5583c06924da29438a"
    assert read_metrics(run)["dev_perplexity"] == pytest.approx(12.432958, rel=1e-4)


def test_config_of_format_1_migrates_to_its_behaviour(tmp_path):
    values = yaml.safe_load((FORMAT_2 / "unfinished-run/config.yaml").read_text())
    del values["data"]["clitics"], values["data"]["monolingual"], values["translation"]["transliterate"]
    values["trainer"]["accelerator"] = "cpu"
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(values))
    config = RunDirectory(tmp_path).load_config()
    assert (config.data.clitics, config.data.monolingual, config.translation.transliterate) == (False, False, False)
    assert (config.data.remove_leaks, config.data.test_pairs, config.data.tokenizer_version) == (False, 0, 1)
    assert config.trainer.precision == "32-true"
