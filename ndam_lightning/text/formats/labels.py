"""Resolving which column, key or language tag of a file holds each side."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from ndam_lightning.errors import InputError
from ndam_lightning.text.formats.plain import TextFile
from ndam_lightning.text.formats.side import SOURCE, TARGET, Record, Side, replace_line_breaks
from ndam_lightning.text.languages import (
    find_language_matches,
    get_likely_script,
    get_primary_language,
    identify_language,
    normalize_label,
    parse_language,
    standardize_language,
)

type Unit = tuple[int, Mapping[str, object]]
"""The number of a record's first line, and its values by label."""

_ROLES = dict.fromkeys(["source", "src"], SOURCE)
_ROLES |= dict.fromkeys(["target", "tgt", "trg", "translation", "reference", "ref"], TARGET)
_TEXT = "text|sentence|segment"
_NOT_A_LANGUAGE = re.compile(rf"\b(?:{_TEXT}|{'|'.join(_ROLES)})s?\b|^id$")
_PUNCTUATION = " -.:"
_MAX_BUFFERED_RECORDS = 1000
_MAX_LISTED_LABELS = 12
_LANGUAGE_FIELD = re.compile(r"(.+?)[- ]?lang(?:uage)?(?:[- ]?code)?")


def selects_by_language(sides: Sequence[Side]) -> bool:
    return all(side.language and not side.column for side in sides)


@lru_cache(1000)
def find_language_fields(labels: tuple[str, ...]) -> list[tuple[str, str]]:
    """The labels of each side's language and text, such as `src_lang` and `src`, or [] unless each occurs once."""
    stems = {label: match[1] for label in labels if (match := _LANGUAGE_FIELD.fullmatch(normalize_label(label)))}
    fields = []
    for role in SOURCE, TARGET:
        languages = [label for label, stem in stems.items() if get_label_role(stem) == role]
        texts = [label for label in labels if get_label_role(label) == role]
        if len(languages) != 1 or len(texts) != 1:
            return []
        fields.append((languages[0], texts[0]))
    return fields


def label_by_language(units: Iterable[Unit]) -> Iterator[Unit]:
    """Label the texts by the languages that their unit states, since a file may hold several directions or pairs."""
    for line, unit in units:
        fields = find_language_fields(tuple(unit))
        states_languages = fields and all(unit[language] for language, _ in fields)
        yield line, {str(unit[language]): unit[text] for language, text in fields} if states_languages else unit


class MissingSideError(InputError):
    """A file is well formed, but has no text in a requested language or column."""


def get_label_tag(label: str) -> str:
    """The standard language tag of a label such as `en-US`, `German text` or `Source (de)`, or ""."""
    parts = re.split(r"[()\[\]]", _NOT_A_LANGUAGE.sub("", normalize_label(label)))
    return next(map(standardize_language, filter(identify_language, (part.strip(_PUNCTUATION) for part in parts))), "")


def get_label_language(label: str) -> str:
    """The language subtag of `get_label_tag`."""
    return get_primary_language(get_label_tag(label))


def get_label_role(label: str) -> int | None:
    return _ROLES.get(re.sub(rf"(?:{_TEXT})s?", "", normalize_label(label)).strip(_PUNCTUATION))


def is_text_label(label: str) -> bool:
    return bool(re.fullmatch(rf"(?:{_TEXT})s?", normalize_label(label)))


def format_labels(labels: Iterable[str]) -> str:
    quoted_labels = [repr(label[:30]) for label in labels]
    return ", ".join(quoted_labels[:_MAX_LISTED_LABELS]) + (", ..." if len(quoted_labels) > _MAX_LISTED_LABELS else "")


