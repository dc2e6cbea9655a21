"""Writing ARPA files.

Words and numbers come from lookup tables as fixed-size pieces, so NumPy formats thousands of lines at once.
"""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from xopen import xopen

from ndam_lightning.errors import InputError
from ndam_lightning.ngram.model import LN_10, NgramModel
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges
from ndam_lightning.support.files import PathLike, write_file_atomically
from ndam_lightning.support.parallel import map_in_threads
from ndam_lightning.support.progress import create_progress_bar

_BLOCK_LINES = 12_288
_BLOCKS_PER_FLUSH = 24
_PIECE_BYTES = 32
_NUMBER = np.dtype([("separator", "S1"), ("sign", "S1"), ("head", "u4"), ("tail", "u4")])  # as in "\t-1.234567"
_MAX_MAGNITUDE = 99  # in log10; represents infinity in ARPA
_SEPARATOR = re.compile("[ \t\n]")


def write_arpa(model: NgramModel, path: PathLike) -> None:
    """Write `model` as lmplz does, with seven digits per number. The suffix of `path` selects the compression.

    Raises `InputError` if a word is empty or contains white space.
    """
    with (
        write_file_atomically(path) as staging_path,
        xopen(staging_path, "wb", threads=0) as file,
        staging_path.open("r+b") as handle,
        ThreadPoolExecutor(1) as background,
    ):
        flushes = []
        for block_number, block in enumerate(serialize_arpa(model), 1):
            file.write(block)
            if not block_number % _BLOCKS_PER_FLUSH:
                # Flushing in the background shortens the final fsync in `write_file_atomically`.
                flushes.append(background.submit(os.fsync, handle))
        for flush in flushes:
            flush.result()


def serialize_arpa(model: NgramModel) -> Iterator[bytes | memoryview]:
    """The file's contents, a block at a time."""
    formatter = _LineFormatter(model)
    yield b"\\data\\" + b"".join(b"\nngram %d=%d" % sized for sized in enumerate(model.ngram_counts, 1))
    with create_progress_bar("Writing n-grams", sum(model.ngram_counts), " n-grams") as bar:
        for order, size in enumerate(model.ngram_counts, 1):
            yield b"\n\n\\%d-grams:" % order
            blocks = [(order, start) for start in range(0, size, _BLOCK_LINES)]
            for (_, start), text in zip(blocks, map_in_threads(formatter.format_lines, blocks), strict=True):
                yield text
                bar.update(min(_BLOCK_LINES, size - start))
    yield b"\n\n\\end\\\n"


class _LineFormatter:
    def __init__(self, model: NgramModel) -> None:
        if not all(model.words) or _SEPARATOR.search("".join(model.words)):
            word = next(word for word in model.words if not word or _SEPARATOR.search(word))
            raise InputError(f"ARPA files cannot contain the word {word!r}, since white space separates their fields")
        self._model = model
        words = (" \n".join(model.words) + " ").encode().split(b"\n")  # each with a space after it
        self._lengths = np.fromiter(map(len, words), np.int64, len(words))
        self._offsets = compute_offsets(self._lengths)
        self._bytes = np.frombuffer(b"".join(words), np.uint8)
        self._pieces = np.array(words, f"S{_PIECE_BYTES}")
        self._heads = np.array([b"%d.%02d" % divmod(hundredths, 100) for hundredths in range(1000)]).view("u4")
        self._tails = np.array([b"%04d" % tail for tail in range(10_000)]).view("u4")

    def format_lines(self, block: tuple[int, int]) -> memoryview:
        """The block of lines at an order and a first row. Line ends come before their lines."""
        order, start = block
        span = slice(start, start + _BLOCK_LINES)
        level = self._model.levels[order - 1]
        ids = self._gather_word_ids(order, span)
        pieces = self._pieces.take(ids)
        lengths = self._lengths.take(ids)
        # One piece holds all between two n-grams: the first one's back-off, and the second one's probability.
        columns = [(b"\t", level.backoffs[span])] if order < self._model.order else []
        columns.append((b"\n", np.roll(level.log_probs[span], -1)))
        number_bytes = pieces.view(np.uint8)[:, -_PIECE_BYTES:]
        numbers = number_bytes[:, : len(columns) * _NUMBER.itemsize].view(_NUMBER)
        for column, (separator, values) in enumerate(columns):
            self._format_numbers(separator, values, numbers[:, column])
        number_bytes[:, len(columns) * _NUMBER.itemsize] = ord("\t")
        lengths[:, -1] = len(columns) * _NUMBER.itemsize + 1
        lengths[:, -2] -= 1

        # `np.roll` moved the first line's probability to the end; it is copied back into a margin at the start.
        margin = _NUMBER.itemsize + 1
        text = self._join_pieces(ids.ravel(), pieces.ravel(), lengths.ravel(), margin)
        text[:margin] = text[-margin:]
        return text[:-margin].data

    def _gather_word_ids(self, order: int, span: slice) -> Array:
        """A row for each n-gram, with a spare column."""
        level = self._model.levels[order - 1]
        rows = level.contexts[span]
        ids = np.zeros((len(rows), order + 1), np.intp)
        ids[:, order - 1] = level.words[span]
        for position in reversed(range(order - 1)):
            lower_level = self._model.levels[position]
            ids[:, position] = lower_level.words.take(rows)
            rows = lower_level.contexts.take(rows)
        return ids

    def _format_numbers(self, separator: bytes, natural_logs: Array, numbers: Array) -> None:
        millionths = (natural_logs.astype(np.float64) * (-1e6 / LN_10) + 0.5).clip(-1, 1e7).astype(np.int32)
        heads = millionths // len(self._tails)
        numbers["separator"], numbers["sign"] = separator, b"-"
        numbers["head"] = self._heads.take(heads, mode="clip")
        numbers["tail"] = self._tails.take(millionths - heads * len(self._tails))
        # Zero is common. Other values outside the tables, which span 0 to -10, are rare.
        fields = numbers.view(f"S{_NUMBER.itemsize}")
        fields[natural_logs == 0] = separator + b"0.0000000"
        outliers = np.flatnonzero((natural_logs > 0) | (heads == len(self._heads)))
        values = (natural_logs[outliers].astype(np.float64) / LN_10).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).tolist()
        fields[outliers] = [b"%b%.7f" % (separator, value) for value in values]

    def _join_pieces(self, ids: Array, pieces: Array, lengths: Array, margin: int) -> Array:
        starts = compute_offsets(lengths) + margin
        text = np.empty(starts[-1] + _PIECE_BYTES, np.uint8)
        # The fixed-size copies overlap and are made in order, so each piece overwrites the previous one's padding.
        windows: Array = np.ndarray(starts[-1], pieces.dtype, text.data, strides=(1,))
        windows[starts[:-1]] = pieces
        if len(long_pieces := np.flatnonzero(lengths > _PIECE_BYTES)):
            text[concatenate_ranges(starts[long_pieces], lengths[long_pieces])] = self._bytes[
                concatenate_ranges(self._offsets[ids[long_pieces]], lengths[long_pieces])
            ]
        return text[: starts[-1]]
