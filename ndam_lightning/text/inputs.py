"""Resolving the paths that a user gives to the `Side` objects that `read_blocks` takes, in the right order."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.files import PathLike, expand_path, wrap_read_errors
from ndam_lightning.text.formats.labels import get_label_language, get_label_role
from ndam_lightning.text.formats.names import get_file_language, require_supported_format
from ndam_lightning.text.formats.plain import STANDARD_INPUT
from ndam_lightning.text.formats.side import SOURCE, TARGET, Side
from ndam_lightning.text.languages import (
    are_languages_compatible,
    detect_script,
    get_endonym_script,
    get_primary_language,
    get_stop_words,
    identify_language,
    match_language_order,
    standardize_language,
)

log = logging.getLogger(__name__)
SAMPLE_SIZE = 200
"""How many sentences of each side are examined."""
_SENTENCE_PREFIX_LENGTH = 300
_SCRIPT_PREFIX_LENGTH = 30
_MIN_STOP_WORD_TYPES = 5
_MIN_STOP_WORD_FRACTION = 0.03
_MIN_STOP_WORD_RATIO = 3
_WORD = re.compile(r"[^\W\d_]{2,}")


def are_sides_swapped(sides: Sequence[Sequence[str]], languages: Sequence[str]) -> bool:
    """Whether the start of each of two `sides` is evidently in the language that `languages` gives for the other.

    The evidence is the scripts, or else the stop words that only one of the two languages has. A general language
    identifier would take ten times as long to load. Without enough evidence the result is False.
    """
    languages = list(map(get_primary_language, languages))
    if not all(languages) or languages[0] == languages[1]:
        return False
    samples = [[sentence[:_SENTENCE_PREFIX_LENGTH] for sentence in side[:SAMPLE_SIZE]] for side in sides]
    return _are_scripts_swapped(samples, languages) or _are_stop_words_swapped(samples, languages)


def _are_scripts_swapped(samples: Sequence[Sequence[str]], languages: Sequence[str]) -> bool:
    scripts = [detect_script("".join(sentence[:_SCRIPT_PREFIX_LENGTH] for sentence in sample)) for sample in samples]
    if not all(scripts) or scripts[0] == scripts[1]:
        return False
    expected = list(map(get_endonym_script, languages))
    # One match suffices, as Japanese text is mostly kana although the language's name is in kanji.
    return scripts[0] != expected[0] and scripts[1] != expected[1] and bool(set(scripts) & set(expected))


def _are_stop_words_swapped(samples: Sequence[Sequence[str]], languages: Sequence[str]) -> bool:
    words = [_WORD.findall(" ".join(sample).lower()) for sample in samples]
    stop_words = list(map(get_stop_words, languages))
    has_evidence = False
    for index in range(2):
        distinctive_words = stop_words[index] - stop_words[1 - index]
        expected_matches, swapped_matches = (
            [word for word in words[side] if word in distinctive_words] for side in (index, 1 - index)
        )
        if len(swapped_matches) < _MIN_STOP_WORD_RATIO * len(expected_matches):
            return False
        is_frequent = len(swapped_matches) >= _MIN_STOP_WORD_FRACTION * len(words[1 - index])
        # With one list only, a related language's text may match it by chance, so more is required.
        min_types = _MIN_STOP_WORD_TYPES * (1 if all(stop_words) else 4)
        has_evidence |= is_frequent and len(set(swapped_matches)) >= min_types
    return has_evidence


def resolve_side(path: PathLike, language: str | None = None, role: int | None = None) -> Side:
    """The text in `language`, which is by default the one in a name such as `dev.de` or `dev.de.xml`."""
    side = _convert_to_side(path)
    return replace(side, language=side.language or language or _get_named_language(side), role=role)


def resolve_side_pair(
    source: PathLike, target: PathLike | None = None, languages: Sequence[str] | None = None
) -> tuple[Side, Side]:
    """The two sides of two files, or of `source` alone. By default the files' names give the languages.

    Two files whose names state `languages` in the reverse order are matched by language.
    Raises `InputError` if `target` is None and `source` is plain text.
    """
    first = _convert_to_side(source)
    if target is None and first.resolved_format == "text":
        if str(source) != STANDARD_INPUT:
            with wrap_read_errors(source):
                expand_path(source).stat()
            require_supported_format(source)
        raise InputError(
            f"{source} is read as plain text in one language; give its translation too, "
            "or, if it holds both, its format (tsv, csv, jsonl or xml)"
        )
    second = replace(first, language="", column="") if target is None else _convert_to_side(target)
    is_one_file = first.resolved_format != "text" and str(first) == str(second)
    if not (languages and any(languages)):
        languages = _get_column_languages(first, second) if is_one_file else ("", "")
    elif not is_one_file and are_names_reversed([first, second], languages):
        log.info("%s is read as the source and %s as the target, as their names state.", second, first)
        first, second = second, first
    elif not is_one_file:
        warn_on_language_mismatch([first, second], languages)
    return resolve_side(first, languages[SOURCE], SOURCE), resolve_side(second, languages[TARGET], TARGET)


def resolve_listed_sides(paths: Sequence[PathLike], languages: Sequence[str] | None = None) -> tuple[Side, Side]:
    """`resolve_side_pair` for a list of two files, or of one."""
    if len(paths) not in (1, 2):
        raise ConfigError(f"parallel text is two files, or one that holds both languages, not {len(paths)}")
    return resolve_side_pair(paths[0], paths[1] if len(paths) == 2 else None, languages)


def group_corpus_files[T: PathLike](paths: Sequence[T]) -> list[Sequence[T]]:
    """One corpus for each of `paths` if every name shows a file of two languages, and otherwise `paths` as one."""
    sides = list(map(_convert_to_side, paths))
    if len(set(map(str, sides))) > 1 and all(map(_is_bilingual, sides)):
        return [[path] for path in paths]
    return [paths]


def get_file_name_languages(paths: Sequence[PathLike]) -> list[str]:
    """The standard tag of the language that each file's name ends in, or ""."""
    codes = (_get_named_language(_convert_to_side(path)) for path in paths)
    return [standardize_language(code) if identify_language(code) else "" for code in codes]


