"""Reading line-aligned texts of any format in parallel."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, islice

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.files import PathLike
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.formats.names import detect_format, require_supported_format
from ndam_lightning.text.formats.plain import MAX_LINE_BYTES, STANDARD_INPUT, TextFile
from ndam_lightning.text.formats.side import SOURCE, TARGET, Concatenation, Record, Side
from ndam_lightning.text.inputs import are_sides_swapped
lazy from ndam_lightning.text.formats.json_lines import read_json_records
lazy from ndam_lightning.text.formats.labels import select_labeled_texts
lazy from ndam_lightning.text.formats.segments import read_segment_records, read_talk_records
lazy from ndam_lightning.text.formats.tables import read_table_records
lazy from ndam_lightning.text.formats.xml_units import read_xml_units

__all__ = ["BLOCK_LINES", "MAX_LINE_BYTES", "STANDARD_INPUT", "Lines", "read_blocks", "read_lines"]

BLOCK_LINES = 50_000
_IDENTIFIER_SCHEMES = {"sgml": "xml", "csv": "tsv"}
_XML_ROOT = re.compile(rb"<(?:(mteval|srcset|refset|tstset)|tmx|dataset)[\s>]", re.IGNORECASE)


@dataclass(frozen=True)
class Lines:
    """Consecutive sentences of one file, without line ends, and their location."""

    text: Sequence[str]
    name: str = "text"
    first_line_number: int = 1
    """The number of the first sentence, counted from 1."""
    line_numbers: Sequence[int] = ()
    """The line number of each sentence, if the file does not have one sentence per line."""

    def format_location(self, index: int) -> str:
        return f"{self.name}, line {self.line_numbers[index] if self.line_numbers else self.first_line_number + index}"


def read_blocks(
    *paths: PathLike, block_size: int = BLOCK_LINES, progress_label: str = "Reading"
) -> Iterator[tuple[Lines, ...]]:
    """Yield the same `block_size` sentences of every text. Files may be compressed, and `-` is standard input.

    A `Side` may have any format, and the sides of one file are read in one pass. A bare path has one sentence per line,
    unless its name indicates markup. Only LF ends a line, because another separator could misalign the files.
    A `Concatenation` is read part by part, so the last block of a part may have fewer than `block_size` sentences.

    Raises:
        InputError: A file is unreadable, the line counts differ other than by trailing blank lines, or the source and
            the target are in each other's language.
    """
    concatenations = [path for path in paths if isinstance(path, Concatenation)]
    if not concatenations:
        yield from _read_files(paths, block_size, progress_label)
        return
    if len(concatenations) != len(paths) or len({len(text.parts) for text in concatenations}) > 1:
        raise InputError(f"texts that are read in parallel need equally many files: {', '.join(map(str, paths))}")
    companions = dict.fromkeys(other for text in concatenations for other in text.aligned_with if other not in paths)
    sentence_count = 0
    for parts in zip(*(text.parts for text in [*concatenations, *companions]), strict=True):
        for block in _read_files(parts, block_size, progress_label):
            yield tuple(_renumber_lines(lines, sentence_count + 1) for lines in block[: len(paths)])
            sentence_count += len(block[0].text)


def _renumber_lines(lines: Lines, first_number: int) -> Lines:
    line_numbers = lines.line_numbers or range(lines.first_line_number, lines.first_line_number + len(lines.text))
    return replace(lines, first_line_number=first_number, line_numbers=line_numbers)


def _read_files(paths: Sequence[PathLike], size: int, label: str) -> Iterator[tuple[Lines, ...]]:
    sides = list(map(_convert_to_side, paths))
    groups: dict[object, list[int]] = {}
    for index, side in enumerate(sides):
        key = index if side.resolved_format == "text" else (str(side), side.resolved_format)
        groups.setdefault(key, []).append(index)
    if sum(str(sides[indices[0]]) == STANDARD_INPUT for indices in groups.values()) > 1:
        raise InputError("only one file can be read from standard input")
    with ExitStack() as stack:
        readers = [_FileReader([sides[index] for index in indices], stack) for indices in groups.values()]
        order = [index for indices in groups.values() for index in indices]
        first = readers[0].file
        bar = stack.enter_context(create_progress_bar(f"{label} {first.name}", first.size, "B"))
        while True:
            blocks = [lines for reader in readers for lines in reader.read_block(size)]
            _check_identifiers(readers)
            common_count = min(len(block.text) for block in blocks)
            if common_count < size:
                _check_line_counts(readers, blocks, common_count)
            if common_count:
                ordered_blocks = [blocks[order.index(index)] for index in range(len(sides))]
                if ordered_blocks[0].first_line_number == 1:
                    _check_side_order(sides, ordered_blocks)
                yield tuple(replace(lines, text=lines.text[:common_count]) for lines in ordered_blocks)
            bar.update(first.get_byte_offset() - bar.n)
            if common_count < size:
                return


def read_lines(path: PathLike) -> Iterator[str]:
    """The sentences of one text."""
    for (block,) in read_blocks(path):
        yield from block.text


def _convert_to_side(path: PathLike) -> Side:
    if isinstance(path, Side):
        return path
    require_supported_format(path)
    return Side(path, format=None if detect_format(path) in ("xml", "sgml", "tags") else "text")


class _FileReader:
    """Reads all the requested sides of one file."""

    def __init__(self, sides: Sequence[Side], stack: ExitStack) -> None:
        self.file_format = sides[0].resolved_format
        if self.file_format in ("text", "tags") and sides[0].column:
            raise ConfigError(f"{sides[0]} is read as plain text, which has no columns; give its format")
        if not sides[0].format:
            require_supported_format(sides[0])
        self.file = TextFile(sides[0].path, stack)
        self.line_count = 0
        self.last_records: list[Record] = []
        self._side_count = len(sides)
        self._records = None if self.file_format == "text" else _read_records(self.file, sides)

    def read_block(self, size: int) -> list[Lines]:
        if self._records is None:
            blocks = [Lines(self.file.read_lines(size), self.file.name, self.line_count + 1)]
        else:
            self.last_records = list(islice(self._records, size))
            numbers = [number for number, _, _ in self.last_records]
            columns = ([texts[side] for _, _, texts in self.last_records] for side in range(self._side_count))
            blocks = [Lines(column, self.file.name, self.line_count + 1, numbers) for column in columns]
        self.line_count += len(blocks[0].text)
        return blocks


def _check_side_order(sides: Sequence[Side], blocks: Sequence[Lines]) -> None:
    """Names such as `de-en` are often merely alphabetical. Columns that the user has chosen are not checked."""
    if [side.role for side in sides[:2]] != [SOURCE, TARGET] or any(side.column for side in sides):
        return
    source_language, target_language = (side.language for side in sides[:2])
    if not are_sides_swapped([block.text for block in blocks[:2]], [source_language, target_language]):
        return
    if str(sides[SOURCE]) == str(sides[TARGET]):
        raise InputError(
            f"{blocks[SOURCE].name}: the sides are swapped: the text that its name or labels give as {source_language} "
            f"is in {target_language}; correct the order there, or choose with --columns SRC TGT or data.columns"
        )
    raise InputError(
        f"the sides are swapped: {blocks[SOURCE].name} is read as {source_language} but is in {target_language}, "
        f"and {blocks[TARGET].name} is in {source_language}; swap the two files"
    )


def _check_identifiers(readers: Sequence[_FileReader]) -> None:
    """Compare the sentence identifiers. Equal counts are not sufficient, as each file may lack a different sentence."""
    first_readers: dict[str, _FileReader] = {}
    for other in readers:
        if not (other.last_records and other.last_records[0][1]):
            continue
        first = first_readers.setdefault(_IDENTIFIER_SCHEMES.get(other.file_format, other.file_format), other)
        record_pairs = zip(first.last_records, other.last_records, strict=False)
        for (line, identifier, _), (other_line, other_identifier, _) in record_pairs:
            if identifier != other_identifier:
                raise InputError(
                    f"the files are misaligned: {first.file.name}, line {line}, is {identifier}, "
                    f"but {other.file.name}, line {other_line}, is {other_identifier}"
                )


def _check_line_counts(readers: Sequence[_FileReader], blocks: Sequence[Lines], common_count: int) -> None:
    has_surplus = any(line.strip() for block in blocks for line in block.text[common_count:])
    for reader in readers:
        while (rest := reader.read_block(BLOCK_LINES))[0].text:
            has_surplus = has_surplus or any(line.strip() for block in rest for line in block.text)
    if has_surplus:
        counts = ", ".join(f"{reader.file.name} has {reader.line_count}" for reader in readers)
        raise InputError(f"line counts differ: {counts}")


def _read_records(file: TextFile, sides: Sequence[Side]) -> Iterator[Record]:
    """The records of `file`, which holds all of `sides`."""
    file_format = sides[0].resolved_format
    if file_format in ("tsv", "csv"):
        return read_table_records(file, sides)
    if file_format == "jsonl":
        return read_json_records(file, sides)
    if file_format == "tags":
        records = read_talk_records(file)
    else:
        remaining_chunks = file.read_chunks()
        first_chunk = next(remaining_chunks, b"")
        chunks, root = chain([first_chunk], remaining_chunks), _XML_ROOT.search(first_chunk)
        if file_format == "xml" and not (root and root[1]):
            units = read_xml_units(file, chunks, warns_about_references=not any(side.column for side in sides))
            return select_labeled_texts(file, units, sides)
        records = read_segment_records(file, chunks, sides[0])
    if len(sides) > 1:
        raise InputError(f"{file.name} holds one language; give the other language's file too")
    return records
