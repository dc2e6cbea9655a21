"""Starts one job's ranks on this machine, with torch's elastic launcher.

Lightning's launcher would repeat the whole command line in each rank, including a sweep. These ranks read the job's
saved config instead, and none of their variables stays in this process's environment.
"""

import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning_fabric.plugins.environments.lightning import find_free_network_port
from torch.distributed.elastic.multiprocessing import start_processes
from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs, PContext

from ndam_lightning.errors import NdamError, TrainingError
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.support.parallel import get_core_count
from ndam_lightning.support.signals import TERMINATED, DeferredSignals, get_handlers, override_handlers

_POLL_SECONDS = 0.1
_CLEANUP_TIMEOUT_SECONDS = 5
_CHECKPOINT_TIMEOUT_SECONDS = 600


def run_ranks(world_size: int, run: RunDirectory, label: str) -> None:
    """Run the stages of `run` on `world_size` processes, with `label` as in `run_stages`.

    A stop signal takes effect after the ranks have checkpointed. If its handler returns, they are started again.
    Raise `NdamError` with the message of the first rank that fails.
    """
    signals = DeferredSignals()
    while not run.metrics_path.exists():
        with (
            tempfile.TemporaryDirectory(prefix="ndam-") as error_directory,
            _start_workers(world_size, run, label, error_directory) as workers,
        ):
            signals.start()
            try:
                _wait_for_workers(workers, Path(error_directory), signals)
            finally:
                signals.stop()
        if not signals.get_pending() and not run.metrics_path.exists():
            # Only the ranks received SIGTERM.
            raise SystemExit(TERMINATED)
        while signal_number := signals.get_pending():
            signals.deliver(signal_number)


@contextmanager
def _start_workers(world_size: int, run: RunDirectory, label: str, error_directory: str) -> Iterator[PContext]:
    variables = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(find_free_network_port()),
        "WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(world_size),
        "OMP_NUM_THREADS": str(max(get_core_count() // world_size, 1)),
        # The ranks must import the same copy of the package, and the modules in the user's config directories.
        "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),  # noqa: PTH100
    }
    arguments = ("-P", "-m", "ndam_lightning.experiment.worker", run.path, label, error_directory, os.getpid())
    ranks = range(world_size)
    environments = {rank: variables | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in ranks}
    # A failure is reported once, as an NdamError, and not by torch's logger as well.
    logging.getLogger(PContext.__module__).setLevel(logging.CRITICAL)
    # start_processes installs its own signal handlers, and never removes them.
    with override_handlers(get_handlers([signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT])):
        logs = DefaultLogsSpecs(error_directory)
        workers = start_processes("ndam", sys.executable, dict.fromkeys(ranks, arguments), environments, logs)
    try:
        yield workers
    finally:
        workers.close(signal.SIGKILL)


def _wait_for_workers(workers: PContext, error_directory: Path, signals: DeferredSignals) -> None:
    while not (result := workers.wait(0)):
        if any(error_directory.glob("[0-9]*")):
            raise NdamError(_read_first_error(error_directory, len(workers.pids())))
        if signals.get_pending():
            # `workers.close` would signal whole process groups, and so end W&B's service before the run is closed.
            for process_id in workers.pids().values():
                with suppress(ProcessLookupError):
                    os.kill(process_id, signal.SIGTERM)
            workers.wait(_CHECKPOINT_TIMEOUT_SECONDS, _POLL_SECONDS)
            return
        time.sleep(_POLL_SECONDS)
    if result.failures:
        failure = min(result.failures.values(), key=lambda failure: failure.exitcode != -signal.SIGKILL)
        code = failure.exitcode
        cause = f"was killed by {failure.signal_name()}" if code < 0 else f"exited with status {code}"
        raise TrainingError(f"rank {failure.local_rank} {cause}; resume=RUN continues from the last checkpoint")


def _read_first_error(error_directory: Path, world_size: int) -> str:
    """Return the lowest rank's message. Most errors occur on all ranks, which get time to remove staging files."""
    deadline = time.monotonic() + _CLEANUP_TIMEOUT_SECONDS
    while len(paths := sorted(error_directory.glob("[0-9]*"))) < world_size and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return paths[0].read_text(encoding="utf-8")
