"""Models and runs small enough for tests."""

import json
import os
import subprocess
import sys

import numpy as np
import torch
from paths import GOLDEN, REPOSITORY
from safetensors.torch import load_file

from ndam_lightning import ModelSettings, Recipe, TrainingSettings, import_model
from ndam_lightning.models.base import NetworkSpec
from ndam_lightning.models.network import build_network

MODEL_SETTINGS = ModelSettings(embedding=8, hidden=16)
SETTINGS = TrainingSettings(model=MODEL_SETTINGS, recipe=Recipe(epochs=2, batch_size=512, noise_samples=20))
OVERRIDES = ["model.embedding=8", "model.hidden=[16]", "recipe.epochs=2", "recipe.batch_size=512", "logger=none"]
QUIET_TRAINER_OPTIONS = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}
NPLM = GOLDEN / "nplm"


def load_golden_model(name="one_layer", **options):
    return import_model(NPLM / f"{name}.nplm", NPLM / "vocab.source", NPLM / "vocab.target", **options)


def read_golden_text():
    return [(NPLM / f"corpus.{suffix}").read_text().splitlines() for suffix in ("de", "en", "align")]


def randomize_parameters(module, seed=0, scale=0.3):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.normal_(0, scale, generator=generator)
    return module


def create_network(model_settings, input_size, output_size, seed=0, scale=0.3, **settings):
    settings = TrainingSettings(**{"model": model_settings, "output": "softmax"} | settings)
    return randomize_parameters(build_network(NetworkSpec(settings, input_size, output_size)), seed, scale)


def compute_all_logits(network, context):
    layer = network.output_layer
    return network.encoder(context) @ layer.vectors.weight.T + layer.bias


def start_training(*arguments, cwd, launcher=(), **variables):
    """`train.py` in a process of its own."""
    command = [sys.executable, *launcher, REPOSITORY / "train.py", *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment, text=True, **pipes)


def wait_for_process(process):
    out, err = process.communicate(timeout=240)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def assert_success(result):
    assert result.returncode == 0, result.stderr
    return result


def get_error_line(result):
    """The one line that a failed command ends with."""
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    (line,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    return line


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def load_weights(run):
    return load_file(run / "model" / "weights.safetensors")


def parse_number_rows(text):
    return [np.array(line.split(), float) for line in text.splitlines()]
