"""Splitting a line into the segments that a sentence-level model translates."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ndam_lightning.text.masking import mask_lines
from ndam_lightning.text.tokenizer import Token, Tokenizer

_SENTENCE_ENDS = frozenset(".?!؟।")
_UNSPACED_SENTENCE_ENDS = frozenset("。？！")
_CLOSING_MARKS = frozenset("\"'”’“»)]」』）")
_OPENING_MARKS = frozenset('"“„«¿¡')
_CLAUSE_ENDS = frozenset(",;:，；：、،؛")


class Segment(NamedTuple):
    """Text to translate, between two strings of white space and tags that are copied."""

    prefix: str
    text: str
    suffix: str


def split_sentences(line: str, tokenizer: Tokenizer) -> list[str]:
    """Split `line` after each sentence. Models that were trained on single sentences often drop a second one."""
    tokens = tokenizer.analyze(line)
    starts = _find_token_starts(line, tokens)
    boundaries = [starts[index] for index in _find_sentence_starts(tokens)]
    return [line[start:stop] for start, stop in pairwise([0, *boundaries, len(line)])]


def split_in_half(text: str, tokenizer: Tokenizer) -> list[str]:
    """Split `text` near its middle: after a clause if possible, or else at a space. One token is not split."""
    tokens = tokenizer.analyze(text)

    def rank_boundary(index: int) -> tuple[bool, bool, int]:
        distance = abs(2 * index - len(tokens))
        is_central = distance <= len(tokens) // 2
        is_word_start = bool(tokens[index].space_before) and tokens[index - 1].kind != "number"
        return is_central and tokens[index - 1].surface in _CLAUSE_ENDS, is_central and is_word_start, -distance

    if len(tokens) < 2:
        return [text]
    boundary = _find_token_starts(text, tokens)[max(range(1, len(tokens)), key=rank_boundary)]
    return [text[:boundary], text[boundary:]]


def create_segment(text: str, tokenizer: Tokenizer) -> Segment:
    """Separate the white space and the tags at the ends of `text` whose positions do not depend on word order."""
    inner = text.strip()
    if "<" in inner:
        (masked,) = mask_lines([inner], tokenizer)
        for token in masked.tokens:
            if token.kind != "tag" or not inner.startswith(token.surface):
                break
            inner = inner.removeprefix(token.surface).lstrip()
        start = len(text.rstrip()) - len(inner)
        for token in reversed(masked.tokens):
            if token.kind != "tag" or not inner.endswith(token.surface):
                break
            inner = inner.removesuffix(token.surface).rstrip()
        word_indices = [index for index, token in enumerate(masked.tokens) if token.kind != "tag"] or [0]
        for element in masked.elements:
            encloses_all_words = element.start <= word_indices[0] and word_indices[-1] < element.stop
            if not (
                encloses_all_words and inner.startswith(element.opening_tag) and inner.endswith(element.closing_tag)
            ):
                break
            remainder = inner.removeprefix(element.opening_tag).lstrip()
            start += len(inner) - len(remainder)
            inner = remainder.removesuffix(element.closing_tag).rstrip()
    else:
        start = len(text) - len(text.lstrip())
    return Segment(text[:start], inner, text[start + len(inner) :])


def _find_token_starts(text: str, tokens: Sequence[Token]) -> list[int]:
    starts, position = [], 0
    for token in tokens:
        position = text.index(token.surface, position)
        starts.append(position)
        position += len(token.surface)
    return starts


def _find_sentence_starts(tokens: Sequence[Token]) -> Iterator[int]:
    start, end_mark = 0, ""
    for index, (previous, token) in enumerate(pairwise(tokens), 1):
        if previous.surface in _SENTENCE_ENDS | _UNSPACED_SENTENCE_ENDS and index > 1:
            # A period after a short number may mark an ordinal.
            word = tokens[index - 2].surface
            is_ordinal = previous.surface == "." and word.isdecimal() and len(word) <= 2
            end_mark = "" if is_ordinal else previous.surface
        elif not _is_closing(previous):
            end_mark = ""
        is_separated = token.space_before or end_mark in _UNSPACED_SENTENCE_ENDS or previous.kind == token.kind == "tag"
        can_start = token.kind == "tag" or token.surface[0].isalpha() or token.surface in _OPENING_MARKS
        # In text with capitals, a lower-case word follows an abbreviation or a quotation.
        is_continuation = token.surface[0].islower() and not tokens[start].surface[0].islower()
        if end_mark and is_separated and can_start and not is_continuation and not _is_closing(token):
            start = index
            yield index


def _is_closing(token: Token) -> bool:
    return token.surface.startswith("</") or (token.surface in _CLOSING_MARKS and not token.space_before)
