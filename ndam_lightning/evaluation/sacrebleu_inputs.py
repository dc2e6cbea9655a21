"""Validation of references, and the choice of a tokenizer, for sacreBLEU."""

from collections.abc import Sequence

from ndam_lightning.errors import InputError
from ndam_lightning.text.languages import get_primary_language

_BLEU_TOKENIZERS = dict.fromkeys(["zh", "yue", "wuu", "lzh"], "zh")
_BLEU_TOKENIZERS |= dict.fromkeys(["ja", "ko", "th", "lo", "km", "my", "bo", "dz"], "char")


def check_references(references: Sequence[Sequence[str]], sentence_count: int | None = None) -> None:
    """Raise `InputError` unless each reference set has `sentence_count` lines. sacreBLEU does not check the shape."""
    if not len(references) or any(isinstance(lines, str) for lines in references):
        raise InputError("references must be a list of one or more reference sets, each a list of lines")
    sentence_count = len(references[0]) if sentence_count is None else sentence_count
    if not sentence_count:
        raise InputError("there are no sentences to score")
    for number, lines in enumerate(references, 1):
        if len(lines) != sentence_count:
            raise InputError(f"reference set {number} has {len(lines)} lines, but there are {sentence_count} sentences")


def get_bleu_tokenizer_name(target_language: str, tokenized: bool) -> str:
    """Return the name of sacreBLEU's tokenizer for `target_language`.

    Languages without spaces between words are scored by character. So is Korean: sacreBLEU's defaults for it and
    for Japanese need MeCab, which is not installed with it.
    """
    return "none" if tokenized else _BLEU_TOKENIZERS.get(get_primary_language(target_language), "13a")
