"""Patterns for protected spans: text that is one token and that translation must not change."""

import re
from functools import cache, lru_cache
from typing import Literal, NamedTuple

lazy import regex

type SpanKind = Literal["tag", "placeholder", "address", "number", "unit"]
"""An `address` is a URL, an e-mail address, a path, a file name or a command-line option."""

SPACE_SYMBOL = "␣"
"""Replaces white space inside a token."""
SOUTHEAST_ASIAN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = rf"[[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}ーｰﾞﾟ{SOUTHEAST_ASIAN}]--\p{{Nd}}]"
"""A character of a script that has no spaces between words."""
FIRST_UNSPACED_CHARACTER = "\u0e00"
WORD_CHARACTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}]"

UNITS_AFTER_NUMBER = frozenset(
    "g m l L s h V W K mm nm ms ns kB KB MB GB TB KiB MiB GiB TiB mA mV kV MW GW Pa dB IU ppm rpm px".split()  # noqa: SIM905
)
"""Symbols that are also words or abbreviations, so that they are units only after a number."""

_SPACE = rf"[\s{SPACE_SYMBOL}]"
_WORD_END = rf"(?!{WORD_CHARACTER})"
_NAME = rf"[{WORD_CHARACTER}_]"

_ATTRIBUTE = rf"""[\w:.@-]++(?:{_SPACE}*+={_SPACE}*+(?:"[^"<]*+"|'[^'<]*+'|[^\s{SPACE_SYMBOL}<>"']++))?"""
# The lookahead requires a value, so that the words of `<file name>` are translated.
_TAG = (
    rf"</?(?:[A-Za-z][\w:.-]*+|\d{{1,3}})(?:(?=[^<>=]*+=)(?:{_SPACE}++{_ATTRIBUTE})++)?{_SPACE}*+/?>"
    r"|<!--[^<>]*-->"
)

PRINTF_CONVERSION = r"[-+0#']*+(?:\d++|\*)?(?:\.(?:\d++|\*))?(?:hh|ll|[hlzjt](?=[diuxo]))?[A-Za-z@]"
_PLACEHOLDER = (
    r"%[A-Z_]{2,}+%|%%"
    rf"|(?<!(?<![%\w])\d+)%(?:\d++\$|\(\w++\))?{PRINTF_CONVERSION}|%[1-9](?![.,]?\d)"
    r"|\{\{[^{}]*+\}\}|\{%[^{}]*%\}|[$#%]?\{[\w.$\[\]-]*+(?:[!:,][^{}]*+)?\}"
    rf"|(?<!{_NAME})\$[A-Za-z_][A-Za-z0-9_]*+|&(?:[A-Za-z]{{2,8}}|#\d{{1,7}}|#x[0-9A-Fa-f]{{1,6}});|\\[nrt]"
)

