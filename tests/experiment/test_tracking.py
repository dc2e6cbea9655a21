"""Logging to W&B without its servers."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import wandb
from paths import SAMPLE
from small_runs import OVERRIDES, assert_success, read_metrics, start_training, wait_for_process
from wandb_files import read_offline_runs

from ndam_lightning import load_config
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.tracking import open_tracker


@pytest.fixture
def mock_server():
    """A loopback HTTP server whose `requests` lists the first line of every request."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        # No method is implemented, so every request is answered with 501 and logged.
        def log_message(self, *_):
            requests.append(self.requestline)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = requests
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_without_an_account_each_job_logs_one_offline_run_and_sends_nothing(tmp_path, mock_server):
    sweep = ["-m", "adaptation.lam=0.3,0.7", "hydra.run.dir=my sweep", "cache_dir=cache"]
    options = ["+experiment=en_de_ndam_v1", *OVERRIDES, "logger=wandb", "trainer.log_every_n_steps=10"]
    # Telemetry is switched on, so that only the offline mode keeps it from being sent.
    variables = {"WANDB_BASE_URL": f"http://127.0.0.1:{mock_server.server_port}", "WANDB_ERROR_REPORTING": "true"}
    result = assert_success(wait_for_process(start_training(*options, *sweep, cwd=tmp_path, **variables)))
    assert mock_server.requests == []
    assert result.stderr.splitlines()[-1].startswith("student, epoch 2")
    assert "Warning" not in result.stderr
    assert "wandb sync" in result.stderr
    (first,), (second,) = (read_offline_runs(tmp_path / "my sweep" / job) for job in "01")
    assert first.id != second.id
    assert (first.name, second.name) == ("en_de_ndam_v1 adaptation.lam=0.3", "en_de_ndam_v1 adaptation.lam=0.7")
    assert (first.group, second.group, first.exits, second.exits) == ("my sweep", "my sweep", [0], [0])
    assert [run.config["adaptation"]["lam"] for run in (first, second)] == [0.3, 0.7]

    logged = {key: value for row in first.rows for key, value in row.items()}
    assert {"train/loss", "train/ngrams_per_second", "dev/log_z", "in_domain_teacher-dev/perplexity"} <= logged.keys()
    metrics = read_metrics(tmp_path / "my sweep" / "0")
    assert logged["dev/perplexity"] == pytest.approx(metrics["dev_perplexity"], rel=1e-4)
    assert logged["ndam_weights/news/mean"] == metrics["ndam_weights"]["news"]["mean"]

    written = b"".join(path.read_bytes() for path in tmp_path.glob("*/*/wandb/offline-*/**/*") if path.is_file())
    words = {word for word in (SAMPLE / "en-de/ted/train.de").read_text().split() if len(word) > 10}
    assert words
    assert not [word for word in words if word.encode() in written]


@pytest.mark.parametrize(
    ("variables", "modes"),
    [
        ({}, ["offline"]),
        ({"WANDB_API_KEY": "0" * 40}, ["online", "offline"]),
        ({"WANDB_API_KEY": "0" * 40, "WANDB_MODE": "offline"}, ["offline"]),
    ],
)
def test_mode_depends_on_login_and_falls_back_to_offline(tmp_path, monkeypatch, wandb_session, variables, modes):
    requested_modes = []

    def init(mode, **_):
        requested_modes.append(mode)
        if mode == "online":
            raise wandb.errors.CommError("no network")
        return SimpleNamespace(finish=lambda code: None)

    monkeypatch.setattr(wandb, "init", init)
    # A closed local port, so that nothing could leave this machine.
    for name, value in (variables | {"WANDB_BASE_URL": "http://127.0.0.1:9"}).items():
        monkeypatch.setenv(name, value)
    with open_tracker(load_config(), RunDirectory(tmp_path)):
        assert os.environ.get("WANDB_MODE") == variables.get("WANDB_MODE")
    assert requested_modes == modes
