"""A built translator, and its directory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.files import PathLike, expand_path, read_json, wrap_read_errors, write_json
from ndam_lightning.support.parallel import map_in_threads
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.lines import Lines
from ndam_lightning.text.masking import MaskedSentence, mask_lines
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.restoration import Restorer
from ndam_lightning.text.style import TargetStyle
from ndam_lightning.translation.decoding.decoder import Decoder, SecondPass, Translation
from ndam_lightning.translation.decoding.output import detokenize_plainly, format_nbest_entry
from ndam_lightning.translation.decoding.search import MAX_DISTORTION, Limits
from ndam_lightning.translation.extraction.tables import Tables
from ndam_lightning.translation.features.base import Feature, validate_weights
from ndam_lightning.translation.features.joint_models import RESCORING_KIND, list_network_features
from ndam_lightning.translation.features.neural_models import PackedModels, Rescorer, load_rescorer
lazy from ndam_lightning.ngram.query import CompiledModel
lazy from ndam_lightning.tuning.weights import Weights

FORMAT = 1
RUN_SUBDIRECTORY = "system"
TABLES, SEARCH_MODELS, RESCORING_MODELS = "tables", "search_models", "rescoring_models"
TRANSLITERATION = "transliteration"
_HEADER = "system.json"
_MAX_COUNT = 100_000


@dataclass(frozen=True)
class Decoding:
    """A system's search limits and feature weights."""

    beam: int
    expansions: int
    distortion_limit: int
    rescored: int
    """The number of translations that the second pass rescores."""
    exact_rescoring: bool
    weights: Weights
    second_pass_weights: Weights
    """The weights of the search's features and the rescoring features. It is empty without a second pass."""

    def __post_init__(self) -> None:
        for name in "beam", "expansions", "rescored":
            _check_range(name, getattr(self, name), 1, _MAX_COUNT)
        _check_range("distortion_limit", self.distortion_limit, 0, MAX_DISTORTION)


