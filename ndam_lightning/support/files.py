"""Atomic writes, and reads whose errors name the file."""

import errno
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ndam_lightning.errors import InputError

type PathLike = str | os.PathLike[str]

STAGING_SUFFIX = ".partial"
_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def expand_path(path: PathLike) -> Path:
    return Path(path).expanduser()


@contextmanager
def write_file_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a staging path, whose file replaces `path` if the block succeeds."""
    path = expand_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The real suffix comes last, because writers choose their compression by it.
    staging_path = path.with_name(f".{os.urandom(4).hex()}{STAGING_SUFFIX}.{path.name}")
    try:
        with _add_path_to_write_errors(path):
            yield staging_path
            _sync_file(staging_path)
        staging_path.replace(path)
    finally:
        staging_path.unlink(missing_ok=True)


def require_empty_directory(path: PathLike) -> None:
    """Raise `InputError` if `path` exists and is not an empty directory."""
    path = expand_path(path)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists and will not be overwritten; remove it or choose another directory")


@contextmanager
def write_directory_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a staging directory that becomes `path` if the block succeeds. `path` must be new or empty."""
    require_empty_directory(path)
    path = expand_path(path).resolve()
    staging_path = path.with_name(f"{path.name}.{os.urandom(4).hex()}{STAGING_SUFFIX}")
    staging_path.mkdir(parents=True)
    try:
        with _add_path_to_write_errors(path):
            yield staging_path
            for file in filter(Path.is_file, staging_path.rglob("*")):
                _sync_file(file)
        staging_path.replace(path)
    finally:
        shutil.rmtree(staging_path, ignore_errors=True)


@contextmanager
def _add_path_to_write_errors(path: Path) -> Iterator[None]:
    """Name `path` in a full-disk error, which `write` and `fsync` raise without a file name."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_SPACE_ERRORS and not error.filename:
            error.filename = str(path)
        raise


def _sync_file(path: Path) -> None:
    # Otherwise a power failure could persist the rename but not the contents.
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_json(path: PathLike, value: Any, indent: int | None = 2) -> None:
    """Write `value` to `path` atomically, as UTF-8 JSON."""
    with write_file_atomically(path) as staging_path:
        staging_path.write_text(json.dumps(value, ensure_ascii=False, indent=indent) + "\n", encoding="utf-8")


def read_json(path: PathLike) -> Any:
    """Parse the JSON file `path`. Raise `InputError` if it is missing or invalid."""
    with wrap_read_errors(path):
        return json.loads(expand_path(path).read_bytes())


@contextmanager
def wrap_read_errors(path: PathLike, *parser_errors: type[Exception]) -> Iterator[None]:
    """Report a failure to open or parse `path` as an `InputError`. `parser_errors` adds further error types."""
    parser_errors = (ValueError, EOFError, *parser_errors)
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path}: no such file") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except RecursionError:
        raise InputError(f"{path} is damaged (its values are nested too deeply)") from None
    except parser_errors as error:
        raise InputError(f"{path} is damaged or cut short ({error})") from None
