"""The case of each word of a translation, from the target corpus's statistics and the source sentence."""

from collections.abc import Sequence

from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.placement import OutputToken
from ndam_lightning.text.recasing import Recaser
from ndam_lightning.text.spelling import uppercase
from ndam_lightning.text.tokenizer import Token

_NOUN_CAPITALIZING_LANGUAGES = frozenset({"de", "lb"})
_SENTENCE_ENDS = frozenset(".?!。؟")
_MIN_HEADING_WORDS = 3


def choose_forms(
    output: Sequence[OutputToken], source: Sequence[Token], recaser: Recaser, tokenizers: TokenizerPair
) -> list[str]:
    """The surface form of each token of `output`, whose anchors index `source`.

    The line starts with a capital unless the source starts in lower case, and is in capitals if the source is.
    """
    language = tokenizers.target.primary_language
    source_words = [token.surface for token in source if not token.kind]
    source_words = [word for word in source_words if word.lower() != word.upper()]
    is_all_capitals = len(source_words) >= _MIN_HEADING_WORDS and all(map(str.isupper, source_words))
    if is_all_capitals and tokenizers.target.case == "lower":
        return [uppercase(token.text, language) for token in output]
    long_words = [word for word in source_words if len(word) > 3]
    is_heading = len(long_words) >= _MIN_HEADING_WORDS and all(word[0].isupper() for word in long_words)
    capitals_mark_names = not is_heading and tokenizers.source.primary_language not in _NOUN_CAPITALIZING_LANGUAGES
    source_starts = _find_sentence_starts([token.text for token in source])
    words = ["", *(token.text for token in output), ""]

    forms = []
    for index, token in enumerate(output):
        original, context = source[token.anchor], words[index : index + 3]
        form = recaser.choose_form(*context)
        is_copy = token.text == original.text and token.text.lstrip("'")[:1].isalnum()
        is_name = capitals_mark_names and original.surface[0].isupper() and token.anchor not in source_starts
        has_inner_capital = original.surface[1:] != original.surface[1:].lower()
        if tokenizers.target.case != "lower":
            form = form or token.text
        elif form is None and language in _NOUN_CAPITALIZING_LANGUAGES and not is_copy and "-" in token.text[1:-1]:
            form = _write_compound(token.text, recaser, language)
        elif is_copy and (form is None or has_inner_capital or (is_name and len(token.text) > 1)):
            form = original.surface
        elif form is None and is_name and original.surface.isupper() and 1 < len(token.text) <= len(original.text) + 1:
            form = uppercase(token.text, language) if has_inner_capital else token.text
        elif form is None and language in _NOUN_CAPITALIZING_LANGUAGES:
            form = _capitalize(token.text, language) if recaser.predict_capital(*context) else token.text
        elif form is None:
            form = _capitalize(token.text, language) if is_name and len(original.text) > 1 else token.text
        forms.append(form)

    first_word = next((token for token in source if any(map(str.isalnum, token.text))), None)
    starts_in_lower_case = first_word is not None and not first_word.kind and first_word.surface.islower()
    starts = sorted(_find_sentence_starts(words[1:-1]))
    for index in starts[starts_in_lower_case:] if tokenizers.target.case != "keep" else ():
        # A word such as `iPhone` or `max_size` has its own spelling wherever it is.
        if forms[index].islower() and "_" not in forms[index]:
            forms[index] = _capitalize(forms[index], language)
    return forms


def _write_compound(word: str, recaser: Recaser, language: str) -> str:
    """Case each part of a hyphenated word. The first part of a noun starts with a capital."""
    parts = [
        recaser.forms.get(part)
        or (_capitalize(part, language) if part and recaser.predict_capital("-", part, "-") else part)
        for part in word.split("-")
    ]
    return _capitalize("-".join(parts), language) if parts[-1][:1].isupper() else "-".join(parts)


def _find_sentence_starts(words: Sequence[str]) -> set[int]:
    starts, is_start = set(), True
    for index, word in enumerate(words):
        if any(map(str.isalnum, word)):
            if is_start:
                starts.add(index)
            is_start = False
        elif word in _SENTENCE_ENDS:
            # A period after a short number may mark an ordinal.
            is_start = not (word == "." and words[index - 1].isdecimal() and len(words[index - 1]) <= 2)
        elif word == '"' and index and words[index - 1] == ":":
            is_start = True
        elif word == ",":
            is_start = False
    return starts


def _capitalize(word: str, language: str) -> str:
    return (uppercase(word[0], language) if word[0] == "i" else word[0].title()) + word[1:]
