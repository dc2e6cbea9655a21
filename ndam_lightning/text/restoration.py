"""Converting any translator's output tokens to finished text. `masking.mask_lines` prepares its input."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

lazy from babel.numbers import is_currency

from ndam_lightning.text.detokenizing import detokenize
from ndam_lightning.text.languages import get_stop_words
from ndam_lightning.text.masking import MaskedSentence
from ndam_lightning.text.numbers import convert_digits, localize_number
from ndam_lightning.text.output_casing import choose_forms
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.placement import OutputToken, estimate_anchors, place_spans, place_tags
from ndam_lightning.text.style import TargetStyle
from ndam_lightning.text.tokenizer import Token

_NUMBERED_WORD = re.compile(r"\d+-?[^\W\d]\D*")
_IDENTIFIER = re.compile(r"\d+\.\d{1,2}")
# Only a source language whose decimal separator is a period needs words in these patterns.
_QUANTITY_WORD = re.compile(
    r"%|percent|times|thousand|(?:m|b|tr)illion|total|m(?:ax|in)imum|ph|bmi|gpa|[万萬亿億倍만억배]|مليون|مليار"
)
_IDENTIFIER_LABEL = re.compile(
    r"(?:\b(?:(?:version|section|chapter|article|paragraph|clause|figure|table|step|rule)s?|release|(?:fig|sec|ver|eq)\."
    r"|versión|sección|capítulo|artículo|figura|tabla|abschnitt|kapitel|abbildung|버전|그림|표|संस्करण|धारा|גרסה|סעיף"
    r"|(?:ال)?(?:[اإ]صدار|قسم|فصل|مادة|فقرة|شكل|جدول))|[§第图圖図表]|版本|バージョン|เวอร์ชัน)$"
)
_LABEL_TOKEN_COUNT = 6
_LIST_SEPARATOR = re.compile(r"[,、和或とyo]|and|or|to|through|und|و\+?|او")


@dataclass(frozen=True)
class Restorer:
    """Restores protected spans, tags, case and typography, whatever the translator did with the spans' tokens."""

    tokenizers: TokenizerPair
    style: TargetStyle

    def restore_text(self, source: MaskedSentence, words: Sequence[str], anchors: Sequence[int] | None = None) -> str:
        """Write a translation as text that has each protected span of `source` once, and well-formed tags.

        Args:
            source: What `mask_lines` gave for the line.
            words: The translation, in the target tokenizer's tokens.
            anchors: For each of `words`, the index of the source token that it translates. Without them, a tag is
                positioned by the copied words and by relative position.
        """
        output = self._place_spans(source, words, anchors)
        if not output:
            return ""
        forms = choose_forms(output, source.tokens, self.style.recaser, self.tokenizers)
        forms = self._write_spans(source.tokens, output, forms)
        language = self.tokenizers.target.primary_language
        pieces = detokenize(forms, output, source.tokens, self.style.typography, language)
        rows = zip(pieces, *place_tags(source, output), strict=True)
        return "".join("".join([space, *before, text, *after]) for (space, text), before, after in rows)

    def restore_tokens(
        self, source: MaskedSentence, words: Sequence[str], anchors: Sequence[int] | None = None
    ) -> tuple[list[str], list[int]]:
        """As `restore_text`, for n-best lists: the tokens with spans and tags restored, and the anchor of each."""
        output = self._place_spans(source, words, anchors)
        tokens: list[str] = []
        token_anchors: list[int] = []
        forms = self._write_spans(source.tokens, output, [token.text for token in output])
        for token, form, before, after in zip(output, forms, *place_tags(source, output), strict=True):
            tokens += [*before, form, *after]
            token_anchors += [token.anchor] * (len(tokens) - len(token_anchors))
        return tokens, token_anchors

    def _place_spans(
        self, source: MaskedSentence, words: Sequence[str], anchors: Sequence[int] | None
    ) -> list[OutputToken]:
        if not source.tokens:
            return []
        if anchors is None:
            output = place_spans(source, words, estimate_anchors(source, words), are_links=False)
        else:
            output = place_spans(source, self._restore_acronyms(source.tokens, words, anchors), anchors, are_links=True)
        # Tags need a token to enclose, even if the translator dropped every word.
        return output or [OutputToken(word, index) for index, word in enumerate(source.words)]

    def _restore_acronyms(self, tokens: Sequence[Token], words: Sequence[str], anchors: Sequence[int]) -> list[str]:
        """Copy each acronym, such as `WHO`, that a lower-cased model translated as the function word `who`.

        An acronym is in capitals in the target corpus too, which distinguishes it from an emphasized `NOT`.
        """
        words = list(words)
        for index, token in enumerate(tokens):
            is_acronym = len(token.text) > 1 and token.surface.isupper() and token.surface != token.text
            if not is_acronym or self.style.recaser.forms.get(token.text) != token.surface or token.text in words:
                continue
            positions = [position for position, anchor in enumerate(anchors) if anchor == index]
            if (
                positions
                and any(other.surface.islower() for other in tokens)
                and token.text in get_stop_words(self.tokenizers.source.primary_language)
                and get_stop_words(self.tokenizers.target.primary_language) >= {words[i] for i in positions}
            ):
                words[positions[-1]] = token.text
        return words

    def _write_spans(self, tokens: Sequence[Token], output: Sequence[OutputToken], forms: Sequence[str]) -> list[str]:
        """Return `forms` with the final text of each protected span in `output`."""
        identifiers = _find_identifiers(tokens, output)

        def write_span(token: OutputToken) -> str:
            span = tokens[token.anchor]
            if span.kind != "number":
                return span.surface
            if span.text.isdecimal() and _NUMBERED_WORD.fullmatch(token.text):
                return token.text
            if token.anchor in identifiers:
                return convert_digits(span.surface)
            surface = span.text if "\uff10" <= span.surface[-1] <= "\uff19" else span.surface
            return localize_number(surface, self.tokenizers.source.language, self.tokenizers.target.language)

        return [write_span(token) if token.is_span else form for token, form in zip(output, forms, strict=True)]


