"""Parsing and comparing language codes and names, such as `de`, `de-AT`, `deu_Latn`, `ger` and `German`.

Aliases, likely scripts and names come from Unicode's CLDR, through Babel.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

lazy import stopwordsiso
lazy from babel import Locale, localedata
lazy from babel.core import get_global, parse_locale
lazy from babel.languages import get_official_languages

_TAG = re.compile(r"([a-z]{2,3})(?:-(?:[a-z]{2}|[a-z]{4}|\d{3}))*")
_NAME_LOCALES = ("fr", "de", "ar", "en")
_STOP_WORD_LANGUAGES = {"nb": "no", "fil": "tl"}
_CACHE_SIZE = 4096


class LanguageTag(NamedTuple):
    """The subtags of a BCP 47 language tag. A subtag that the code does not state is empty."""

    language: str
    script: str = ""
    region: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return "-".join(filter(None, self))


def normalize_label(label: str) -> str:
    """Remove the differences of letter case, Unicode form and separator from a code or a column label."""
    return unicodedata.normalize("NFKC", label).strip().casefold().replace("_", "-")


@lru_cache(_CACHE_SIZE)
def parse_language(code: str) -> LanguageTag:
    """Parse a BCP 47 tag, an ISO 639 code, a POSIX locale or a language's name. This never raises.

    The language subtag of the result is the shortest code. An unknown code stands for itself, in lower case.
    """
    label = normalize_label(code)
    language, _, subtags = label.partition("-")
    if not (len(language) <= 3 and language.isascii()) and label in _load_language_names():
        return parse_language(_load_language_names()[label])
    try:
        language, region, script, variant, *_ = parse_locale(label, sep="-")
    except ValueError:
        region, script, variant = None, None, subtags
    if alias := get_global("language_aliases").get(language):
        language, alias_region, alias_script, *_ = parse_locale(alias)
        region, script = region or alias_region, script or alias_script
    return LanguageTag(language, script or "", region or "", (variant or "").lower())


def get_primary_language(code: str) -> str:
    """The language subtag: `en` for `eng`, `de` for `ger` and `zh` for `zh-CN`. An empty `code` gives ""."""
    return parse_language(code).language


def standardize_language(code: str) -> str:
    """The canonical BCP 47 form, which keeps script and region: `pt-BR` for `por_br`, and `zh-Hant` for `zho_Hant`."""
    return str(parse_language(code))


def identify_language(label: str) -> str:
    """The language subtag of `label` if it is the code or the name of a language that CLDR lists, or else ""."""
    label = normalize_label(label)
    if (tag := _TAG.fullmatch(label)) and tag[1] in _load_language_codes():
        return get_primary_language(tag[1])
    return get_primary_language(_load_language_names().get(label, ""))


@lru_cache(_CACHE_SIZE)
def get_likely_script(code: str) -> str:
    """The ISO 15924 script that `code` states or implies: `Hant` for `zh-TW`. It is "" for an unknown language."""
    tag, likely_subtags = parse_language(code), get_global("likely_subtags")
    likely_tag = likely_subtags.get(f"{tag.language}_{tag.region}") or likely_subtags.get(tag.language)
    return tag.script or (likely_tag and parse_locale(likely_tag)[2]) or ""


def are_languages_compatible(first_code: str, second_code: str) -> bool:
    """Whether two codes can denote the same text: `pt` and `pt-BR` can, but `pt-PT` and `pt-BR` cannot."""
    first, second = parse_language(first_code), parse_language(second_code)
    if first.language != second.language or (first.region and second.region and first.region != second.region):
        return False
    both_imply_script = (first.script or first.region) and (second.script or second.region)
    return not both_imply_script or get_likely_script(first_code) == get_likely_script(second_code)


def find_language_matches(language: str, codes: Sequence[str]) -> list[int]:
    """The indices of the `codes` that equal `language` in standard form, or else of those compatible with it."""
    exact_matches = [index for index, code in enumerate(codes) if parse_language(code) == parse_language(language)]
    return exact_matches or [index for index, code in enumerate(codes) if are_languages_compatible(code, language)]


def match_language_order(codes: Sequence[str], languages: Sequence[str]) -> int:
    """1 if two `codes` denote the two `languages` in that order, -1 if only in reverse, and 0 if they do not."""
    for order in 1, -1:
        if list(map(parse_language, codes[::order])) == list(map(parse_language, languages)):
            return order
    orders = (order for order in (1, -1) if all(map(are_languages_compatible, codes[::order], languages, strict=True)))
    return next(orders, 0)


def is_established_variant(code: str) -> bool:
    """Whether `code` is a language in a known script, or in a region where it is official: `pt-BR`, but not `en-DE`."""
    tag = parse_language(code)
    if tag.script:
        return tag.script in Locale("en").scripts
    return any(name.partition("_")[0] == tag.language for name in get_official_languages(tag.region, de_facto=True))


def detect_script(text: str) -> str:
    """The most frequent script among the letters of `text`, as in Unicode's character names (ARABIC), or ""."""
    scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha())
    return max(scripts, key=scripts.__getitem__, default="")


def get_endonym_script(code: str) -> str:
    """`detect_script` of the language's name for itself, or "" if CLDR has no such name."""
    language = identify_language(code)
    return detect_script(Locale(language).language_name or "") if language and localedata.exists(language) else ""


@cache
def get_stop_words(language: str) -> frozenset[str]:
    """The lower-case function words of a primary language subtag, or none if there is no list for it."""
    return frozenset(stopwordsiso.stopwords(_STOP_WORD_LANGUAGES.get(language, language)))


@cache
def _load_language_codes() -> frozenset[str]:
    return frozenset(map(str, [*Locale("en").languages, *get_global("language_aliases")]))


@cache
def _load_language_names() -> dict[str, str]:
    entries = (entry for locale in _NAME_LOCALES for entry in Locale(locale).languages.items())
    return {normalize_label(str(name)): str(code) for code, name in entries if code in _load_language_codes()}
