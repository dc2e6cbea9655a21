"""The processes that share one job."""

import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import distributed
from torch.distributed.rendezvous import rendezvous
lazy from lightning_fabric.plugins.environments.slurm import SLURMEnvironment

from ndam_lightning.errors import ConfigError, TrainingError
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.cluster import LaunchInfo, detect_launch
from ndam_lightning.support.signals import override_handlers

log = logging.getLogger(__name__)

# Ranks wait inside collectives while one of them prepares data or waits for another job's teacher.
_COLLECTIVE_TIMEOUT = timedelta(days=7)
_RENDEZVOUS_TIMEOUT = timedelta(minutes=30)


@dataclass(frozen=True)
class DistributedContext:
    """By default, this process alone. All ranks must call each method, in the same order."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1

    @property
    def is_global_zero(self) -> bool:
        return self.rank == 0

    def broadcast_object[Value](self, value: Value) -> Value:
        """Return the value of rank 0, for which the other ranks wait."""
        box = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def all_reduce_max(self, number: int) -> int:
        """Return the largest of all ranks' numbers. This does not use a GPU."""
        box = torch.tensor(number)
        if self.world_size > 1:
            distributed.all_reduce(box, distributed.ReduceOp.MAX)
        return int(box)

    def barrier(self) -> None:
        self.all_reduce_max(0)

    @contextmanager
    def lock_entry(self, store: Cache, kind: str, key: Any, description: str) -> Iterator[Path | None]:
        """`Cache.lock_entry` for an entry that all ranks build together."""
        with store.lock_entry(kind, key, description) if self.is_global_zero else nullcontext() as staging_directory:
            yield self.broadcast_object(staging_directory)
        self.barrier()


@cache
def init_distributed() -> DistributedContext:
    """Connect to the job's other processes, if there are any. One process group then serves every stage.

    Raise `ConfigError` if the launcher's variables are incomplete, and `TrainingError` if a rank does not connect.
    """
    launch = detect_launch()
    if launch.world_size == 1:
        return DistributedContext()
    _init_process_group(launch)
    local_rank, local_world_size = launch.local_rank, launch.local_world_size
    if local_rank is None or local_world_size is None:
        local_rank, local_world_size = _gather_local_layout(launch)
    if torch.cuda.device_count() == 1:
        # With `srun --gpus-per-task=1` each rank's GPU has index 0, so Lightning must treat each rank as a node.
        local_rank, local_world_size = 0, 1
    return DistributedContext(launch.rank, launch.world_size, local_rank, local_world_size)


def _init_process_group(launch: LaunchInfo) -> None:
    address = _get_slurm_address() if launch.is_slurm else "env://"
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and distributed.is_nccl_available() else "gloo"
    if launch.rank == 0:
        log.info("Waiting for %d ranks to connect.", launch.world_size)
    # Python's handlers cannot run while the rendezvous blocks in C++, and there is nothing to clean up yet.
    with override_handlers(dict.fromkeys([signal.SIGTERM, signal.SIGINT], signal.SIG_DFL)):
        try:
            stores = rendezvous(address, launch.rank, launch.world_size, timeout=_RENDEZVOUS_TIMEOUT)
            store, rank, world_size = next(stores)
        except distributed.DistError as error:
            cause = str(error).splitlines()[0]
            raise TrainingError(f"rank {launch.rank} of {launch.world_size} could not connect: {cause}") from None
        store.set_timeout(_COLLECTIVE_TIMEOUT)
        distributed.init_process_group(backend, None, _COLLECTIVE_TIMEOUT, world_size, rank, store)


def _get_slurm_address() -> str:
    nodes = os.environ["SLURM_STEP_NODELIST"]
    host = os.environ.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)
    # Jobs that share a node need different ports, and the ranks have only the job's number in common.
    port = os.environ.get("MASTER_PORT") or 15_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000
    return f"tcp://{host}:{port}"


def _gather_local_layout(launch: LaunchInfo) -> tuple[int, int]:
    """Return the local rank and the number of ranks per node, from the host names of all ranks."""
    hostname, hostnames = socket.gethostname(), [""] * launch.world_size
    distributed.all_gather_object(hostnames, hostname)
    if len(set(map(hostnames.count, hostnames))) > 1:
        raise ConfigError(f"every node needs the same number of ranks, but they are on {', '.join(hostnames)}")
    local_rank = hostnames[: launch.rank].count(hostname) if launch.local_rank is None else launch.local_rank
    return local_rank, hostnames.count(hostname)
