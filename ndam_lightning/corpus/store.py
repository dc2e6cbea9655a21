"""Tokenized corpora on disk, as memory-mapped arrays."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ndam_lightning.support.arrays import map_array
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike, read_json, write_json
from ndam_lightning.support.hashing import compute_digest, compute_file_digest
from ndam_lightning.text.formats.side import Concatenation, Side
from ndam_lightning.text.lines import read_blocks
from ndam_lightning.text.sentences import Sentences, WordIndex
from ndam_lightning.text.tokenizer import Tokenizer, encode_blocks


def write_corpus(directory: Path, paths: Sequence[PathLike], tokenizers: Sequence[Tokenizer]) -> None:
    """Tokenize parallel texts into `directory`, as a stream. Every line is kept, so rows are line numbers."""
    word_indices = [WordIndex() for _ in paths]
    for side in range(len(paths)):
        (directory / f"{side}.ids").write_bytes(b"")
        (directory / f"{side}.offsets").write_bytes(np.zeros(1, np.int64).data)
    for block in encode_blocks(tokenizers, read_blocks(*paths, progress_label="Tokenizing")):
        for side, sentences in enumerate(block):
            with (directory / f"{side}.ids").open("ab") as ids, (directory / f"{side}.offsets").open("ab") as offsets:
                offsets.write((sentences.offsets[1:] + ids.tell() // np.dtype(np.int32).itemsize).data)
                ids.write(word_indices[side].add(sentences.words)[sentences.ids].data)
    for side, word_index in enumerate(word_indices):
        write_json(directory / f"{side}.words.json", word_index.words, indent=None)


def open_corpus(directory: Path) -> list[Sentences]:
    """Memory-map the output of `write_corpus`, as one `Sentences` for each input file."""
    return [
        Sentences(
            read_json(directory / f"{side}.words.json"),
            map_array(directory / f"{side}.ids", np.int32),
            map_array(directory / f"{side}.offsets", np.int64),
        )
        for side in range(len(list(directory.glob("*.ids"))))
    ]


def tokenize_into_cache(
    cache: Cache, paths: Sequence[PathLike], tokenizers: Sequence[Tokenizer], tokenizer_key: Any
) -> Path:
    """Return the cache entry with the tokens of `paths`. `tokenizer_key` describes `tokenizers` as JSON values."""
    key = [list(map(compute_text_digest, paths)), tokenizer_key]
    build = partial(write_corpus, paths=paths, tokenizers=tokenizers)
    return cache.get_or_build("tokens", key, f"tokens of {paths[-1]}", build)


def compute_text_digest(path: PathLike) -> str:
    """A hash of everything that determines the lines that are read from `path`."""
    if isinstance(path, Concatenation):
        return compute_digest(list(map(compute_text_digest, path.parts)))
    if not isinstance(path, Side) or path.resolved_format == "text":
        return compute_file_digest(path)
    reader_settings = [path.resolved_format, path.language, path.role, path.column, path.file_name_languages]
    return compute_digest([compute_file_digest(path), *reader_settings])


@contextmanager
def open_temporary_corpus(paths: Sequence[PathLike], tokenizers: Sequence[Tokenizer]) -> Iterator[list[Sentences]]:
    """Tokenize `paths` into a temporary directory, for commands that read them several times."""
    with tempfile.TemporaryDirectory(prefix="ndam-", ignore_cleanup_errors=True) as directory:
        write_corpus(Path(directory), paths, tokenizers)
        yield open_corpus(Path(directory))
