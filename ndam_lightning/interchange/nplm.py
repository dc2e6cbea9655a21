"""NPLM's model file: plain text, in sections that each end with an empty line."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np
from xopen import xopen

from ndam_lightning.errors import InputError
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import PathLike, expand_path, wrap_read_errors
from ndam_lightning.support.progress import create_progress_bar

MATRICES = (
    *("input_embeddings", "hidden_weights 1", "hidden_biases 1", "hidden_weights 2", "hidden_biases 2"),
    *("output_weights", "output_biases"),
)


@dataclass
class NplmFile:
    config: dict[str, str] = field(default_factory=dict)
    matrices: dict[str, Array] = field(default_factory=dict)
    """A row per unit, as in `torch.nn.Linear`. A bias is one column."""
    output_words: list[str] | None = None


def write_nplm(path: Path, config: Mapping[str, object], matrices: Mapping[str, Array]) -> None:
    """Write `config` and each of `MATRICES` to `path`, with seven significant digits."""
    total = sum(matrix.size for matrix in matrices.values())
    with (
        path.open("w", encoding="ascii", newline="\n") as file,
        create_progress_bar("Writing weights", total, "") as bar,
    ):
        file.write("\\config\n" + "".join(f"{key} {value}\n" for key, value in config.items()) + "\n")
        for name in MATRICES:
            file.write(f"\\{name}\n")
            line = "\t".join(["%.7g"] * matrices[name].shape[1]) + "\n"
            for row in matrices[name]:
                file.write(line % tuple(row.tolist()))
                bar.update(len(row))
            file.write("\n")
        file.write("\\end\n")


def read_nplm(path: PathLike) -> NplmFile:
    """Read a plain or compressed file, skipping unknown sections as NPLM does. Raises `InputError` if malformed."""
    model = NplmFile()
    line_number = 0

    def read_stripped_lines() -> Iterator[str]:
        nonlocal line_number
        # Each decompressor has an error type of its own.
        with wrap_read_errors(path, Exception), xopen(expand_path(path), "rt", encoding="utf-8-sig", threads=0) as file:
            for line_number, line in enumerate(file, 1):  # noqa: B007
                yield line.strip()

    with wrap_read_errors(path):
        lines = read_stripped_lines()
        for header in filter(None, lines):
            name, body = header.removeprefix("\\"), takewhile(bool, lines)
            if not header.startswith("\\") or (not model.config and name != "config"):
                raise InputError(f"{path}, line {line_number}: expected a section of an NPLM model, such as \\config")
            if name == "end":
                return model
            if name == "config":
                model.config = dict(line.split(None, 1) for line in body)
            elif name in MATRICES:
                try:
                    model.matrices[name] = np.loadtxt(body, np.float32, ndmin=2, comments=None)
                except ValueError:
                    raise InputError(
                        f"{path}, line {line_number}: not a row of numbers of the matrix's width"
                    ) from None
            elif (words := list(body)) and name in ("output_vocab", "vocab"):
                model.output_words = words
    raise InputError(f"{path} is truncated: it has no \\end after line {line_number}")
