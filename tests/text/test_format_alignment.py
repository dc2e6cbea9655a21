"""No input moves one side against the other. Each sentence starts with its side and number, which shows any shift."""

import re
from contextlib import suppress

import pytest
from format_writers import WRITERS, read_pairs, save_files
from hypothesis import given
from hypothesis import strategies as st

from ndam_lightning.errors import NdamError

SPECIAL_STRINGS = [
    *"\"',;| \\&<>{}[]éع\u2028\u2029\x85\ufeff",
    '""',
    "&amp;",
    "<seg>",
    "</seg>",
    "]]>",
    "<url>",
    "de",
    "en",
]
BREAKS = ["\n", "\r\n", "\r", "\t"]
LINE_BY_LINE = {"tags": ["\r", "\t"], "tsv": ["\r"]}
SIZES = st.sampled_from([1, 3, 50])


@st.composite
def draw_numbered_pairs(draw, format):
    noise = st.lists(st.sampled_from(SPECIAL_STRINGS + LINE_BY_LINE.get(format, BREAKS)), max_size=4).map("".join)
    rows = draw(st.lists(st.tuples(noise, noise, st.integers(0, 7)), min_size=3, max_size=8))
    return [
        (f"S{row}{source_noise}." * (gap != 1), f"T{row}{target_noise}." * (gap != 2))
        for row, (source_noise, target_noise, gap) in enumerate(rows)
    ]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("pairs")


@pytest.mark.parametrize("format", WRITERS)
@given(data=st.data(), size=SIZES)
def test_arbitrary_pairs_round_trip(directory, format, data, size):
    pairs = data.draw(draw_numbered_pairs(format))
    expected = [tuple(re.sub("\r\n|[\r\n]", " ", side) for side in pair) for pair in pairs]
    if format == "wmt" and any(target for _, target in pairs):
        expected = [pair for pair in expected if pair[1]]
    assert read_pairs(save_files(directory, WRITERS[format](pairs)), block_size=size) == expected


@pytest.mark.parametrize("format", WRITERS)
@given(data=st.data(), size=SIZES)
def test_damaged_file_is_refused_or_stays_aligned(directory, format, data, size):
    files = WRITERS[format](data.draw(draw_numbered_pairs(format)))
    for name, text in files.items():
        start = data.draw(st.integers(0, len(text)))
        line_start, line_end = text.rfind("\n", 0, start) + 1, text.find("\n", start) + 1 or len(text)
        damage = [
            text,
            text[:start],
            text[:start] + text[start + 1 :],
            text[:start] + data.draw(st.sampled_from(SPECIAL_STRINGS + BREAKS)) + text[start:],
            text[:line_start] + text[line_end:],
            text[:line_end] + text[line_start:],
        ]
        files[name] = data.draw(st.sampled_from(damage))
        # train.tags.* numbers only its talks. As with plain text, two faults within one could cancel out.
        if format == "tags" and files[name] != text:
            break
    with suppress(NdamError):
        for source, target in read_pairs(save_files(directory, files), block_size=size):
            assert not set("\r\n") & set(source + target)
            source_numbers, target_numbers = set(re.findall(r"S(\d)", source)), set(re.findall(r"T(\d)", target))
            assert not source_numbers or not target_numbers or source_numbers & target_numbers
