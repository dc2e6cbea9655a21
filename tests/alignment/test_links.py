import codecs
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndam_lightning.alignment.links import parse_links, read_links
from ndam_lightning.errors import InputError
from ndam_lightning.text.lines import BLOCK_LINES, Lines


@pytest.fixture
def three_pairs(encode_bitext):
    return encode_bitext(["a b", "c", "d e f"], ["x y", "z", "u v"])


def write_and_read_links(path, content, bitext):
    path.write_bytes(content)
    return [line for _, links in read_links(path, bitext) for line in links.pharaoh()]


@given(st.lists(st.lists(st.tuples(st.integers(0, 119), st.integers(0, 11)), max_size=8), max_size=5))
def test_parsed_links_are_sorted_and_distinct(encode_bitext, pairs):
    bitext = encode_bitext(["w " * 120] * len(pairs), ["w " * 12] * len(pairs))
    links = parse_links(Lines([" ".join(f"{i}-{j}" for i, j in pair) for pair in pairs]), bitext)
    assert links.pharaoh() == [" ".join(f"{i}-{j}" for i, j in sorted(set(pair))) for pair in pairs]
    assert [array.dtype for array in (links.source, links.target, links.offsets)] == [np.uint16, np.uint16, np.int64]


def test_maximum_position_is_parsed(encode_bitext):
    bitext = encode_bitext(["w " * 65_535], ["w " * 65_535])
    assert parse_links(Lines(["65534-65534 0-9"]), bitext).pharaoh() == ["0-9 65534-65534"]


@pytest.mark.parametrize(
    "content",
    [
        b"0-0 1-1\n\n2-1",
        codecs.BOM_UTF8 + b"0-0 1-1\r\n\r\n2-1\r\n",
        b" 1-1\t0-0  \n \n2-1 2-1\n\n\n",
        gzip.compress(b"0-0 1-1\n\n2-1\n", mtime=0),
    ],
)
def test_encoding_and_whitespace_variants_are_read(tmp_path, three_pairs, content):
    assert write_and_read_links(tmp_path / "links", content, three_pairs) == ["0-0 1-1", "", "2-1"]


@pytest.mark.parametrize("field", ["0", "0-", "-1-0", "0-0-0", "0p0", "0:0", "a-b", "0-0,1-1", "٠-٠", "9" * 30 + "-0"])
def test_malformed_link_error_names_line(tmp_path, three_pairs, field):
    with pytest.raises(InputError, match=f"links, line 3: '{field}' is not a link"):
        write_and_read_links(tmp_path / "links", f"\n\n0-0 {field}\n".encode(), three_pairs)


@pytest.mark.parametrize("link", ["1-0", "0-1", "65536-0"])
def test_out_of_range_link_error_names_line(tmp_path, three_pairs, link):
    with pytest.raises(InputError, match=f"links, line 2: link {link} is out of range"):
        write_and_read_links(tmp_path / "links", f"1-1\n{link}\n\n".encode(), three_pairs)


@pytest.mark.parametrize(("content", "count"), [(b"", 0), (b"0-0\n2-1\n", 2), (b"0-0\n" * 4, 4)])
def test_line_count_error_precedes_link_errors(tmp_path, three_pairs, content, count):
    with pytest.raises(InputError, match=f"links has {count}, the text that it aligns has 3"):
        write_and_read_links(tmp_path / "links", content, three_pairs)


def test_trailing_empty_pairs_need_no_line(tmp_path, encode_bitext):
    assert write_and_read_links(tmp_path / "links", b"0-0\n", encode_bitext(["a", "", ""], ["b", "", ""])) == [
        "0-0",
        "",
        "",
    ]


def test_link_blocks_match_text_blocks(tmp_path, encode_bitext):
    bitext = encode_bitext(["a"] * BLOCK_LINES + ["a b c"], ["x"] * (BLOCK_LINES + 1))
    assert write_and_read_links(tmp_path / "links", b"0-0\n" * BLOCK_LINES + b"2-0\n", bitext)[-2:] == ["0-0", "2-0"]
    with pytest.raises(InputError, match=f"line {BLOCK_LINES + 1}: link 3-0"):
        write_and_read_links(tmp_path / "links", b"0-0\n" * BLOCK_LINES + b"3-0\n", bitext)
