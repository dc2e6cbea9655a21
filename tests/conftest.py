import io
import os
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

import pytest
import torch
from hypothesis import settings
from paths import SHARED_DATA

settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("repeatable")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True, scope="session")
def private_environment(tmp_path_factory):
    """Keep tests away from the user's cache and W&B account."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        home = tmp_path_factory.mktemp("home")
        patch.setenv("HOME", str(home))
        patch.setenv("NETRC", str(home / ".netrc"))
        patch.setenv("NDAM_CACHE_DIR", str(home / "cache"))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


@pytest.fixture(autouse=True, scope="session")
def default_sigint_handler():
    """A shell's background job ignores SIGINT, and the tests' child processes would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def use_static_shapes(monkeypatch):
    """Return a function that makes the CPU take the code path of a GPU."""
    return lambda: monkeypatch.setattr("ndam_lightning.models.arithmetic.needs_static_shapes", lambda tensor: True)


@pytest.fixture
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real corpora")
    return SHARED_DATA


@pytest.fixture(scope="session")
def ndam():
    """Run a command in this process, and return its exit status and output."""
    from ndam_lightning.cli.main import main

    def run(*arguments, stdin=""):
        arguments = [str(argument) for argument in arguments]
        out, err, status = io.StringIO(), io.StringIO(), 0
        with redirect_stdout(out), redirect_stderr(err), pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode()))))
            try:
                main(arguments)
            except SystemExit as stop:
                status = stop.code or 0
        return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tests run side by side, and equal thread counts give equal sums."""
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def corpora(private_environment):
    """The bundled Arabic-English sample."""
    from ndam_lightning import DataSettings, prepare_corpora

    return prepare_corpora(DataSettings())


@pytest.fixture(scope="session")
def finished_run(ndam, tmp_path_factory):
    """An English-German NDAM v2 run on the sample, which tests must not change."""
    from small_runs import OVERRIDES, assert_success

    run = tmp_path_factory.mktemp("finished") / "run"
    assert_success(ndam("train", "+experiment=en_de_ndam_v2", *OVERRIDES, "recipe.epochs=6", f"hydra.run.dir={run}"))
    return run
