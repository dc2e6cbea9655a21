"""The adaptation methods of the joint model, applied to a pretrained encoder-decoder."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ndam_lightning.adaptation.method import AdaptationMethod
from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.adaptation.teachers import train_teachers
from ndam_lightning.corpus.loader import CorpusText
from ndam_lightning.corpus.subsets import copy_rows
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import ConfigError
from ndam_lightning.seq2seq.data import Seq2SeqDataModule, SubwordCorpus, encode_corpus
from ndam_lightning.seq2seq.fitting import choose_learning_rate, fit_module
from ndam_lightning.seq2seq.module import Seq2SeqModule
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.seq2seq.settings import FineTuningSettings, Seq2SeqSettings
from ndam_lightning.seq2seq.teachers import attach_joint_scores, attach_teacher_scores, check_teacher
from ndam_lightning.settings import TEACHER_ROLES, TrainingSettings
from ndam_lightning.training.fitting import Runtime

_SUPPORTED_METHODS = ("none", "finetune", "ndam_v1", "ndam_v2")
_TEACHER_STAGE = "in_domain_teacher"
_TEACHER_KIND = "fine-tuned"


def create_seq2seq_method(training: TrainingSettings) -> AdaptationMethod:
    """Return the method of `training`. Raise `ConfigError` if it needs the layers of a joint model."""
    name = training.adaptation.method
    if name not in _SUPPORTED_METHODS:
        raise ConfigError(
            f"adaptation={getattr(name, 'target', name)} works only with the joint model; "
            f"with model=seq2seq, choose from {', '.join(_SUPPORTED_METHODS)}"
        )
    if training.ensemble.members > 1:
        raise ConfigError(f"ensemble.members={training.ensemble.members} works only with the joint model")
    if training.start_from:
        raise ConfigError("start_from works only with the joint model; with model=seq2seq, use model.pretrained=RUN")
    return create_method(training)


def open_teachers(student: Pretrained, training: TrainingSettings) -> dict[str, Pretrained]:
    """Return, by role, the Hugging Face models that `training.teacher` names and that the method uses.

    Raises `ConfigError` if one does not share the tokenizer of `student`.
    """
    teachers = {}
    for role in TEACHER_ROLES[: create_method(training).teacher_count]:
        if path := getattr(training.teacher, role):
            teachers[role] = Pretrained.open(path, student.source, student.target, student.prompt)
            check_teacher(student, teachers[role])
    return teachers


@dataclass(frozen=True, eq=False)
class Seq2SeqAdapter:
    """Adapts `pretrained` to `corpora`, which `prepare_corpora` returned.

    The method of `training` decides on the text and the instance weighting, and `training` also configures joint
    teachers. All ranks must read the same properties in the same order.
    """

    pretrained: Pretrained
    corpora: Corpora
    settings: Seq2SeqSettings
    training: TrainingSettings
    runtime: Runtime

    @cached_property
    def method(self) -> AdaptationMethod:
        return create_seq2seq_method(self.training)

    @property
    def text(self) -> CorpusText:
        if not self.corpora.text:
            raise ConfigError("a pretrained model reads the raw files, so its corpora must come from prepare_corpora")
        return self.corpora.text

    @property
    def training_text(self) -> list[AlignedCorpus]:
        """The corpora that the student trains on. The pretrained model takes the role of the general model."""
        return [self.corpora.in_domain] if self.method.is_fine_tuning else self.corpora.train

    @cached_property
    def dev(self) -> list[SubwordCorpus]:
        return [
            encode_corpus(self.pretrained, *split.files[:2], self.corpora.cache) for split in self.text.dev.values()
        ]

    @cached_property
    def train(self) -> dict[str, SubwordCorpus]:
        """By domain, the pairs in use of `training_text`, with the scores of the method's teachers."""
        count, max_tokens, cache = self.method.teacher_count, self.settings.max_tokens, self.corpora.cache
        if count and self.settings.teachers == "joint":
            joint_teachers = train_teachers(self.corpora, self.training, count, self.runtime)
            return {
                corpus.name: attach_joint_scores(
                    self._encode_rows(corpus), corpus, joint_teachers, self.pretrained, max_tokens, self.runtime, cache
                )
                for corpus in self.training_text
            }
        stored = open_teachers(self.pretrained, self.training)
        teachers = [
            stored.get(role) or (self._train_in_domain_teacher() if role == TEACHER_ROLES[0] else self.pretrained)
            for role in TEACHER_ROLES[:count]
        ]
        return {
            corpus.name: attach_teacher_scores(self._encode_rows(corpus), teachers, max_tokens, self.runtime, cache)
            for corpus in self.training_text
        }

    @cached_property
    def fine_tuning(self) -> FineTuningSettings:
        """The settings with a definite learning rate. θi and the student share the search, on in-domain text."""
        settings = self.settings.fine_tuning
        rate = choose_learning_rate(self.pretrained, self._in_domain_data, settings, self.runtime, self.corpora.cache)
        return settings.replace(learning_rate=rate)

    def train_student(self) -> tuple[Any, list[dict[str, float]]]:
        """Return the `PreTrainedModel` that was best on dev, and its learning curve."""
        data = Seq2SeqDataModule(list(self.train.values()), self.dev, self.fine_tuning, self.training.seed)
        module = Seq2SeqModule(self.pretrained, self.fine_tuning, self.method.create_weighting(), self.training.seed)
        curve = fit_module(module, data, self.runtime)
        return module.export_model(), curve

    @cached_property
    def _in_domain_data(self) -> Seq2SeqDataModule:
        return Seq2SeqDataModule(
            [self._encode_rows(self.corpora.in_domain)], self.dev, self.settings, self.training.seed
        )

    def _encode_rows(self, corpus: AlignedCorpus) -> SubwordCorpus:
        """Encode the raw lines of the pairs in use, so that a selection from a large pool costs only its own size."""
        paths = self.text.train[corpus.name].files[:2]
        source, target = paths if corpus.mask.all() else copy_rows(paths, corpus.mask, self.corpora.cache)
        return encode_corpus(self.pretrained, source, target, self.corpora.cache)

    def _train_in_domain_teacher(self) -> Pretrained:
        """Return the in-domain fine-tune of the pretrained model, from the cache if it is there."""
        cache, context, data = self.corpora.cache, self.runtime.distributed, self._in_domain_data
        key = [self.pretrained.digest, data.fingerprint, self.fine_tuning.to_dict()]
        description = f"{self.pretrained.name} fine-tuned on {self.corpora.in_domain.name}"
        with context.lock_entry(cache, _TEACHER_KIND, key, description) as staging_directory:
            if staging_directory:
                module = Seq2SeqModule(self.pretrained, self.fine_tuning, seed=self.training.seed)
                fit_module(module, data, self.runtime, _TEACHER_STAGE)
                if context.is_global_zero:
                    self.pretrained.save(module.export_model(), staging_directory)
        self.runtime.remove_checkpoints(_TEACHER_STAGE)
        return Pretrained.open(cache.get_entry_path(_TEACHER_KIND, key))
