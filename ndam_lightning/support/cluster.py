"""Rank discovery from the variables that torchrun, srun and other launchers set. It does not import torch.

Lightning's `SLURMEnvironment` is not used for this: it rejects `srun -n N`, and takes a batch script's own shell for
one of several ranks.
"""

import os
from typing import NamedTuple

from ndam_lightning.errors import ConfigError

_INTERACTIVE_JOB_NAMES = ("bash", "interactive")


class LaunchInfo(NamedTuple):
    """This process's position in its job. A field is None if the launcher does not state it."""

    rank: int = 0
    world_size: int = 1
    local_rank: int | None = 0
    local_world_size: int | None = 1
    is_slurm: bool = False


def detect_launch() -> LaunchInfo:
    """Read the environment. Raise `ConfigError` if it describes a multi-process job incompletely."""
    if {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        return _detect_torch_launch()
    # Only srun sets the step's size. A batch script's own shell has SLURM_NTASKS too, but no peers.
    if task_count := _get_integer("SLURM_STEP_NUM_TASKS"):
        if task_count == 1 or _is_interactive_shell():
            return LaunchInfo()
        _require_variables("SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_NODES", "SLURM_STEP_NODELIST")
        rank, node_count = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_STEP_NUM_NODES"])
        if task_count % node_count:
            raise ConfigError(f"srun started {task_count} tasks on {node_count} nodes; use --ntasks-per-node")
        return LaunchInfo(rank, task_count, _get_integer("SLURM_LOCALID"), task_count // node_count, is_slurm=True)
    if _get_integer("RANK") or (_get_integer("WORLD_SIZE") or 1) > 1:
        _require_variables("RANK", "WORLD_SIZE")
    return LaunchInfo()


def _detect_torch_launch() -> LaunchInfo:
    rank, world_size = _get_integer("RANK") or 0, _get_integer("WORLD_SIZE") or 1
    if rank >= world_size:
        raise ConfigError(f"the environment has RANK={rank}, which must be less than WORLD_SIZE={world_size}")
    if world_size == 1:
        return LaunchInfo()
    _require_variables("MASTER_ADDR", "MASTER_PORT")
    return LaunchInfo(rank, world_size, _get_integer("LOCAL_RANK"), _get_integer("LOCAL_WORLD_SIZE"))


def _is_interactive_shell() -> bool:
    """Return whether the SLURM variables are inherited from an `srun --pty` shell, whose other tasks never join."""
    # An srun inside such a shell, or inside salloc, inherits the job name, but starts this very process.
    if _get_integer("SLURM_TASK_PID") == os.getpid():
        return False
    return "SLURM_PTY_PORT" in os.environ or os.environ.get("SLURM_JOB_NAME") in _INTERACTIVE_JOB_NAMES


def _get_integer(name: str) -> int | None:
    value = os.environ.get(name, "")
    if value and not value.isdecimal():
        raise ConfigError(f"the environment has {name}={value}, which is not a non-negative integer")
    return int(value) if value else None


def _require_variables(*names: str) -> None:
    if missing := [name for name in names if not os.environ.get(name)]:
        raise ConfigError(f"the environment describes a multi-process job, but does not set {' or '.join(missing)}")
