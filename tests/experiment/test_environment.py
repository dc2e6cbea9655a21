"""Signals, launchers' variables, read-only directories and full disks."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from small_runs import OVERRIDES, assert_success, load_weights, start_training, wait_for_process

from ndam_lightning import NDAMModule
from ndam_lightning.errors import ConfigError, InputError, format_error
from ndam_lightning.experiment.config import TrainerSettings
from ndam_lightning.experiment.job import _get_process_count
from ndam_lightning.support import distributed
from ndam_lightning.support.arrays import save_array
from ndam_lightning.support.cluster import LaunchInfo, detect_launch
from ndam_lightning.support.directories import get_cache_directory
from ndam_lightning.support.files import write_directory_atomically
from ndam_lightning.support.signals import override_handlers

SRUN = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 1, "SLURM_PROCID": 1, "SLURM_LOCALID": 1}
SRUN |= {"SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_JOB_NAME": "python"}
SECOND_TASK = LaunchInfo(1, 2, 1, 2, is_slurm=True)


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN, SECOND_TASK),
        (SRUN | {"SLURM_JOB_NAME": "bash"}, LaunchInfo()),
        (SRUN | {"SLURM_JOB_NAME": "zsh", "SLURM_PTY_PORT": 1}, LaunchInfo()),
        (SRUN | {"SLURM_JOB_NAME": "interactive", "SLURM_TASK_PID": os.getpid()}, SECOND_TASK),
        ({"SLURM_NTASKS": 2, "SLURM_PROCID": 0}, LaunchInfo()),
        ({"RANK": 0, "WORLD_SIZE": 1}, LaunchInfo()),
        ({"RANK": 1, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1}, LaunchInfo(1, 2, None, None)),
    ],
    ids=["srun", "bash", "pty", "srun-in-salloc", "batch-shell", "single-rank", "no-local-rank"],
)
def test_detect_launch_reads_variables(monkeypatch, variables, expected):
    set_variables(monkeypatch, variables)
    assert detect_launch() == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RANK": 1, "WORLD_SIZE": 2}, "MASTER_ADDR or MASTER_PORT"),
        ({"RANK": 1}, "set WORLD_SIZE"),
        ({"WORLD_SIZE": 2}, "set RANK"),
        ({"RANK": 2, "WORLD_SIZE": 2}, "RANK=2"),
        ({"RANK": "one", "WORLD_SIZE": 2}, "RANK=one"),
        (SRUN | {"SLURM_STEP_NUM_TASKS": 3, "SLURM_STEP_NUM_NODES": 2}, "--ntasks-per-node"),
    ],
)
def test_detect_launch_names_bad_variable(monkeypatch, variables, message):
    set_variables(monkeypatch, variables)
    with pytest.raises(ConfigError, match=message):
        detect_launch()


def test_task_with_one_visible_gpu_uses_index_zero(monkeypatch):
    set_variables(monkeypatch, SRUN)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(distributed, "_init_process_group", lambda launch: None)
    context = distributed.init_distributed.__wrapped__()
    assert context == distributed.DistributedContext(rank=1, world_size=2, local_rank=0, local_world_size=1)
    for options in {}, {"devices": 1}, {"devices": 2, "num_nodes": 1}:
        assert _get_process_count(TrainerSettings(**options), context) == 1
    with pytest.raises(ConfigError, match="devices=3"):
        _get_process_count(TrainerSettings(devices=3), context)


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 1), ({"devices": -1}, 4), ({"strategy": "ddp"}, 4), ({"devices": 2}, 2)]
)
def test_process_count_is_one_unless_more_gpus_are_requested(monkeypatch, options, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert _get_process_count(TrainerSettings(**options), distributed.DistributedContext()) == expected


def raise_signal_at_step(monkeypatch, signal_number, step):
    training_step = NDAMModule.training_step

    def signal_and_step(module, *arguments):
        if module.global_step == step:
            signal.raise_signal(signal_number)
        return training_step(module, *arguments)

    monkeypatch.setattr(NDAMModule, "training_step", signal_and_step)


def test_ctrl_c_writes_checkpoint_and_prints_resume_argument(ndam, tmp_path, monkeypatch):
    raise_signal_at_step(monkeypatch, signal.SIGINT, 3)
    with override_handlers({signal.SIGINT: signal.default_int_handler}):
        result = ndam("train", *OVERRIDES, f"hydra.run.dir={tmp_path}")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert result.returncode == 130
    assert result.stderr.endswith(f"Continue with resume={tmp_path}\n")
    assert torch.load(tmp_path / "checkpoints/student.ckpt")["global_step"] == 4


def test_existing_sigterm_handler_runs_after_checkpoint_and_training_continues(ndam, tmp_path, monkeypatch):
    saved_steps = []

    def record_saved_step(*_):
        saved_steps.append(torch.load(tmp_path / "checkpoints/student.ckpt")["global_step"])

    raise_signal_at_step(monkeypatch, signal.SIGTERM, 3)
    with override_handlers({signal.SIGTERM: record_saved_step}):
        assert_success(ndam("train", *OVERRIDES, f"hydra.run.dir={tmp_path}"))
    assert saved_steps == [4]


@pytest.mark.slow
def test_submitit_job_checkpoints_requeues_and_continues(ndam, tmp_path):
    options = [*OVERRIDES, "recipe.batch_size=256", "recipe.epochs=3"]
    sweep = start_training("-m", "hydra/launcher=submitit_local", *options, "hydra.sweep.dir=sweep", cwd=tmp_path)

    def read_logs():
        return "".join(path.read_text() for path in tmp_path.glob("sweep/.submitit/*/*log.*"))

    while "epoch 1" not in read_logs() and sweep.poll() is None:
        time.sleep(0.02)
    # The directory is named after the job's controller process, whose only child is the task.
    (controller_id,) = (path.name for path in tmp_path.glob("sweep/.submitit/[0-9]*"))
    os.kill(int(Path(f"/proc/{controller_id}/task/{controller_id}/children").read_text()), signal.SIGUSR2)
    assert_success(wait_for_process(sweep))
    assert [read_logs().count(text) for text in ("Saved a checkpoint", "Run directory", "epoch 1")] == [1, 2, 1]
    assert_success(ndam("train", *options, f"hydra.run.dir={tmp_path}/expected"))
    torch.testing.assert_close(load_weights(tmp_path / "sweep/0"), load_weights(tmp_path / "expected"), atol=0, rtol=0)


def test_kernel_runs_when_package_and_home_are_unwritable(tmp_path):
    # A file in place of a directory is unwritable for root too.
    for name in "__pycache__", "home":
        (tmp_path / name).touch()
    script = tmp_path / "script.py"
    script.write_text("from ndam_lightning.support.kernels import kernel\nprint(kernel(lambda value: value + 1)(41))")
    variables = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    environment = os.environ | variables | {"NUMBA_CACHE_DIR": ""}
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=False)
    assert assert_success(result).stdout == "42\n"
    assert list(tmp_path.glob("ndam-lightning-*/numba/*/*.nbi"))


def test_fallback_cache_directory_must_be_private(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    get_cache_directory().chmod(0o777)
    with pytest.raises(InputError, match="not private"):
        get_cache_directory()


@pytest.mark.parametrize("shape", [(0,), (5,), (3, 4), (0, 2)])
@pytest.mark.parametrize("dtype", ["f4", "?", np.dtype([("word", "i2"), ("score", "f8")], align=True)])
def test_save_array_matches_numpy(tmp_path, shape, dtype):
    array = np.ones(shape, dtype)
    save_array(tmp_path / "actual.npy", array)
    np.save(tmp_path / "expected.npy", array)
    assert (tmp_path / "actual.npy").read_bytes() == (tmp_path / "expected.npy").read_bytes()


def test_short_array_write_names_cause_and_path(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with (
            pytest.raises(OSError, match=f"Errno {errno.EFBIG}") as error,
            write_directory_atomically(tmp_path / "system") as staging,
        ):
            save_array(staging / "table.npy", np.zeros(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert format_error(error.value) == f"{tmp_path / 'system'}: File too large"


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--help", "Train a joint model"),
        ("--cfg=job", "name: nnjm"),
        ("--info=defaults", "logger/wandb"),
        ("--hydra-help", "--multirun"),
    ],
)
def test_hydra_options_work(ndam, option, expected):
    assert expected in assert_success(ndam("train", option)).stdout
