"""Reading ARPA files, as KenLM, SRILM and the like write them."""

import codecs
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from xopen import xopen

from ndam_lightning.corpus.vocabulary import END, MARKERS, START, UNKNOWN
from ndam_lightning.errors import InputError
from ndam_lightning.ngram.arpa_lines import ENTRY, MISSING, HashIndex, extend_hash, parse_entries
from ndam_lightning.ngram.model import LN_10, LOG_ZERO, Level, NgramModel, WordIds, prepend_markers
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import PathLike, expand_path, wrap_read_errors
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.lines import MAX_LINE_BYTES, STANDARD_INPUT
from ndam_lightning.text.sentences import Sentences

log = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 20
_BLOCK_ENTRIES = 1 << 14
_SIZE = re.compile(rb"ngram\s+(\d+)\s*=\s*(\d+)")
# These formats have ARPA's layout, but their values are uninterpolated probabilities or quantization indices.
_IRSTLM_HEADERS = (b"iARPA", b"qARPA")
_MISSING_UNKNOWN_LOG10_PROB = -100  # as in KenLM


def read_arpa(path: PathLike, only_for: Sentences | None = None) -> NgramModel:
    """The model in a plain or compressed ARPA file. `-` is standard input.

    N-grams that the text `only_for` does not need may be left out, which saves most of the time and memory.
    Raises `InputError`, with the line number, for a malformed file or another format.
    """
    with ExitStack() as stack:
        file = _ArpaFile(path, stack)
        sizes = file.read_header()
        bar = stack.enter_context(create_progress_bar(f"Reading {file.name}", sum(sizes), " n-grams"))
        builder = _LevelBuilder(file, only_for if only_for and len(only_for.ids) * len(sizes) < sum(sizes) else None)
        for order, size in enumerate(sizes, 1):
            file.expect_heading(f"\\{order}-grams:")
            entry_count = 0
            for entries in file.read_entries(order):
                builder.add_entries(entries)
                entry_count += len(entries)
                bar.update(len(entries))
            if entry_count != size:
                raise file.make_error(f"the header declares {size} {order}-grams, but the section has {entry_count}")
            builder.close_level(is_top=order == len(sizes))
        file.expect_heading("\\end\\")
        return NgramModel(builder.words, builder.levels)


def read_arpa_words(path: PathLike) -> list[str]:
    """The vocabulary of an ARPA file, read from its first section only. Raises `InputError` if that is malformed."""
    with ExitStack() as stack:
        file = _ArpaFile(path, stack)
        file.read_header()
        file.expect_heading("\\1-grams:")
        return [word for entries in file.read_entries(1) for word in file.decode_words(entries)]


class _ArpaFile:
    """A line cursor over the file, which it reads in blocks of whole lines."""

    def __init__(self, path: PathLike, stack: ExitStack) -> None:
        is_stdin = str(path) == STANDARD_INPUT
        self.name = "standard input" if is_stdin else str(path)
        with wrap_read_errors(self.name):
            raw = sys.stdin.buffer if is_stdin else stack.enter_context(expand_path(path).open("rb"))
            self._stream = raw if is_stdin else stack.enter_context(xopen(raw, "rb", threads=0))
        self.block = b""
        self._position = 0
        self._line = 1
        self._has_crlf = False

    def make_error(self, message: str, line: int | None = None) -> InputError:
        return InputError(f"{self.name}, line {line or self._line}: {message}")

    def read_header(self) -> list[int]:
        """The number of n-grams of each order. Any text may come before the header."""
        while (line := self._peek_line()) != b"\\data\\":
            if line is None or line.startswith((b"mmap lm ", b"blmt", b"Qblmt", b"SRILM_BINARY")):
                raise InputError(f"{self.name}: not an ARPA text file in UTF-8, since it has no line \\data\\")
            if b"\r\\1-grams:" in line:
                raise self.make_error("lines end in CR alone; save the file with LF or CRLF line ends")
            if line in _IRSTLM_HEADERS:
                raise self.make_error(
                    f"IRSTLM's {line.decode()} format is not ARPA; convert it with compile-lm --text=yes"
                )
            self._skip_line()
        self._skip_line()
        sizes: list[int] = []
        while (match := _SIZE.fullmatch(self._peek_line() or b"")) and int(match[1]) == len(sizes) + 1:
            sizes.append(int(match[2]))
            self._skip_line()
        if not sizes:
            raise self.make_error("expected ngram 1=COUNT")
        return sizes

    def expect_heading(self, heading: str) -> None:
        if (line := self._peek_line()) != heading.encode():
            raise self.make_error(f"expected {heading}" + (", but the file ends" if line is None else ""))
        self._skip_line()

    def read_entries(self, order: int) -> Iterator[Array]:
        """Yield the section's entries in one or more batches, whose word offsets refer to `block`."""
        buffer = np.empty(_BLOCK_ENTRIES, ENTRY)
        yield buffer[:0]
        while (line := self._peek_line()) and not line.startswith(b"\\"):
            text = np.frombuffer(self.block, np.uint8)
            count, self._position, self._line = parse_entries(text, self._position, self._line, order, buffer)
            entries = buffer[:count]
            malformed = ~np.isfinite(entries["log_prob"] + entries["backoff"])
            self.reject_lines(
                entries["line"][malformed], f"expected a log10 probability, a {order}-gram and maybe a back-off"
            )
            self.reject_lines(entries["line"][entries["log_prob"] > 0], "a log10 probability cannot be positive")
            yield entries

    def decode_words(self, entries: Array) -> Iterator[str]:
        for start, stop, line in entries[["word_start", "word_stop", "line"]].tolist():
            try:
                yield self.block[start:stop].decode()
            except UnicodeDecodeError:
                raise self.make_error("not UTF-8; save the file as UTF-8", line) from None

    def reject_lines(self, lines: Array, message: str) -> None:
        if len(lines):
            raise self.make_error(message, lines[0])

    def _peek_line(self) -> bytes | None:
        """The next line that is not blank, or None at the end."""
        while self._position < len(self.block) or self._read_block():
            if line := self.block[self._position : self.block.index(b"\n", self._position)].strip():
                return line
            self._skip_line()
        return None

    def _skip_line(self) -> None:
        self._position = self.block.index(b"\n", self._position) + 1
        self._line += 1

    def _read_block(self) -> bool:
        # Each decompressor has an error type of its own.
        with wrap_read_errors(self.name, Exception):
            block = self._stream.read(_BLOCK_BYTES)
            rest = self._stream.readline(MAX_LINE_BYTES + 1)
        if len(rest) > MAX_LINE_BYTES:
            raise self.make_error(
                f"not an ARPA text file: a line from here on is longer than {MAX_LINE_BYTES >> 20} MiB"
            )
        if not block:
            return False
        block += rest if (rest or block).endswith(b"\n") else rest + b"\n"
        if self._line == 1:
            block = block.removeprefix(codecs.BOM_UTF8)
            self._has_crlf = b"\\data\\\r" in block
        self.block = block.replace(b"\r\n", b"\n") if self._has_crlf else block
        self._position = 0
        return True


