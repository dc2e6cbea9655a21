"""What users of Lightning expect of a module: prediction, logging, stock callbacks, and their own data and parts."""

import csv
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
import yaml
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint, TQDMProgressBar
from pytorch_lightning.loggers import CSVLogger
from small_runs import QUIET_TRAINER_OPTIONS, SETTINGS
from torch.utils.data import DataLoader, TensorDataset

from ndam_lightning import (
    Model,
    NDAMDataModule,
    NDAMModule,
    NDAMv1Weighting,
    NDAMv2Weighting,
    OutputLayer,
    compute_weighted_loss,
)
from ndam_lightning.errors import ConfigError

pytestmark = pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning")


def create_trainer(**options):
    return Trainer(**{"accelerator": "cpu", "max_epochs": 1} | QUIET_TRAINER_OPTIONS | options)


def create_copy_task(count):
    """Return n-grams whose last word repeats the first."""
    context = torch.randint(20, (count, SETTINGS.model.context_size), generator=torch.Generator().manual_seed(count))
    return torch.cat([context, context[:, :1]], 1)


def test_predict_returns_scores_of_test_ngrams_in_order(corpora):
    data = NDAMDataModule(corpora, SETTINGS)
    module = NDAMModule.for_data(data)
    predictions = torch.cat(create_trainer().predict(module, data))
    np.testing.assert_allclose(predictions, data.to_model(module.network).score_corpus(corpora.test[0]), atol=1e-5)


def test_train_dataloader_reshuffles_outside_fit(corpora):
    data = NDAMDataModule(corpora, SETTINGS)
    create_trainer(max_steps=3).fit(NDAMModule.for_data(data), data)
    first, second = ([batch.ngrams for batch in data.train_dataloader()] for _ in range(2))
    assert len(first) == len(second) == len(data.train_dataloader())
    assert not first[0].equal(second[0])


def test_stock_callbacks_and_logger_work(corpora, tmp_path):
    data = NDAMDataModule(corpora, SETTINGS)
    checkpoint = ModelCheckpoint(monitor="dev/perplexity")
    callbacks = [checkpoint, EarlyStopping("dev/perplexity", 1e9, 1), LearningRateMonitor("step"), TQDMProgressBar()]
    logger = CSVLogger(tmp_path, "", version="run")
    options = {"enable_checkpointing": True, "enable_progress_bar": True, "log_every_n_steps": 1}
    trainer = create_trainer(max_epochs=5, limit_train_batches=4, callbacks=callbacks, logger=logger, **options)
    trainer.fit(module := NDAMModule.for_data(data), data)

    assert trainer.global_step == 8
    assert float(checkpoint.best_model_score) == pytest.approx(module.best.perplexity)
    assert yaml.safe_load((tmp_path / "run/hparams.yaml").read_text())["settings"]["model"]["embedding"] == 8
    with (tmp_path / "run/metrics.csv").open() as file:
        rates = [float(rate) for row in csv.DictReader(file) if (rate := row["lr-RowOptimizer/pg1"])]
    peak_rate = data.settings.recipe.peak_rates[0]
    assert rates == pytest.approx([peak_rate * module.schedule.get_factor(step) for step in range(8)])


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"optimizer": partial(torch.optim.AdamW, lr=0.03)},
        {"optimizer": partial(torch.optim.Adam, lr=0.03), "scheduler": torch.optim.lr_scheduler.ReduceLROnPlateau},
        {"scheduler": partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.999)},
    ],
    ids=["recipe", "optimizer", "plateau", "scheduler"],
)
def test_module_from_constructor_learns_from_plain_data_loader(parts):
    recipe = SETTINGS.recipe.replace(batch_size=None, learning_rate=0.03, batch_dropout=0)
    module = NDAMModule(SETTINGS.replace(recipe=recipe), 20, 20, **parts)
    # 50 is not a multiple of `recipe.noise_groups`.
    train, dev = (DataLoader(TensorDataset(create_copy_task(count)), 50) for count in (3000, 100))
    create_trainer(max_epochs=3).fit(module, train, dev)
    assert module.best.perplexity < 3


def test_weighting_without_teacher_probabilities_is_refused():
    module = NDAMModule(SETTINGS, 20, 20, weighting=NDAMv2Weighting())
    with pytest.raises(ConfigError, match="needs batches with p_in and p_out"):
        create_trainer().fit(module, DataLoader(create_copy_task(8), 8))


class ScaledOutput(OutputLayer):
    def __init__(self, hidden_size, vocabulary_size, scale=1.0):
        super().__init__()
        self.linear = torch.nn.Linear(hidden_size, vocabulary_size)
        self.scale = scale

    def compute_log_probs(self, hidden, words):
        return -torch.nn.functional.cross_entropy(self.scale * self.linear(hidden), words, reduction="none")


def test_layer_passed_as_instance_is_not_rebuilt_with_default_arguments(corpora, tmp_path):
    data = NDAMDataModule(corpora, SETTINGS)
    create_layer = partial(ScaledOutput, 16, data.vocabularies.output_size, scale=5)
    model = data.to_model(NDAMModule.for_data(data, output_layer=create_layer()).network)
    model.save(tmp_path)
    with pytest.raises(ConfigError, match="pass an equal instance"):
        Model.load(tmp_path)
    loaded = Model.load(tmp_path, output_layer=create_layer())
    np.testing.assert_array_equal(loaded.score_corpus(corpora.dev[0]), model.score_corpus(corpora.dev[0]))


def test_weighted_loss_of_padded_sequences():
    losses = torch.tensor([[1.0, 2.0, 9.0], [4.0, 9.0, 9.0]], requires_grad=True)
    p_in = torch.tensor([[1.0, 0.0, 0.5], [0.5, 0.5, 0.5]], requires_grad=True)
    loss = compute_weighted_loss(losses, NDAMv1Weighting(lam=0.2).compute_weights(p_in), losses < 9)
    loss.backward()
    assert loss.item() == pytest.approx((1 * 1 + 2 * 0.2 + 4 * 0.6) / 3)
    assert p_in.grad is None


DDP_SCRIPT = """
import pytorch_lightning as pl
import torch
import ndam_lightning as ndam

class CopyData(pl.LightningDataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.load("ngrams.pt"), 8)

module = ndam.NDAMModule(torch.load("settings.pt"), 20, 20)
options = {"logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **options).fit(module, CopyData())
torch.save(module.network.state_dict(), f"rank{module.global_rank}.pt")
"""


@pytest.mark.slow
def test_ddp_with_user_data_module_equals_one_process(tmp_path):
    settings = SETTINGS.replace(output="softmax", recipe=SETTINGS.recipe.replace(batch_size=None, dropout=0))
    # One batch on each rank, so that the order of Lightning's distributed sampler does not matter.
    ngrams = create_copy_task(16)
    torch.save(ngrams, tmp_path / "ngrams.pt")
    torch.save(settings.to_dict(), tmp_path / "settings.pt")
    (tmp_path / "script.py").write_text(DDP_SCRIPT)
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, capture_output=True)
    create_trainer(limit_val_batches=0).fit(module := NDAMModule(settings, 20, 20), DataLoader(ngrams, 16))
    torch.testing.assert_close(torch.load(tmp_path / "rank0.pt"), module.network.state_dict(), atol=1e-4, rtol=0)