class ColumnResolver:
    """Finds each side among a file's labels: by `Side.column`, or else by language, or else by role."""

    def __init__(self, file: TextFile, sides: Sequence[Side]) -> None:
        self._file, self._sides = file, sides
        self._pair = sides[0].file_name_tags
        self._advice = "choose with --columns SRC TGT or data.columns" if len(sides) > 1 else "choose with --column"

    def find_indices(self, labels: Sequence[str], line: int) -> list[int | None]:
        """The index in `labels` of each side, or None. Raises `InputError` for `line` if a side is ambiguous."""
        matches = [self._match_by_name(labels, side) for side in self._sides]
        if not any(matches):
            matches = [self._match_by_role(labels, side) for side in self._sides]
        for side, indices in zip(self._sides, matches, strict=True):
            if len(indices) > 1:
                names = format_labels(labels[index] for index in indices)
                raise self._file.create_error(line, f"{_describe_side(side)} could be any of {names}; {self._advice}")
        if len(matches) == 2 and matches[0] and matches[0] == matches[1] and self._sides[0].role != self._sides[1].role:
            problem = f"{labels[matches[0][0]]!r} would be both source and target"
            raise self._file.create_error(line, f"{problem}; {self._advice}")
        return [indices[0] if indices else None for indices in matches]

    def get_index_in_pair(self, side: Side) -> int | None:
        """Whether a side comes first or second, in a file that does not name its languages inside."""
        if not (self._pair and side.language):
            return side.role
        matches = find_language_matches(side.language, self._pair)
        pair_name = "-".join(self._pair)
        if len(matches) != 1:
            raise InputError(f"{self._file.name} is named as {pair_name}, not {side.language}; {self._advice}")
        if (matches[0], side.role) == (TARGET, SOURCE):
            message = "%s is named as %s, so its second language is the source."
            self._file.log_once(message, pair_name, level=logging.INFO)
        return matches[0]

    def create_missing_error(self, side: Side, labels: Iterable[str]) -> InputError:
        advice = self._advice if side.language or side.column else f"give its languages, or {self._advice}"
        problem = f"{self._file.name} has nothing marked as {_describe_side(side)}, only {format_labels(labels)}"
        return MissingSideError(f"{problem}; {advice}")

    def create_unlabeled_error(self, line: int, column_count: int) -> InputError:
        pair = "-".join(side.language or "xx" for side in self._sides) if len(self._sides) == 2 else "de-en"
        advice = "add a header of language codes, "
        if column_count == 2:
            advice += f"name the file like NAME.{pair}.{self._sides[0].resolved_format} in the order of its columns, "
        problem = f"nothing says which of the {column_count} columns is {_describe_side(self._sides[0])}"
        return self._file.create_error(line, f"{problem}; {advice}or {self._advice}")

    def _match_by_name(self, labels: Sequence[str], side: Side) -> list[int]:
        name = normalize_label(side.column or side.language)
        exact_matches = [index for index, label in enumerate(labels) if name and normalize_label(label) == name]
        if exact_matches or side.column or not name:
            return exact_matches
        # In a pair such as pt and pt-BR, the label of one side is compatible with the other side too.
        other_tags = {standardize_language(other.language) for other in self._sides} - {standardize_language(name)}
        tags = ["" if (tag := get_label_tag(label)) in other_tags else tag for label in labels]
        return find_language_matches(name, tags)

    def _match_by_role(self, labels: Sequence[str], side: Side) -> list[int]:
        if side.column:
            return []
        roles = list(map(get_label_role, labels))
        # Beside other labels, a lone `source` more often says where the text is from.
        if (SOURCE in roles and TARGET in roles) or roles in ([SOURCE], [TARGET]):
            expected_role = self.get_index_in_pair(side)
            return [index for index, role in enumerate(roles) if role == expected_role and role is not None]
        if len(self._sides) == 1 and TARGET not in roles and not any(map(get_label_language, labels)):
            return [index for index, label in enumerate(labels) if is_text_label(label)]
        return []


def _describe_side(side: Side) -> str:
    return side.column or side.language or {SOURCE: "the source", TARGET: "the target", None: "the text"}[side.role]


def _check_variant(file: TextFile, line: int, language: str, tag: str, earlier_tags: list[str]) -> None:
    """Add `tag` to the variants that were read as `language`, and refuse one in another script."""
    if tag in earlier_tags or not (parse_language(tag).region or parse_language(tag).script):
        return
    if earlier_tags and get_likely_script(tag) != get_likely_script(earlier_tags[0]):
        problem = f"{language} could be {earlier_tags[0]} or {tag}, which differ in script"
        raise file.create_error(line, f"{problem}; give one of them as the language")
    if earlier_tags:
        message = "%s: both %s and %s are read as %s; give one as the language to read it alone."
        file.log_once(message, earlier_tags[0], tag, language, level=logging.INFO)
    earlier_tags.append(tag)


def select_labeled_texts(file: TextFile, units: Iterable[Unit], sides: Sequence[Side]) -> Iterator[Record]:
    """A record for every unit. A side that a unit lacks is empty, but one that the whole file lacks is an error."""
    resolver = ColumnResolver(file, sides)
    unseen_sides = dict(enumerate(sides))
    seen_labels: dict[str, None] = {}
    variants: list[list[str]] = [[] for _ in sides]

    @lru_cache(1000)
    def resolve_keys(labels: tuple[str, ...]) -> list[str | None]:
        indices = resolver.find_indices(labels, line)
        for side_index, (side, index) in enumerate(zip(sides, indices, strict=True)):
            if index is not None:
                unseen_sides.pop(side_index, None)
                if side.language and not side.column:
                    _check_variant(file, line, side.language, get_label_tag(labels[index]), variants[side_index])
        if len(seen_labels) <= _MAX_LISTED_LABELS:
            seen_labels.update(dict.fromkeys(labels))
        return [None if index is None else labels[index] for index in indices]

    # Records are buffered until every side has occurred, so that a wrong file gives an error and no output.
    buffered_records: list[Record] = []
    for line, unit in units:
        texts = []
        for key in resolve_keys(tuple(unit)):
            text = None if key is None else unit[key]
            if text is not None and not isinstance(text, str):
                raise file.create_error(line, f"the value of {key!r} is not text")
            texts.append(replace_line_breaks(text or ""))
        buffered_records.append((line, "", texts))
        if unseen_sides and len(buffered_records) < _MAX_BUFFERED_RECORDS:
            continue
        if unseen_sides and not all(side.language or side.column for side in unseen_sides.values()):
            break
        yield from buffered_records
        buffered_records.clear()
    if unseen_sides and seen_labels:
        raise resolver.create_missing_error(next(iter(unseen_sides.values())), seen_labels)
    yield from buffered_records