_URL_CHARACTER = rf"[{WORD_CHARACTER}[!-~]--[<>\"()\[\]]]"
_URL_TAIL = rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\)|\[\w*+\]|(?<=[/=#]){UNSPACED}++)*(?<![.,;:!?'`])"
_SEGMENT = rf"\.?[{_NAME}*](?:[{_NAME}.+~@*-]{{0,255}}[{_NAME}*])?"
_SUFFIXES = "com|org|net|edu|gov|io|txt|pdf|html?|xml|json|ya?ml|csv|docx?|xlsx?|png|jpe?g|zip|gz|exe|conf|log|py|js|sh"
_ADDRESS = (
    rf"(?:[A-Za-z][A-Za-z0-9+]{{1,15}}://|(?i:www\.|mailto:))(?=[\w/\[]){_URL_TAIL}"
    rf"|{_NAME}[{_NAME}.%+-]{{0,63}}+@[{_NAME}-]++(?:\.[{_NAME}-]++)+"
    rf"|(?:[A-Za-z]:|\\|\.\.?)\\{_SEGMENT}(?:\\{_SEGMENT})*+\\?|[A-Za-z]:(?=/\w)(?:/{_SEGMENT})++/?"
    rf"|(?<![{_NAME}/<])(?:~|\.\.?)?(?:/(?:\.\./)*+{_SEGMENT})++/?"
    rf"|(?:{_NAME}[{_NAME}.-]{{0,63}}+/){{1,16}}+[{_NAME}-]++(?:\.[A-Za-z][A-Za-z0-9]{{0,4}})++{_WORD_END}"
    rf"|{_NAME}[{_NAME}.-]{{0,63}}\.(?i:{_SUFFIXES})(?!\.?{_NAME})(?:/{_URL_TAIL})?"
    rf"|(?<![^\s(\[|'\"`‘“„«»])(?:--[A-Za-z][A-Za-z0-9-]*+|-[A-Za-z]){_WORD_END}"
)

UNAMBIGUOUS_UNIT = r"(?:[mkµμn]g|mcg|[kcµμ]m|[mdcµμ]l|[kmg]?hz|kwh?|[mµμ]mol|kcal|kj|mmhg|[kh]pa|°[cf])"
_ANY_UNIT = rf"(?:{UNAMBIGUOUS_UNIT}|[kmgt]i?b|[kmg]bit|mol|min|mm|nm|ms|iu|[gmlshw])"
_UNIT = rf"(?i:(?:{_ANY_UNIT}[²³]?(?:/{_ANY_UNIT}[²³]?)++|{_ANY_UNIT}[²³]|{UNAMBIGUOUS_UNIT}){_WORD_END})"


def build_span_pattern(group_with_spaces: bool) -> str:
    """A pattern for `regex.V1`, with a named group for each `SpanKind`.

    With `group_with_spaces`, a plain space separates thousands. Otherwise it does so only before a 0, as in `10 000`.
    """
    separator = rf"(?:[\u00a0\u202f\u2009{SPACE_SYMBOL}]| {'' if group_with_spaces else '(?=0)'})"
    digits = rf"(?:\d{{1,3}}(?:{separator}\d{{3}}(?!\d))++|\d++)"
    # Digits that start a word, as in `20th`, `10-year` and `3月`, are part of that word.
    word_suffix = rf"-?[[{WORD_CHARACTER}_]--[\p{{N}}\p{{Arabic}}]]|(?<!\d{{3}})月"
    number = (
        rf"(?:(?<![^\s(\[=])[-+−±])?(?:(?<![^\s(\[=+−-])\.(?=\d))?"
        rf"(?!\d++(?![eE][-+]?\d++{_WORD_END}|(?=\p{{L}}{{2}})(?i:{_ANY_UNIT}){_WORD_END})(?:{word_suffix}))"
        rf"{digits}(?:[.,٫٬'’:/⁄–-]{digits})*+(?:[eE][-+]?\d++)?[\p{{No}}⁺⁻]*+|\p{{No}}++"
    )
    groups = {"tag": _TAG, "placeholder": _PLACEHOLDER, "address": _ADDRESS, "unit": _UNIT, "number": number}
    return "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in groups.items())


class SpanKey(NamedTuple):
    """What a source token and a target token share if they are the same protected span."""

    kind: str
    text: str


@lru_cache(1 << 16)
def get_span_key(token: str) -> SpanKey | None:
    """The key of a token as the models read it, or None if it is no protected span.

    The key of a number has its digits alone, because separators and suffixes differ between languages: `2.5` and `2,5`
    have one key, and so have `20` and `20th`.
    """
    # Words and punctuation marks do not need the full pattern, which is slow to compile.
    if token.isalpha() or (len(token) == 1 and not token.isnumeric()):
        return SpanKey("unit", token.lower()) if re.fullmatch(UNAMBIGUOUS_UNIT, token, re.IGNORECASE) else None
    match = _compile_key_pattern().fullmatch(token)
    if not match or not match.lastgroup:
        return None
    if match.lastgroup in ("number", "numbered_word"):
        digits = (str(int(digit)) if digit.isdecimal() else digit for digit in token if digit.isnumeric())
        return SpanKey("number", "".join(digits))
    return SpanKey(match.lastgroup, token.lower())


@cache
def _compile_key_pattern() -> regex.Pattern[str]:
    numbered_word = rf"(?P<numbered_word>\d++[[\p{{L}}\p{{M}}-]--{UNSPACED}]++)"
    return regex.compile(f"{build_span_pattern(True)}|{numbered_word}", regex.V1 | regex.IGNORECASE)
