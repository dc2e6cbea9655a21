"""SHA-256 digests of JSON values and of files."""

import hashlib
import json
from typing import Any

from ndam_lightning.support.files import PathLike, expand_path, wrap_read_errors

DIGEST_LENGTH = 24


def compute_digest(value: Any) -> str:
    """Return a hexadecimal hash of the JSON value `value`, of `DIGEST_LENGTH` characters."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: PathLike) -> str:
    """Return the hexadecimal hash of a file's contents. Raise `InputError` if `path` cannot be read."""
    with wrap_read_errors(path), expand_path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
