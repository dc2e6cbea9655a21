"""The extension point `Student`: the kind of model that a run trains, evaluates and translates with."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from ndam_lightning.corpus.loader import CorpusText
from ndam_lightning.data.corpora import Corpora, prepare_corpora
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.inputs import hash_model_inputs
from ndam_lightning.experiment.provenance import InputFile
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.tracking import Tracker
from ndam_lightning.training.fitting import Runtime


class StageContext(NamedTuple):
    """Where a student's stages store their results, train, and log metrics."""

    run: RunDirectory
    runtime: Runtime
    tracker: Tracker


class Student(ABC):
    """The stages that depend on the kind of model. `stages.run_stages` runs the stages before and after them."""

    def __init__(self, config: RunConfig) -> None:
        self.config = config

    @abstractmethod
    def check_config(self) -> None:
        """Raise `ConfigError` if the config cannot work. This runs before any file is read or written."""

    def prepare_corpora(self) -> Corpora:
        """Return the run's corpora, from the cache if it has them. Raise `InputError` for bad input."""
        return prepare_corpora(self.config.data, self.config.cache_dir)

    def hash_inputs(self, text: CorpusText) -> dict[str, InputFile]:
        """Return, by role, the files that must not change before the run is resumed."""
        return hash_model_inputs(text, self.config)

    @abstractmethod
    def run_stages(self, corpora: Corpora, context: StageContext) -> dict[str, Any]:
        """Train, store and evaluate on every rank, reusing stored results. Return `RunMetrics` fields on rank 0."""
