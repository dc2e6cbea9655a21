"""Finding the training rows that repeat dev or test lines.

Lines are compared before tokenization. Tokenizers learn from the training text, which must therefore be free of leaks
already, and they may map different numbers or URLs to one token. A fingerprint is a 64-bit hash, or 0 for a blank line.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from hashlib import blake2b
from itertools import chain, filterfalse
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ndam_lightning.corpus.discovery import SplitFiles
from ndam_lightning.corpus.store import compute_text_digest
from ndam_lightning.support.arrays import Array, map_array
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.lines import read_blocks, read_lines
from ndam_lightning.text.spelling import unescape_moses_token, unify_arabic

type Overlap = dict[str, dict[str, int]]
_TYPOGRAPHY = re.compile(
    "["
    "\"'`\u00ab\u00bb\u2018-\u201f\u2039\u203a"  # quotation marks and apostrophes
    "\\-\u2010-\u2015"  # hyphens and dashes
    "\u00ad\u200b-\u200f\u2060\ufeff"  # invisible characters
    "\u0307"  # the dot that case folding leaves of a Turkish capital İ
    "]"
)


def fold_line(line: str) -> str:
    """Remove the differences of letter case, white space and Unicode form."""
    return "".join(unicodedata.normalize("NFKC", line).casefold().split())


def hash_texts(texts: Iterable[str]) -> Array:
    """A uint64 for each string."""
    digests = (blake2b(text.encode(), digest_size=8).digest() if text else bytes(8) for text in texts)
    return np.frombuffer(b"".join(digests), np.uint64)


def fingerprint_lines(lines: Iterable[str]) -> Array:
    """A uint64 for each line. It ignores what `fold_line` does, and the spelling that tokenizers normalize."""
    folded_lines = (unify_arabic(fold_line(unescape_moses_token(line))).replace("ı", "i") for line in lines)
    return hash_texts(_TYPOGRAPHY.sub("", line) for line in folded_lines)


def fingerprint_files(paths: Sequence[PathLike], cache: Cache) -> Array:
    """uint64 [rows, len(paths)]: `fingerprint_lines` of line-aligned files, memory-mapped from the cache."""
    hashes = hash_rows("fingerprints", paths, lambda *sides: np.column_stack([*map(fingerprint_lines, sides)]), cache)
    return hashes.reshape(-1, len(paths))


def hash_rows(kind: str, paths: Sequence[PathLike], hash_block: Callable[..., Array], cache: Cache) -> Array:
    """The concatenated uint64 results of `hash_block` for the lines of `paths`, from a cache entry of `kind`."""

    def write_hashes(output_directory: Path) -> None:
        with (output_directory / kind).open("wb") as output:
            for block in read_blocks(*paths, progress_label="Hashing"):
                output.write(hash_block(*(lines.text for lines in block)).data)

    entry = cache.get_or_build(kind, list(map(compute_text_digest, paths)), f"line hashes of {paths[-1]}", write_hashes)
    return map_array(entry / kind, np.uint64)


STOCK_PHRASE_LIMIT = (4, 20)
"""The maximum numbers of words and of letters in a stock phrase."""
STRICT_PHRASE_LIMIT = (2, 14)
"""For a corpus that contains the split itself. There a short line is more likely a copy than a coincidence."""
_CONTAINED_FRACTION = 0.5
_LETTERS_PER_IDEOGRAPH = 3
_BLOCK_ROWS = 1 << 18


def is_stock_phrase(line: str, limit: tuple[int, int] = STOCK_PHRASE_LIMIT) -> bool:
    """Whether `line` is so short that it recurs in unrelated texts, as "Thank you very much." does."""
    words = (list(filter(str.isalnum, word)) for word in unicodedata.normalize("NFKC", line).split())
    lengths = [sum(map(_count_letters, characters)) for characters in words if characters]
    max_words, max_letters = limit
    return len(lengths) <= max_words and sum(lengths) <= max_letters


def _count_letters(character: str) -> int:
    is_ideograph = not character.isascii() and unicodedata.name(character, "").startswith("CJK")
    return _LETTERS_PER_IDEOGRAPH if is_ideograph else 1


class Matches(NamedTuple):
    """The rows of one corpus that repeat dev or test lines."""

    row_counts: dict[str, int]
    """By split name, stock phrases included."""
    leak_mask: Array
    """True for each row that repeats a line other than a stock phrase."""


class _SplitKeys(NamedTuple):
    """Sorted fingerprints of one split's sources, targets and further references."""

    all_lines: Array
    over_limit: Array
    over_strict_limit: Array
    over_limit_by_side: list[Array]

    @classmethod
    def from_files(cls, files: SplitFiles) -> Self:
        blocks = zip(*read_blocks(files.source, files.target), strict=True)
        sides = [[line for lines in side_blocks for line in lines.text] for side_blocks in blocks]
        sides += [list(read_lines(path)) for path in files.references]
        lines = list(chain.from_iterable(sides))
        over_limit_by_side = [_collect_keys(filterfalse(is_stock_phrase, side)) for side in sides]
        over_limit = np.unique(np.concatenate([_collect_keys([]), *over_limit_by_side]))
        over_strict_limit = _collect_keys(line for line in lines if not is_stock_phrase(line, STRICT_PHRASE_LIMIT))
        return cls(_collect_keys(lines), over_limit, over_strict_limit, over_limit_by_side)

    def select_leak_keys(self, matched_fingerprints: Array) -> Array:
        """The fingerprints that are leaks in a corpus whose matching rows have `matched_fingerprints`."""
        contains_split = any(
            np.isin(keys, matched_fingerprints).sum() > _CONTAINED_FRACTION * len(keys)
            for keys in self.over_limit_by_side
        )
        return self.over_strict_limit if contains_split else self.over_limit


