"""Subword ids in the cache, and the LightningDataModule that batches them by token count."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor

from ndam_lightning.corpus.store import compute_text_digest
from ndam_lightning.errors import InputError
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.seq2seq.settings import FineTuningSettings
from ndam_lightning.support.arrays import Array, compute_offsets, map_array
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.text.lines import read_blocks

IGNORED_LABEL = -100
EVALUATION_BATCH_TOKENS = 512
_LENGTH_BUCKET_RATIO = 1.15
_MIN_BATCH_TOKENS, _MAX_BATCH_TOKENS = 512, 8192
_MIN_STEPS_PER_EPOCH = 500


class RaggedIds(NamedTuple):
    """The subword ids of many sentences, concatenated."""

    ids: Array
    offsets: Array

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def get_span(self, row: int) -> slice:
        return slice(self.offsets[row], self.offsets[row + 1])


@dataclass(frozen=True, eq=False)
class SubwordCorpus:
    """A parallel text as subword ids, with a row for every line. A pair with a blank side has no ids."""

    paths: tuple[PathLike, PathLike]
    key: str
    """A hash of the text and the tokenizer."""
    source: RaggedIds
    target: RaggedIds
    teacher_scores: Sequence[Array] = ()
    """For each teacher, the log-probability of every element of `target.ids`."""

    def find_usable_rows(self, max_tokens: int) -> Array:
        """Return the rows that are not blank and have at most `max_tokens` subwords on each side."""
        lengths = np.maximum(self.source.lengths, self.target.lengths)
        return np.flatnonzero((lengths > 0) & (lengths <= max_tokens))


def encode_corpus(
    pretrained: Pretrained, source: PathLike, target: PathLike, cache: Cache | None = None
) -> SubwordCorpus:
    """Tokenize two line-aligned raw files as a stream into `cache`, and return the memory-mapped result.

    Raises `InputError` if a file is unreadable or the line counts differ.
    """

    def write_ids(output_directory: Path) -> None:
        with ExitStack() as stack:
            id_files, length_files = (
                [stack.enter_context((output_directory / f"{side}.{suffix}").open("wb")) for side in range(2)]
                for suffix in ("ids", "lengths")
            )
            for sources, targets in read_blocks(source, target, progress_label="Encoding"):
                is_filled = [
                    bool(first.strip() and second.strip())
                    for first, second in zip(sources.text, targets.text, strict=True)
                ]
                sides = pretrained.encode_sources(sources.text), pretrained.encode_targets(targets.text)
                for side, sentences in enumerate(sides):
                    sentences = [ids if keep else [] for ids, keep in zip(sentences, is_filled, strict=True)]
                    id_files[side].write(np.fromiter(chain.from_iterable(sentences), np.int32).data)
                    length_files[side].write(np.fromiter(map(len, sentences), np.int32).data)

    key = [compute_text_digest(source), compute_text_digest(target), pretrained.tokenizer_digest]
    entry = (cache or Cache()).get_or_build("subwords", key, f"subwords of {target}", write_ids)
    source_ids, target_ids = (
        RaggedIds(
            map_array(entry / f"{side}.ids", np.int32), compute_offsets(map_array(entry / f"{side}.lengths", np.int32))
        )
        for side in range(2)
    )
    return SubwordCorpus((source, target), entry.name, source_ids, target_ids)


class Seq2SeqBatch(NamedTuple):
    """One rank's pairs of a step, padded on the right."""

    input_ids: Tensor
    """int64 [pairs, source length]. Padding may have any id, since `attention_mask` hides it."""
    attention_mask: Tensor
    labels: Tensor
    """int64 [pairs, target length], with `IGNORED_LABEL` as padding."""
    teacher_probabilities: tuple[Tensor, ...] = ()
    """For each teacher, its probability of each label, in the shape of `labels`."""
    token_count: float | None = None
    """The number of labels in the step, divided by the number of ranks. None means those in `labels`."""


def create_batch(
    sources: Sequence[Sequence[int] | Array],
    targets: Sequence[Sequence[int] | Array],
    teacher_scores: Sequence[Sequence[Array]] = (),
) -> Seq2SeqBatch:
    """Pad the ids of some pairs, and each teacher's log-probabilities of their labels."""
    input_ids = _pad_rows(sources, -1, np.int64)
    probabilities = tuple(_pad_rows(scores, 0, np.float32).exp() for scores in teacher_scores)
    return Seq2SeqBatch(
        input_ids.clamp(min=0), input_ids >= 0, _pad_rows(targets, IGNORED_LABEL, np.int64), probabilities
    )


def _pad_rows(rows: Sequence[Sequence[int] | Array], padding: int, dtype: type) -> Tensor:
    padded: Array = np.full((len(rows), max(map(len, rows))), padding, dtype)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return torch.from_numpy(padded)


def group_by_length(source_lengths: Array, target_lengths: Array, batch_tokens: int, seed: int = 0) -> list[Array]:
    """Return batches of indices with similar lengths on both sides, each within `batch_tokens` when padded.

    A pair that alone exceeds `batch_tokens` is a batch. `seed` breaks ties between pairs of equal lengths.
    """
    buckets = (np.log(target_lengths) / math.log(_LENGTH_BUCKET_RATIO)).astype(int)
    # Source lengths rise and fall in alternate buckets, so that a batch that spans two buckets is also uniform.
    directions = np.where(buckets % 2, -1, 1)
    tie_breakers = np.random.default_rng(seed).random(len(buckets))
    order = np.lexsort((tie_breakers, directions * source_lengths, buckets))
    starts, width = [0], 0
    for index, length in enumerate(np.maximum(source_lengths, target_lengths)[order].tolist()):
        width = max(width, length)
        if index > starts[-1] and width * (index + 1 - starts[-1]) > batch_tokens:
            starts.append(index)
            width = length
    return np.split(order, starts[1:]) if len(order) else []


