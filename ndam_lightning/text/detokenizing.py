"""Joining the words of a translation, with a corpus's quotation marks and spacing."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

lazy import regex

from ndam_lightning.text.placement import OutputToken
from ndam_lightning.text.spans import FIRST_UNSPACED_CHARACTER, SOUTHEAST_ASIAN, SPACE_SYMBOL, UNSPACED
from ndam_lightning.text.splitting import ELIDING_LANGUAGES
from ndam_lightning.text.tokenizer import Token
from ndam_lightning.text.typography import DOUBLE_QUOTES, Typography

_SINGLE_QUOTES = frozenset("'‘’‚")
_CLOSING_MARKS = frozenset(",.?!:;%…،؛؟٪۔।॥։።፣")
_SYMBOLS = frozenset("/\\-_&+=*#@|<>~^°×")


class _Word(NamedTuple):
    """A word as it is written, and whether it forbids a space on its left and on its right."""

    text: str
    joins_left: bool = False
    joins_right: bool = False


def detokenize(
    forms: Sequence[str], output: Sequence[OutputToken], source: Sequence[Token], typography: Typography, language: str
) -> list[tuple[str, str]]:
    """For each token of `output`, the white space before it and its text.

    Args:
        forms: The surface form of each token of `output`.
        output: The translation.
        source: The tokens that `output` is anchored to. Copied symbols and spans keep the spacing that they have there.
        typography: The target corpus's conventions.
        language: The target's primary language subtag.
    """
    words = _write_words(forms, output, source, typography, language)
    pieces = [("", word.text) for word in words[:1]]
    for index in range(1, len(words)):
        previous, word = words[index - 1], words[index]
        if _are_joined_in_source(output[index - 1], output[index], source, typography):
            space = ""
        elif word.text in typography.spaces_before and not previous.joins_right and previous.text not in ("?", "!"):
            space = typography.spaces_before[word.text]
        elif previous.joins_right or word.joins_left:
            space = ""
        else:
            space = _choose_space(previous.text[-1], word.text[0], typography, language)
            follows_address = output[index - 1].is_span and source[output[index - 1].anchor].kind == "address"
            if follows_address and word.text[0].isalnum():
                # A URL or a path would otherwise absorb the next word.
                space = space or " "
        pieces.append((space, word.text))
    return pieces


def _write_words(
    forms: Sequence[str], output: Sequence[OutputToken], source: Sequence[Token], typography: Typography, language: str
) -> list[_Word]:
    words, in_single_quotes = [], False
    in_double_quotes = _starts_inside_quotation(source)
    for index, (form, token) in enumerate(zip(forms, output, strict=True)):
        previous, following = forms[index - 1] if index else "", forms[index + 1] if index + 1 < len(forms) else ""
        is_copy = token.text == source[token.anchor].text
        if token.is_span:
            word = _Word(form)
        elif form in ("'", '"', "`", "’") and source[token.anchor].surface == "`":
            word = _Word("`", _is_joined(source, token.anchor), _is_joined(source, token.anchor + 1))
        elif is_copy and _is_prime(source, token.anchor) and not (in_double_quotes or in_single_quotes):
            word = _Word(token.text, joins_left=True)
        elif len(form) == 1 and form in DOUBLE_QUOTES:
            in_double_quotes = not previous or (not in_double_quotes and following not in ("", ".", ","))
            mark = typography.opening_quote if in_double_quotes else typography.closing_quote
            word = _Word(mark, not in_double_quotes, in_double_quotes)
        elif form in _SINGLE_QUOTES:
            is_possessive = not in_single_quotes and (not following or (language == "en" and previous.endswith("s")))
            in_single_quotes = not in_single_quotes and not is_possessive
            mark = typography.apostrophe if is_possessive else typography.single_quotes[not in_single_quotes]
            word = _Word(mark, not in_single_quotes, in_single_quotes)
        elif form == SPACE_SYMBOL:
            word = _Word(" " if previous and following else "", True, True)
        elif token.text in _SYMBOLS:
            word = _write_symbol(form, token, source)
        elif unicodedata.category(form[0]) == "Sc":
            word = _Word(form, False, following[:1].isdigit() and not previous[-1:].isdigit())
        else:
            word = _write_plain_word(form.replace("’", "'"), typography.apostrophe, language)
        words.append(word)
    return words


def _write_plain_word(form: str, apostrophe: str, language: str) -> _Word:
    category = unicodedata.category(form[0])
    is_wide_mark = category[0] == "P" and unicodedata.east_asian_width(form[0]) in "WF"
    joins_left = form[0] in _CLOSING_MARKS or category == "Pe" or (language == "en" and form[0] == "'")
    joins_right = category == "Ps" or form in ("¿", "¡") or (language in ELIDING_LANGUAGES and form[-1] == "'")
    return _Word(form.replace("'", apostrophe), joins_left or is_wide_mark, joins_right or is_wide_mark)


def _write_symbol(form: str, token: OutputToken, source: Sequence[Token]) -> _Word:
    index = token.anchor
    if source[index].surface != token.text:
        return _Word(form, form == "/", form == "/")
    joins_left, joins_right = _is_joined(source, index), _is_joined(source, index + 1)
    return _Word(token.text if joins_left or joins_right else form, joins_left, joins_right)


def _starts_inside_quotation(source: Sequence[Token]) -> bool:
    indices = [index for index, token in enumerate(source) if token.text in tuple(DOUBLE_QUOTES)]
    if len(indices) % 2 == 0 or _is_prime(source, indices[0]):
        return False
    return _is_joined(source, indices[0]) and source[indices[0] - 1].text not in ":(["


def _is_prime(source: Sequence[Token], index: int) -> bool:
    """Whether the token at `index` is a straight quote directly after a number, as for inches and feet."""
    return source[index].surface in ("'", '"') and _is_joined(source, index) and source[index - 1].kind == "number"


def _is_joined(source: Sequence[Token], index: int) -> bool:
    """Whether the token at `index` follows the previous one without a space, in a script that has spaces."""
    if not 0 < index < len(source) or source[index].space_before:
        return False
    return not (_get_script_kind(source[index - 1].surface[-1]) or _get_script_kind(source[index].surface[0]))


def _are_joined_in_source(
    previous: OutputToken, token: OutputToken, source: Sequence[Token], typography: Typography
) -> bool:
    """Whether both are copies of source tokens that have no space between them, as in `%s:%d` or `5mg`."""
    if token.anchor != previous.anchor + 1 or not _is_joined(source, token.anchor):
        return False
    if not all(copy.is_span or copy.text == source[copy.anchor].text for copy in (previous, token)):
        return False
    if token.text in typography.spaces_before:
        return _is_joined(source, token.anchor + 1) and source[token.anchor + 1].text[0] not in ".,)\"'"
    return True


def _choose_space(left: str, right: str, typography: Typography, language: str) -> str:
    kinds = {_get_script_kind(left), _get_script_kind(right)}
    if language == "ko" or kinds == {None}:
        return " "
    if None not in kinds:
        return ""
    return " " if "southeast_asian" in kinds else typography.space_at_script_change


@cache
def _get_script_kind(character: str) -> str | None:
    """`southeast_asian` or `east_asian` for a script without spaces between words, and otherwise None."""
    if character < FIRST_UNSPACED_CHARACTER:
        return None
    pattern = rf"(?V1)(?P<southeast_asian>[{SOUTHEAST_ASIAN}])|(?P<east_asian>[{UNSPACED}\u3000-\u303f\uff01-\uff20])"
    match = regex.match(pattern, character)
    return match.lastgroup if match else None
