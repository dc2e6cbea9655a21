"""The extension point `AdaptationMethod`, and the `StageTrainer` that trains a method's networks."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Self

from torch import Tensor

from ndam_lightning.adaptation.stage import STUDENT, Backend, Stage, Teacher, adopt_architecture, train_cached_model
from ndam_lightning.adaptation.teachers import train_teachers
from ndam_lightning.adaptation.weighting import InstanceWeighting
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.monolingual import add_monolingual_text
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import ConfigError
from ndam_lightning.models.base import NetworkSpec
from ndam_lightning.models.compatibility import load_compatible_model
from ndam_lightning.models.model import Model
from ndam_lightning.models.network import export_weights, get_output_class
from ndam_lightning.settings import Recipe, TrainingSettings

_PRETRAINING_RECIPE = Recipe(epochs=1, dropout=0)


class AdaptationMethod:
    """Decides which networks are trained, on which text and from which weights.

    This base class trains one network on the concatenation of all corpora. A subclass overrides `prepare_stage` to
    change that network's training, or `train_model` to combine several networks. A class that a config names is called
    as `cls(settings, **options)`.
    """

    uses_domain_tags: ClassVar[bool] = False
    """Whether the encoder learns a bias for each corpus."""
    is_fine_tuning: bool = False
    """Whether the last network starts from trained weights and sees only in-domain text."""
    is_mixture: ClassVar[bool] = False
    """Whether `train_model` returns an interpolation of several networks."""

    def __init__(self, settings: TrainingSettings) -> None:
        self.settings = settings

    @property
    def freezes_encoder(self) -> bool:
        return False

    @property
    def teacher_count(self) -> int:
        weighting = self.create_weighting()
        return weighting.teacher_count if weighting else 0

    def create_weighting(self) -> InstanceWeighting | None:
        """Return the weighting of the last network's losses."""
        component = self.settings.weighting
        return component.instantiate(InstanceWeighting) if component else None

    def check_corpora(self, corpora: Corpora) -> None:
        """Raise `ConfigError` if the method cannot use `corpora`. This runs before any training."""

    def prepare_stage(self, corpora: Corpora, stage_trainer: StageTrainer) -> Stage:
        """Train the models that the last network builds on, and return that network's stage."""
        return Stage(corpora, self.settings, stage_trainer.teachers, word_order=stage_trainer.word_order)

    def train_model(self, corpora: Corpora, stage_trainer: StageTrainer) -> Model:
        """Return the adapted model."""
        return stage_trainer.train_stage(self.prepare_stage(corpora, stage_trainer))


class StageTrainer:
    """Trains the stages of one run, and holds what they share. Shared models are trained on first use and cached.

    Raises `ConfigError` if `method` does not suit `corpora`.
    """

    def __init__(self, corpora: Corpora, method: AdaptationMethod, backend: Backend) -> None:
        method.check_corpora(corpora)
        settings = method.settings
        if settings.start_from:
            settings = adopt_architecture(load_compatible_model(settings.start_from, corpora), settings)
        self.corpora = corpora if settings.model.source_words else add_monolingual_text(corpora)
        self.method = method
        self.backend = backend
        self._member_name = ""

    @property
    def training_text(self) -> list[AlignedCorpus]:
        """The corpora that any stage trains on."""
        corpora = self.corpora
        return [corpora.in_domain, *corpora.out_domains] if self.method.is_fine_tuning else corpora.train

    @cached_property
    def teachers(self) -> list[Teacher]:
        """The teachers that the method's weighting needs, with their scores of the corpora."""
        return train_teachers(self.corpora, self.method.settings, self.method.teacher_count, self.backend)

    @cached_property
    def word_order(self) -> list[int] | None:
        """The output layer's arrangement of the words, which all networks of the run share."""
        settings = self.method.settings
        layer_class = get_output_class(settings)
        if not layer_class.needs_word_order or settings.start_from:
            return None
        vocabularies = self.corpora.build_vocabularies(settings.model)
        spec = NetworkSpec(settings, vocabularies.input_size, vocabularies.output_size)
        # Rounding may differ between machines, and all ranks need the same order.
        return self.backend.distributed.broadcast_object(layer_class.compute_word_order(spec, self._pretrain_tables))

    def train_model(self) -> Model:
        return self.method.train_model(self.corpora, self)

    def train_stage(self, stage: Stage) -> Model:
        """Train the run's last network, and return the model that was best on dev."""
        return self.backend.fit_stage(stage, self._member_name or STUDENT)

    def train_cached_model(self, corpora: Corpora, settings: TrainingSettings, name: str) -> Model:
        """Return a model of `corpora.train` from the cache, or train it as the stage `name`."""
        stage = Stage(corpora, settings, word_order=self.word_order)
        name = f"{self._member_name}_{name}" if self._member_name else name
        return Model.load(train_cached_model(stage, self.backend, name))

    def for_member(self, name: str) -> Self:
        """Return a trainer with the same teachers and word order, whose stage names start with `name`."""
        trainer = copy.copy(self)
        trainer.teachers = self.teachers
        trainer.word_order = self.word_order
        trainer._member_name = name
        return trainer

    def _pretrain_tables(self) -> Sequence[Tensor]:
        settings = TrainingSettings(model=self.method.settings.model, recipe=_PRETRAINING_RECIPE)
        directory = train_cached_model(Stage(self.corpora, settings), self.backend, "embeddings_for_the_tree")
        weights = export_weights(Model.load(directory).network)
        return weights["embeddings"], weights["output_weight"]


def check_stage(stage: Stage, method: AdaptationMethod) -> None:
    """Raise `ConfigError` if `stage` lacks something that `method` or the output layer needs."""
    if len(stage.teachers) != method.teacher_count:
        raise ConfigError(
            f"these settings need {method.teacher_count} teachers, not {len(stage.teachers)}: "
            "pass teachers=prepare_teachers(corpora, settings)"
        )
    if method.is_mixture:
        raise ConfigError("a mixture is several networks, and a data module feeds one: use adapt")
    lacks_word_order = get_output_class(stage.settings).needs_word_order and stage.word_order is None
    if not stage.start_model and (method.is_fine_tuning or lacks_word_order):
        raise ConfigError("these settings need another model to be trained first: use prepare_student")
    if method.uses_domain_tags and not stage.corpora.settings.use_in_domain:
        raise ConfigError("adaptation=tag needs the in-domain text; set data.use_in_domain=true")
