"""Splitting raw text into words, punctuation and protected spans, without changing any character."""

import re
from collections.abc import Iterator
from functools import cache
from typing import cast

lazy import regex
lazy from sacremoses.corpus import NonbreakingPrefixes

from ndam_lightning.text.numbers import get_number_symbols
from ndam_lightning.text.spans import (
    FIRST_UNSPACED_CHARACTER,
    SOUTHEAST_ASIAN,
    SPACE_SYMBOL,
    UNAMBIGUOUS_UNIT,
    WORD_CHARACTER,
    SpanKind,
    build_span_pattern,
)

APOSTROPHES = "'’´`‘"
ELIDING_LANGUAGES = frozenset({"fr", "it", "ca"})
"""An apostrophe ends a token in these (`l'` `eau`), starts one in English (`it` `'s`), and splits no other word."""
_PHRASE_SPACING_LANGUAGES = frozenset({"th", "lo", "km", "my"})
_LETTERS = "[A-Za-zÀ-ÖØ-öø-ɏΑ-Ρά-ώЀ-џء-ي]++"
# The first part of a hyphenated word must not be a unit, as in `km-long`.
_PUNCTUATED_WORD = re.compile(
    rf'(["(]*+)((?!(?i:{UNAMBIGUOUS_UNIT})-)[A-Za-zÄÖÜäöüß]++(?:-[A-Za-zÄÖÜäöüß]++)++|{_LETTERS})(\.?[,?!:;")]*+)'
)
_SPACED_DIGITS = re.compile(r"[0-9]\s[0-9]{3}")
_WHITE_SPACE = re.compile(r"\s+")
_DOTTED_ABBREVIATION = re.compile(r"[^\W\d]{1,2}(?:\.[^\W\d]{1,2})+")


class Splitter:
    """Follows Moses' conventions for words and punctuation. A chunk between spaces splits the same way in any context.

    Chinese and Japanese are split into characters, except runs of katakana. Thai, Lao, Khmer and Burmese are split
    into character clusters, and a space between two of these is a token, because it separates phrases.
    """

    def __init__(self, language: str, ignore_case: bool) -> None:
        """`language` is a primary language subtag. With `ignore_case`, `dr.` is an abbreviation as `Dr.` is."""
        self._fold = str.lower if ignore_case else str
        self._abbreviations = frozenset(self._fold(word.strip()) for word in NonbreakingPrefixes().words(language))
        self._has_space_tokens = language in _PHRASE_SPACING_LANGUAGES
        self._groups_with_spaces = get_number_symbols(language).group.isspace()
        self._pattern = _compile_token_pattern(language, self._groups_with_spaces)

    def find_segments(self, text: str) -> Iterator[tuple[int, int, SpanKind | None]]:
        """Yield the start, the stop and the span kind of each token of a line or a chunk."""
        for match in self._pattern.finditer(text):
            start, stop = match.span()
            if match.lastgroup != "period":
                yield start, stop, cast("SpanKind | None", match.lastgroup)
            elif self._is_abbreviation(text[start : stop - 1]):
                yield start, stop, None
            else:
                yield from ((start, stop - 1, None), (stop - 1, stop, None))

    def split_chunk(self, chunk: str) -> list[str]:
        """The tokens of a string without white space."""
        # Most chunks are a word with punctuation marks around it, and do not need the slow token pattern.
        if chunk.isalpha() and (chunk.isascii() or max(chunk) < FIRST_UNSPACED_CHARACTER):
            return [chunk]
        if match := _PUNCTUATED_WORD.fullmatch(chunk):
            opening_marks, word, closing_marks = match.groups()
            if self._fold(word) not in self._abbreviations:
                return [*opening_marks, word, *closing_marks]
        return [chunk[start:stop] for start, stop, _ in self.find_segments(chunk)]

    def join_spans(self, line: str) -> str:
        """Replace the white space inside tokens, so that the line can be split into chunks at the rest."""
        # These substring tests are several times faster than `_SPACED_DIGITS`.
        may_group = self._groups_with_spaces or " 0" in line or not line.isprintable()
        if "<" in line or "{" in line or self._has_space_tokens or (may_group and _SPACED_DIGITS.search(line)):
            return self._pattern.sub(lambda match: replace_white_space(match[0]), line)
        return line

    def _is_abbreviation(self, word: str) -> bool:
        return self._fold(word) in self._abbreviations or _DOTTED_ABBREVIATION.fullmatch(word) is not None


def replace_white_space(token: str) -> str:
    """`token` with `SPACE_SYMBOL` for each run of white space."""
    return _WHITE_SPACE.sub(SPACE_SYMBOL, token)


get_splitter = cache(Splitter)


@cache
def _compile_token_pattern(language: str, groups_with_spaces: bool) -> regex.Pattern[str]:
    # Korean has spaces between words, and a word may mix Han characters with Hangul.
    character = rf"[{WORD_CHARACTER}\p{{Han}}]" if language == "ko" else WORD_CHARACTER
    invisible, apostrophe = r"[\p{Cf}\x00-\x08\x0e-\x1b\x7f]", f"[{APOSTROPHES}]"
    hyphen = r"(?<!\p{Arabic}\p{M}*)[-‐‑](?!\p{Arabic})"
    joiners = [hyphen, "[._·‧־״՚՛՜՞]", r'(?<=\p{Hebrew}\p{M}*)"(?=\p{Hebrew})']
    if language in ("fi", "sv"):
        joiners.append(r":(?=\p{Ll})")
    if language != "en" and language not in ELIDING_LANGUAGES:
        joiners.append(apostrophe)
    # An Arabic proclitic has no space after it, and must not absorb the first digits of a number with separators.
    run = rf"(?:(?!(?<=\p{{scx=Arabic}})(?<!\d)\d++[.,٫٬:/]\d){character}|{invisible}|׳)*+"
    word = rf"{character}{run}(?:(?:{'|'.join(joiners)}|_++){character}{run})*+"
    start = rf"(?:(?<={character}){apostrophe}(?=\p{{L}}))?" if language == "en" else ""
    elision = rf"{apostrophe}(?=\p{{L}})|" if language in ELIDING_LANGUAGES else ""
    southeast_asian = rf"[[{SOUTHEAST_ASIAN}]--\p{{Nd}}]"
    alternatives = [
        build_span_pattern(groups_with_spaces),
        r"\d{1,2}月",  # the name of a month
        rf"{start}{word}(?:{elision}{hyphen}(?=[\s,]|$)|(?P<period>\.)(?!\.))?",
        r"\p{Katakana}[\p{Katakana}ーｰﾞﾟ\p{M}]*+",
        rf"[เ-ไເ-ໄ]?(?=\p{{L}}){southeast_asian}(?:[\u17d2\u1039]\p{{L}}|[\p{{M}}ะาำๅະາຳ])*+",
        SPACE_SYMBOL,
        r"\.{2,}|-{2,}|(?![\s\x1c-\x1f])\X(?<!\s)",
    ]
    if language in _PHRASE_SPACING_LANGUAGES:
        alternatives.append(rf"(?<={southeast_asian})\s++(?={southeast_asian})")
    return regex.compile("|".join(alternatives), regex.V1)
