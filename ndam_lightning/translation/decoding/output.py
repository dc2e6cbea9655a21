"""Formatting of a translation's tokens as text, or as an entry of a Moses n-best list."""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any

lazy from sacremoses import MosesDetokenizer

from ndam_lightning.text.spelling import escape_moses_token
from ndam_lightning.text.tokenizer import Tokenizer
from ndam_lightning.translation.decoding.decoder import Translation
lazy from ndam_lightning.tuning.weights import Weights

_SENTENCE_ENDS = frozenset(".?!")


def detokenize_plainly(tokens: Sequence[str], tokenizer: Tokenizer) -> str:
    """Undo what `tokenizer` does, without a `TargetStyle`: for tokenized output and for tokenizer version 1."""
    if tokenizer.case == "truecase":
        tokens = _capitalize_sentences(tokens)
    if tokenizer.tokenized:
        return " ".join(tokens)
    return str(_get_detokenizer(tokenizer.language[:2]).detokenize(tokens, unescape=False))


def format_nbest_entry(sentence: int, translation: Translation, weights: Weights, with_links: bool) -> str:
    """Format a `translation` that was decoded with `weights`, whose labels name its feature values."""
    values = (f"{value:.7g}" for value in translation.features.tolist())
    features = " ".join(f"{label}= {' '.join(islice(values, len(vector)))}" for label, vector in weights.items())
    links = " ".join(f"{source}-{target}" for target, source in enumerate(translation.anchors.tolist()))
    words = escape_moses_token(" ".join(translation.tokens))
    entry = f"{sentence} ||| {words} ||| {features} ||| {translation.score:.7g}"
    return f"{entry} ||| {links}" if with_links else entry


def _capitalize_sentences(tokens: Sequence[str]) -> list[str]:
    capitalized = []
    is_sentence_start = True
    for token in tokens:
        # A word such as iPhone, or a web address, keeps its spelling at the start of a sentence.
        is_plain = token.islower() and "." not in token[:-1]
        capitalized.append(token[0].title() + token[1:] if is_sentence_start and is_plain else token)
        is_sentence_start = token in _SENTENCE_ENDS or (is_sentence_start and not any(map(str.isalnum, token)))
    return capitalized


@cache
def _get_detokenizer(language: str) -> Any:
    return MosesDetokenizer(language)
