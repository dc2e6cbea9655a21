"""Preparing a source line for any translator: its tokens, its protected spans and the tags that enclose words."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ndam_lightning.text.lines import Lines
from ndam_lightning.text.spans import UNITS_AFTER_NUMBER
from ndam_lightning.text.tokenizer import Token, Tokenizer, check_token_counts

_TAG_NAME = re.compile(r"<(/?)([\w:.-]+)")
_UNIFORM_CASE_NAME = re.compile(r"[a-z][a-z0-9_.-]+|[A-Z]{2,}")


class Element(NamedTuple):
    """A pair of tags around the tokens `start:stop`."""

    opening_tag: str
    closing_tag: str
    start: int
    stop: int
    parent: int
    """The index of the innermost enclosing element, or -1."""


class MaskedSentence(NamedTuple):
    """A source line without its paired tags. Every other protected span is one token."""

    tokens: list[Token]
    elements: list[Element]
    """In the order of their opening tags."""

    @property
    def words(self) -> list[str]:
        """The translator's input."""
        return [token.text for token in self.tokens]

    @property
    def has_spans(self) -> bool:
        return bool(self.elements) or any(token.kind for token in self.tokens)


def mask_lines(lines: Lines | Sequence[str], tokenizer: Tokenizer) -> list[MaskedSentence]:
    """Tokenize `lines` for translation. Unless `tokenizer.protects_spans`, no token is marked as a span.

    Raises:
        InputError: If a line has too many tokens.
    """
    lines = lines if isinstance(lines, Lines) else Lines(lines)
    if not tokenizer.protects_spans:
        sentences = tokenizer.encode(lines).to_token_lists()
        return [MaskedSentence([Token(word, word, None, " ") for word in words], []) for words in sentences]
    analyses = list(map(tokenizer.analyze, lines.text))
    check_token_counts(lines, list(map(len, analyses)))
    # French has a space before a colon, so `:ne` is more likely a typing error there than a placeholder.
    name_prefixes = (".",) if tokenizer.primary_language == "fr" else (".", ":")
    return [_extract_elements(tokens, name_prefixes) for tokens in analyses]


def _extract_elements(tokens: Sequence[Token], name_prefixes: Sequence[str]) -> MaskedSentence:
    closing_indices = _pair_tags(tokens)
    words: list[Token] = []
    elements: list[Element] = []
    open_elements: list[tuple[int, int]] = []  # the indices of the element and of its closing tag
    index, space = 0, ""
    while index < len(tokens):
        token, closing_index = tokens[index], closing_indices.get(index)
        space += token.space_before
        if open_elements and open_elements[-1][1] == index:
            element_index, _ = open_elements.pop()
            elements[element_index] = elements[element_index]._replace(stop=len(words))
        elif closing_index is not None and closing_index > index + 1:
            parent = open_elements[-1][0] if open_elements else -1
            open_elements.append((len(elements), closing_index))
            elements.append(Element(token.surface, tokens[closing_index].surface, len(words), len(words), parent))
        else:
            if closing_index is not None:
                # An empty element is one token, so that nothing comes between its tags.
                index, closing_tag = closing_index, tokens[closing_index]
                token = token._replace(surface=token.surface + closing_tag.space_before + closing_tag.surface)
            elif token.surface in name_prefixes and _starts_prefixed_name(tokens, index):
                index += 1
                name = tokens[index]
                token = Token(token.text + name.text, token.surface + name.surface, "address", space)
            elif token.surface in UNITS_AFTER_NUMBER and words and words[-1].kind == "number":
                token = token._replace(kind="unit")
            words.append(token._replace(space_before=space))
            space = ""
        index += 1
    return MaskedSentence(words, elements)


def _starts_prefixed_name(tokens: Sequence[Token], index: int) -> bool:
    """Whether the token at `index` and the next one form a name such as `.NET`, `.gitignore` or `:user`."""
    if index + 1 == len(tokens) or tokens[index + 1].space_before:
        return False
    is_word_start = not index or bool(tokens[index].space_before) or tokens[index - 1].surface in ("(", "*")
    return is_word_start and _UNIFORM_CASE_NAME.fullmatch(tokens[index + 1].surface) is not None


def _pair_tags(tokens: Sequence[Token]) -> dict[int, int]:
    """Map the index of each opening tag to that of its closing tag. No two pairs cross."""
    closing_indices = {}
    open_tags: list[tuple[str, int]] = []
    open_counts: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.kind != "tag" or token.surface.endswith("/>") or not (match := _TAG_NAME.match(token.surface)):
            continue
        name = match[2].lower()
        if not match[1]:
            open_tags.append((name, index))
            open_counts[name] += 1
            continue
        while open_counts[name]:
            open_name, opening_index = open_tags.pop()
            open_counts[open_name] -= 1
            if open_name == name:
                closing_indices[opening_index] = index
                break
    return closing_indices
