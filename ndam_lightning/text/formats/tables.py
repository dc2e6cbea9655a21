"""Reading CSV and TSV files, with or without a header."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from ndam_lightning.errors import InputError
from ndam_lightning.text.formats.dialects import Dialect, Row, find_dialect
from ndam_lightning.text.formats.labels import (
    ColumnResolver,
    find_language_fields,
    format_labels,
    get_label_language,
    get_label_role,
    get_label_tag,
    is_text_label,
    label_by_language,
    select_labeled_texts,
    selects_by_language,
)
from ndam_lightning.text.formats.plain import TextFile
from ndam_lightning.text.formats.side import SOURCE, TARGET, Record, Side, replace_line_breaks
from ndam_lightning.text.languages import get_primary_language, normalize_label

_SAMPLE_LINES = 200
_MAX_TITLE_ROWS = 10
_MAX_LABEL_LENGTH = 60
_SEPARATOR_DIRECTIVE = re.compile(r"sep=[,;\t|]", re.IGNORECASE)
_LABEL = re.compile(r"[\w-]+(?: [\w-]+)?")


class _Layout(NamedTuple):
    first_line: int
    width: int
    columns: list[int]
    labels: Sequence[str] = ()
    """The labels of `columns`, if each row states its own languages."""


def read_table_records(file: TextFile, sides: Sequence[Side]) -> Iterator[Record]:
    lines = iter(file)
    sample: list[str] = []
    for line in lines:
        sample.append(line)
        if len(sample) >= _SAMPLE_LINES and (line.strip() or len(sample) >= 100 * _SAMPLE_LINES):
            break
    # Excel's `sep=;` is a directive, not a row.
    has_directive = bool(sample and _SEPARATOR_DIRECTIVE.fullmatch(sample[0]))
    if has_directive:
        sample[0] = ""
    default_separator = "\t" if sides[0].resolved_format == "tsv" else ","
    dialect, rows = find_dialect(file, sample, default_separator, lambda rows: _find_header(rows, sides) is not None)
    layout = _detect_layout(file, rows, sides)
    layout = layout._replace(first_line=max(layout.first_line, 1 + has_directive))
    records = _read_rows(file, dialect, chain(sample, lines), layout, is_bilingual=len(sides) > 1)
    if layout.labels:
        units = ((number, dict(zip(layout.labels, cells, strict=True))) for number, _, cells in records)
        records = select_labeled_texts(file, label_by_language(units), sides)
    yield from records


def _read_rows(
    file: TextFile, dialect: Dialect, lines: Iterable[str], layout: _Layout, is_bilingual: bool
) -> Iterator[Record]:
    """Empty rows are skipped only if `is_bilingual`. Otherwise they keep the table aligned with another file."""
    first_line, width, columns, _ = layout
    empty_count = skipped_count = 0
    for count, (number, cells) in enumerate(dialect.parse_rows(file, lines), 1):
        if number < first_line:
            continue
        if is_bilingual and not any(map(str.strip, cells)):
            empty_count += 1
            continue
        if len(cells) > width and any(map(str.strip, cells[width:])):
            problem = f"{len(cells)} cells in a table of {width} {'columns' if width > 1 else 'column'}"
            raise file.create_error(number, f"{problem}; is there an unquoted {dialect.separator!r} in the text?")
        if len(cells) < width:
            if not dialect.quoting and "".join(cells).count('"') % 2:
                raise file.create_error(number, "a quoted cell seems to span lines; if so, read the file as format csv")
            cells += [""] * (width - len(cells))
        skipped_count = empty_count
        yield number, "" if is_bilingual else f"row {count}", [replace_line_breaks(cells[column]) for column in columns]
    if skipped_count:
        file.log_once("%s has %d empty row(s), which are skipped.", skipped_count)


def _find_header(rows: Sequence[Row], sides: Sequence[Side]) -> Row | None:
    """The row that names the columns. It may follow other full rows only if it cannot be a sentence pair."""
    requested = {normalize_label(side.column) for side in sides if side.column and not side.column.isdecimal()}
    stated_languages = [*(side.language for side in sides), *sides[0].file_name_languages]
    expected = set(map(get_primary_language, filter(None, stated_languages)))
    filled_rows = [row for row in rows if any(map(str.strip, row[1]))]
    has_one_column = len(sides) == 1 and all(len(cells) == 1 for _, cells in filled_rows)
    first = True
    for row in islice(filled_rows, _MAX_TITLE_ROWS + 1):
        labels = {normalize_label(cell) for cell in row[1] if len(cell) <= _MAX_LABEL_LENGTH} - {""}
        codes = {label: label if label in expected else get_label_language(label) for label in labels}
        languages, roles = set(codes.values()) - {""}, set(map(get_label_role, labels))
        expected_tags = {get_label_tag(label) or label for label in labels if codes[label] in expected}
        names_both_sides = len(languages & expected) > 1 or (len(expected) == 1 and len(expected_tags) > 1)
        if requested <= labels if requested else names_both_sides or {SOURCE, TARGET} <= roles:
            return row
        # Many short words are language codes too, so other languages count only beside an expected one.
        recognized_labels = languages if languages & expected or not expected else set()
        recognized_labels |= {label for label in labels if is_text_label(label) or get_label_role(label) is not None}
        recognized_labels |= labels & {"id"}
        if first and not requested and len(recognized_labels) >= (1 if has_one_column else 2):
            return row
        first = first and not has_one_column and sum(bool(cell.strip()) for cell in row[1]) < 2
    return None


def _detect_layout(file: TextFile, rows: Sequence[Row], sides: Sequence[Side]) -> _Layout:
    filled_rows = [row for row in rows if any(map(str.strip, row[1]))]
    if not filled_rows:
        return _Layout(1, len(sides), list(range(len(sides))))
    resolver = ColumnResolver(file, sides)
    if header := _find_header(rows, sides):
        top_line, labels = header
        first_line, width = top_line + 1, len(labels)
    else:
        ((width, _),) = Counter(len(cells) for _, cells in reversed(filled_rows)).most_common(1)
        top_line = filled_rows[_count_title_rows(filled_rows) if width > 1 else 0][0]
        labels, first_line = [], top_line if top_line > filled_rows[0][0] else 1
    if top_line > filled_rows[0][0]:
        file.log_once("%s: the rows before line %d are skipped as a title.", top_line)
    if width < len(sides) and len({side.role for side in sides}) > 1:
        raise file.create_error(top_line, "only one column; separate source and target by a tab, comma, ; or |")

    if selects_by_language(sides) and (fields := find_language_fields(tuple(labels))):
        stated = [label for field in fields for label in field]
        return _Layout(first_line, width, list(map(labels.index, stated)), stated)
    indices = resolver.find_indices(labels, top_line)
    # Spreadsheets leave empty columns on either side.
    used_columns = [i for i in range(width) if width <= 2 or any(_get_cell(cells, i) for _, cells in filled_rows)]
    columns = []
    for side, index in zip(sides, indices, strict=True):
        if side.column.isdecimal():
            index = int(side.column) - 1
            if not 0 <= index < width:
                raise InputError(f"{file.name} has no column {side.column}; its columns count from 1 to {width}")
        elif index is None and (side.column or any(map(get_label_language, labels))):
            raise resolver.create_missing_error(side, labels or filled_rows[0][1])
        elif index is None:
            index = _select_column_by_order(resolver, side, used_columns, top_line, len(sides))
        columns.append(index)
    body = [row for row in filled_rows if row[0] >= first_line]
    body_cells = (cells[column] for _, cells in body for column in columns if column < len(cells))
    if not header:
        _warn_about_first_row(file, body, columns)
    elif body and not sides[0].column and all(cell in labels for cell in body_cells):
        # The columns hold each row's language codes, so the first data row was mistaken for a header.
        raise resolver.create_unlabeled_error(filled_rows[0][0], width)
    return _Layout(first_line, width if header or len(used_columns) < 2 else max(*used_columns, *columns) + 1, columns)


def _get_cell(cells: Sequence[str], index: int) -> str:
    return cells[index].strip() if index < len(cells) else ""


def _count_title_rows(rows: Sequence[Row]) -> int:
    """The number of title rows at the start of the non-empty `rows` of a table without a header.

    Spreadsheets pad a title with empty cells. Unlike an untranslated sentence, it has no final punctuation, and either
    an empty row follows it or no later row lacks a side.
    """
    used_columns = [[index for index, cell in enumerate(cells) if cell.strip()] for _, cells in rows]
    count = next((index for index, columns in enumerate(used_columns) if len(columns) > 1), 0)
    if 0 < count <= _MAX_TITLE_ROWS and all(columns[0] <= used_columns[count][0] for columns in used_columns[:count]):
        has_sentence = any("".join(cells).rstrip().endswith(tuple(".?!。؟")) for _, cells in rows[:count])
        is_distinct = rows[count][0] > rows[count - 1][0] + 1 or min(map(len, used_columns[count:])) > 1
        if is_distinct and not has_sentence:
            return count
    return next(index for index, (_, cells) in enumerate(rows) if len(cells) > 1)


def _warn_about_first_row(file: TextFile, rows: Sequence[Row], columns: Sequence[int]) -> None:
    """Warn if the first row may be an unrecognized header or title rather than a short sentence."""
    first, *rest = ([_get_cell(cells, column) for column in columns] for _, cells in rows)

    def is_atypical(texts: Sequence[str]) -> bool:
        return not all(texts) or all(_LABEL.fullmatch(text) for text in texts)

    if is_atypical(first) and 2 * sum(map(is_atypical, rest)) < len(rest):
        advice = "If it is a header or a title, remove it or name the columns by language."
        file.log_once("%s, line %d: %s is read as text. %s", rows[0][0], format_labels(first), advice)


def _select_column_by_order(
    resolver: ColumnResolver, side: Side, used_columns: Sequence[int], line: int, side_count: int
) -> int:
    """The column of `side` by the language order in the file name, or by its role if no language is specified."""
    if len(used_columns) == 1 == side_count:
        return used_columns[0]
    ordered = len(used_columns) == 2 and (bool(side.file_name_languages) or (not side.language and side_count > 1))
    index = resolver.get_index_in_pair(side) if ordered else None
    if index is None:
        raise resolver.create_unlabeled_error(line, len(used_columns))
    return used_columns[index]
