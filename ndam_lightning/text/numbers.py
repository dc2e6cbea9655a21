"""Rewriting a number with another language's separators, from Unicode's CLDR through Babel."""

import re
from functools import cache
from typing import NamedTuple

lazy from babel import Locale, localedata
lazy from babel.numbers import format_decimal, get_decimal_symbol, get_group_symbol

from ndam_lightning.text.languages import parse_language

# Babel rounds to the 28 digits of the default decimal context.
_MAX_GROUPED_DIGITS = 27
_DIGITS_AND_SEPARATORS = re.compile(r"\.?\d+(?:[.,٫٬'’\s]\d+)*")
_IPV4_ADDRESS = r"(?:[12]\d\d\.){3}[12]\d\d"
_DIGIT = re.compile(r"\d")


class NumberSymbols(NamedTuple):
    decimal: str
    group: str


@cache
def get_number_symbols(language: str) -> NumberSymbols:
    """The separators that `language` uses with the digits 0 to 9. They are empty if CLDR lacks the language."""
    locale = _find_locale(language)
    return NumberSymbols(get_decimal_symbol(locale), get_group_symbol(locale)) if locale else NumberSymbols("", "")


def convert_digits(text: str) -> str:
    """Replace the decimal digits of every script with 0 to 9."""
    return text if text.isascii() else _DIGIT.sub(lambda match: str(int(match[0])), text)


def localize_number(text: str, source_language: str, target_language: str) -> str:
    """Rewrite each number in `text`, such as both ends of a range, as `target_language` writes it.

    No digit is added, removed or rounded, and thousands are grouped only if they were. What is not a number in
    `source_language`, such as `1.2.3` or an English `1,5`, keeps its separators.
    """

    def localize_match(match: re.Match[str]) -> str:
        locale, parts = _find_locale(target_language), _compile_number_pattern(source_language).fullmatch(match[0])
        if not locale or not parts or len(integer := re.sub(r"\D", "", parts["integer"])) > _MAX_GROUPED_DIGITS:
            return match[0]
        if " " in parts["integer"] and not get_number_symbols(source_language).group.isspace():
            # This may be a telephone number, and spaces are unambiguous in every language.
            integer = parts["integer"]
        elif integer != parts["integer"]:
            integer = format_decimal(int(integer), locale=locale)
        fraction = parts["fraction"]
        return f"{integer or 0}{get_decimal_symbol(locale)}{fraction}" if fraction else integer

    return _DIGITS_AND_SEPARATORS.sub(localize_match, convert_digits(text))


@cache
def _compile_number_pattern(language: str) -> re.Pattern[str]:
    decimal, group = map(re.escape, get_number_symbols(language))
    group = rf"[{group}٬'’\s]"
    indian_grouping = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal != "," else ""
    integer = rf"(?!{_IPV4_ADDRESS}$)[1-9]\d{{0,2}}(?:{group}\d{{3}})+{indian_grouping}|\d*"
    return re.compile(rf"(?P<integer>{integer})(?:[{decimal}٫](?P<fraction>\d+))?")


@cache
def _find_locale(language: str) -> Locale | None:
    tag = parse_language(language)
    identifiers = (f"{tag.language}_{tag.region}", tag.language) if tag.language else ()
    return next((Locale.parse(identifier) for identifier in identifiers if localedata.exists(identifier)), None)
