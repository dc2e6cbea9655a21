"""The specification of a text to read, and the records that readers return."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ndam_lightning.support.files import PathLike
from ndam_lightning.text.formats.names import Format, detect_format, get_stem, parse_language_pair, split_language_pair

SOURCE, TARGET = 0, 1

type Record = tuple[int, str, Sequence[str]]
"""The first line's number, the record's identifier in the file (or ""), and a sentence for each side.

A reader returns all sides of a record at once, so that no input can misalign them.
"""


@dataclass(frozen=True)
class Side(os.PathLike[str]):
    """One language's sentences in a file of any format. It is accepted wherever a text's path is."""

    path: PathLike
    language: str = ""
    role: int | None = None
    """SOURCE or TARGET, for files whose columns are named so."""
    column: str = ""
    """A column's name or its number from 1, a JSON key, a TMX language tag or a WMT translator."""
    format: Format | None = None
    """By default, the file name determines the format."""

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)

    @property
    def resolved_format(self) -> Format:
        return self.format or detect_format(self.path)

    @property
    def file_name_languages(self) -> tuple[str, ...]:
        """The languages in a name such as `train.de-en.tsv`."""
        return split_language_pair(get_stem(self.path))[1]

    @property
    def file_name_tags(self) -> tuple[str, ...]:
        """`file_name_languages` with the regions and scripts that the name states."""
        return parse_language_pair(get_stem(self.path))[1]


@dataclass(frozen=True)
class Concatenation(os.PathLike[str]):
    """Several texts that `read_blocks` reads as one. Parallel texts must have equally many `parts`."""

    parts: tuple[PathLike, ...]
    aligned_with: tuple[Concatenation, ...] = ()
    """Texts that are always read with this one, so that surplus blank lines in a part cannot misalign the next."""

    def __fspath__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return " + ".join(map(str, self.parts))


def concatenate_texts(parts: Sequence[PathLike], aligned_with: Sequence[PathLike] = ()) -> PathLike:
    """A `Concatenation` of `parts`, or the only part itself."""
    if len(parts) == 1:
        return parts[0]
    return Concatenation(tuple(parts), tuple(text for text in aligned_with if isinstance(text, Concatenation)))


def replace_line_breaks(text: str) -> str:
    """Replace each line break with a space, so that a wrapped sentence is written as one line."""
    return text.replace("\r\n", " ").replace("\n", " ").replace("\r", " ") if "\n" in text or "\r" in text else text