class SubwordLoader:
    """Every rank iterates over the same batches and takes its own pairs of each, so that ranks together equal one."""

    def __init__(
        self, corpora: Sequence[SubwordCorpus], max_tokens: int, batch_tokens: int | None, seed: int | None = None
    ) -> None:
        self._corpora = corpora
        self._seed = seed
        rows = [corpus.find_usable_rows(max_tokens) for corpus in corpora]
        if not sum(map(len, rows)):
            paths = ", ".join(str(corpus.paths[1]) for corpus in corpora)
            raise InputError(f"{paths}: no pair has words on both sides and at most max_tokens={max_tokens} subwords")
        self._rows = np.concatenate(rows)
        self._corpus_indices = np.repeat(np.arange(len(corpora)), list(map(len, rows)))
        source_lengths = np.concatenate(
            [corpus.source.lengths[used] for corpus, used in zip(corpora, rows, strict=True)]
        )
        self._target_lengths = np.concatenate(
            [corpus.target.lengths[used] for corpus, used in zip(corpora, rows, strict=True)]
        )
        self.token_count = int(self._target_lengths.sum())
        self.batch_tokens = batch_tokens or min(
            max(self.token_count // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_TOKENS), _MAX_BATCH_TOKENS
        )
        self._batches = group_by_length(source_lengths, self._target_lengths, self.batch_tokens, seed or 0)
        self.rank = 0
        self.world_size = 1
        self.get_position: Callable[[], tuple[int, int]] = lambda: (0, 0)
        """Returns the epoch and the number of its completed batches."""

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Seq2SeqBatch]:
        epoch, completed_count = self.get_position()
        order = (
            np.arange(len(self))
            if self._seed is None
            else np.random.default_rng([self._seed, epoch]).permutation(len(self))
        )
        for index in order[completed_count:]:
            yield self._read_batch(self._batches[index])

    def truncate(self, batch_count: int) -> Self:
        """Return a loader of a random sample of at most `batch_count` of the batches."""
        loader = copy.copy(self)
        indices = np.random.default_rng(self._seed or 0).permutation(len(self))[:batch_count]
        loader._batches = [self._batches[index] for index in sorted(indices)]
        return loader

    # The order follows from the trainer's progress. These two methods tell Lightning that a resume loses nothing.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def _read_batch(self, indices: Array) -> Seq2SeqBatch:
        local_indices = indices[self.rank :: self.world_size]
        sources, targets, scores = [], [], []
        # A rank without pairs must still take part in the gradient reduction, so it gets a pair without labels.
        for index in local_indices if len(local_indices) else indices[:1]:
            corpus, row = self._corpora[self._corpus_indices[index]], self._rows[index]
            target_span = corpus.target.get_span(row)
            sources.append(corpus.source.ids[corpus.source.get_span(row)])
            targets.append(corpus.target.ids[target_span])
            scores.append([column[target_span] for column in corpus.teacher_scores])
        batch = create_batch(sources, targets, list(zip(*scores, strict=True)))
        if not len(local_indices):
            batch.labels.fill_(IGNORED_LABEL)
        return batch._replace(token_count=int(self._target_lengths[indices].sum()) / self.world_size)


class Seq2SeqDataModule(LightningDataModule):
    """Streams batches of the corpora that `encode_corpus` returned. `seed` determines the order of `train`.

    Raises `InputError` if `train` or `dev` has no usable pair.
    """

    def __init__(
        self,
        train: Sequence[SubwordCorpus],
        dev: Sequence[SubwordCorpus],
        settings: FineTuningSettings | None = None,
        seed: int = 1,
    ) -> None:
        super().__init__()
        settings = settings or FineTuningSettings()
        self.train_loader = SubwordLoader(train, settings.max_tokens, settings.batch_tokens, seed)
        self.seed = seed
        self.dev_loader = SubwordLoader(dev, settings.max_tokens, self.train_loader.batch_tokens)
        keys = [[corpus.key for corpus in corpora] for corpora in (train, dev)]
        self.fingerprint = compute_digest([keys, settings.max_tokens, self.train_loader.batch_tokens, seed])
        """A hash of the batches, apart from the teachers' scores."""
        self._epochs_outside_fit = count()

    def truncate(self, batch_count: int) -> Self:
        """Return a data module whose epoch is a random sample of at most `batch_count` batches."""
        data = copy.copy(self)
        data.train_loader = self.train_loader.truncate(batch_count)
        data.fingerprint = compute_digest([self.fingerprint, len(data.train_loader)])
        return data

    def train_dataloader(self) -> SubwordLoader:
        """Return the training batches. Outside `Trainer.fit`, each iteration over them is the next epoch."""
        self.train_loader.get_position = self._get_position
        return self._assign_rank(self.train_loader)

    def val_dataloader(self) -> SubwordLoader:
        return self._assign_rank(self.dev_loader)

    def _assign_rank(self, loader: SubwordLoader) -> SubwordLoader:
        if self.trainer:
            loader.rank = self.trainer.global_rank
            loader.world_size = self.trainer.world_size
        return loader

    def _get_position(self) -> tuple[int, int]:
        trainer = self.trainer
        if trainer and trainer.state.fn == TrainerFn.FITTING and not trainer.state.stopped:
            return trainer.current_epoch, trainer.fit_loop.epoch_loop.batch_progress.current.ready
        return next(self._epochs_outside_fit), 0
