"""The two tokenizers of a language pair, and their file."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.files import PathLike, expand_path, read_json, wrap_read_errors, write_json
from ndam_lightning.support.migrations import migrate_tokenizers
from ndam_lightning.text.clitics import STEM_TABLE
from ndam_lightning.text.lines import Lines
from ndam_lightning.text.sentences import Bitext
from ndam_lightning.text.tokenizer import LEGACY_VERSION, ArabicTokenizer, Tokenizer

FILE_NAME = "text.json"
FORMAT, FORMAT_WITH_STEMS, FORMAT_WITH_VERSION = 1, 2, 3
"""Format 3 states each side's tokenizer version, and has `stems` if the source splits clitics."""
_FIELD_TYPES = {name: type(value) for name, value in Tokenizer("").to_dict().items()}


@dataclass(frozen=True)
class TokenizerPair:
    source: Tokenizer
    target: Tokenizer

    def for_tokenized_text(self, tokenized: bool = True) -> TokenizerPair:
        """Apply `Tokenizer.for_tokenized_text` to both sides."""
        return TokenizerPair(self.source.for_tokenized_text(tokenized), self.target.for_tokenized_text(tokenized))

    def encode(self, source_lines: Lines | Sequence[str], target_lines: Lines | Sequence[str]) -> Bitext:
        """Tokenize both sides. Raises `InputError` if their line counts differ, or if a line is too long."""
        source = source_lines if isinstance(source_lines, Lines) else Lines(source_lines, "the source")
        target = target_lines if isinstance(target_lines, Lines) else Lines(target_lines, "the target")
        if len(source.text) != len(target.text):
            counts = f"{source.name} has {len(source.text)}, {target.name} has {len(target.text)}"
            raise InputError(f"line counts differ: {counts}")
        return Bitext(self.source.encode(source), self.target.encode(target))

    def to_dict(self) -> dict[str, Any]:
        """Both sides as JSON values, for files and cache keys."""
        return {"source": self.source.to_dict(), "target": self.target.to_dict()}

    def save(self, directory: PathLike) -> None:
        """Write `text.json` in the oldest format that can hold these tokenizers."""
        version = FORMAT_WITH_STEMS if isinstance(self.source, ArabicTokenizer) else FORMAT
        if {self.source.version, self.target.version} != {LEGACY_VERSION}:
            version = FORMAT_WITH_VERSION
        write_json(expand_path(directory) / FILE_NAME, {"format": version, **self.to_dict()})

    @classmethod
    def load(cls, directory: PathLike) -> Self:
        """Read `text.json`. Raises `InputError` if it is missing, damaged or of a later format."""
        path = expand_path(directory) / FILE_NAME
        saved = read_json(path)
        with wrap_read_errors(path, KeyError, TypeError, AttributeError, ConfigError):
            if (version := saved["format"]) not in (FORMAT, FORMAT_WITH_STEMS, FORMAT_WITH_VERSION):
                raise InputError(f"{path} has format {version}, but the latest supported is {FORMAT_WITH_VERSION}")
            source, target = itemgetter("source", "target")(migrate_tokenizers(saved))
            has_stems = "stems" in source
            stems = source.pop("stems", "")
            if not STEM_TABLE.fullmatch(stems):
                raise ValueError("its table of stems is damaged")
            for side in source, target:
                types = {name: type(value) for name, value in side.items()}
                if types != _FIELD_TYPES or not all(isinstance(word, str) for word in side["casing"].values()):
                    raise ValueError("a setting is missing, unknown or of the wrong type")
            source_tokenizer = ArabicTokenizer(**source, stems=stems) if has_stems else Tokenizer(**source)
            return cls(source_tokenizer, Tokenizer(**target))
