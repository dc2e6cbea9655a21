"""A stage is the training of one network. Adaptation methods describe stages, and a backend runs them."""

import inspect
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.loader import BUFFER_NGRAM_COUNT
from ndam_lightning.data.shuffling import NgramSource, SentenceOrder
from ndam_lightning.data.windows import AlignedCorpus, Vocabularies, WindowReader
from ndam_lightning.errors import ConfigError
from ndam_lightning.models.compatibility import load_compatible_model
from ndam_lightning.models.model import Model, hash_model
from ndam_lightning.models.network import Network, get_output_class
from ndam_lightning.models.output.softmax import SoftmaxLayer
from ndam_lightning.settings import TrainingSettings
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.distributed import DistributedContext
from ndam_lightning.support.hashing import compute_digest, compute_file_digest

log = logging.getLogger(__name__)

STUDENT = "student"
_SAMPLE_NGRAM_COUNT = 1 << 22


@dataclass(frozen=True, eq=False)
class Teacher:
    """A frozen model, and for each training domain its float16 log-probability of every n-gram in the store."""

    directory: Path
    scores: Mapping[str, Array]


class Stage:
    """The data, settings and starting point of one network's training.

    Training starts from `start_model`, or else from `settings.start_from`, or else from random weights. `vocabularies`
    default to those of the starting model or of `corpora`. `word_order` is for output layers that need one.
    """

    def __init__(
        self,
        corpora: Corpora,
        settings: TrainingSettings,
        teachers: Sequence[Teacher] = (),
        vocabularies: Vocabularies | None = None,
        start_model: Model | None = None,
        word_order: Sequence[int] | None = None,
    ) -> None:
        if settings.start_from and not start_model:
            start_model = load_compatible_model(settings.start_from, corpora)
        if start_model:
            settings = adopt_architecture(start_model, settings)
            vocabularies = start_model.vocabularies
        self.corpora = corpora
        self.teachers = teachers
        self.start_model = start_model
        self.word_order = word_order
        self.vocabularies = vocabularies or corpora.build_vocabularies(settings.model)
        self.ngram_count = sum(corpus.ngram_count for corpus in corpora.train)
        self.settings = settings.replace(recipe=settings.recipe.resolve_batch_size(self.ngram_count))

    @cached_property
    def sources(self) -> list[NgramSource]:
        return [
            NgramSource(self.create_reader(corpus), [teacher.scores[corpus.name] for teacher in self.teachers])
            for corpus in self.corpora.train
        ]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the n-grams that train and validate."""
        corpora = [[corpus.fingerprint() for corpus in part] for part in (self.corpora.train, self.corpora.dev)]
        words = [[vocabulary.words, vocabulary.pruned] for vocabulary in self.vocabularies]
        return compute_digest([corpora, words, self.settings.model.to_dict(), *(self.word_order or ())])

    @cached_property
    def _output_counts(self) -> Tensor:
        return torch.from_numpy(np.sum([source.reader.count_outputs() for source in self.sources], axis=0))

    def create_reader(self, corpus: AlignedCorpus) -> WindowReader:
        return WindowReader(corpus, self.vocabularies, self.settings.model)

    def count_outputs(self) -> Tensor:
        return self._output_counts

    def sample_ngrams(self) -> Iterator[Tensor]:
        windows = SentenceOrder(self.sources, 0).read_buffer(0, _SAMPLE_NGRAM_COUNT).windows
        for start in range(0, len(windows.starts), BUFFER_NGRAM_COUNT):
            yield windows.gather_ngrams(self.settings.model, slice(start, start + BUFFER_NGRAM_COUNT))


class Backend(Protocol):
    """Runs stages. `ndam_lightning.training.fitting.Runtime` implements it with a Lightning Trainer."""

    @property
    def distributed(self) -> DistributedContext: ...

    @property
    def device(self) -> torch.device: ...

    def fit_stage(self, stage: Stage, name: str) -> Model:
        """Train, from the checkpoint of the stage `name` if there is one, and return the best model on dev."""

    def remove_checkpoints(self, name: str) -> None: ...


def train_cached_model(stage: Stage, backend: Backend, name: str) -> Path:
    """Train `stage` unless the cache has its model, and return the model's directory in the cache."""
    cache = stage.corpora.cache
    key = [stage.fingerprint, stage.settings.to_dict()]
    if stage.settings.start_from:
        key.append(hash_model(stage.settings.start_from))
    # An edit to a user's class must not reuse the model that its earlier version trained.
    source_paths = (inspect.getfile(component.get_class(object)) for component in stage.settings.list_components())
    key += [compute_file_digest(path) for path in source_paths if Path(path).is_file()]
    label = name.replace("_", " ")
    description = f"{label} for {stage.corpora.settings.directory}"
    with backend.distributed.lock_entry(cache, "teacher", key, description) as staging_directory:
        if staging_directory:
            log.info("Training the %s for at most %d epochs.", label, stage.settings.recipe.epochs)
            model = backend.fit_stage(stage, name)
            if backend.distributed.is_global_zero:
                model.write_files(staging_directory)
    backend.remove_checkpoints(name)
    return cache.get_entry_path("teacher", key)


def adopt_architecture(start_model: Model, settings: TrainingSettings) -> TrainingSettings:
    """Return `settings` with the sizes and layers of `start_model`. Raise `ConfigError` if they cannot continue it."""
    network = start_model.network
    if not isinstance(network, Network):
        raise ConfigError(f"{settings.start_from} {start_model.decoder_limitation}, and start_from takes a single one")
    architecture = network.describe()
    if isinstance(network.output_layer, SoftmaxLayer):
        # Any loss that trains a softmax layer can continue it.
        del architecture["output"]
        if not issubclass(get_output_class(settings), SoftmaxLayer):
            output = getattr(settings.output, "target", settings.output)
            raise ConfigError(f"output={output}, but {settings.start_from} has a softmax layer; use output=nce")
    if settings.encoder and not architecture["encoder"]:
        raise ConfigError(f"encoder={settings.encoder.target}, but {settings.start_from} has the feed-forward encoder")
    return settings.replace(**architecture)
