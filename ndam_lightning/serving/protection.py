"""Keeping protected spans through a subword model: placeholders before the search, and checks and repair after it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from ndam_lightning.text.masking import MaskedSentence, mask_lines
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.placement import is_sequential
from ndam_lightning.text.recasing import Recaser
from ndam_lightning.text.restoration import Restorer
from ndam_lightning.text.spans import get_span_key
from ndam_lightning.text.style import TargetStyle
from ndam_lightning.text.tokenizer import Token, Tokenizer
from ndam_lightning.text.typography import learn_typography

_PLACEHOLDER_LETTERS = "XYZQWVKJ"
_OPENING_MARKS = frozenset("([\"'“„«‘")
_SECTION_NUMBER = re.compile(r"\d+\.\d{1,2}")
_TAG_NAME = re.compile(r"</?([\w:.-]*)")


def create_tokenizers(source_language: str, target_language: str) -> TokenizerPair:
    """Return tokenizers that find words and spans and change no character."""
    return TokenizerPair(*(Tokenizer(code, "keep", normalize=False) for code in (source_language, target_language)))


class SourceSpans:
    """The protected spans of a source text, against which any translation of it can be checked."""

    def __init__(self, text: str, tokenizers: TokenizerPair) -> None:
        self.text = text
        self.tokenizers = tokenizers
        self.tokens = _analyze_source(text, tokenizers.source)

    @cached_property
    def forms(self) -> list[str]:
        """Each token as a translation would copy it: a number has the target language's separators."""
        if not any(token.kind == "number" for token in self.tokens):
            return [token.surface for token in self.tokens]
        sentence = MaskedSentence(self.tokens, [])
        forms, anchors = self._create_restorer("").restore_tokens(sentence, sentence.words, range(len(self.tokens)))
        return [
            form if self.tokens[index].kind else self.tokens[index].surface
            for index, form in sorted(zip(anchors, forms, strict=True))
        ]

    def copy_source(self) -> str:
        """Return the source with its numbers localized."""
        return join_tokens(self.tokens, self.forms)

    def check_translation(self, translation: str) -> str | None:
        """Return `translation` with its numbers written as the source implies, or None if a span is wrong.

        Each span must occur as often as in the source, tags must be nested as they are there, and `%s` and `{}` must
        be in their order.
        """
        tokens = self.tokenizers.target.analyze(translation)
        if _describe_markup(tokens) != self._markup:
            return None
        if any(len(pattern.findall(translation)) != count for pattern, count in self._span_counts.items()):
            return None
        addresses = [token.surface for token in self.tokens if token.kind == "address"]
        for token in tokens:
            # A compound such as `/etc/passwd-Datei` is one token.
            is_new_address = token.kind == "address" and token.surface not in self.text
            if is_new_address and not any(address in token.surface for address in addresses):
                return None
        return self._rewrite_numbers(translation, tokens)

    def repair_translation(self, translation: str) -> str:
        """Insert the spans that `translation` lacks, remove spurious ones, and put tags in their source order."""
        words = [token.text for token in self.tokenizers.target.analyze(translation)]
        return self._create_restorer(translation).restore_text(MaskedSentence(self.tokens, []), words)

    @cached_property
    def _markup(self) -> _Markup:
        return _describe_markup(self.tokens)

    @cached_property
    def _span_counts(self) -> dict[re.Pattern[str], int]:
        """A pattern for each address and unit, which also matches inside a compound, and its count in the source."""
        patterns = set()
        for index, token in enumerate(self.tokens):
            if token.kind in ("address", "unit"):
                is_quantity = token.kind == "unit" and index > 0 and self.tokens[index - 1].kind == "number"
                start = r"(?<=\d)[\s-]?" if is_quantity else "(?<![A-Za-z])"
                patterns.add(re.compile(rf"{start}{re.escape(token.surface)}(?![A-Za-z0-9])"))
        return {pattern: len(pattern.findall(self.text)) for pattern in patterns}

    def _rewrite_numbers(self, translation: str, tokens: Sequence[Token]) -> str | None:
        forms_by_digits: dict[str, list[str]] = {}
        surfaces = [token.surface for token in tokens]
        for index, token in enumerate(self.tokens):
            if token.kind == "number":
                # The model's context tells a section number, as in `see 5.2`, from a quantity.
                is_quantity = any(
                    other.kind == "unit" or other.text == "%" for other in self.tokens[index + 1 : index + 2]
                )
                is_copied = not is_quantity and _SECTION_NUMBER.fullmatch(token.text) and token.surface in surfaces
                form = token.surface if is_copied else self.forms[index]
                forms_by_digits.setdefault(_get_digits(token.text), []).append(form)
        if not forms_by_digits:
            return translation
        counts, source_counts = _count_numbers(tokens), _count_numbers(self.tokens)
        if any(counts[digits] != source_counts[digits] for digits in forms_by_digits):
            return None
        # Numbers with the same digits, such as `2.5` and `25`, are matched by form first and then by order.
        unmatched_indices = []
        for index, token in enumerate(tokens):
            if token.kind == "number" and token.surface in (forms := forms_by_digits.get(_get_digits(token.text), [])):
                forms.remove(token.surface)
            elif token.kind == "number":
                unmatched_indices.append(index)
        for index in unmatched_indices:
            if forms := forms_by_digits.get(_get_digits(tokens[index].text), []):
                surfaces[index] = forms.pop(0)
        return join_tokens(tokens, surfaces)

    def _create_restorer(self, translation: str) -> Restorer:
        typography = learn_typography([[translation]], self.tokenizers.target.primary_language)
        return Restorer(self.tokenizers, TargetStyle(Recaser({}, {}, {}), typography))


