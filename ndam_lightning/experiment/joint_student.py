"""The joint model as a run's student, with the n-code translator that uses it."""

import shutil
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from ndam_lightning.adaptation.method import StageTrainer
from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.adaptation.stage import Teacher
from ndam_lightning.data.corpora import Corpora, prepare_corpora
from ndam_lightning.errors import DataMismatchError
from ndam_lightning.experiment.inputs import hash_system_inputs
from ndam_lightning.experiment.metrics import compute_data_metrics, compute_model_metrics, compute_weight_metrics
from ndam_lightning.experiment.provenance import Provenance
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.student import StageContext, Student
from ndam_lightning.models.base import ContextEncoder
from ndam_lightning.models.model import Model
from ndam_lightning.models.network import get_output_class
from ndam_lightning.settings import TEACHER_ROLES, TrainingSettings
from ndam_lightning.support.cache import MANIFEST_FILE_NAME, Cache
from ndam_lightning.support.files import write_directory_atomically
from ndam_lightning.support.settings import describe_differences, is_nested_key
from ndam_lightning.training.fitting import create_stage_trainer
lazy from ndam_lightning.corpus.opus import download_corpora
lazy from ndam_lightning.experiment.translation_stage import check_translation, run_translation_stage

# `metrics.json` has these keys even if the run trains no network.
_METRICS_WITHOUT_MODEL: dict[str, Any] = {
    **dict.fromkeys(["dev_perplexity", "dev_open_vocabulary_perplexity", "unknown_rate", "ngrams_per_second"]),
    **{key: {} for key in ("test_perplexity", "test_open_vocabulary_perplexity", "ndam_weights")},
    "comparison_id": None,
}


class JointStudent(Student):
    """Trains a joint model unless `model=none`, and with `translation=ncode` builds a translator."""

    def check_config(self) -> None:
        create_method(self.config.training).create_weighting()
        get_output_class(self.config)
        if self.config.encoder:
            self.config.encoder.get_class(ContextEncoder)

    def prepare_corpora(self) -> Corpora:
        data, translation = self.config.data, self.config.translation
        if data.opus and translation.method != "none" and translation.out_domains:
            # With one download directory, the network and the translator get the same tokens.
            data = download_corpora(data, Cache(self.config.cache_dir), translation.resolved_out_domains)
        return prepare_corpora(data, self.config.cache_dir)

    def run_stages(self, corpora: Corpora, context: StageContext) -> dict[str, Any]:
        config = self.config
        builds_translator = context.runtime.distributed.is_global_zero and config.translation.method != "none"
        if builds_translator:
            check_translation(corpora, config)
        if config.train_model:
            metrics = self._run_model_stage(corpora, context)
        else:
            metrics = _METRICS_WITHOUT_MODEL | {"data": compute_data_metrics(corpora.train, config.data.max_length)}
        if builds_translator and corpora.text:
            context.run.record_inputs("system", hash_system_inputs(corpora.text, config))
            scores = run_translation_stage(corpora, config, context.run)
            context.tracker.log_metrics(scores)
            metrics |= scores
        return metrics

    def _run_model_stage(self, corpora: Corpora, context: StageContext) -> dict[str, Any]:
        run, runtime, tracker = context
        is_global_zero = runtime.distributed.is_global_zero
        has_model = runtime.distributed.broadcast_object(run.model_directory.exists())
        settings = _use_stored_teachers(self.config.training, run) if has_model else self.config.training
        stage_trainer = create_stage_trainer(corpora, settings, runtime)
        teachers = stage_trainer.teachers
        metrics: dict[str, Any] = {}
        if is_global_zero:
            weighting = stage_trainer.method.create_weighting()
            metrics["data"] = compute_data_metrics(stage_trainer.training_text, self.config.data.max_length)
            metrics["ndam_weights"] = compute_weight_metrics(stage_trainer.corpora, teachers, weighting)
            tracker.log_metrics(metrics)
        if not has_model:
            model = _train_model(stage_trainer, run)
            if is_global_zero:
                _store_teachers(teachers, run)
                model.save(run.model_directory)
            del model
        if not is_global_zero:
            return {}
        # The model is loaded again, so that the metrics are those of the files that users get.
        model_metrics = compute_model_metrics(Model.load(run.model_directory).to(runtime.device), corpora)
        tracker.log_metrics(model_metrics)
        return metrics | model_metrics


def _train_model(stage_trainer: StageTrainer, run: RunDirectory) -> Model:
    """Train, and add the overridden data settings to the message of a `DataMismatchError`."""
    try:
        return stage_trainer.train_model()
    except DataMismatchError as error:
        differences = {
            change.key: (change.old, change.new)
            for change in Provenance.load(run.provenance_path).setting_changes
            if is_nested_key(change.key, ("data", "selection"))
        }
        if not differences:
            raise
        raise DataMismatchError(f"{error}; {describe_differences(differences, 'the run', 'the config')}") from None


def _store_teachers(teachers: Sequence[Teacher], run: RunDirectory) -> None:
    """Make `teachers/` a copy of exactly `teachers`, so that the run does not depend on the cache."""
    for role, teacher in zip_longest(TEACHER_ROLES, teachers):
        copy = run.teacher_directory / role
        if teacher and copy.exists() and copy.samefile(teacher.directory):
            continue
        shutil.rmtree(copy, ignore_errors=True)
        if teacher:
            with write_directory_atomically(copy) as staging_directory:
                ignored = shutil.ignore_patterns(MANIFEST_FILE_NAME)
                shutil.copytree(teacher.directory, staging_directory, ignore=ignored, dirs_exist_ok=True)


def _use_stored_teachers(settings: TrainingSettings, run: RunDirectory) -> TrainingSettings:
    """Return `settings` with the teachers that trained the stored model. The cache may no longer have them."""
    paths = {role: run.teacher_directory / role for role in TEACHER_ROLES if (run.teacher_directory / role).exists()}
    return settings.replace(teacher=settings.teacher.replace(**paths))
