"""Separating training text from evaluation text, before anything learns from either."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ndam_lightning.corpus.discovery import SplitFiles
from ndam_lightning.corpus.overlap import EvaluationIndex, Matches, Overlap, fingerprint_files
from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.corpus.subsets import (
    HELD_OUT_DEV,
    HELD_OUT_TEST,
    PAIRS_PER_HELD_OUT_PAIR,
    copy_rows,
    copy_split_rows,
    hold_out_pairs,
)
from ndam_lightning.errors import InputError
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike

log = logging.getLogger(__name__)


class CorpusFiles(NamedTuple):
    """The parallel files of a run."""

    train: Mapping[str, SplitFiles]
    """By domain."""
    dev: Mapping[str, SplitFiles]
    test: Mapping[str, SplitFiles]
    """The in-domain splits, by name."""


@dataclass
class LeakageCounts:
    """What a `LeakFilter` has held out, found and removed so far."""

    held_out_dev_pairs: int = 0
    held_out_test_pairs: int = 0
    overlap: Overlap = field(default_factory=dict)
    """By domain and then by split: the pairs with a side that is also in that split, whether removed or kept."""
    removed_pairs: dict[str, int] = field(default_factory=dict)
    """By domain."""
    removed_monolingual_lines: dict[str, int] = field(default_factory=dict)
    """By path."""


class LeakFilter:
    """Holds out the dev and test splits that `input_files` lack, and removes the repeats of all of them.

    `files` are the resulting files: the user's own where no row had to be removed, and otherwise copies in the cache.
    Raises `InputError` if no dev split can be held out, or if no in-domain training pair remains.
    """

    def __init__(self, input_files: CorpusFiles, in_domain: str, settings: DataSettings, cache: Cache) -> None:
        self.input_files, self.counts = input_files, LeakageCounts()
        self._in_domain, self._settings, self._cache = in_domain, settings, cache
        self._monolingual_paths: dict[PathLike, PathLike] = {}
        # Links index tokens, so they apply only to pretokenized text.
        train, dev, test = (
            {name: files if settings.tokenized else files._replace(links=None) for name, files in splits.items()}
            for splits in input_files
        )
        self._index = EvaluationIndex(dev | test)
        for name in dev:
            if line_count := self._index.count_shared_lines(name, test):
                log.warning("The dev split %s has %d lines of a test split, so tuning sees them.", name, line_count)
        if not dev:
            self.counts.held_out_dev_pairs = self._hold_out(train, dev, "dev", HELD_OUT_DEV, settings.dev_pairs)
            if not dev:
                raise InputError(
                    f"{self._describe_shortage('dev')}; add dev.{settings.source} and dev.{settings.target}, "
                    "or name a split with data.dev=[SPLIT]"
                )
        if not test and settings.test is None and settings.test_pairs:
            self.counts.held_out_test_pairs = self._hold_out(train, test, "test", HELD_OUT_TEST, settings.test_pairs)
            if not test:
                log.warning("%s, so the run has no test score.", self._describe_shortage("test"))
        self.files = CorpusFiles({name: self._filter_domain(name, files) for name, files in train.items()}, dev, test)

    def filter_monolingual(self, path: PathLike) -> PathLike:
        """`path` itself, or a copy of it without the lines that repeat a dev or test line."""
        if path not in self._monolingual_paths:
            matches = self._index.match_rows(fingerprint_files([path], self._cache))
            removed_count = self._report_leaks(matches, f"lines of {path}")
            self.counts.removed_monolingual_lines[str(path)] = removed_count
            (copy,) = copy_rows([path], ~matches.leak_mask, self._cache) if removed_count else [path]
            self._monolingual_paths[path] = copy
        return self._monolingual_paths[path]

    def _hold_out(
        self, train: dict[str, SplitFiles], splits: dict[str, SplitFiles], role: str, name: str, max_pairs: int
    ) -> int:
        """Move in-domain pairs from `train` to `splits[name]`, and return their count."""
        files, previous_count = train[self._in_domain], self.counts.held_out_dev_pairs
        partition = hold_out_pairs(files, max_pairs, previous_count, self._index, self._settings, self._cache)
        if partition is None:
            return 0
        train[self._in_domain], splits[name], pair_count = partition
        self._index.add_split(name, splits[name])
        path, seed = self.input_files.train[self._in_domain].source, self._settings.seed
        message = "There is no %s split, so %s pairs of %s are held out of training as the split %s (data.seed=%d)."
        log.warning(message, role, f"{pair_count:,}", path, name, seed)
        return pair_count

    def _describe_shortage(self, role: str) -> str:
        return (
            f"{self.input_files.train[self._in_domain].source} has fewer than {PAIRS_PER_HELD_OUT_PAIR} distinct pairs "
            f"that are in no dev or test split, too few to hold out a {role} split from"
        )

    def _filter_domain(self, domain: str, files: SplitFiles) -> SplitFiles:
        fingerprints = fingerprint_files(files[:2], self._cache)
        matches = self._index.match_rows(fingerprints)
        removed_count = self._report_leaks(matches, f"training pairs of {domain}")
        self.counts.overlap[domain], self.counts.removed_pairs[domain] = matches.row_counts, removed_count
        if not removed_count:
            return files
        if domain == self._in_domain and not fingerprints[~matches.leak_mask].all(axis=1).any():
            raise InputError(
                f"every pair of {self.input_files.train[domain].source} repeats a dev or test line, so none remains "
                "to train on; give dev and test splits of other sentences, omit them to have them held out, "
                "or set data.remove_leaks=false"
            )
        return copy_split_rows(files, ~matches.leak_mask, self._cache)

    def _report_leaks(self, matches: Matches, description: str) -> int:
        """Log the leaks among `matches`, and return how many rows are to be removed."""
        leak_count = int(matches.leak_mask.sum())
        if leak_count:
            action = "Removed" if self._settings.remove_leaks else "With data.remove_leaks=false, training keeps"
            split_names = ", ".join(name for name, row_count in matches.row_counts.items() if row_count)
            log.warning("%s %s %s that repeat a line of %s.", action, f"{leak_count:,}", description, split_names)
        return leak_count if self._settings.remove_leaks else 0
