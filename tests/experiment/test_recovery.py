"""Runs that are killed, stopped or out of disk space, and then resumed."""

import errno
import itertools
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
import torch
from small_runs import (
    OVERRIDES,
    assert_success,
    get_error_line,
    load_weights,
    read_metrics,
    start_training,
    wait_for_process,
)
from wandb_files import read_offline_runs

from ndam_lightning import NDAMModule

RUN = ["+experiment=en_fr_ndam_v2", *OVERRIDES, "recipe.batch_size=2048", "recipe.epochs=3"]


def exit_at_step(patch, step_index):
    """Raise `SystemExit` at the training step `step_index`, counted over all stages."""
    training_step = NDAMModule.training_step
    step_indices = itertools.count()

    def exit_or_step(*arguments):
        if next(step_indices) == step_index:
            raise SystemExit(137)
        return training_step(*arguments)

    patch.setattr(NDAMModule, "training_step", exit_or_step)


def assert_equal_runs(run, expected_run):
    actual, expected = (
        (load_weights(path), torch.load(path / "checkpoints/student.ckpt")["state_dict"])
        for path in (run, expected_run)
    )
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert read_metrics(run)["dev_perplexity"] == read_metrics(expected_run)["dev_perplexity"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        [],
        ["recipe=paper", "recipe.learning_rate=5", "trainer.val_check_interval=2"],
        ["trainer.accumulate_grad_batches=2", "trainer.limit_train_batches=6"],
    ],
    ids=["fast", "paper", "accumulated"],
)
def test_repeatedly_killed_run_equals_uninterrupted_run(train, tmp_path, options):
    # Only the first case has teachers. The other cases test the student's schedule and the trainer's limits.
    run_options = [*RUN, *options, *(["adaptation=none"] if options else [])]
    assert_success(train(*run_options, "hydra.run.dir=expected"))
    arguments = [*run_options, "hydra.run.dir=run", "cache_dir=cache", "checkpoint_minutes=0"]
    attempt_count = 0
    while not (tmp_path / "run" / "metrics.json").exists():
        with pytest.MonkeyPatch.context() as patch:
            exit_at_step(patch, 3 + attempt_count % 3)
            assert train(*arguments).returncode in (0, 137)
        arguments = ["resume=run"]
        attempt_count += 1
        assert attempt_count < 30
    assert attempt_count > (3 if options else 8)
    assert_equal_runs(tmp_path / "run", tmp_path / "expected")


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "signal_number"), [(1, signal.SIGTERM), (2, signal.SIGINT)])
def test_stop_signal_writes_checkpoint_and_wandb_run_continues(
    train, wandb_session, capfd, tmp_path, devices, signal_number
):
    options = [*OVERRIDES, "recipe.batch_size=256", "recipe.epochs=3", f"trainer.devices={devices}"]
    job = start_training(*options, "logger=wandb", "hydra.run.dir=run", cwd=tmp_path)
    next(line for line in job.stderr if "epoch 1" in line)
    job.send_signal(signal_number)
    stopped = wait_for_process(job)
    assert stopped.returncode == 128 + signal_number, stopped.stderr
    assert stopped.stderr.splitlines()[-1] == f"Stopped. Continue with resume={tmp_path / 'run'}"
    assert not (tmp_path / "run" / "model").exists()
    # Ranks write to the file descriptor, and this process to `sys.stderr`.
    log = assert_success(train("resume=run")).stderr + capfd.readouterr().err
    assert "epoch 1" not in log
    assert "epoch 3" in log
    first, second = read_offline_runs(tmp_path / "run")
    assert (first.id, first.name, True) == (second.id, second.name, second.resume)
    steps = [row["_step"] for row in first.rows + second.rows]
    assert steps == list(range(len(steps)))
    assert_success(train(*options, "trainer.devices=1", "hydra.run.dir=expected"))
    tolerance = 2e-3 if devices > 1 else 0
    torch.testing.assert_close(
        load_weights(tmp_path / "run"), load_weights(tmp_path / "expected"), atol=tolerance, rtol=0
    )


