"""Tokenizing lines of one language into `Sentences`."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import chain, islice
from operator import ne
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
lazy from joblib.externals.loky import ProcessPoolExecutor

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges
from ndam_lightning.support.files import PathLike
from ndam_lightning.support.parallel import get_core_count
from ndam_lightning.text import spelling
from ndam_lightning.text.clitic_rules import is_clitic
from ndam_lightning.text.clitics import create_segmenter
from ndam_lightning.text.languages import get_primary_language
from ndam_lightning.text.lines import Lines
from ndam_lightning.text.sentences import Sentences, WordIndex
from ndam_lightning.text.spans import SpanKind
from ndam_lightning.text.splitting import Splitter, get_splitter, replace_white_space
from ndam_lightning.text.truecase import apply_casing
lazy from ndam_lightning.text.moses import ChunkSplitter

log = logging.getLogger(__name__)

type Case = Literal["lower", "truecase", "keep"]

MAX_LINE_TOKENS = 65_535
_MAX_MEMO_CHUNKS = 300_000
_CHUNK_SEPARATOR = "\u2028"
"""White space, so that no chunk contains it, of a kind that normalization keeps."""
_BLOCKS_BEFORE_WORKERS = 4
_MIN_UNSPLIT_WORDS = 2
_MAX_INCOMPATIBLE_FRACTION = 0.1
LEGACY_VERSION, LATEST_VERSION = 1, 2


class Token(NamedTuple):
    """A token of raw text, with the information that restores it."""

    text: str
    """The form that models read: normalized, recased and without white space."""
    surface: str
    """The form in the input."""
    kind: SpanKind | None
    """None unless it is a protected span."""
    space_before: str


@dataclass(frozen=True)
class Tokenizer:
    """Tokenization, normalization and casing.

    With `tokenized`, lines are split at spaces and tabs only, and the number of tokens never changes.
    """

    language: str
    case: Case = "lower"
    tokenized: bool = False
    normalize: bool = True
    unescape: bool = True
    """Whether `&apos;` and the like in tokenized text stand for the characters that Moses escaped."""
    casing: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    """For `truecase`, the result of `learn_casing`."""
    version: int = LATEST_VERSION
    """Version 1 is sacremoses and NFKC, without protected spans or segmentation. Stored formats 1 and 2 use it."""

    def __post_init__(self) -> None:
        if self.case not in get_args(Case.__value__):
            raise ConfigError(f"case={self.case} is not one of {', '.join(get_args(Case.__value__))}")
        if self.version not in (LEGACY_VERSION, LATEST_VERSION):
            raise ConfigError(f"tokenizer version {self.version} is not {LEGACY_VERSION} or {LATEST_VERSION}")

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON values, for files and cache keys. Version 1 has no `version` field in either."""
        return {name: value for name, value in asdict(self).items() if (name, value) != ("version", LEGACY_VERSION)}

    @classmethod
    def create_verbatim(cls) -> Tokenizer:
        """Return a tokenizer that splits at spaces and tabs and changes nothing."""
        return cls("", "keep", tokenized=True, normalize=False, unescape=False)

    @cached_property
    def primary_language(self) -> str:
        """The subtag that selects the rules. Version 1 does not resolve aliases such as `eng`."""
        is_legacy = self.version == LEGACY_VERSION
        return re.split("[-_]", self.language.lower())[0] if is_legacy else get_primary_language(self.language)

    @property
    def is_arabic(self) -> bool:
        return self.primary_language == "ar"

    @property
    def protects_spans(self) -> bool:
        """Whether `analyze` applies: version 2, on raw text."""
        return self.version != LEGACY_VERSION and not self.tokenized

    def for_tokenized_text(self, tokenized: bool = True) -> Tokenizer:
        """Return a tokenizer with the same spelling and casing, for text that may be tokenized already."""
        return replace(self, tokenized=self.tokenized or tokenized)

    def tokenize(self, line: str) -> list[str]:
        return self.encode([line]).to_token_lists()[0]

    def encode(self, lines: Lines | Sequence[str]) -> Sentences:
        """Tokenize `lines`. Raises `InputError` if a line has more than `MAX_LINE_TOKENS` tokens."""
        lines = lines if isinstance(lines, Lines) else Lines(lines)
        sentences = self._respell_tokens(lines.text) if self.tokenized else self._split_chunks(lines.text)
        check_token_counts(lines, sentences.lengths)
        return apply_casing(sentences, self.casing) if self.case == "truecase" else sentences

    def analyze(self, line: str) -> list[Token]:
        """The tokens that `tokenize` gives, each with its surface form. It requires `protects_spans`."""
        tokens: list[Token] = []
        space, position = "", 0
        for start, stop, kind in self._splitter.find_segments(line):
            surface = line[start:stop]
            space, position = space + line[position:start], stop
            texts = self._split_word(self.respell(replace_white_space(surface)))
            for text in texts:
                if len(texts) == 1:
                    tokens.append(Token(text, surface, kind, space))
                else:
                    tokens.append(Token(text, text, "number" if text.isdecimal() else None, space))
                space = ""
        if self.case != "truecase":
            return tokens
        (texts,) = apply_casing(Sentences.from_tokens([[token.text for token in tokens]]), self.casing).to_token_lists()
        return [token._replace(text=text) for token, text in zip(tokens, texts, strict=True)]

    def encode_surfaces(self, lines: Sequence[str]) -> Sentences:
        """Split raw lines as version 2 does, without normalizing, casing or splitting clitics."""
        chunks = _split_at_white_space(map(self._splitter.join_spans, lines))
        return _expand_words(chunks, map(self._splitter.split_chunk, chunks.words))

    def respell(self, text: str) -> str:
        """Apply the normalization and, if `case` is `lower`, the lower-casing."""
        language = self.primary_language
        is_legacy = self.version == LEGACY_VERSION
        if self.normalize:
            text = spelling.normalize_nfkc(text, language) if is_legacy else spelling.normalize_text(text, language)
        if self.case != "lower":
            return text
        return text.lower() if is_legacy else spelling.lowercase(text, language)

    @property
    def _splitter(self) -> Splitter:
        return get_splitter(self.primary_language, self.case == "lower")

    def _split_word(self, word: str) -> Sequence[str]:
        # Normalization can empty a token, or expand a ligature to several words.
        return word.split()

    def _respell_tokens(self, lines: Sequence[str]) -> Sentences:
        original = Sentences.from_lines(lines)
        if not (self.normalize or self.unescape or self.case == "lower"):
            return original
        index = WordIndex()
        table = index.add(map(self._respell_token, original.words))
        return Sentences(index.words, table.take(original.ids), original.offsets)

    def _split_chunks(self, lines: Sequence[str]) -> Sentences:
        memo = _get_chunk_memo(self.primary_language, self.case == "lower", self.normalize, self.version)
        if len(memo) > _MAX_MEMO_CHUNKS:
            # The next call gets a new dictionary. Clearing this one would race with other threads.
            _get_chunk_memo.cache_clear()
        is_legacy = self.version == LEGACY_VERSION
        chunks = _split_at_white_space(lines if is_legacy else map(self._splitter.join_spans, lines))
        if new_chunks := [chunk for chunk in chunks.words if chunk not in memo]:
            split_chunks = self._split_with_moses if is_legacy else self._split_with_patterns
            memo.update(zip(new_chunks, map(tuple, split_chunks(new_chunks)), strict=True))
        return _expand_words(chunks, map(memo.__getitem__, chunks.words))

    def _split_with_patterns(self, chunks: Sequence[str]) -> Iterable[Sequence[str]]:
        # One call of `respell` is several times faster than a call for each token.
        text = self.respell(_CHUNK_SEPARATOR.join(map(" ".join, map(self._splitter.split_chunk, chunks))))
        return map(str.split, text.split(_CHUNK_SEPARATOR))

    def _split_with_moses(self, chunks: Sequence[str]) -> Iterable[Sequence[str]]:
        splitter = _get_moses_splitter(self.primary_language, self.case == "lower")
        return splitter.split_chunks(list(map(self.respell, chunks)))

    def _respell_token(self, token: str) -> str:
        return self.respell(spelling.unescape_moses_token(token) if self.unescape else token).replace(" ", "") or token


