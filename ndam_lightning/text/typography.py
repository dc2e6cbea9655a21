"""A corpus's quotation marks, apostrophe and spacing around punctuation."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
lazy from statistics import mode

DOUBLE_QUOTES = '"“”„«»'
_MAX_LINES = 50_000
_QUOTATION = re.compile(rf"([{DOUBLE_QUOTES}][^\S\n]?)[^{DOUBLE_QUOTES}\n]*?\S([^\S\n]?[{DOUBLE_QUOTES}])")
_APOSTROPHE = re.compile(r"(['’])(?<=[^\W\d].)(?=[^\W\d])")
_SPACED_MARKS = ":;!?%"
_HAN_AND_KANA = "[\u3041-\u30ff\u4e00-\u9fff]"
_SPACE_AT_SCRIPT_CHANGE = re.compile(rf"(?<={_HAN_AND_KANA})( ?)[A-Za-z0-9]")


@dataclass(frozen=True)
class Typography:
    opening_quote: str
    closing_quote: str
    """Each includes the space, if any, between the mark and the quotation."""
    apostrophe: str
    spaces_before: Mapping[str, str]
    """The white space before each of `:;!?%`."""
    space_at_script_change: str
    """Between a Chinese or Japanese character and a Latin letter or a digit."""

    @property
    def single_quotes(self) -> str:
        """The opening and the closing mark."""
        if self.apostrophe == "'":
            return "''"
        return "‚‘" if self.opening_quote.startswith("„") else "‘’"


def learn_typography(corpora: Sequence[Sequence[str]], language: str) -> Typography:
    """Take each convention from the first of `corpora`, lists of raw lines, that has an instance of it."""
    texts = ["\n".join(lines[:_MAX_LINES]) for lines in corpora]

    def find_most_common[T: Hashable](pattern: re.Pattern[str], default: T) -> T:
        return mode(next(filter(None, map(pattern.findall, texts)), [default]))

    opening_quote, closing_quote = find_most_common(_QUOTATION, ('"', '"'))
    spaces_before = {}
    for mark in _SPACED_MARKS:
        # The lookbehind keeps the white space out of the match, so that the search can skip to each mark.
        pattern = re.compile(rf"{re.escape(mark)}(?<=(.).)(?=[\s.,]|$)")
        previous_characters = next(filter(None, map(pattern.findall, texts)), ["\u00a0" if language == "fr" else ""])
        spaces_before[mark] = mode(character if character.isspace() else "" for character in previous_characters)
    apostrophe = find_most_common(_APOSTROPHE, "'" if opening_quote.startswith('"') else "’")
    space_at_script_change = find_most_common(_SPACE_AT_SCRIPT_CHANGE, "")
    return Typography(opening_quote, closing_quote, apostrophe, spaces_before, space_at_script_change)