class _Replacement(NamedTuple):
    text: str
    joins_previous: bool
    joins_next: bool
    """Whether a space was inserted on that side of the placeholder, which the translation must not keep."""


class MaskedText:
    """A source text in which each run of masked tokens is a placeholder such as `X1`, which models tend to copy."""

    def __init__(self, spans: SourceSpans, is_masked: Callable[[Token], bool]) -> None:
        letter = next((letter for letter in _PLACEHOLDER_LETTERS if not re.search(rf"{letter}\d", spans.text)), "XQ")
        self._pattern = re.compile(rf"(\s*)({letter}\d+)(-?\s*)")
        self._replacements: dict[str, _Replacement] = {}
        self.has_words = False
        """Whether there is anything to translate."""
        tokens, parts = spans.tokens, []
        for indices, is_placeholder in _group_tokens(tokens, is_masked):
            first = tokens[indices[0]]
            if not is_placeholder:
                self.has_words |= not first.kind and any(map(str.isalpha, first.surface))
                parts += [first.space_before, first.surface]
                continue
            previous = tokens[indices[0] - 1].surface if indices[0] and not first.space_before else ""
            following = tokens[indices[-1] + 1] if indices[-1] + 1 < len(tokens) else None
            joins_previous = bool(previous) and previous not in _OPENING_MARKS
            joins_next = following is not None and not following.space_before and following.surface[0].isalnum()
            name = f"{letter}{len(self._replacements) + 1}"
            text = "".join(spans.forms[index] for index in indices)
            self._replacements[name] = _Replacement(text, joins_previous, joins_next)
            parts += [" " if joins_previous else first.space_before, name, " " if joins_next else ""]
        self.text = "".join(parts)

    def has_all_placeholders(self, translation: str) -> bool:
        """Return whether `translation` has each placeholder once, and no other."""
        return not self._replacements or sorted(name for _, name, _ in self._pattern.findall(translation)) == sorted(
            self._replacements
        )

    def mask_translation(self, translation: str) -> str:
        """Return `translation` as the model would write it, with placeholders."""
        names_by_text: dict[str, list[str]] = {}
        for name, replacement in self._replacements.items():
            names_by_text.setdefault(replacement.text, []).append(name)

        def replace_text(match: re.Match[str]) -> str:
            if not names_by_text[match[0]]:
                return match[0]
            name = names_by_text[match[0]].pop(0)
            _, joins_previous, joins_next = self._replacements[name]
            return (" " if joins_previous else "") + name + (" " if joins_next else "")

        pattern = "|".join(map(re.escape, sorted(names_by_text, key=len, reverse=True)))
        return re.sub(pattern, replace_text, translation) if pattern else translation

    def unmask(self, translation: str) -> str:
        """Replace the placeholders in `translation`. A repeated or unknown one is removed."""
        remaining = dict(self._replacements)

        def replace_placeholder(match: re.Match[str]) -> str:
            before, name, after = match.groups()
            if (replacement := remaining.pop(name, None)) is None:
                return after if before else ""
            return (
                ("" if replacement.joins_previous else before)
                + replacement.text
                + ("" if replacement.joins_next else after)
            )

        return self._pattern.sub(replace_placeholder, translation).strip() if remaining else translation


