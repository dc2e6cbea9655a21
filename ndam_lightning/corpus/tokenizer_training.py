"""Learning a run's tokenizers from its training text."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.corpus.vocabulary import count_words
from ndam_lightning.errors import ConfigError
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.text.clitics import learn_stems
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.sentences import Bitext
from ndam_lightning.text.tokenizer import ArabicTokenizer, Tokenizer
from ndam_lightning.text.truecase import learn_casing

_STEMS_FILE_NAME = "stems.txt"


def learn_tokenizers(
    settings: DataSettings, cache: Cache, read_training: Callable[[TokenizerPair], Sequence[Bitext]]
) -> TokenizerPair:
    """Learn the Arabic stems and the casing that `settings` require, from the text that `read_training` tokenizes.

    Raises `ConfigError` if `settings.clitics` is true but cannot apply.
    """
    normalize = not settings.tokenized if settings.normalize is None else settings.normalize
    case = "keep" if settings.case == "truecase" else settings.case
    sides = [
        Tokenizer(name.lower(), case, settings.tokenized, normalize, version=settings.tokenizer_version)
        for name in (settings.source, settings.target)
    ]
    splits_clitics = _should_split_clitics(settings.clitics, sides[0])
    texts = read_training(TokenizerPair(*sides)) if splits_clitics or settings.case == "truecase" else []
    if splits_clitics:
        sides[0] = ArabicTokenizer(**asdict(sides[0]), stems=_load_or_learn_stems(texts, cache))
    if settings.case == "truecase":
        casings = map(learn_casing, zip(*texts, strict=True))
        sides = [replace(side, case="truecase", casing=casing) for side, casing in zip(sides, casings, strict=True)]
    return TokenizerPair(*sides)


def _should_split_clitics(requested: bool | None, source: Tokenizer) -> bool:
    """Only the source is split, so that Arabic output never has to be joined again."""
    requirements = {
        f"an Arabic source language, not {source.language}": source.is_arabic,
        "raw text, but data.tokenized=true keeps the tokens as they are": not source.tokenized,
        "normalized spelling, but data.normalize=false": source.normalize,
    }
    unmet = [requirement for requirement, is_met in requirements.items() if not is_met]
    if requested and unmet:
        raise ConfigError(f"data.clitics=true needs {unmet[0]}")
    return requested is not False and not unmet


def _load_or_learn_stems(texts: Sequence[Bitext], cache: Cache) -> str:
    counts = count_words((text.source, text.compute_usable_mask()) for text in texts)

    def write_stems(output_directory: Path) -> None:
        (output_directory / _STEMS_FILE_NAME).write_text(learn_stems(counts), "utf-8")

    entry = cache.get_or_build("stems", compute_digest(counts), "Arabic stems", write_stems)
    return (entry / _STEMS_FILE_NAME).read_text("utf-8")