@dataclass(frozen=True)
class ArabicTokenizer(Tokenizer):
    """Also splits clitics off the words of raw text. Tokenized text must come with them split off already."""

    stems: str = field(default="", repr=False)
    """The result of `learn_stems`."""

    def _split_chunks(self, lines: Sequence[str]) -> Sentences:
        words = super()._split_chunks(lines)
        return _expand_words(words, map(create_segmenter(self.stems), words.words))

    def _split_word(self, word: str) -> Sequence[str]:
        return [token for part in word.split() for token in create_segmenter(self.stems)(part)]

    def _respell_tokens(self, lines: Sequence[str]) -> Sentences:
        tokens = super()._respell_tokens(lines)
        if not any(map(is_clitic, tokens.words)):
            sizes = map(len, map(create_segmenter(self.stems), tokens.words))
            if sum(size > 1 for size in sizes) >= _MIN_UNSPLIT_WORDS:
                _warn_about_unsplit_clitics()
        return tokens


@cache
def _warn_about_unsplit_clitics() -> None:
    log.warning(
        "The model was trained on Arabic with its clitics split off, but this tokenized text has them attached, so "
        "many words will be unknown. Give raw text, without --tokenized and links, or train with data.clitics=false."
    )


def check_token_counts(lines: Lines, token_counts: Array | Sequence[int]) -> None:
    """Raise `InputError` for the first of `lines` that has more than `MAX_LINE_TOKENS` tokens."""
    if indices := np.flatnonzero(np.greater(token_counts, MAX_LINE_TOKENS)).tolist():
        location = lines.format_location(indices[0])
        raise InputError(f"{location}: more than {MAX_LINE_TOKENS} tokens; put one sentence on each line")


