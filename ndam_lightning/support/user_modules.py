"""The modules that `ndam --import` names. They define the user's classes, which loading a model never imports."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
lazy import traceback

from ndam_lightning.errors import ConfigError

_ENVIRONMENT_VARIABLE = "NDAM_IMPORTED_MODULES"


@contextmanager
def register_user_modules(names: Sequence[str]) -> Iterator[None]:
    """Import the modules `names`, and pass them on to the child processes that start within this context.

    A name is a module's name or its relative path. Errors are those of `import_user_modules`.
    """
    inherited = os.environ.get(_ENVIRONMENT_VARIABLE, "")
    module_names = [".".join(Path(name.removesuffix(".py")).parts) for name in names]
    os.environ[_ENVIRONMENT_VARIABLE] = os.pathsep.join([inherited, *module_names])
    try:
        import_user_modules()
        yield
    finally:
        os.environ[_ENVIRONMENT_VARIABLE] = inherited


def import_user_modules() -> None:
    """Import the modules that this process or its parent registered. Raise `ConfigError` if an import fails.

    The current directory is searched last, so its files cannot shadow a library.
    """
    for name in filter(None, os.environ.get(_ENVIRONMENT_VARIABLE, "").split(os.pathsep)):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            importlib.import_module(name)
        except Exception as error:
            raise ConfigError(f"--import {name} failed: {_describe_exception(error)}") from None


def _describe_exception(error: Exception) -> str:
    """Return one line with the type and message of `error`, and the module-level statement that raised it."""
    description = " ".join(f"{type(error).__name__}: {error}".split())
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{description} ({frames[0].filename}, line {frames[0].lineno})" if frames else description