class _LevelBuilder:
    """Turns entries into levels, by finding each one's last word among the unigrams and its context one level down."""

    def __init__(self, file: _ArpaFile, only_for: Sentences | None) -> None:
        self.words: list[str] = []
        self.levels: list[Level] = []
        self._file = file
        self._only_for = only_for
        self._required_by_order: Iterator[HashIndex] = iter(())
        self._required: HashIndex | None = None
        self._parts: list[tuple[Array, ...]] = []
        self._unigrams = self._lower_order = HashIndex(np.empty(0, np.uint64))

    def add_entries(self, entries: Array) -> None:
        if self._required:
            entries = entries[self._required.find(entries["ngram"]) != MISSING]
        lines = entries["line"]
        contexts = self._lower_order.find(entries["context"])
        words = self._unigrams.find(entries["word"])
        if self.levels:
            self._file.reject_lines(lines[words == MISSING], "the last word is not among the 1-grams")
            self._file.reject_lines(
                lines[contexts == MISSING], f"the context is not among the {len(self.levels)}-grams"
            )
        else:
            self.words += self._file.decode_words(entries)
        log_probs, backoffs = (np.clip(entries[name] * LN_10, LOG_ZERO, -LOG_ZERO) for name in ("log_prob", "backoff"))
        self._parts.append(
            (entries["ngram"].copy(), lines.copy(), contexts, words, log_probs.astype("f4"), backoffs.astype("f4"))
        )

    def close_level(self, is_top: bool) -> None:
        hashes, lines, *columns = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts.clear()
        level = Level(*columns)
        self._lower_order = HashIndex(hashes)
        self._file.reject_lines(lines[self._lower_order.repeats], "this n-gram is listed twice")
        if not self.levels:
            level = self._move_markers_first(level, hashes)
        self.levels.append(level._replace(backoffs=np.empty(0, np.float32)) if is_top else level)
        self._required = None if is_top else next(self._required_by_order, None)

    def _move_markers_first(self, unigrams: Level, hashes: Array) -> Level:
        """Renumber the words so that `MARKERS` have the first ids."""
        listed = self.words
        if "<UNK>" in listed and MARKERS[UNKNOWN] not in listed:
            # KenLM accepts this spelling, which the CMU-Cambridge toolkit writes.
            listed[listed.index("<UNK>")] = MARKERS[UNKNOWN]
        self.words = prepend_markers(listed)
        ids = WordIds(self.words)(listed)
        for marker_id, marker in enumerate(MARKERS):
            if marker in listed:
                ids[listed.index(marker)] = marker_id
            elif marker_id == UNKNOWN:
                log.warning("%s has no <unk>, so unknown words get a log10 probability of -100.", self._file.name)
            else:
                raise InputError(f"{self._file.name}: {marker} is not among the 1-grams")
        words = np.arange(len(self.words), dtype=np.int32)
        log_probs = np.full(len(words), _MISSING_UNKNOWN_LOG10_PROB * LN_10, "f4")
        level = Level(np.zeros_like(words), words, log_probs, np.zeros(len(words), "f4"))
        hashes_by_id = np.zeros(len(words), np.uint64)
        level.log_probs[ids] = unigrams.log_probs
        level.backoffs[ids] = unigrams.backoffs
        hashes_by_id[ids] = hashes
        self._unigrams = self._lower_order = HashIndex(hashes_by_id)
        if text := self._only_for:
            boundaries = np.repeat(text.offsets, 2)
            markers = np.tile([END, START], len(text.offsets))
            token_ids = np.insert(WordIds(self.words)(text.words)[text.ids], boundaries, markers)
            self._required_by_order = _index_ngrams(hashes_by_id[token_ids])
        return level


def _index_ngrams(words: Array) -> Iterator[HashIndex]:
    """The 2-grams of running text, then its 3-grams and so on, from its words' hashes."""
    ngrams = words
    while True:
        words = words[1:]
        ngrams = extend_hash(ngrams[:-1], words)
        yield HashIndex(ngrams)
