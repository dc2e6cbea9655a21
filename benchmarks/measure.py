"""Timing whole commands, and saying what they ran on."""

import os
import platform
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    """The largest resident size of any one process, mapped files included."""
    private_mb: float
    """The sampled peak of anonymous memory, summed over the command and its children."""
    stdout: str
    stderr: str


def measure_command(command, threads=None, output=None, environment=None):
    """Run an argument list to its end. Standard output goes to the file `output` if one is given."""
    environment = os.environ | (environment or {})
    if threads:
        environment |= dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    with tempfile.TemporaryDirectory() as scratch:
        out, err = Path(output or Path(scratch, "out")), Path(scratch, "err")
        with out.open("wb") as stdout, err.open("wb") as stderr:
            started = time.perf_counter()
            process = subprocess.Popen([str(part) for part in command], stdout=stdout, stderr=stderr, env=environment)
            private = sampled = 0
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                if time.perf_counter() - sampled > 0.25:
                    private, sampled = max(private, _get_private_bytes(process.pid)), time.perf_counter()
                time.sleep(0.005)
            seconds = time.perf_counter() - started
        _, status, usage = ended
        process.returncode = os.waitstatus_to_exitcode(status)
        errors = err.read_text(errors="replace")
        if process.returncode:
            raise SystemExit(f"{command[0]} ended with status {process.returncode}:\n{errors[-3000:]}")
        printed = "" if output else out.read_text()
    return Measurement(
        seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, private / 2**20, printed, errors
    )


def _get_private_bytes(pid):
    total = 0
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total


def describe_machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{model}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}"
