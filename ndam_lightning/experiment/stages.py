"""The stages of a run, as each rank executes them."""

from itertools import chain
from typing import Any

from ndam_lightning.corpus.leakage import LeakageCounts
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.experiment.components import create_trainer_options, import_components
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.joint_student import JointStudent
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.run_metrics import RunMetrics
from ndam_lightning.experiment.student import StageContext, Student
from ndam_lightning.experiment.tracking import open_tracker
from ndam_lightning.support.distributed import DistributedContext
from ndam_lightning.training.fitting import Runtime
lazy from ndam_lightning.experiment.selection_stage import select_corpora
lazy from ndam_lightning.experiment.seq2seq_student import Seq2SeqStudent


def create_student(config: RunConfig) -> Student:
    """Return the student that `config` specifies."""
    return Seq2SeqStudent(config, config.seq2seq) if config.seq2seq else JointStudent(config)


def run_stages(config: RunConfig, run: RunDirectory, distributed: DistributedContext, label: str) -> None:
    """Run every stage whose result is in neither the cache nor `run`. `label` is part of the W&B run's name."""
    import_components(config)
    student = create_student(config)
    # Rank 0 fills the cache, and the other ranks then read it.
    corpora = student.prepare_corpora() if distributed.is_global_zero else None
    distributed.barrier()
    corpora = corpora or student.prepare_corpora()
    if distributed.is_global_zero and corpora.text:
        run.record_inputs("model", student.hash_inputs(corpora.text))
    with open_tracker(config, run, label, distributed.is_global_zero) as tracker:
        options = create_trainer_options(config, run)
        runtime = Runtime(
            distributed, options, tracker.create_logger, run.checkpoint_directory, config.checkpoint_minutes
        )
        if config.selection.method != "none":
            corpora = select_corpora(corpora, config, runtime, run.selection_plot_path)
        metrics = student.run_stages(corpora, StageContext(run, runtime, tracker))
        if distributed.is_global_zero:
            metrics |= _count_leakage(corpora, config)
            RunMetrics(name=config.name, sample=config.data.is_sample, **metrics).save(run.metrics_path)
    distributed.barrier()


def _count_leakage(corpora: Corpora, config: RunConfig) -> dict[str, Any]:
    """Count held-out and removed text. Call this last: a monolingual file is counted once a stage has read it."""
    text, translation = corpora.text, config.translation
    if text and translation.method != "none" and translation.out_domains is not None:
        # The translator read these files through a separate `CorpusText`.
        names = text.train if translation.resolved_out_domains is None else translation.resolved_out_domains
        domains = list(map(text.directory.resolve_domain, names))
        for path in chain.from_iterable(text.find_monolingual_files(domains).values()):
            text.filter_monolingual(path)
    counts = text.leakage if text else LeakageCounts()
    return {
        "held_out_pairs": counts.held_out_dev_pairs,
        "held_out_test_pairs": counts.held_out_test_pairs,
        "repeated_in_training": counts.overlap,
        "removed_pairs": counts.removed_pairs,
        "removed_monolingual_lines": counts.removed_monolingual_lines,
    }
