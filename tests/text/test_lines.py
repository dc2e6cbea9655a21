import bz2
import codecs
import gzip
import io
import lzma
import os
import sys
from pathlib import Path

import pytest

from ndam_lightning.errors import InputError
from ndam_lightning.text.lines import MAX_LINE_BYTES, read_blocks, read_lines

TEXT = "größe\n\nحمل\n".encode()
LINES = ["größe", "", "حمل"]


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize(
    "content", [TEXT, TEXT[:-1], codecs.BOM_UTF8 + TEXT, TEXT.replace(b"\n", b"\r\n"), TEXT.replace(b"\n", b"\r\n", 1)]
)
def test_line_ends_and_marks_make_no_difference(write_file, content):
    assert list(read_lines(write_file("text", content))) == LINES


@pytest.mark.parametrize(("suffix", "library"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma), ("", gzip)])
def test_compressed_files_whole_and_cut_short(write_file, suffix, library):
    assert list(read_lines(write_file(f"text{suffix}", library.compress(TEXT)))) == LINES
    with pytest.raises(InputError, match=f"cut{suffix} is damaged"):
        list(read_lines(write_file(f"cut{suffix}", library.compress(TEXT)[:-9])))


@pytest.mark.parametrize("separator", ["\r", "\u2028", "\u2029", "\x85", "\x0b", "\x0c", "\x1c"])
def test_only_a_line_feed_ends_a_line(write_file, separator):
    assert list(read_lines(write_file("text", f"a{separator}b\nc\n".encode()))) == [f"a{separator}b", "c"]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(TEXT))))
    assert list(read_lines("-")) == LINES
    with pytest.raises(InputError, match="only one file"):
        list(read_blocks("-", "-"))


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs /dev/fd")
def test_a_pipe_from_process_substitution():
    reader, writer = os.pipe()
    os.write(writer, TEXT)
    os.close(writer)
    assert list(read_lines(f"/dev/fd/{reader}")) == LINES
    os.close(reader)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 100])
def test_blocks_keep_files_aligned_and_ignore_surplus_blank_lines(write_file, size):
    blocks = list(
        read_blocks(write_file("one", b"1\n\n3\n4"), write_file("two", b"\n2\n3\n4\n\n \n\n"), block_size=size)
    )
    pairs = [pair for first, second in blocks for pair in zip(first.text, second.text, strict=True)]
    assert pairs == [("1", ""), ("", "2"), ("3", "3"), ("4", "4")]
    assert blocks[-1][1].format_location(len(blocks[-1][1].text) - 1).endswith("two, line 4")


@pytest.mark.parametrize("size", [1, 2, 100])
@pytest.mark.parametrize(("longer", "count"), [(b"a\nb\nc\n", 3), (b"a\nb\n\n\n\nc", 6)])
def test_unequal_line_counts_name_both_files(write_file, size, longer, count):
    with pytest.raises(InputError, match=f"one has 2, .*two has {count}$"):
        list(read_blocks(write_file("one", b"a\nb\n"), write_file("two", longer), block_size=size))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb\nc\ngröße\n".encode("latin-1"), "line 4: not UTF-8"),
        ("a\nb\n".encode("utf-16"), "line 1: not UTF-8"),
        ("حمل\n".encode("utf-16"), "line 1: not UTF-8"),
        (b"a\rb\rc\r", "line 1: lines end in CR alone"),
        (b"a\n" + b"b" * (MAX_LINE_BYTES + 1), "line 2: longer than"),
    ],
    ids=["latin-1", "utf-16", "arabic-utf-16", "carriage-returns", "endless-line"],
)
def test_unreadable_text_is_named_with_its_line(write_file, content, message):
    with pytest.raises(InputError, match=f"text, {message}"):
        list(read_blocks(write_file("text", content), block_size=2))


def test_missing_and_empty_files(tmp_path, write_file):
    assert list(read_lines(write_file("empty", b""))) == []
    with pytest.raises(InputError, match="absent: no such file"):
        list(read_lines(tmp_path / "absent"))
    with pytest.raises(InputError, match=tmp_path.name):
        list(read_lines(tmp_path))
