"""Domain adaptation for machine translation with neural joint models.

Public names are imported on first use, so that commands which do not need PyTorch start quickly.
"""

lazy from ndam_lightning.adaptation.method import AdaptationMethod, StageTrainer
lazy from ndam_lightning.adaptation.stage import Stage
lazy from ndam_lightning.adaptation.weighting import (
    InstanceWeighting,
    NDAMv1Weighting,
    NDAMv2Weighting,
    compute_weighted_loss,
)
lazy from ndam_lightning.corpus.settings import DataSettings
lazy from ndam_lightning.data.corpora import Corpora, prepare_corpora
lazy from ndam_lightning.data.loader import Batch
lazy from ndam_lightning.errors import NdamError
lazy from ndam_lightning.evaluation.corpus_statistics import inspect_corpus
lazy from ndam_lightning.experiment.composition import load_config
lazy from ndam_lightning.experiment.job import train
lazy from ndam_lightning.experiment.weights import data_weights
lazy from ndam_lightning.interchange.moses_export import export_model
lazy from ndam_lightning.interchange.moses_import import import_model
lazy from ndam_lightning.interchange.rescoring import rescore
lazy from ndam_lightning.models.base import ContextEncoder, OutputLayer, TrainingStep
lazy from ndam_lightning.models.evaluation import evaluate, score_files
lazy from ndam_lightning.models.model import Model
lazy from ndam_lightning.report.builder import build_report
lazy from ndam_lightning.seq2seq.data import Seq2SeqDataModule, encode_corpus
lazy from ndam_lightning.seq2seq.evaluation import Seq2SeqScorer
lazy from ndam_lightning.seq2seq.module import Seq2SeqModule
lazy from ndam_lightning.seq2seq.pretrained import Pretrained
lazy from ndam_lightning.seq2seq.settings import FineTuningSettings
lazy from ndam_lightning.seq2seq.teachers import attach_teacher_scores
lazy from ndam_lightning.serving.translator import Seq2SeqTranslator
lazy from ndam_lightning.settings import (
    Adaptation,
    Ensemble,
    ModelSettings,
    Recipe,
    SoulSettings,
    TeacherSettings,
    TrainingSettings,
)
lazy from ndam_lightning.training.datamodule import NDAMDataModule
lazy from ndam_lightning.training.fitting import Runtime, adapt, fit, prepare_student, prepare_teachers
lazy from ndam_lightning.training.module import NDAMModule
lazy from ndam_lightning.translation.builder import build_system
lazy from ndam_lightning.translation.settings import TranslationSettings
lazy from ndam_lightning.translation.streaming import translate_file
lazy from ndam_lightning.translation.system import System
lazy from ndam_lightning.tuning.reranking import rerank, tune_nbest

__version__ = "0.3.0"

__all__ = [
    "Adaptation",
    "AdaptationMethod",
    "Batch",
    "ContextEncoder",
    "Corpora",
    "DataSettings",
    "Ensemble",
    "FineTuningSettings",
    "InstanceWeighting",
    "Model",
    "ModelSettings",
    "NDAMDataModule",
    "NDAMModule",
    "NDAMv1Weighting",
    "NDAMv2Weighting",
    "NdamError",
    "OutputLayer",
    "Pretrained",
    "Recipe",
    "Runtime",
    "Seq2SeqDataModule",
    "Seq2SeqModule",
    "Seq2SeqScorer",
    "Seq2SeqTranslator",
    "SoulSettings",
    "Stage",
    "StageTrainer",
    "System",
    "TeacherSettings",
    "TrainingSettings",
    "TrainingStep",
    "TranslationSettings",
    "adapt",
    "attach_teacher_scores",
    "build_report",
    "build_system",
    "compute_weighted_loss",
    "data_weights",
    "encode_corpus",
    "evaluate",
    "export_model",
    "fit",
    "import_model",
    "inspect_corpus",
    "load_config",
    "prepare_corpora",
    "prepare_student",
    "prepare_teachers",
    "rerank",
    "rescore",
    "score_files",
    "train",
    "translate_file",
    "tune_nbest",
]