def are_names_reversed(paths: Sequence[PathLike], languages: Sequence[str]) -> bool:
    """Whether the names of two files state the two `languages`, but in the reverse order."""
    if len(paths) != 2 or [_get_named_language(_convert_to_side(path)) for path in paths] == list(languages):
        return False
    stated = get_file_name_languages(paths)
    return all(stated) and match_language_order(stated, languages) < 0


def warn_on_language_mismatch(paths: Sequence[PathLike], languages: Sequence[str]) -> None:
    # The names usually match, and then the language tables need not be loaded.
    named_languages = [_get_named_language(_convert_to_side(path)) for path in paths]
    if not all(named_languages) or named_languages == list(languages):
        return
    stated = get_file_name_languages(paths)
    if all(stated) and not all(map(are_languages_compatible, stated, languages, strict=True)):
        files, stated_text, expected_text = (" and ".join(map(str, part)) for part in (paths, stated, languages))
        verb = "are" if len(paths) > 1 else "is"
        log.warning("%s %s named as %s, but %s read as %s.", files, verb, stated_text, verb, expected_text)


def _convert_to_side(path: PathLike) -> Side:
    return path if isinstance(path, Side) else Side(path)


def _is_bilingual(side: Side) -> bool:
    if side.resolved_format == "text" or side.column or _get_named_language(side):
        return False
    return bool(side.file_name_languages) or ".tmx" in str(side).lower()


def _get_column_languages(first: Side, second: Side) -> Sequence[str]:
    """The languages of two sides of one file: the pair in its name, ordered by the sides' columns."""
    pair, columns = first.file_name_languages or ("", ""), (first.column, second.column)
    if not any(columns):
        return pair
    if all(map(str.isdecimal, columns)):
        return pair if int(columns[0]) < int(columns[1]) else pair[::-1]
    pair_by_role: dict[int | None, str] = dict(enumerate(pair))
    return [get_label_language(column) or pair_by_role.get(get_label_role(column), "") for column in columns]


def _get_named_language(side: Side) -> str:
    language = get_file_language(side)
    # The end of `ted.de-en.csv` has the form of a tag such as `pt-br`.
    is_pair = side.resolved_format != "text" and "-" in language.replace("_", "-") and side.file_name_languages
    return "" if is_pair else language
