"""An open file, plain or compressed, as lines or as bytes."""

import codecs
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import islice
from typing import BinaryIO

from xopen import xopen

from ndam_lightning.errors import InputError
from ndam_lightning.support.files import PathLike, expand_path, wrap_read_errors

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 1 << 20
MAX_DEPTH = 100
"""The maximum nesting depth of XML elements, and of JSON objects and arrays."""
STANDARD_INPUT = "-"
_CHUNK_BYTES = 1 << 16


@lru_cache(1000)
def _log_once(file_identity: object, level: int, message: str) -> None:
    log.log(level, message)


class TextFile:
    """A file or standard input, which `stack` closes. Every method reports a failure as an `InputError`."""

    def __init__(self, path: PathLike, stack: ExitStack) -> None:
        self._is_stdin = is_stdin = str(path) == STANDARD_INPUT
        self.name = "standard input" if is_stdin else str(path)
        self._line_count = 0
        with wrap_read_errors(self.name):
            self._raw: BinaryIO = sys.stdin.buffer if is_stdin else stack.enter_context(expand_path(path).open("rb"))
            status = None if is_stdin else expand_path(path).stat()
            self.size = (status and status.st_size) or None
            self._identity = (status.st_ino, status.st_mtime_ns) if status else object()
            self._stream = self._raw if is_stdin else stack.enter_context(xopen(self._raw, "rb", threads=0))
        self._lines = iter(partial(self._stream.readline, MAX_LINE_BYTES + 1), b"")

    def get_byte_offset(self) -> int:
        return self._raw.tell() if self.size else 0

    def create_error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def log_once(self, message: str, *arguments: object, level: int = logging.WARNING) -> None:
        """Log `message` about this version of the file, however often it is read. The first `%s` is the file's name."""
        _log_once(self._identity, level, message % (self.name, *arguments))

    def create_length_error(self, line: int, subject: str) -> InputError:
        return self.create_error(line, f"{subject} is longer than {MAX_LINE_BYTES >> 20} MiB, or is never closed")

    def read_chunks(self) -> Iterator[bytes]:
        with wrap_read_errors(self.name, Exception):
            yield from iter(partial(self._stream.read, _CHUNK_BYTES), b"")

    def __iter__(self) -> Iterator[str]:
        # A program may wait for the answer to one line before it writes the next.
        while lines := self.read_lines(1 if self._is_stdin else 200):
            yield from lines

    def read_lines(self, size: int) -> list[str]:
        raw_lines = []
        # Each decompressor raises a different exception type.
        with wrap_read_errors(self.name, Exception):
            for line in islice(self._lines, size):
                raw_lines.append(line)
                if len(line) > MAX_LINE_BYTES:
                    break
        if raw_lines and len(raw_lines[-1]) > MAX_LINE_BYTES:
            problem = f"longer than {MAX_LINE_BYTES >> 20} MiB; the file needs one sentence per line"
            raise self.create_error(self._line_count + len(raw_lines), f"{problem}, with LF or CRLF line ends")
        lines = self._decode(b"".join(raw_lines))[: len(raw_lines)]
        self._line_count += len(raw_lines)
        return lines

    def create_decoding_error(self, lines_before: int, error: UnicodeDecodeError) -> InputError:
        line = lines_before + error.object.count(b"\n", 0, error.start) + 1
        return self.create_error(line, f"not UTF-8 (byte 0x{error.object[error.start]:02x}); save the file as UTF-8")

    def _decode(self, data: bytes) -> list[str]:
        if not self._line_count:
            data = data.removeprefix(codecs.BOM_UTF8)
            if b"\0" in data[:4]:
                raise self.create_error(1, "not UTF-8 (UTF-16 or binary data?); save the file as UTF-8")
            if b"\n" not in data and b"\r" in data.rstrip():
                raise self.create_error(1, "lines end in CR alone; save the file with LF or CRLF line ends")
        try:
            text = data.decode()
        except UnicodeDecodeError as error:
            raise self.create_decoding_error(self._line_count, error) from None
        return text.replace("\r\n", "\n").removesuffix("\r").split("\n")
