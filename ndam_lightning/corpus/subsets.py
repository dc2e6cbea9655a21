"""Subsets of line-aligned files, such as held-out dev and test splits, as plain-text copies in the cache.

Later stages receive only the copies, so they cannot read an excluded row by mistake.
"""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import compress
from pathlib import Path

import numpy as np

from ndam_lightning.corpus.discovery import SplitFiles
from ndam_lightning.corpus.overlap import EvaluationIndex, fingerprint_files, fold_line, hash_rows, hash_texts
from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.corpus.store import compute_text_digest
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.lines import read_blocks

_ALIGNED_FIELDS = ("source", "target", "links", "tags")
HELD_OUT_DEV, HELD_OUT_TEST = "held-out", "held-out-test"
PAIRS_PER_HELD_OUT_PAIR = 10


def hold_out_pairs(
    files: SplitFiles, max_pairs: int, previous_count: int, index: EvaluationIndex, settings: DataSettings, cache: Cache
) -> tuple[SplitFiles, SplitFiles, int] | None:
    """Sample `max_pairs` pairs with distinct sources from `files`, or a tenth of those if that is fewer.

    The `previous_count` pairs that were held out before count towards that tenth, so dev and test get equal sizes.

    With `settings.remove_leaks`, a pair that leaks a split of `index` is never sampled, and the caller removes the
    copies of the sampled pairs. Without it, the copies of their sources are dropped here.

    Returns the remaining pairs, the sample and its size, or None for fewer than `PAIRS_PER_HELD_OUT_PAIR` candidates.
    """
    source_hashes = hash_rows("source-hashes", files[:2], _hash_sources, cache)
    is_candidate = source_hashes != 0
    if settings.remove_leaks:
        is_candidate &= ~index.match_rows(fingerprint_files(files[:2], cache)).leak_mask
    rows = np.flatnonzero(is_candidate)
    rows = rows[np.sort(np.unique(source_hashes[rows], return_index=True)[1])]
    held_out_count = min(max_pairs, len(rows), (len(rows) + previous_count) // PAIRS_PER_HELD_OUT_PAIR)
    if not held_out_count:
        return None
    is_held_out = np.zeros(len(source_hashes), bool)
    is_held_out[np.random.default_rng(settings.seed).permutation(rows)[:held_out_count]] = True
    is_excluded = is_held_out if settings.remove_leaks else np.isin(source_hashes, source_hashes[is_held_out])
    train, held_out = (copy_split_rows(files, mask, cache) for mask in (~is_excluded, is_held_out))
    return train, held_out, held_out_count


def _hash_sources(sources: Sequence[str], targets: Sequence[str]) -> Array:
    """The hash of each pair's folded source, or 0 for a pair with an empty side.

    These hashes determine the sample. If they grouped lines differently, an unfinished run could not resume.
    """
    pairs = zip(sources, targets, strict=True)
    return hash_texts(fold_line(source) if target.strip() else "" for source, target in pairs)


def copy_split_rows(files: SplitFiles, mask: Array, cache: Cache) -> SplitFiles:
    """The rows of a training split that the boolean `mask` selects, with their links and tags."""
    paths = {field: path for field in _ALIGNED_FIELDS if (path := getattr(files, field))}
    copies = dict(zip(paths, copy_rows(list(paths.values()), mask, cache), strict=True))
    return SplitFiles(copies["source"], copies["target"], copies.get("links"), copies.get("tags"))


def copy_rows(paths: Sequence[PathLike], mask: Array, cache: Cache) -> list[Path]:
    """For each of `paths`, a file of the rows that the boolean `mask` selects."""
    file_names = [f"{index}.txt" for index in range(len(paths))]

    def write_copies(output_directory: Path) -> None:
        with ExitStack() as stack:
            copies = map(output_directory.joinpath, file_names)
            outputs = [stack.enter_context(path.open("w", encoding="utf-8", newline="\n")) for path in copies]
            start = 0
            for block in read_blocks(*paths, progress_label="Filtering"):
                selectors = mask[start : start + len(block[0].text)].tolist()
                start += len(block[0].text)
                for output, lines in zip(outputs, block, strict=True):
                    output.writelines(f"{line}\n" for line in compress(lines.text, selectors))

    key = [list(map(compute_text_digest, paths)), hashlib.sha256(np.packbits(mask).data).hexdigest()]
    entry = cache.get_or_build("rows", key, f"{int(mask.sum()):,} rows of {paths[0]}", write_copies)
    return [entry / name for name in file_names]
