"""Aligned columns for terminals."""

import re
from collections.abc import Sequence

from wcwidth import wcswidth

# Control characters, line separators, direction overrides, and the undecodable bytes of a file name.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")


def escape_unprintable(text: str) -> str:
    """Return `text` with escapes for the characters that would move the cursor or control the terminal."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_table(rows: Sequence[Sequence[str]], left_column_count: int = 1) -> list[str]:
    """Return a line per row. The first `left_column_count` columns are left-aligned, and the others right-aligned."""
    cells = [[_isolate_direction(escape_unprintable(cell)) for cell in row] for row in rows]
    widths = [max(map(wcswidth, column)) for column in zip(*cells, strict=True)]

    def pad_cell(column: int, cell: str) -> str:
        padding = " " * (widths[column] - wcswidth(cell))
        return cell + padding if column < left_column_count else padding + cell

    return ["  ".join(pad_cell(*cell) for cell in enumerate(row)).rstrip() for row in cells]


def _isolate_direction(cell: str) -> str:
    # Without left-to-right marks, a terminal shows the numbers that follow an Arabic name in reverse order.
    return f"\u200e{cell}\u200e" if RIGHT_TO_LEFT.search(cell) else cell
