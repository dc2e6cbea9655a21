import sys

import pytest
lazy import wandb

USER_MODULE = """
import torch
from pytorch_lightning import Callback
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins.io import TorchCheckpointIO

from ndam_lightning.adaptation.method import AdaptationMethod
from ndam_lightning.adaptation.weighting import NDAMv2Weighting
from ndam_lightning.models.base import ContextEncoder, OutputLayer

events = []


class MeanEncoder(ContextEncoder):
    def __init__(self, vocabulary_size, context_size, size=4):
        super().__init__()
        self.output_size = size
        self.table = torch.nn.Embedding(vocabulary_size, size)

    def forward(self, context):
        return self.table(context).mean(1)


class LinearOutput(OutputLayer):
    def __init__(self, hidden_size, vocabulary_size):
        super().__init__()
        self.linear = torch.nn.Linear(hidden_size, vocabulary_size)

    def compute_log_probs(self, hidden, words):
        return self.linear(hidden).log_softmax(1).gather(1, words[:, None])[:, 0]


class Weighting(NDAMv2Weighting):
    pass


class Method(AdaptationMethod):
    def prepare_stage(self, corpora, stage_trainer):
        events.append("method")
        return super().prepare_stage(corpora, stage_trainer)


class Recorder(Callback):
    def on_train_start(self, trainer, module):
        events.append((type(trainer.optimizers[0]).__name__, trainer.optimizers[0].defaults.get("lr")))


class Logger(CSVLogger):
    pass


class CheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        events.append("saved")
        super().save_checkpoint(checkpoint, path)
"""
USER_CONFIGS = {
    "encoder/mean": "{_target_: user_classes.MeanEncoder, size: 6}",
    "output/linear": "_target_: user_classes.LinearOutput",
    "weighting/custom": "{_target_: user_classes.Weighting, lam: 0.5}",
    "adaptation/custom": "method: {_target_: user_classes.Method}",
    "callbacks/recorder": "recorder: {_target_: user_classes.Recorder}",
    "logger/custom": "_target_: user_classes.Logger",
    "experiment/inline": "# @package _global_\noutput: soul\nlogger: csv",
    "experiment/damaged": "output: [",
}


@pytest.fixture
def train(ndam, tmp_path, monkeypatch):
    """Return a function that runs `ndam train` in this process, with `tmp_path` as the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return lambda *arguments: ndam("train", *arguments)


@pytest.fixture
def config_directory(tmp_path, monkeypatch):
    """A user's config directory with the module `user_classes`, which is unloaded after the test."""
    directory = tmp_path / "user conf"
    for name, text in USER_CONFIGS.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / f"{name}.yaml").write_text(text)
    (directory / "user_classes.py").write_text(USER_MODULE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield directory
    sys.modules.pop("user_classes", None)


@pytest.fixture
def wandb_session():
    """Stop W&B's service after the test, because it holds the environment variables that it started with."""
    yield
    wandb.teardown()
