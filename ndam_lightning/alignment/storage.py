"""The aligner's directory: vocabularies and settings in JSON, and tables in safetensors."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from ndam_lightning.alignment.parameters import JUMP_COUNT, METHODS, Direction, FastAlign, Hmm, Table
from ndam_lightning.alignment.vocabulary import StemVocabulary, Vocabulary
from ndam_lightning.errors import InputError
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import PathLike, read_json, wrap_read_errors, write_directory_atomically, write_json

FORMAT_VERSION = 1
_HEADER_FILE, _TABLES_FILE = "aligner.json", "tables.safetensors"


def save_aligner_files(directory: PathLike, source: Vocabulary, target: Vocabulary, model: Hmm | FastAlign) -> None:
    """Write the files atomically. Raise `InputError` unless `directory` is new or empty."""
    header: dict[str, object] = {"format": FORMAT_VERSION, "kind": "hmm" if isinstance(model, Hmm) else "fast_align"}
    if isinstance(model, Hmm):
        arrays = _flatten_table("links", model.table) | dict(zip(Hmm._fields[1:], model[1:], strict=True))
        header["crc32"] = _compute_checksums(arrays.values())
    else:
        arrays = {}
        for name, (table, tension) in model._asdict().items():
            header[name] = {"tension": tension, "crc32": _compute_checksums(table)}
            arrays |= _flatten_table(name, table)
    header |= {"source": source.words, "target": target.words}
    with write_directory_atomically(directory) as staging_directory:
        # safetensors' `save_file` would make the file unreadable to other users.
        (staging_directory / _TABLES_FILE).write_bytes(save(arrays))
        write_json(staging_directory / _HEADER_FILE, header, indent=None)


def load_aligner_files(directory: Path) -> tuple[Vocabulary, Vocabulary, Hmm | FastAlign]:
    """Read the files of `save_aligner_files`. Raise `InputError` for invalid ones, since kernels check no index."""
    path = directory / _HEADER_FILE
    header = read_json(path)
    with wrap_read_errors(path, KeyError, TypeError):
        if header["kind"] not in METHODS or header["format"] != FORMAT_VERSION:
            raise InputError(
                f"{path} holds a {header['kind']} aligner of format {header['format']}, "
                f"but this version reads {' and '.join(METHODS)} of format {FORMAT_VERSION}"
            )
        for side in "source", "target":
            if not isinstance(header[side], list) or set(map(type, header[side])) != {str}:
                raise ValueError(f"expected a list of words in {side!r}")
    vocabulary_type = StemVocabulary if header["kind"] == "hmm" else Vocabulary
    source, target = vocabulary_type(header["source"]), vocabulary_type(header["target"])
    build_model = _build_hmm if header["kind"] == "hmm" else _build_fast_align
    with wrap_read_errors(directory / _TABLES_FILE, KeyError, TypeError, SafetensorError):
        return source, target, build_model(header, load_file(directory / _TABLES_FILE), len(source), len(target))


def _build_hmm(header: Any, arrays: dict[str, Array], source_size: int, target_size: int) -> Hmm:
    table = _read_table("links", arrays, source_size, target_size)
    counts = [arrays[field] for field in Hmm._fields[1:]]
    has_valid_shapes = [array.shape for array in counts] == [(source_size,), (target_size,), (2, JUMP_COUNT)]
    if not has_valid_shapes or _compute_checksums([*table, *counts]) != header["crc32"]:
        raise ValueError(f"the shape or checksum of an array does not match {_HEADER_FILE}")
    return Hmm(table, *counts)


def _build_fast_align(header: Any, arrays: dict[str, Array], source_size: int, target_size: int) -> FastAlign:
    directions = []
    for name, shape in ("forward", (target_size, source_size)), ("reverse", (source_size, target_size)):
        direction = Direction(_read_table(name, arrays, *shape), float(header[name]["tension"]))
        if not 0 < direction.tension < 100:
            raise ValueError(f"the {name} tension in {_HEADER_FILE} is {direction.tension}, not between 0 and 100")
        if _compute_checksums(direction.table) != header[name]["crc32"]:
            raise ValueError(f"the checksum of the {name} table does not match {_HEADER_FILE}")
        directions.append(direction)
    return FastAlign(*directions)


def _flatten_table(name: str, table: Table) -> dict[str, Array]:
    return {f"{name}.{field}": array for field, array in table._asdict().items()}


def _read_table(name: str, arrays: dict[str, Array], row_count: int, column_count: int) -> Table:
    table = Table(*(arrays[f"{name}.{field}"] for field in Table._fields))
    if not (
        [array.dtype for array in table] == [array.dtype for array in Table.create_empty(0)]
        and table.offsets.shape == (row_count + 1,)
        and table.columns.shape == table.values.shape == (table.offsets[-1],)
        and np.diff(table.offsets, prepend=0).min() >= 0
        and table.columns.max(initial=0) < column_count
    ):
        raise ValueError(f"the {name} table does not match {_HEADER_FILE}")
    return table


def _compute_checksums(arrays: Iterable[Array]) -> list[int]:
    return [zlib.crc32(array.data) for array in arrays]