def require_same_clitics(path: PathLike, model_tokenizer: Tokenizer, run_tokenizer: Tokenizer) -> None:
    """Raise `ConfigError` if only one of the tokenizers splits clitics. Their stem tables may differ."""
    if isinstance(run_tokenizer, ArabicTokenizer) and not isinstance(model_tokenizer, ArabicTokenizer):
        raise ConfigError(f"{path} reads Arabic words whole, but this run splits off clitics; set data.clitics=false")
    if isinstance(model_tokenizer, ArabicTokenizer) and not isinstance(run_tokenizer, ArabicTokenizer):
        raise ConfigError(f"{path} splits clitics off Arabic words, but this run does not; set data.clitics=true")


def require_compatible_version(
    path: PathLike, model_tokenizer: Tokenizer, run_tokenizer: Tokenizer, words: Sequence[str]
) -> None:
    """Raise `ConfigError` if the two tokenizer versions split over a tenth of the model's `words` differently.

    The versions agree on nearly all words of a language such as English, and on few of Chinese or Thai.
    """
    if model_tokenizer.version == run_tokenizer.version or run_tokenizer.tokenized:
        return
    sample = [word for word in words[:: len(words) // 2000 + 1] if word[:1].isalpha()]
    model_tokens = replace(run_tokenizer, version=model_tokenizer.version).encode(sample).to_token_lists()
    different_count = sum(map(ne, model_tokens, run_tokenizer.encode(sample).to_token_lists(), strict=True))
    needs_segmentation = run_tokenizer.primary_language in ("zh", "ja", "th")
    only_model_segments = needs_segmentation and run_tokenizer.version == LEGACY_VERSION
    if different_count > _MAX_INCOMPATIBLE_FRACTION * len(sample) or only_model_segments:
        problem = f"{path} splits {run_tokenizer.language} text differently from this run"
        raise ConfigError(f"{problem}; set data.tokenizer_version={model_tokenizer.version}")


def _split_at_white_space(lines: Iterable[str]) -> Sentences:
    # No white space but the plain space is printable.
    return Sentences.from_lines([line if line.isprintable() else " ".join(line.split()) for line in lines])


def _expand_words(sentences: Sentences, replacements: Iterable[Sequence[str]]) -> Sentences:
    """Replace each of `sentences.words` with the corresponding sequence of tokens in `replacements`."""
    pieces = Sentences.from_tokens(replacements)
    sizes = pieces.lengths[sentences.ids]
    ids = pieces.ids[concatenate_ranges(pieces.offsets[sentences.ids], sizes)]
    return Sentences(pieces.words, ids, compute_offsets(sizes)[sentences.offsets])


@cache
def _get_moses_splitter(language: str, lower_cased: bool) -> ChunkSplitter:
    return ChunkSplitter(language, lower_cased)


@cache
def _get_chunk_memo(*settings: object) -> dict[str, Sequence[str]]:
    """The tokens of the chunks that tokenizers with these `settings` have split."""
    return {}


def encode_blocks(tokenizers: Sequence[Tokenizer], blocks: Iterable[Sequence[Lines]]) -> Iterator[list[Sentences]]:
    """Tokenize the output of `read_blocks`, with one tokenizer per file. Long inputs use one process per core."""
    blocks = iter(blocks)
    encode = partial(_encode_block, tokenizers)
    yield from map(encode, islice(blocks, _BLOCKS_BEFORE_WORKERS))
    for first in islice(blocks, 1):
        if (worker_count := get_core_count()) == 1:
            yield from map(encode, chain([first], blocks))
            return
        with ProcessPoolExecutor(worker_count) as pool:
            # loky's override of `map` ignores `buffersize`, and would read the whole input into memory.
            yield from Executor.map(pool, encode, chain([first], blocks), buffersize=worker_count)


def _encode_block(tokenizers: Sequence[Tokenizer], block: Sequence[Lines]) -> list[Sentences]:
    return [tokenizer.encode(lines) for tokenizer, lines in zip(tokenizers, block, strict=True)]