@dataclass(frozen=True, eq=False)
class System:
    """A translator of raw text. Its tables are memory-mapped, so it loads quickly and processes share their memory."""

    tokenizers: TokenizerPair
    decoder: Decoder
    rescoring: Rescorer
    decoding: Decoding
    style: TargetStyle | None = None
    """How raw output is written. Tokenizer version 1 and systems trained on tokenized text have none."""

    @property
    def second_pass_features(self) -> list[Feature]:
        rescoring_features = list_network_features(RESCORING_KIND, len(self.rescoring))
        return self.decoder.features + rescoring_features if rescoring_features else []

    def translate(self, lines: Lines | Sequence[str], *, tokenized: bool = False) -> list[str]:
        """Return a translation of each line, using all cores. With `tokenized`, both are space-separated tokens."""
        sources = self.mask(lines, tokenized)
        results = zip(sources, self.decode_all([source.words for source in sources]), strict=True)
        return [self.format_text(source, translations[0], tokenized) for source, translations in results]

    def nbest(self, lines: Lines | Sequence[str], count: int, *, tokenized: bool = False) -> list[list[Translation]]:
        """Return up to `count` distinct translations of each line, best first, as tokens with spans restored."""
        sources = self.mask(lines, tokenized)
        results = zip(sources, self.decode_all([source.words for source in sources], count), strict=True)
        return [self.restore_nbest(source, translations, tokenized) for source, translations in results]

    def with_decoding(self, **changes: int | Weights) -> Self:
        """Return a copy with changed fields of `Decoding`, such as `beam`. Raise `ConfigError` for invalid values."""
        decoding = replace(self.decoding, **changes)  # type: ignore[arg-type]
        weights = validate_weights(decoding.weights, self.decoder.features)
        second_pass_weights = validate_weights(decoding.second_pass_weights, self.second_pass_features)
        return replace(self, decoding=replace(decoding, weights=weights, second_pass_weights=second_pass_weights))

    def tokenize(self, lines: Lines | Sequence[str], tokenized: bool = False) -> list[list[str]]:
        """Return the tokens that the decoder reads, which a translation's `anchors` index."""
        return [source.words for source in self.mask(lines, tokenized)]

    def mask(self, lines: Lines | Sequence[str], tokenized: bool = False) -> list[MaskedSentence]:
        """Tokenize source lines, and keep what is needed to restore their protected spans."""
        if isinstance(lines, str):
            raise InputError("expected a list of sentences, not a single string")
        return mask_lines(lines, self.tokenizers.source.for_tokenized_text(tokenized))

    def decode(self, source: Sequence[str], count: int = 1) -> list[Translation]:
        """Return up to `count` translations of the tokens `source`, without restoring protected spans."""
        _check_range("the length of an n-best list", count, 1, _MAX_COUNT)
        settings = self.decoding
        second_pass = SecondPass(
            self.rescoring, settings.second_pass_weights, settings.rescored, settings.exact_rescoring
        )
        limits = Limits(settings.beam, settings.expansions, settings.distortion_limit)
        return self.decoder.decode(source, settings.weights, limits, count, second_pass if self.rescoring else None)

    def decode_all(self, sources: Sequence[Sequence[str]], count: int = 1) -> Iterator[list[Translation]]:
        with create_progress_bar("Translating", len(sources), " lines", leave=False) as bar:
            for translations in map_in_threads(partial(self.decode, count=count), sources):
                bar.update()
                yield translations

    def format_text(self, source: MaskedSentence, translation: Translation, tokenized: bool = False) -> str:
        """Return the output line for a translation of `source`."""
        if self.style and not tokenized:
            restorer = Restorer(self.tokenizers, self.style)
            return restorer.restore_text(source, translation.tokens, translation.anchors.tolist())
        return detokenize_plainly(translation.tokens, self.tokenizers.target.for_tokenized_text(tokenized))

    def restore_nbest(
        self, source: MaskedSentence, translations: list[Translation], tokenized: bool = False
    ) -> list[Translation]:
        """Put the protected spans of `source` into each translation's tokens, and drop the duplicates that result."""
        if not self.style or tokenized or not source.has_spans:
            return translations
        restorer = Restorer(self.tokenizers, self.style)
        distinct: dict[tuple[str, ...], Translation] = {}
        for translation in translations:
            tokens, anchors = restorer.restore_tokens(source, translation.tokens, translation.anchors.tolist())
            distinct.setdefault(tuple(tokens), translation._replace(tokens=tokens, anchors=np.array(anchors, np.int64)))
        return list(distinct.values())

    def format_nbest(self, sentence: int, translations: Iterable[Translation], tokenized: bool = False) -> list[str]:
        """Return Moses n-best entries. Word links index tokens, so they are written only for tokenized input."""
        with_links = tokenized or self.tokenizers.source.tokenized
        weights = self.decoding.second_pass_weights or self.decoding.weights
        return [format_nbest_entry(sentence, translation, weights, with_links) for translation in translations]

    def write_header(self, directory: Path) -> None:
        """Complete a `directory` that already contains the tables and the models."""
        self.tokenizers.save(directory)
        sizes = _get_file_sizes(directory)
        write_json(directory / _HEADER, {"format": FORMAT, **asdict(self.decoding), "sizes": sizes})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Load the directory of a system or its run, without running code. Raise `InputError` if it is damaged."""
        directory = _find_system_directory(path)
        header = read_json(directory / _HEADER)
        with wrap_read_errors(directory / _HEADER, KeyError, TypeError, AttributeError, ConfigError):
            if (version := header.pop("format")) != FORMAT:
                raise InputError(f"{directory} has format {version}, but this version reads format {FORMAT}")
            sizes = _get_file_sizes(directory)
            for name, size in header.pop("sizes").items():
                if sizes.get(name) != size:
                    raise InputError(f"{directory / name} is missing, truncated or from another system")
            return cls.load_parts(directory, TokenizerPair.load(directory), Decoding(**header)).with_decoding()

    @classmethod
    def load_parts(cls, directory: Path, tokenizers: TokenizerPair, decoding: Decoding) -> Self:
        letter_model = CompiledModel.load(path) if (path := directory / TRANSLITERATION).exists() else None
        neural = PackedModels.load(directory / SEARCH_MODELS)
        decoder = Decoder(Tables.load(directory / TABLES), neural, letter_model, tokenizers.target.case != "lower")
        style = TargetStyle.load(directory) if tokenizers.target.protects_spans else None
        return cls(tokenizers, decoder, load_rescorer(directory / RESCORING_MODELS), decoding, style)


def _check_range(name: str, value: int, minimum: int, maximum: int) -> None:
    if not isinstance(value, int) or not minimum <= value <= maximum:
        raise ConfigError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value}")


def _get_file_sizes(directory: Path) -> dict[str, int]:
    parts = TABLES, SEARCH_MODELS, RESCORING_MODELS, TRANSLITERATION
    files = sorted(file for part in parts for file in (directory / part).rglob("*.*"))
    return {file.relative_to(directory).as_posix(): file.stat().st_size for file in files}


def _find_system_directory(path: PathLike) -> Path:
    for directory in expand_path(path), expand_path(path) / RUN_SUBDIRECTORY:
        if (directory / _HEADER).is_file():
            return directory
    if not expand_path(path).exists():
        raise InputError(f"{path}: no such directory; a run makes one with translation=ncode")
    raise InputError(f"{path} holds no translation system (no {_HEADER}); give a run with translation=ncode")
