"""Progress bars on standard error."""

import logging
import sys
from typing import Any, NoReturn

from tqdm import tqdm


def create_progress_bar(description: str, total: float | None, unit: str = "it", **options: Any) -> tqdm[NoReturn]:
    """Return a tqdm bar that is hidden for short stages, and is refreshed every 10 seconds in a log file.

    Setting the `ndam_lightning` logger to ERROR silences it.
    """
    if not sys.stderr.isatty():
        options["bar_format"] = options.get("bar_format", "{l_bar}{r_bar}") + "\n"
        # Clearing a bar would only put a row of spaces before the file's next line.
        options["leave"] = True
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=True,
        delay=1 if sys.stderr.isatty() else 10,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        dynamic_ncols=True,
        disable=not logging.getLogger("ndam_lightning").isEnabledFor(logging.WARNING),
        **options,
    )
