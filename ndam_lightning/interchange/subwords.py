"""Mapping a value per token onto another segmentation of the same sentence."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate, pairwise

from ndam_lightning.text.languages import get_primary_language
from ndam_lightning.text.spans import SPACE_SYMBOL
from ndam_lightning.text.spelling import normalize_text, unescape_moses_token

# SentencePiece's byte and unknown pieces, which do not show their characters.
_OPAQUE_PIECE = re.compile(r"^<0x[0-9A-F]{2}>$|^<unk>$")
# The markers of subword-nmt, SentencePiece, WordPiece, OpenNMT and Moses.
_MARKERS = re.compile(rf"@@$|</w>$|^##(?=.)|[▁￭]|{_OPAQUE_PIECE.pattern}|^@(?=.@$)|(?<=^@.)@$")
_MAX_DIFF_LENGTH = 2000
_MIN_SIMILARITY = 0.5
_MIN_CHECKED_LENGTH = 20


def map_values_to_pieces(
    tokens: Sequence[str], values: Sequence[float], pieces: Sequence[str], language: str
) -> list[float] | None:
    """For each of `pieces`, the mean over its characters of the `values` of the `tokens` that they belong to.

    `values` has a last element for `</s>`, which is used if no token has characters. Returns None if `tokens` and
    `pieces` are different sentences.
    """
    token_texts = [_normalize_piece(token, language) for token in tokens]
    piece_texts = [_normalize_piece(piece, language) for piece in pieces]
    char_values = [value for text, value in zip(token_texts, values, strict=False) for _ in text] or [values[-1]]
    if (token_text := "".join(token_texts)) != (piece_text := "".join(piece_texts)):
        min_similarity = 0 if any(map(_OPAQUE_PIECE.match, pieces)) else _MIN_SIMILARITY
        indices = _align_characters(token_text, piece_text, min_similarity)
        if indices is None:
            return None
        char_values = [char_values[min(index, len(char_values) - 1)] for index in indices] or char_values
    # A piece without characters, such as a lone word boundary, takes the value of the next character.
    spans = (
        char_values[start : max(stop, start + 1)] or char_values[-1:]
        for start, stop in pairwise(accumulate(map(len, piece_texts), initial=0))
    )
    return [sum(span) / len(span) for span in spans]


@lru_cache(1 << 18)
def _normalize_piece(piece: str, language: str) -> str:
    text = unescape_moses_token(_MARKERS.sub("", piece)).replace(SPACE_SYMBOL, "")
    return "".join(normalize_text(text, get_primary_language(language)).casefold().split())


def _align_characters(token_text: str, piece_text: str, min_similarity: float) -> list[int] | None:
    """An index into `token_text` for each character of `piece_text`, or None below `min_similarity`."""
    if max(len(token_text), len(piece_text)) > _MAX_DIFF_LENGTH:
        # A diff takes quadratic time.
        return [index * len(token_text) // len(piece_text) for index in range(len(piece_text))]
    matcher = SequenceMatcher(None, token_text, piece_text, autojunk=False)
    if len(token_text + piece_text) >= _MIN_CHECKED_LENGTH and matcher.ratio() < min_similarity:
        return None
    return [
        start + offset * (stop - start) // (piece_stop - piece_start)
        for _, start, stop, piece_start, piece_stop in matcher.get_opcodes()
        for offset in range(piece_stop - piece_start)
    ]
