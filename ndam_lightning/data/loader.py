"""Batches of n-grams for one rank."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ndam_lightning.data.shuffling import NgramSource, SentenceOrder, ShuffleBuffer, derive_seed
from ndam_lightning.settings import ModelSettings

BUFFER_NGRAM_COUNT = 1 << 20
# The n-grams of several batches are gathered at once, which saves calls.
_CHUNK_NGRAM_COUNT = 1 << 17


class Batch(NamedTuple):
    """One rank's n-grams of a step. `NDAMModule` also accepts a dict with these keys, or `ngrams` alone."""

    ngrams: Tensor
    """int64 [size, context size + 1]: the source window, the history and the predicted word."""
    mask: Tensor | None = None
    """[size]: 1, or 0 for padding."""
    p_in: Tensor | None = None
    """[size]: p(y | x, θi)"""
    p_out: Tensor | None = None
    """[size]: p(y | x, θo)"""
    domains: Tensor | None = None
    """[size]: the index of each n-gram's corpus, where 0 is the in-domain one."""


@dataclass
class NgramLoader:
    """Every rank iterates over the same batches and takes its own slice of each, padded to a fixed size.

    So ranks never overlap, always have equal step counts, and together see what one process would.
    """

    sources: Sequence[NgramSource]
    model_settings: ModelSettings
    batch_size: int
    seed: int | None = None
    """None leaves the n-grams unshuffled."""
    size_multiple: int = 1
    """A rank's slice of a batch is padded to a multiple of this."""
    rank: int = 0
    world_size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    is_resident: bool = False
    """Whether to keep the whole corpus on the device, as a single buffer."""
    get_position: Callable[[], tuple[int, int]] = lambda: (0, 0)
    """Returns the epoch and the number of its completed batches. It is called when the first batch is requested."""
    iterator: Iterator[Batch] = field(init=False, repr=False)
    """The latest iterator. A training step that covers several batches takes the following ones from it."""

    @cached_property
    def ngram_count(self) -> int:
        return sum(source.reader.corpus.ngram_count for source in self.sources)

    def __len__(self) -> int:
        return math.ceil(self.ngram_count / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        self.iterator = self._generate_batches()
        return self.iterator

    # The order follows from the trainer's progress. These two methods tell Lightning that a resume loses nothing.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def _generate_batches(self) -> Iterator[Batch]:
        epoch, completed_count = self.get_position()
        batches_per_buffer = len(self) if self.is_resident else max(BUFFER_NGRAM_COUNT // self.batch_size, 1)
        first_index, skip_count = divmod(completed_count, batches_per_buffer)
        buffer_size = batches_per_buffer * self.batch_size
        buffers = [self._resident_buffer] if self.is_resident else self._read_buffers(epoch, first_index, buffer_size)
        for index, buffer in enumerate(buffers, first_index):
            order = self._create_order(len(buffer.domains), epoch, index)[skip_count * self.batch_size :]
            skip_count = 0
            for chunk in order.split(max(_CHUNK_NGRAM_COUNT // self.batch_size, 1) * self.batch_size):
                yield from self._gather_batches(buffer, chunk)

    @cached_property
    def _resident_buffer(self) -> ShuffleBuffer:
        return ShuffleBuffer.concatenate(list(self._read_buffers(None, 0, BUFFER_NGRAM_COUNT)))

    def _read_buffers(self, epoch: int | None, first_index: int, size: int) -> Iterator[ShuffleBuffer]:
        seed = None if self.seed is None or epoch is None else derive_seed(self.seed, epoch)
        order = SentenceOrder(self.sources, seed)
        starts = range(first_index * size, self.ngram_count, size)
        with ThreadPoolExecutor(1) as thread:
            yield from thread.map(
                lambda start: order.read_buffer(start, start + size).to(self.device), starts, buffersize=1
            )

    def _create_order(self, size: int, epoch: int, buffer_index: int) -> Tensor:
        if self.seed is None:
            return torch.arange(size, device=self.device)
        generator = torch.Generator(self.device).manual_seed(derive_seed(self.seed, epoch, buffer_index, 1))
        return torch.randperm(size, generator=generator, device=self.device)

    def _gather_batches(self, buffer: ShuffleBuffer, order: Tensor) -> Iterator[Batch]:
        local_size = math.ceil(self.batch_size / (self.world_size * self.size_multiple)) * self.size_multiple
        columns = torch.arange(self.rank * local_size, (self.rank + 1) * local_size, device=self.device)
        starts = torch.arange(0, len(order), self.batch_size, device=self.device)[:, None]
        mask = (columns < self.batch_size) & (starts + columns < len(order))
        # Padding repeats the batch's first n-gram.
        index = order[starts + columns * mask]
        ngrams = buffer.windows.gather_ngrams(self.model_settings, index.flatten()).unflatten(0, index.shape)
        probabilities = buffer.teacher_scores[index].float().exp().permute(2, 0, 1).contiguous()
        fields = zip(ngrams, mask.float(), *probabilities, strict=True)
        return (
            Batch(*values)._replace(domains=domains)
            for values, domains in zip(fields, buffer.domains[index].long(), strict=True)
        )
