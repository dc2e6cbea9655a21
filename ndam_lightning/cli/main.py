"""The entry point of `ndam`."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from ndam_lightning import __version__
from ndam_lightning.cli import corpora, lm, models, runs, select, translation
from ndam_lightning.errors import NdamError, format_error
from ndam_lightning.support.console import log_to_stderr
from ndam_lightning.support.signals import exit_on_sigterm
from ndam_lightning.support.user_modules import register_user_modules

COMMAND_MODULES = (runs, translation, models, corpora, select, lm)
_SIGNAL_EXIT_OFFSET = 128


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. A parsed namespace holds the command's function as `run`."""
    parser = argparse.ArgumentParser(
        prog="ndam",
        description="Domain adaptation for machine translation. Results go to standard output; - is standard input.",
    )
    parser.add_argument("--version", action="version", version=f"ndam-lightning {__version__}")
    parser.add_argument(
        "--import",
        dest="user_modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="first import this module with your own classes; the current directory is searched too; repeatable",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMAND_MODULES:
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command line `argv`, by default that of `sys.argv`, and log to standard error.

    Raise `SystemExit` if the command fails. An `NdamError` or `OSError` is printed as one line, with no traceback.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    try:
        arguments = build_parser().parse_args(argv)
        with log_to_stderr(), exit_on_sigterm(), register_user_modules(arguments.user_modules):
            arguments.run(arguments)
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has closed the pipe, as `head` does. The flush at exit would raise the error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(_SIGNAL_EXIT_OFFSET + signal.SIGPIPE)
    except KeyboardInterrupt:
        sys.exit(_SIGNAL_EXIT_OFFSET + signal.SIGINT)
    except (NdamError, OSError) as error:
        print(f"error: {format_error(error)}", file=sys.stderr)
        sys.exit(1)


def run_and_exit(argv: Sequence[str] | None = None) -> None:
    """Run `main(argv)` as the process's only task, and skip the interpreter's teardown after the exit handlers.

    Garbage collection of torch's and Numba's objects, on import and at exit, takes a quarter of a short command.
    """
    gc.set_threshold(100_000)
    exit_status: object = None

    # This is registered before torch and W&B are imported, so it runs after their exit handlers.
    @atexit.register
    def skip_teardown() -> None:
        if isinstance(exit_status, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_status)

    try:
        main(argv)
        exit_status = 0
    except SystemExit as exit_request:
        exit_status = exit_request.code
        raise


if __name__ == "__main__":
    run_and_exit()
