"""One rank of `launch.run_ranks`: `python -m ndam_lightning.experiment.worker RUN LABEL ERROR_DIRECTORY PARENT_ID`."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from ndam_lightning.errors import NdamError, format_error
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.stages import run_stages
from ndam_lightning.support.console import log_to_stderr
from ndam_lightning.support.distributed import init_distributed
from ndam_lightning.support.files import write_file_atomically
from ndam_lightning.support.signals import TERMINATED, exit_on_sigterm
from ndam_lightning.training.fitting import suppress_lightning_output

_POLL_SECONDS = 0.1


def main(run: RunDirectory, label: str, error_directory: Path, parent_id: int) -> None:
    """Run the stages. An error that users can act on is written to `error_directory`, in a file named by the rank."""
    # A scheduler may signal every process of the job. The launcher handles these signals for its ranks.
    for signal_number in signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2:
        signal.signal(signal_number, signal.SIG_IGN)
    watchdog = threading.Thread(target=_exit_with_parent, args=[parent_id], daemon=True)
    watchdog.start()
    try:
        distributed = init_distributed()
        with exit_on_sigterm(), log_to_stderr(), suppress_lightning_output(distributed.is_global_zero):
            run_stages(RunConfig.parse(run.read_config()), run, distributed, label)
    except SystemExit as stop:
        # A non-zero status would make the elastic launcher kill rank 0 while it closes the W&B run.
        if stop.code != TERMINATED:
            raise
    except (NdamError, OSError) as error:
        with write_file_atomically(error_directory / os.environ["RANK"]) as staging_path:
            staging_path.write_text(format_error(error), encoding="utf-8")
        # Exiting now would make the other ranks print connection errors above this message.
        watchdog.join()


def _exit_with_parent(parent_id: int) -> None:
    while os.getppid() == parent_id:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(RunDirectory(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