@pytest.fixture
def checkpoint_path(train, tmp_path):
    """The checkpoint of a run in `tmp_path / "run"` that was killed at step 5."""
    with pytest.MonkeyPatch.context() as patch:
        exit_at_step(patch, 5)
        train(*OVERRIDES, "hydra.run.dir=run", "checkpoint_minutes=0")
    return tmp_path / "run" / "checkpoints" / "student.ckpt"


@pytest.mark.parametrize("corrupt", [lambda data: data[:-500], lambda data: data[:40_000] + b"\1\2\3" + data[40_003:]])
def test_resume_refuses_damaged_checkpoint(train, checkpoint_path, corrupt):
    checkpoint_path.write_bytes(corrupt(checkpoint_path.read_bytes()))
    assert "student.ckpt is damaged" in get_error_line(train("resume=run"))
    checkpoint_path.unlink()
    assert_success(train("resume=run"))


def test_loading_checkpoint_runs_no_code(train, checkpoint_path, tmp_path):
    class PickledCall:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    torch.save({"fingerprint": PickledCall()}, checkpoint_path)
    assert "student.ckpt" in get_error_line(train("resume=run"))
    assert not (tmp_path / "created").exists()


def test_resume_refuses_other_data_or_batch_size(train, checkpoint_path):
    assert "other settings" in get_error_line(train(*OVERRIDES, "hydra.run.dir=run", "seed=2"))
    message = get_error_line(train("resume=run", "data.out_domains=[un]"))
    assert message.endswith('other data; data.out_domains is null in the run and ["un"] in the config')
    message = get_error_line(train("resume=run", "recipe.batch_size=1024"))
    assert message.endswith("recipe.batch_size is 512 in the checkpoint and 1024 in the config")
    assert_success(train("resume=run"))


def test_finished_run_continues_in_new_directory(train, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "metrics.json").unlink()
    assert "epoch" not in assert_success(train("resume=run")).stderr
    assert read_metrics(run) == read_metrics(finished_run)
    result = assert_success(train("resume=run", "trainer.max_epochs=8"))
    assert [line[:16] for line in result.stderr.splitlines() if "epoch" in line] == [
        f"student, epoch {n}" for n in "78"
    ]
    (longer_run,) = (tmp_path / "outputs").iterdir()
    assert read_metrics(longer_run)["dev_perplexity"] < read_metrics(run)["dev_perplexity"]


@pytest.mark.slow
def test_run_recovers_from_full_disk_at_every_write(train, tmp_path):
    assert_success(train(*RUN, "hydra.run.dir=expected"))
    fsync = os.fsync
    failure_count = 0
    failed_kinds = set()

    def fail_once_per_file_kind(descriptor):
        kind = Path(f"/proc/self/fd/{descriptor}").resolve().name.rpartition("partial.")[2]
        if kind not in failed_kinds:
            failed_kinds.add(kind)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fail_once_per_file_kind)
        while (result := train(*RUN, "hydra.run.dir=run", "cache_dir=cache")).returncode:
            assert re.fullmatch(f"error: {tmp_path}/.+: No space left on device", get_error_line(result))
            assert not list(tmp_path.rglob("*partial*"))
            failure_count += 1
    assert failure_count > 10
    assert_equal_runs(tmp_path / "run", tmp_path / "expected")


def test_resume_applies_or_refuses_overrides(train, checkpoint_path, tmp_path):
    before = torch.load(checkpoint_path)["state_dict"]["network.encoder.projection"]
    assert "noise" in get_error_line(train("resume=run", "recipe.noise_samples=10"))
    assert_success(train("resume=run", "recipe.learning_rate=1e-9"))
    torch.testing.assert_close(load_weights(tmp_path / "run")["projection"], before)
    changes = json.loads((tmp_path / "run/provenance.json").read_text())["setting_changes"]
    assert [(change["key"], change["new"]) for change in changes] == [("recipe.learning_rate", 1e-9)]
    assert "no steps left" in get_error_line(train("resume=run", "adaptation.lam=0"))
    assert not list(tmp_path.glob("outputs/*"))
