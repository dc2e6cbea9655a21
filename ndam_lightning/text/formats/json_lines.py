"""JSON Lines: flat objects, or Hugging Face's `{"translation": {"de": ..., "en": ...}}`."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from ndam_lightning.text.formats.labels import Unit, label_by_language, select_labeled_texts, selects_by_language
from ndam_lightning.text.formats.plain import MAX_DEPTH, TextFile
from ndam_lightning.text.formats.side import Record, Side

_NOT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|[^"\[\]{}]++')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def read_json_records(file: TextFile, sides: Sequence[Side]) -> Iterator[Record]:
    units = _parse_units(file)
    return select_labeled_texts(file, label_by_language(units) if selects_by_language(sides) else units, sides)


def _parse_units(file: TextFile) -> Iterator[Unit]:
    # A sentence that pandas wrote as a number keeps its spelling, and NaN is a missing side.
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False).decode
    for line_number, line in enumerate(file, 1):
        # Each of several concatenated files may start with a byte-order mark.
        if not (line := line.removeprefix("\ufeff")).strip():
            continue
        if line.count("[") + line.count("{") > MAX_DEPTH and _compute_depth(line) > MAX_DEPTH:
            raise file.create_error(line_number, f"nested more than {MAX_DEPTH} deep")
        if line.lstrip().startswith("["):
            raise file.create_error(line_number, "not an object but a JSON array; save it as JSON Lines")
        try:
            value: Any = decode(line)
            if _SURROGATE_ESCAPE.search(line):
                json.dumps(value, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            problem = f"not JSON ({error.msg}, column {error.colno})"
            raise file.create_error(line_number, f"{problem}; JSON Lines has one whole object on each line") from None
        except UnicodeEncodeError:
            raise file.create_error(line_number, "a \\u escape stands for half a character") from None
        if not isinstance(value, dict):
            raise file.create_error(line_number, "not an object; JSON Lines has one object on each line")
        yield line_number, value["translation"] if isinstance(value.get("translation"), dict) else value


def _compute_depth(line: str) -> int:
    return max(accumulate(1 if bracket in "[{" else -1 for bracket in _NOT_BRACKETS.sub("", line)), default=0)
