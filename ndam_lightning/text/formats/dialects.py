"""Detecting the dialect of a CSV or TSV file, and splitting it into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from ndam_lightning.errors import InputError
from ndam_lightning.text.formats.plain import TextFile

type Row = tuple[int, list[str]]
"""The number of the row's first line, and its cells."""

_SEPARATORS = ",;\t|"
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_MIN_CONSISTENCY = 0.9


class Dialect(NamedTuple):
    separator: str
    quoting: bool
    """Whether quotes can hold separators and line ends. In most TSV they are text, and need not even be paired."""
    has_quoted_cells: bool = False
    """Without `quoting`: whether to remove the quotes around a whole cell even if it contains no doubled quote."""

    def parse_rows(self, file: TextFile, lines: Iterable[str]) -> Iterator[Row]:
        if not self.quoting:
            for number, line in enumerate(lines, 1):
                cells = line.split(self.separator)
                yield number, list(map(self._unquote_cell, cells)) if '"' in line else cells
            return
        terminated_lines = (line.replace("\r", " ") + "\n" for line in lines)
        reader = csv.reader(terminated_lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        start = 1
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            advice = "a cell that starts with a quote must end with one, and double those inside it"
            raise file.create_error(start, f"{error}; {advice}") from None

    def _unquote_cell(self, cell: str) -> str:
        if _QUOTED.fullmatch(cell) and (self.has_quoted_cells or '""' in cell[1:-1]):
            return cell[1:-1].replace('""', '"')
        return cell


def find_dialect(
    file: TextFile, sample: Sequence[str], default_separator: str, has_header: Callable[[Sequence[Row]], bool]
) -> tuple[Dialect, list[Row]]:
    """Return the dialect that reveals a header, or else the most consistent one, and the rows of `sample` in it.

    `csv.Sniffer` is unsuitable, because in running text it mistakes letters for separators and apostrophes for quotes.
    Raises `InputError` if two separators fit equally well.
    """
    candidates = [Dialect(separator, True) for separator in _SEPARATORS]
    if default_separator == "\t":
        candidates.insert(0, Dialect("\t", False, _are_cells_quoted(sample)))
    parsed_rows = {dialect: _parse_until_error(dialect, file, sample) for dialect in candidates}
    scores = {dialect: (has_header(rows), _compute_consistency(rows, sample)) for dialect, rows in parsed_rows.items()}
    # In a tie, `max` returns the first candidate, which is the format's default dialect.
    best = max(candidates, key=scores.__getitem__)
    shows_header, consistency = scores[best]
    prefers_tabs = default_separator == "\t" != best.separator and scores[candidates[0]][1]
    if not shows_header and (consistency < _MIN_CONSISTENCY or prefers_tabs):
        best = candidates[0]
    elif not shows_header and best.separator != "\t":
        for other in candidates:
            if other.separator != best.separator and scores[other] == scores[best]:
                separators = f"{best.separator!r} or {other.separator!r}"
                raise InputError(f"{file.name}: either {separators} could separate its columns; add a header row")
    return best, parsed_rows[best]


def _parse_until_error(dialect: Dialect, file: TextFile, sample: Sequence[str]) -> list[Row]:
    rows: list[Row] = []
    with suppress(InputError):
        rows.extend(dialect.parse_rows(file, sample))
    return rows


def _compute_consistency(rows: Sequence[Row], sample: Sequence[str]) -> float:
    """The fraction of rows after the title that have the most common cell count, or 0 if that count is 1."""
    widths = [len(cells) for _, cells in rows if "".join(cells).strip()]
    title_count = next((index for index, width in enumerate(widths[:5]) if width > 1), 0)
    width, count = Counter(widths[title_count:]).most_common(1)[0] if widths else (0, 0)
    if width <= 1:
        return 0.0
    # Lines after a quote that this dialect could not parse count as inconsistent.
    parsed_count = rows[-1][0] + sum(cell.count("\n") for cell in rows[-1][1])
    unparsed_count = sum(bool(line.strip()) for line in sample[parsed_count:])
    return count / (len(widths) - title_count + unparsed_count)


def _are_cells_quoted(sample: Sequence[str]) -> bool:
    cells = [cell for line in sample for cell in line.split("\t") if cell]
    quoted = [cell for cell in cells if '"' in cell]
    has_evidence = len(quoted) > max(len(cells) / 2, 2) or any('""' in cell[1:-1] for cell in quoted)
    return has_evidence and all(map(_QUOTED.fullmatch, quoted))
