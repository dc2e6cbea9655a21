"""Checking that a saved model tokenizes text as a run's corpora do."""

from collections.abc import Sequence

from ndam_lightning.data.corpora import Corpora
from ndam_lightning.errors import ConfigError
from ndam_lightning.models.model import Model
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.languages import are_languages_compatible
from ndam_lightning.text.spelling import normalize_text
from ndam_lightning.text.tokenizer import require_compatible_version, require_same_clitics

_MAX_RESPELLED_FRACTION = 0.01


def load_compatible_model(path: PathLike, corpora: Corpora) -> Model:
    """Load the model at `path`. Raise `ConfigError` if its languages, case or spelling differ from `corpora`'s."""
    model = Model.load(path)
    for side in "source", "target":
        saved = getattr(model.tokenizers, side)
        current = getattr(corpora.tokenizers, side)
        if saved.language and not are_languages_compatible(saved.language, current.language):
            raise ConfigError(f"the {side} language of {path} is {saved.language}, not {current.language}")
        if saved.case != current.case:
            raise ConfigError(f"{path} reads text with data.case={saved.case}, but this run has {current.case}")
        if saved.normalize != current.normalize:
            # Normalization changes few words in some languages, so only a large fraction is an error.
            raw_words = getattr(model.vocabularies if current.normalize else corpora.in_domain.bitext, side).words
            if _compute_respelled_fraction(raw_words, current.language) > _MAX_RESPELLED_FRACTION:
                setting = f"data.normalize={str(saved.normalize).lower()}"
                raise ConfigError(f"{path} spells {current.language} words differently from this run; set {setting}")
        require_same_clitics(path, saved, current)
        require_compatible_version(path, saved, current, getattr(model.vocabularies, side).words)
    return model


def _compute_respelled_fraction(words: Sequence[str], language: str) -> float:
    return sum(normalize_text(word, language) != word for word in words) / max(len(words), 1)
