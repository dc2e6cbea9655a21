"""The content-addressed cache for all data that is derived from users' files."""

import logging
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ndam_lightning.errors import InputError
from ndam_lightning.support.directories import get_cache_directory
from ndam_lightning.support.files import (
    STAGING_SUFFIX,
    PathLike,
    expand_path,
    read_json,
    write_directory_atomically,
    write_json,
)
from ndam_lightning.support.hashing import DIGEST_LENGTH, compute_digest

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # increment it whenever an existing key would map to different contents
MANIFEST_FILE_NAME = "manifest.json"
_ENTRY_NAME = re.compile(rf"([a-z-]+-[0-9a-f]{{{DIGEST_LENGTH}}})(\.[0-9a-f]+{re.escape(STAGING_SUFFIX)})?")


@dataclass(frozen=True)
class CacheEntry:
    name: str
    description: str
    byte_count: int
    last_used: float
    complete: bool


class Cache:
    """Directories named after a hash of their inputs, built under a lock and renamed atomically.

    `root` defaults to `$NDAM_CACHE_DIR`, then to `get_cache_directory()`.
    """

    def __init__(self, root: PathLike | None = None) -> None:
        self.root = expand_path(root or os.environ.get("NDAM_CACHE_DIR") or get_cache_directory()).absolute()

    def get_entry_path(self, kind: str, key: Any) -> Path:
        """Return the directory of the entry for `kind` and the JSON value `key`, which may not exist yet."""
        return self.root / f"{kind}-{compute_digest([FORMAT_VERSION, key])}"

    def get_or_build(self, kind: str, key: Any, description: str, build: Callable[[Path], object]) -> Path:
        """Return the entry's directory. If the entry is missing or damaged, first call `build` on an empty one."""
        with self.lock_entry(kind, key, description) as staging_directory:
            if staging_directory:
                build(staging_directory)
        return self.get_entry_path(kind, key)

    @contextmanager
    def lock_entry(self, kind: str, key: Any, description: str) -> Iterator[Path | None]:
        """Yield None if the entry is valid, or else an empty directory that becomes the entry if the block succeeds."""
        path = self.get_entry_path(kind, key)
        with self._acquire_lock(path.name, description):
            if _read_manifest(path).get("files") == _compute_checksums(path):
                with suppress(PermissionError):
                    os.utime(path / MANIFEST_FILE_NAME)
                yield None
                return
            if path.exists():
                log.warning("The cache entry %s (%s) is damaged and will be rebuilt.", path, description)
            for stale_path in self.root.glob(f"{path.name}*"):
                shutil.rmtree(stale_path)
            with write_directory_atomically(path) as directory:
                yield directory
                manifest = {"description": description, "files": _compute_checksums(directory)}
                write_json(directory / MANIFEST_FILE_NAME, manifest)

    def list_entries(self) -> list[CacheEntry]:
        """Return every entry and every unfinished build, the least recently used first."""
        directories = (path for path in self.root.glob("*") if _ENTRY_NAME.fullmatch(path.name))
        return sorted(map(_describe_entry, directories), key=lambda entry: entry.last_used)

    def prune_entries(self, older_than_days: float | None = None, max_bytes: float | None = None) -> list[CacheEntry]:
        """Remove and return unfinished builds, entries idle for `older_than_days`, and the oldest over `max_bytes`."""
        entries = self.list_entries()
        total_bytes = sum(entry.byte_count for entry in entries if entry.complete)
        removed = []
        for entry in entries:
            is_expired = older_than_days is not None and time.time() - entry.last_used > older_than_days * 86400
            is_over_limit = max_bytes is not None and total_bytes > max_bytes
            if (not entry.complete or is_expired or is_over_limit) and self._remove_entry(entry):
                removed.append(entry)
                total_bytes -= entry.byte_count if entry.complete else 0
        return removed

    def _remove_entry(self, entry: CacheEntry) -> bool:
        """Delete `entry` unless another process holds its lock. Return whether it was deleted."""
        try:
            with self._create_lock(entry.name.partition(".")[0]).acquire(blocking=False):
                shutil.rmtree(self.root / entry.name, ignore_errors=True)
        except Timeout:
            return False
        return not (self.root / entry.name).exists()

    def _create_lock(self, name: str) -> FileLock:
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / name)

    @contextmanager
    def _acquire_lock(self, name: str, description: str) -> Iterator[None]:
        lock = self._create_lock(name)
        try:
            lock.acquire(timeout=5)
        except Timeout:
            log.info("Waiting for another process to finish: %s", description)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _compute_checksums(directory: Path) -> dict[str, list[int]]:
    checksums = {}
    for path in directory.rglob("*"):
        if path.is_file() and path.name != MANIFEST_FILE_NAME:
            crc = 0
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    crc = zlib.crc32(block, crc)
            checksums[path.relative_to(directory).as_posix()] = [path.stat().st_size, crc]
    return checksums


def _read_manifest(directory: Path) -> dict[str, Any]:
    with suppress(InputError, TypeError, ValueError):
        return dict(read_json(directory / MANIFEST_FILE_NAME))
    return {}


def _describe_entry(directory: Path) -> CacheEntry:
    manifest = {} if directory.suffix == STAGING_SUFFIX else _read_manifest(directory)
    return CacheEntry(
        directory.name,
        manifest.get("description", "unfinished"),
        sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()),
        (directory / MANIFEST_FILE_NAME if manifest else directory).stat().st_mtime,
        bool(manifest),
    )
