"""A pretrained encoder-decoder as a run's student."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sacrebleu.metrics.chrf import CHRF
from sacrebleu.significance import PairedTest

from ndam_lightning.adaptation.teachers import train_teachers
from ndam_lightning.corpus.loader import CorpusText
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import ConfigError
from ndam_lightning.evaluation.significance import (
    compute_p_over_sentences,
    compute_resampled_bleu,
    compute_sentence_statistics,
)
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.inputs import hash_model_inputs
from ndam_lightning.experiment.metrics import compute_data_metrics, summarize_weights
from ndam_lightning.experiment.provenance import InputFile
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.student import StageContext, Student
from ndam_lightning.experiment.translations import Translations
from ndam_lightning.seq2seq.adaptation import Seq2SeqAdapter, create_seq2seq_method, open_teachers
from ndam_lightning.seq2seq.evaluation import Seq2SeqScorer
from ndam_lightning.seq2seq.pretrained import Pretrained, get_default_model_name
from ndam_lightning.seq2seq.settings import Seq2SeqSettings
from ndam_lightning.serving.building import build_reranker
from ndam_lightning.serving.translator import RERANKER_DIRECTORY, Seq2SeqTranslator
from ndam_lightning.support.arrays import compute_offsets, concatenate_ranges, partition_rows
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import read_json, write_directory_atomically, write_json
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.text.lines import read_blocks
from ndam_lightning.translation.extraction.corpus_texts import CorpusTexts, HeldOutText

log = logging.getLogger(__name__)

_BLOCK_SUBWORD_COUNT = 1 << 20
_GENERAL_DOMAIN = "general"
_RECORD_FILE_NAME = "fine_tuning.json"
_RERANKING_FILE_NAME = "reranking.json"
_HYPOTHESES_FILE_NAME = "hypotheses.json"
_JOINT_ONLY_KEYS = ("encoder", "optimizer", "scheduler")


class Seq2SeqStudent(Student):
    """Fine-tunes a pretrained model, tunes its reranker, and compares the result with the unadapted model."""

    def __init__(self, config: RunConfig, settings: Seq2SeqSettings) -> None:
        super().__init__(config)
        self.settings = settings

    @cached_property
    def pretrained(self) -> Pretrained:
        data = self.config.data
        name = self.settings.pretrained or get_default_model_name(data.source, data.target)
        return Pretrained.open(name, data.source, data.target, self.settings.prompt)

    @property
    def _joint_config(self) -> RunConfig:
        """The config without the paths of teachers that are not joint models."""
        if self.settings.teachers == "joint":
            return self.config
        return self.config.replace(teacher=self.config.teacher.replace(in_domain=None, out_domain=None))

    def check_config(self) -> None:
        config = self.config
        create_seq2seq_method(config.training).create_weighting()
        for key in _JOINT_ONLY_KEYS:
            if getattr(config, key):
                raise ConfigError(f"{key} works only with the joint model, not with model=seq2seq")
        if not self.settings.rerank and (config.translation.method != "none" or self.settings.rerank_joint_model):
            raise ConfigError(
                "with model=seq2seq, translation=ncode and model.rerank_joint_model are features of the reranker; "
                "add model.rerank=true"
            )
        if config.data.tokenized:
            raise ConfigError("model=seq2seq reads raw text, so data.tokenized must be false")
        self._open_models()

    def hash_inputs(self, text: CorpusText) -> dict[str, InputFile]:
        models = {role: InputFile(path=model.name, digest=model.digest) for role, model in self._open_models().items()}
        return hash_model_inputs(text, self._joint_config) | models

    def run_stages(self, corpora: Corpora, context: StageContext) -> dict[str, Any]:
        run, runtime, tracker = context
        adapter = Seq2SeqAdapter(self.pretrained, corpora, self.settings, self.config.training, runtime)
        general_text = self._read_general_text(adapter.text)
        if not runtime.distributed.broadcast_object(run.model_directory.exists()):
            self._store_model(adapter, context)
        joint_teachers = (
            train_teachers(corpora, self._joint_config.training, 1, runtime) if self.settings.rerank_joint_model else []
        )
        if not runtime.distributed.is_global_zero:
            return {}
        metrics: dict[str, Any] = read_json(run.path / _RECORD_FILE_NAME)
        metrics["data"] = compute_data_metrics(adapter.training_text, self.config.data.max_length)
        metrics |= self._compute_perplexities(adapter, context)
        dev_hypotheses = None
        if self.settings.rerank:
            joint_model = joint_teachers[0].directory if joint_teachers else None
            metrics["reranking"] = self._store_reranker(corpora, joint_model, run)
            dev_hypotheses = metrics["reranking"].pop("dev_translations")
        metrics |= self._compare_translations(corpora, general_text, dev_hypotheses, run)
        tracker.log_metrics(metrics)
        return metrics

    def _open_models(self) -> dict[str, Pretrained]:
        """Return the pretrained model and any teachers of its kind, by their keys in the config."""
        models = {"model.pretrained": self.pretrained}
        if self.settings.teachers == "pretrained":
            teachers = open_teachers(self.pretrained, self.config.training)
            models |= {f"teacher.{role}": teacher for role, teacher in teachers.items()}
        return models

    def _read_general_text(self, text: CorpusText) -> HeldOutText | None:
        directory, name = text.directory, self.settings.general_domain
        domain = directory.resolve_domain(name) if name else _GENERAL_DOMAIN
        splits = directory.list_test_splits(domain) if domain in directory.names else []
        if name and not splits:
            raise ConfigError(f"model.general_domain={name} has no test split")
        if not splits or domain == text.in_domain:
            return None
        blocks = [block for split in splits for block in read_blocks(*directory.find_split_files(domain, split)[:2])]
        sources, references = ([line for lines in side for line in lines.text] for side in zip(*blocks, strict=True))
        return HeldOutText(sources, [references])

    def _store_model(self, adapter: Seq2SeqAdapter, context: StageContext) -> None:
        """Fine-tune on all ranks. Store the result, or the unadapted model if that has a higher BLEU on dev."""
        record: dict[str, Any] = {"is_fine_tuned": False}
        if self.settings.fine_tune:
            model, curve = adapter.train_student()
            record = {
                "learning_rate": adapter.fine_tuning.learning_rate,
                "learning_curve": curve,
                "ndam_weights": compute_subword_weight_metrics(adapter),
            }
        if not context.runtime.distributed.is_global_zero:
            return
        with write_directory_atomically(context.run.model_directory) as staging_directory:
            if self.settings.fine_tune:
                self.pretrained.save(model, staging_directory)
                del model
                dev_text = self._read_text(adapter.corpora, adapter.corpora.dev)
                before, after = (
                    self._translate(candidate, dev_text).compute_scores()["bleu"]
                    for candidate in (self.pretrained, Pretrained.open(staging_directory))
                )
                record |= {"fine_tuned_dev_bleu": after, "is_fine_tuned": after >= before}
                log.info("Fine-tuning changed dev BLEU from %.2f to %.2f.", before, after)
            if not record["is_fine_tuned"]:
                self.pretrained.save(self.pretrained.load_model(), staging_directory)
            write_json(context.run.path / _RECORD_FILE_NAME, record)

    def _store_reranker(self, corpora: Corpora, joint_model: Path | None, run: RunDirectory) -> dict[str, Any]:
        """Tune a reranker, unless an earlier job did, and return its dev results. It is stored only if it gains."""
        config, record_path = self.config, run.path / _RERANKING_FILE_NAME
        if not record_path.exists():
            shutil.rmtree(run.path / RERANKER_DIRECTORY, ignore_errors=True)
            result = build_reranker(
                Seq2SeqTranslator.load(run.path, cache_directory=config.cache_dir),
                corpora,
                run.path / RERANKER_DIRECTORY,
                joint_model=joint_model,
                ncode=config.translation if config.translation.method != "none" else None,
                seed=config.seed,
            )
            record = result._asdict()
            del record["model_dev_translations"]
            write_json(record_path, record)
        return dict(read_json(record_path))

    def _compute_perplexities(self, adapter: Seq2SeqAdapter, context: StageContext) -> dict[str, Any]:
        text = adapter.text
        scorer = Seq2SeqScorer(Pretrained.open(context.run.model_directory), context.runtime.device)
        return {
            "dev_perplexity": scorer.evaluate_files(split.files[:2] for split in text.dev.values()).perplexity,
            "test_perplexity": {
                name: scorer.evaluate_files([split.files[:2]]).perplexity for name, split in text.test.items()
            },
            # These keys cover the dev text and the tokenizer.
            "comparison_id": compute_digest([corpus.key for corpus in adapter.dev]),
        }

    def _compare_translations(
        self, corpora: Corpora, general_text: HeldOutText | None, dev_hypotheses: list[str] | None, run: RunDirectory
    ) -> dict[str, Any]:
        """Translate dev, test and general text with the unadapted model and with the run, and score both.

        `dev_hypotheses` are the run's translations of dev, if tuning has produced them already.
        """
        adapted = Pretrained.open(run.model_directory)
        has_reranker = (run.path / RERANKER_DIRECTORY).exists()
        translator = Seq2SeqTranslator.load(run.path, cache_directory=self.config.cache_dir) if has_reranker else None

        def compare(
            text: HeldOutText, output_path: Path | None = None, hypotheses: list[str] | None = None
        ) -> dict[str, Any]:
            before = self._translate(self.pretrained, text)
            if hypotheses is None:
                hypotheses = (
                    translator.translate(text.sources) if translator else self._translate(adapted, text).hypotheses
                )
            after = replace(before, hypotheses=hypotheses)
            if output_path:
                after.save(output_path)
            baseline = before.compute_scores()
            scores = after.compute_scores() | {"baseline_bleu": baseline["bleu"], "baseline_chrf": baseline["chrf"]}
            return scores | _compute_p_values(before, after)

        dev = compare(self._read_text(corpora, corpora.dev), run.dev_translations_path, dev_hypotheses)
        tests = {
            corpus.name: compare(self._read_text(corpora, [corpus]), run.get_test_translations_path(corpus.name))
            for corpus in corpora.test
        }
        metrics: dict[str, Any] = {key: {name: scores[key] for name, scores in tests.items()} for key in dev}
        metrics |= {f"dev_{key}": dev[key] for key in ("bleu", "chrf", "baseline_bleu", "baseline_chrf")}
        if general_text:
            metrics["general"] = {key: value for key, value in compare(general_text).items() if "signature" not in key}
        return metrics

    def _read_text(self, corpora: Corpora, splits: Sequence[AlignedCorpus]) -> HeldOutText:
        texts = CorpusTexts(corpora, self.config.translation.table_settings)
        return texts.read_held_out_text([split.name for split in splits])

    def _translate(self, model: Pretrained, text: HeldOutText) -> Translations:
        """Translate `text` with `model` alone. The result is cached, so that the jobs of a sweep share it."""
        cache = Cache(self.config.cache_dir)
        description = (
            f"{len(text.sources):,} lines with the {'unadapted' if model is self.pretrained else 'adapted'} model"
        )

        def write_hypotheses(output_directory: Path) -> None:
            log.info("Translating %s.", description)
            translator = Seq2SeqTranslator(model, cache_directory=cache.root)
            write_json(output_directory / _HYPOTHESES_FILE_NAME, translator.translate(text.sources))

        key = [model.digest, text.sources]
        entry = cache.get_or_build("translations", key, f"translations of {description}", write_hypotheses)
        options = {"lowercase": False, "tokenized": False, "target_language": model.target}
        return Translations(text.sources, read_json(entry / _HYPOTHESES_FILE_NAME), text.references, options)


def compute_subword_weight_metrics(adapter: Seq2SeqAdapter) -> dict[str, dict[str, float]]:
    """Return `summarize_weights` by domain, or nothing if the method has no weighting."""
    weighting, metrics = adapter.method.create_weighting(), {}
    for name, corpus in adapter.train.items():
        rows = corpus.find_usable_rows(adapter.settings.max_tokens)
        if weighting and len(rows):
            starts, lengths = corpus.target.offsets[rows], corpus.target.lengths[rows]
            spans = partition_rows(compute_offsets(lengths), _BLOCK_SUBWORD_COUNT)
            blocks = (concatenate_ranges(starts[span], lengths[span]) for span in spans)
            metrics[name] = summarize_weights(weighting, corpus.teacher_scores, blocks)
    return metrics


def _compute_p_values(before: Translations, after: Translations) -> dict[str, float]:
    """Return the p-values of a paired bootstrap test on the differences in BLEU and in chrF."""
    if before.hypotheses == after.hypotheses:
        # sacreBLEU finds two equal outputs significantly different.
        return {"bleu_p_value": 1.0, "chrf_p_value": 1.0}
    statistics = compute_sentence_statistics([before.hypotheses, after.hypotheses], after.references, **after.options)
    resampled = compute_resampled_bleu(statistics)
    systems: list[tuple[str, Sequence[str]]] = [("before", before.hypotheses), ("after", after.hypotheses)]
    _, results = PairedTest(systems, {"chrF": CHRF()}, after.references, test_type="bs")()
    chrf_result: Any = results["chrF2"][1]
    return {
        "bleu_p_value": compute_p_over_sentences(resampled[1:], resampled[:1]),
        "chrf_p_value": float(chrf_result.p_value),
    }
