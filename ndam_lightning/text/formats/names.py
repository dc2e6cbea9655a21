"""The format and languages that a file name states. The command line imports this, so it has no slow imports."""

import re
from pathlib import Path
from typing import Literal

from ndam_lightning.errors import InputError
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.languages import (
    get_primary_language,
    identify_language,
    is_established_variant,
    standardize_language,
)

type Format = Literal["text", "tags", "sgml", "xml", "tsv", "csv", "jsonl"]

_FORMATS: dict[Format, list[str]] = {
    "sgml": [".sgm", ".sgml"],
    "xml": [".xml", ".tmx"],
    "tsv": [".tsv", ".tab"],
    "csv": [".csv"],
    "jsonl": [".jsonl", ".ndjson", ".json"],
}
_SUFFIXES = {suffix: format for format, suffixes in _FORMATS.items() for suffix in suffixes}
_UNSUPPORTED_FORMATS = {
    r"zip|tar|tgz|7z|rar": ("an archive", "unpack it"),
    r"xls[xmb]?|ods": ("a spreadsheet", "save it as CSV in UTF-8"),
    r"parquet|arrow|feather": ("a columnar data file", "export it as JSON Lines"),
    r"xlf|(?:sdl|mq|m)?xliff|sdltm|tbx": ("a translation tool's file", "export it as TMX"),
    r"docx?|odt|pdf|rtf": ("a formatted document", "save its sentences as plain text"),
}
_COMPRESSION = re.compile(r"\.(gz|bz2|xz)$")
_IWSLT_TRAINING = re.compile(r"train\.tags\.[a-z]+-[a-z]+\.[a-z-]+")
_LANGUAGE_SUFFIX = re.compile(r"\.(([a-z]{2,3})(?:[-_](?:[a-z]{2,4}|\d{3})){0,2})$")
_NON_LANGUAGE_SUFFIXES = frozenset({"bak", "bin", "new", "ori", "raw", "run", "src", "tok"})
"""ISO 639-3 codes that are far more common as file extensions."""
_VARIANT = r"[a-z]{2,3}[-_](?:[a-z]{2}|[a-z]{4})"
_PAIRS = (
    # As in en-US_ar-SA, where ar-SA alone would be Arabic and Sanskrit.
    r"(?=((?=[a-z]{2}(?:-[a-z]{2}[-_]|_[a-z]{2}-))([a-z]{2}[-_][a-z]{2})[-_]([a-z]{2}[-_][a-z]{2}))(?![^._ -]))",
    rf"(?=(({_VARIANT})[-_]({_VARIANT}))(?![^._ -]))",
    rf"(?=(([a-z]{{2,3}})[-_]({_VARIANT}))(?![^._ -]))",
    rf"(?=(({_VARIANT})[-_]([a-z]{{2,3}}))(?![^._ -]))",
    r"(?=(([a-z]{2,3})[-_]([a-z]{2,3}))(?![^._ -]))",
    r"(?<=-)(([a-z]{2})([a-z]{2}))-(?:src|ref)\b",  # as in newstest2014-deen-src
)


def get_uncompressed_name(path: PathLike) -> str:
    """The file name in lower case, without its compression suffix."""
    return _COMPRESSION.sub("", Path(path).name.lower())


def get_stem(path: PathLike) -> str:
    """`get_uncompressed_name` without the format suffix."""
    name = Path(get_uncompressed_name(path))
    return name.stem if name.suffix in _SUFFIXES else name.name


def detect_format(path: PathLike) -> Format:
    name = get_uncompressed_name(path)
    return _SUFFIXES.get(Path(name).suffix) or ("tags" if _IWSLT_TRAINING.fullmatch(name) else "text")


def get_file_language(path: PathLike, default: str = "") -> str:
    """The code that ends a name such as `train.de`, `train.deu.gz` or `dev.pt-br.xml`, in lower case, or `default`."""
    match = _LANGUAGE_SUFFIX.search(get_stem(path).removesuffix(".txt"))
    if match and (len(match[2]) == 2 or (match[2] not in _NON_LANGUAGE_SUFFIXES and identify_language(match[2]))):
        return match[1]
    return default


def describe_unsupported_format(path: PathLike) -> str:
    """What the file is and how to convert it, if its suffix is that of a format that has no reader, or else ""."""
    for suffixes, (description, remedy) in _UNSUPPORTED_FORMATS.items():
        if re.fullmatch(suffixes, Path(get_uncompressed_name(path)).suffix[1:]):
            return f"{description}, which cannot be read; {remedy}"
    return ""


def require_supported_format(path: PathLike) -> None:
    """Raise an `InputError` for a file that `describe_unsupported_format` describes."""
    if description := describe_unsupported_format(path):
        raise InputError(f"{path} is {description}")


def parse_language_pair(stem: str) -> tuple[str, tuple[str, ...]]:
    """A name such as `ted.en-pt_br` without its last language pair, and that pair's standard tags, if it has one."""
    for index, pattern in enumerate(_PAIRS):
        for match in reversed(list(re.finditer(rf"(?<![^._ -]){pattern}", stem))):
            codes = match[2], match[3]
            languages = identify_language(codes[0]), identify_language(codes[1])
            tags = tuple(map(standardize_language, codes))
            if not all(languages) or tags[0] == tags[1] or _is_prose(match, languages):
                continue
            if index == 0 or all(len(code) <= 3 or is_established_variant(code) for code in codes):
                return stem[: max(match.start(1) - 1, 0)] + stem[match.end(1) :], tags
    return stem, ()


def split_language_pair(stem: str) -> tuple[str, tuple[str, ...]]:
    """`parse_language_pair`, with regions and scripts only where nothing else distinguishes the two languages."""
    remainder, tags = parse_language_pair(stem)
    languages = tuple(map(get_primary_language, tags))
    return remainder, languages if len(set(languages)) == 2 else tags


def _is_prose(match: re.Match[str], pair: tuple[str, str]) -> bool:
    """Many short words are the codes of rare languages, as in `my_new_test`. A real pair has another separator."""
    name, start, end = match.string, match.start(1), match.end(1)
    has_same_separator = name[match.end(2)] in name[max(start - 1, 0) : start] + name[end : end + 1]
    return has_same_separator and "en" not in pair and max(map(len, pair)) > 2
