"""The user's cache directory."""

import os
import tempfile
from pathlib import Path

lazy from platformdirs import user_cache_path

from ndam_lightning.errors import InputError


def get_cache_directory() -> Path:
    """Return the platform's cache directory: on Linux, `ndam-lightning` under `$XDG_CACHE_HOME` or `~/.cache`.

    If that is read-only, return a private directory of this user under `$TMPDIR`. Raise `InputError` if another user
    controls that directory, because Numba executes the code that it finds in its cache.
    """
    directory = user_cache_path("ndam-lightning")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        fallback = Path(tempfile.gettempdir()) / f"ndam-lightning-{os.getuid()}"
        fallback.mkdir(mode=0o700, exist_ok=True)
        status = fallback.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise InputError(f"{directory} is read-only and {fallback} is not private; set XDG_CACHE_HOME") from None
        return fallback
    return directory