def _find_identifiers(tokens: Sequence[Token], output: Sequence[OutputToken]) -> set[int]:
    """The indices of the versions, section numbers and times, as in `Python 3.15`, whose period is no decimal point."""
    identifiers, output_words = set[int](), {token.text for token in output}
    for index, token in enumerate(tokens):
        if token.kind != "number" or not _IDENTIFIER.fullmatch(token.text):
            continue
        following = tokens[index + 1] if index + 1 < len(tokens) else Token("", "", None, "")
        if following.kind == "unit" or _QUANTITY_WORD.fullmatch(following.text.lower()):
            continue
        is_heading = following.surface.istitle() and tokens[-1].text[-1].isalnum()
        label_tokens = tokens[max(index - _LABEL_TOKEN_COUNT, 0) : index]
        context = "".join(other.space_before + other.text for other in label_tokens)
        if (
            (_is_name(tokens, index - 1, output_words) if index else is_heading)
            or _IDENTIFIER_LABEL.search(context.lower())
            or (index - 2 in identifiers and _LIST_SEPARATOR.fullmatch(tokens[index - 1].text))
            or following.text in ("am", "pm", "a.m.", "p.m.")
        ):
            identifiers.add(index)
    return identifiers


def _is_name(tokens: Sequence[Token], index: int, output_words: Collection[str]) -> bool:
    """Whether a word is a name. A sentence's first word has a capital anyway, so the translator must have copied it."""
    word = tokens[index].surface
    if tokens[index].kind or word == word.lower() or _QUANTITY_WORD.fullmatch(word.lower()):
        return False
    if not word.istitle():
        # PHP is far more often the language than the currency.
        return word == "PHP" or not is_currency(word)
    is_first_word = not index or tokens[index - 1].text in ".?!:"
    return not is_first_word or (len(word) > 3 and tokens[index].text in output_words)