class EvaluationIndex:
    """The fingerprints of the dev and test splits."""

    def __init__(self, splits: Mapping[str, SplitFiles]) -> None:
        self._splits = {name: _SplitKeys.from_files(files) for name, files in splits.items()}

    def add_split(self, name: str, files: SplitFiles) -> None:
        self._splits[name] = _SplitKeys.from_files(files)

    def count_shared_lines(self, name: str, other_names: Iterable[str]) -> int:
        """How many distinct lines of the split `name`, stock phrases apart, are in any of the splits `other_names`."""
        other_keys = reduce(np.union1d, (self._splits[other].over_limit for other in other_names), _collect_keys([]))
        return len(np.intersect1d(self._splits[name].over_limit, other_keys))

    def match_rows(self, fingerprints: Array) -> Matches:
        """Match the result of `fingerprint_files`. Any side of a row can match any side of a split."""
        matches = Matches({}, np.zeros(len(fingerprints), bool))
        for name, keys in self._splits.items():
            rows = np.flatnonzero(_match_rows(fingerprints, keys.all_lines))
            matches.row_counts[name], matched_fingerprints = len(rows), fingerprints[rows]
            matches.leak_mask[rows] |= _match_rows(matched_fingerprints, keys.select_leak_keys(matched_fingerprints))
        return matches


def _collect_keys(lines: Iterable[str]) -> Array:
    """The sorted, distinct fingerprints of the lines that have text."""
    fingerprints = fingerprint_lines(lines)
    return np.unique(fingerprints[fingerprints != 0])


def _match_rows(fingerprints: Array, sorted_keys: Array) -> Array:
    """`np.isin(fingerprints, sorted_keys).any(axis=1)`, without sorting or copying all of `fingerprints`."""
    mask = np.zeros(len(fingerprints), bool)
    if len(sorted_keys):
        for start in range(0, len(mask), _BLOCK_ROWS):
            block = fingerprints[start : start + _BLOCK_ROWS]
            nearest = sorted_keys.take(np.searchsorted(sorted_keys, block), mode="clip")
            mask[start : start + _BLOCK_ROWS] = (nearest == block).any(axis=1)
    return mask
