"""The LightningDataModule."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Self

import torch
from pytorch_lightning import LightningDataModule
from pytorch_lightning.trainer.states import TrainerFn

from ndam_lightning.adaptation.method import check_stage
from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.adaptation.stage import Stage, Teacher
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.loader import NgramLoader
from ndam_lightning.data.shuffling import NgramSource
from ndam_lightning.data.windows import AlignedCorpus, Vocabularies
from ndam_lightning.errors import ConfigError
from ndam_lightning.models.model import Model
from ndam_lightning.models.network import Network
from ndam_lightning.settings import TrainingSettings

_EVALUATION_BATCH_SIZE = 2048
# The padded words, two starts, the teachers' scores and a permutation, with space to concatenate and to shuffle them.
_RESIDENT_BYTES_PER_NGRAM = 64
_MAX_RESIDENT_NGRAMS = 1 << 28


class NDAMDataModule(LightningDataModule):
    """Streams shuffled n-grams, with the probabilities of the `teachers` that `prepare_teachers` returned.

    The other arguments are those of `Stage`, and `prepare_student` provides them all. Raises `ConfigError` if
    `settings` need a teacher or a starting model that is missing.
    """

    def __init__(
        self,
        corpora: Corpora,
        settings: TrainingSettings | None = None,
        teachers: Sequence[Teacher] = (),
        vocabularies: Vocabularies | None = None,
        start_model: Model | None = None,
        word_order: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        settings = settings or TrainingSettings()
        settings.import_components()
        self.stage = Stage(corpora, settings, teachers, vocabularies, start_model, word_order)
        check_stage(self.stage, create_method(self.stage.settings))
        self.settings = self.stage.settings
        self.vocabularies = self.stage.vocabularies
        self._epochs_outside_fit = count()

    @classmethod
    def from_stage(cls, stage: Stage) -> Self:
        return cls(
            stage.corpora, stage.settings, stage.teachers, stage.vocabularies, stage.start_model, stage.word_order
        )

    def train_dataloader(self) -> NgramLoader:
        """Return the training batches. Outside `Trainer.fit`, each iteration over them is the next epoch."""
        loader = self._create_loader(self.stage.sources, self.settings.recipe.effective_batch_size)
        loader.seed = self.settings.seed
        loader.size_multiple = self.settings.recipe.noise_groups
        loader.is_resident = self._fits_on_device(loader.device)
        loader.get_position = self._get_position
        return loader

    def val_dataloader(self) -> NgramLoader:
        return self._create_evaluation_loader(self.stage.corpora.dev)

    def test_dataloader(self) -> NgramLoader:
        """Return the n-grams of all test splits, in order."""
        if not self.stage.corpora.test:
            raise ConfigError(f"{self.stage.corpora.in_domain.name} has no test split")
        return self._create_evaluation_loader(self.stage.corpora.test)

    predict_dataloader = test_dataloader

    def to_model(self, network: Network) -> Model:
        """Return `network` with this data's vocabularies, tokenizers and aligner, to score text or to be saved."""
        corpora = self.stage.corpora
        aligner = corpora.aligner if network.model_settings.source_words else None
        return Model(network.merge_training_parameters(), self.vocabularies, corpora.tokenizers, aligner)

    def _get_position(self) -> tuple[int, int]:
        trainer = self.trainer
        if trainer and trainer.state.fn == TrainerFn.FITTING and not trainer.state.stopped:
            return trainer.current_epoch, trainer.fit_loop.epoch_loop.batch_progress.current.ready
        return next(self._epochs_outside_fit), 0

    def _create_evaluation_loader(self, corpora: Sequence[AlignedCorpus]) -> NgramLoader:
        ngram_count = sum(corpus.ngram_count for corpus in corpora)
        # Equal batch sizes minimize the padding that goes through the exact softmax.
        batch_size = math.ceil(ngram_count / math.ceil(ngram_count / _EVALUATION_BATCH_SIZE))
        return self._create_loader([NgramSource(self.stage.create_reader(corpus)) for corpus in corpora], batch_size)

    def _create_loader(self, sources: Sequence[NgramSource], batch_size: int) -> NgramLoader:
        loader = NgramLoader(sources, self.settings.model, batch_size)
        if self.trainer and not self.trainer.state.stopped:
            loader.rank = self.trainer.global_rank
            loader.world_size = self.trainer.world_size
            loader.device = self.trainer.strategy.root_device
        return loader

    def _fits_on_device(self, device: torch.device) -> bool:
        if device.type != "cuda" or not self.trainer:
            return False
        available_bytes = torch.cuda.get_device_properties(device).total_memory // 2
        fits = self.stage.ngram_count <= min(available_bytes // _RESIDENT_BYTES_PER_NGRAM, _MAX_RESIDENT_NGRAMS)
        return self.trainer.strategy.reduce_boolean_decision(fits, all=True)
