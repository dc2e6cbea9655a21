"""Word links, and their Pharaoh notation: a line of `source-target` positions per sentence pair."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ndam_lightning.errors import InputError
from ndam_lightning.support.arrays import Array, compute_offsets, compute_row_indices
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.lines import Lines, read_blocks
from ndam_lightning.text.sentences import Bitext

_LINK = re.compile(r"[0-9]{1,9}-[0-9]{1,9}")
_LINE = re.compile(rf"\s*+(?:{_LINK.pattern}(?:\s++|$))*+")


@dataclass(frozen=True, eq=False)
class Links:
    """Pair `n` links `source[k]` to `target[k]` for `k` from `offsets[n]` up to `offsets[n + 1]`.

    Positions count from 0 within the sentence. A pair's links are distinct, and sorted by source, then target.
    """

    source: Array  # uint16
    target: Array  # uint16
    offsets: Array  # int64, from 0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def pair_indices(self) -> Array:
        """The index of the pair that each link belongs to."""
        return compute_row_indices(self.offsets)

    def pharaoh(self) -> list[str]:
        """Return a line in Pharaoh format for each pair. It is empty if the pair has no links."""
        # Each half of a link is looked up as 8 padded bytes, which avoids creating a Python string per link.
        positions = range(int(max(self.source.max(initial=0), self.target.max(initial=0))) + 1)
        halves = np.empty((len(self.source), 2), "S8")
        halves[:, 0] = np.array([f"{position}-" for position in positions], "S8")[self.source]
        halves[:, 1] = np.array([f"{position} " for position in positions], "S8")[self.target]
        cells = np.insert(halves.view("S16").ravel(), self.offsets[1:], np.bytes_(b"\n"))
        return cells.tobytes().translate(None, b"\0").replace(b" \n", b"\n").decode().splitlines()


def parse_links(lines: Lines, bitext: Bitext) -> Links:
    """Parse a Pharaoh line for each pair of `bitext`. Links may be in any order, and duplicates count once.

    Raise `InputError` if the line counts differ, or if a link is malformed or out of range.
    """
    if len(lines.text) != bitext.pair_count:
        raise _create_line_count_error(lines.name, len(lines.text), bitext.pair_count)
    for index, line in enumerate(lines.text):
        if not _LINE.fullmatch(line):
            field = next(field for field in line.split() if not _LINK.fullmatch(field))
            raise InputError(
                f"{lines.format_location(index)}: {field[:40]!r} is not a link such as 0-2 (source-target, from 0)"
            )
    rows = np.repeat(np.arange(bitext.pair_count), [line.count("-") for line in lines.text] or 0)
    text = " ".join(lines.text).replace("-", " ")
    numbers = np.fromstring(" ".join(text.split()), np.int64, sep=" ")
    source, target = numbers[0::2], numbers[1::2]
    source_lengths, target_lengths = bitext.source.lengths, bitext.target.lengths
    is_out_of_range = (source >= source_lengths[rows]) | (target >= target_lengths[rows])
    if is_out_of_range.any():
        link = is_out_of_range.argmax()
        row = int(rows[link])
        raise InputError(
            f"{lines.format_location(row)}: link {source[link]}-{target[link]} is out of range; the pair has "
            f"{source_lengths[row]} source and {target_lengths[row]} target tokens, and positions count from 0"
        )
    keys = np.sort(rows << 32 | source << 16 | target)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    offsets = compute_offsets(np.bincount(keys >> 32, minlength=bitext.pair_count))
    return Links((keys >> 16).astype(np.uint16), keys.astype(np.uint16), offsets)


def read_links(path: PathLike, bitext: Bitext) -> Iterator[tuple[Bitext, Links]]:
    """Yield consecutive blocks of `bitext`, each with its links from the Pharaoh file `path`.

    Trailing blank lines of the file, or of both sides of the text, are optional. Errors are those of `parse_links`.
    """
    name = str(path)
    line_count = 0
    has_extra_lines = False
    parse_error = None
    for (lines,) in read_blocks(path):
        block = bitext.take(slice(min(line_count, bitext.pair_count), line_count + len(lines.text)))
        name = lines.name
        line_count += len(lines.text)
        has_extra_lines = has_extra_lines or any(map(str.strip, lines.text[block.pair_count :]))
        if block.pair_count and not (has_extra_lines or parse_error):
            try:
                links = parse_links(Lines(lines.text[: block.pair_count], name, lines.first_line_number), block)
            except InputError as error:
                # A missing line first appears as a link out of range, so the line count is checked first.
                parse_error = error
            else:
                yield block, links
    remainder = bitext.take(slice(min(line_count, bitext.pair_count), None))
    if has_extra_lines or len(remainder.source.ids) or len(remainder.target.ids):
        raise _create_line_count_error(name, line_count, bitext.pair_count)
    if parse_error:
        raise parse_error
    if remainder.pair_count:
        yield remainder, parse_links(Lines([""] * remainder.pair_count), remainder)


def _create_line_count_error(name: str, line_count: int, pair_count: int) -> InputError:
    return InputError(f"line counts differ: {name} has {line_count}, the text that it aligns has {pair_count}")


class TrainingCorpus(NamedTuple):
    """A bitext, the mask of the pairs that train the aligner, and an optional Pharaoh file of links."""

    bitext: Bitext
    mask: Array
    links_path: PathLike | None

    def read_usable_links(self) -> Iterator[tuple[Bitext, Array, Array, Array]]:
        """Yield each block, its mask, and the pair indices and [2, links] positions of the links within the mask."""
        start = 0
        for block, links in read_links(self.links_path, self.bitext) if self.links_path else ():
            mask = self.mask[start : start + block.pair_count]
            start += block.pair_count
            pairs = links.pair_indices
            yield block, mask, pairs[mask[pairs]], np.stack([links.source, links.target])[:, mask[pairs]]