def _analyze_source(text: str, tokenizer: Tokenizer) -> list[Token]:
    """Return the tokens of `mask_lines`, which marks more spans than `analyze` does, but with every tag as a token."""
    tokens: list[Token] = []
    for is_tag, group in groupby(tokenizer.analyze(text), lambda token: token.kind == "tag"):
        run = list(group)
        tokens += (
            run if is_tag else mask_lines([join_tokens(run, [token.surface for token in run])], tokenizer)[0].tokens
        )
    return tokens


def _group_tokens(tokens: Sequence[Token], is_masked: Callable[[Token], bool]) -> list[tuple[list[int], bool]]:
    """Return each group's indices and whether it is masked. Only masked tokens without spaces share a group."""
    groups: list[tuple[list[int], bool]] = []
    for index, token in enumerate(tokens):
        is_placeholder = is_masked(token)
        if is_placeholder and groups and groups[-1][1] and not token.space_before:
            groups[-1][0].append(index)
        else:
            groups.append(([index], is_placeholder))
    return groups


class _Markup(NamedTuple):
    """What a translation must share with its source, apart from numbers, units and addresses."""

    tag_contexts: Counter[int]
    """A hash of each tag with the tags that are open and the number of unmatched closing tags before it."""
    placeholders: Counter[str]
    sequential_placeholders: list[str]


def _describe_markup(tokens: Sequence[Token]) -> _Markup:
    contexts: Counter[int] = Counter()
    open_tags, unmatched_count = [("", 0)], 0
    for tag in (token.surface for token in tokens if token.kind == "tag"):
        parent_name, parent_context = open_tags[-1]
        name, context = _TAG_NAME.findall(tag)[0].lower(), hash((tag, parent_context, unmatched_count))
        contexts[context] += 1
        if tag.startswith("</") and name == parent_name:
            open_tags.pop()
        elif tag.startswith("</"):
            unmatched_count += 1
        elif name and not tag.endswith("/>"):
            open_tags.append((name, context))
    placeholders = [token for token in tokens if token.kind == "placeholder"]
    return _Markup(
        contexts,
        Counter(token.surface for token in placeholders),
        [token.surface for token in placeholders if is_sequential(token)],
    )


def _get_digits(word: str) -> str:
    key = get_span_key(word)
    return key.text if key and key.kind == "number" else ""


def _count_numbers(tokens: Sequence[Token]) -> Counter[str]:
    """Count numbers by their digits, including those inside compounds such as `Typ-2-Diabetes`."""
    words = (word for token in tokens for word in ([token.text] if token.kind else token.text.split("-")))
    return Counter(map(_get_digits, filter(None, words)))


def join_tokens(tokens: Sequence[Token], surfaces: Sequence[str]) -> str:
    """Return the text of `tokens`, with their spacing but with `surfaces` in place of their own."""
    return "".join(token.space_before + surface for token, surface in zip(tokens, surfaces, strict=True))
