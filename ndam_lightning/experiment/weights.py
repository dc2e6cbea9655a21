"""NDAM's instance weights for any parallel text, for training other systems."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import cast

import torch

from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.adaptation.weighting import InstanceWeighting, NDAMv2Weighting
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.interchange.subwords import map_values_to_pieces
from ndam_lightning.models.evaluation import read_aligned
from ndam_lightning.models.model import Model
from ndam_lightning.settings import TEACHER_ROLES, Adaptation, Recipe, TrainingSettings
from ndam_lightning.support.arrays import Array, sum_rows
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.lines import Lines
lazy from ndam_lightning.experiment.run_metrics import RunMetrics
lazy from ndam_lightning.experiment.stages import create_student
lazy from ndam_lightning.seq2seq.pretrained import Pretrained
lazy from ndam_lightning.serving.weights import compute_subword_weights
lazy from ndam_lightning.training.fitting import Runtime, create_stage_trainer

log = logging.getLogger(__name__)


def data_weights(
    run: PathLike,
    source: PathLike,
    target: PathLike | None = None,
    *,
    per_word: bool = False,
    pieces: PathLike | None = None,
    lam: float | None = None,
    tokenized: bool = False,
    links: PathLike | None = None,
    device: str = "cpu",
) -> Iterator[list[float]]:
    """For each sentence pair, yield the mean weight of its n-grams: from 0 to 1, and larger for in-domain text.

    The teachers of the run directory `run` give the weights. If it has none, they are trained on its corpora and
    cached. `per_word` yields a weight for each space-separated word of `target` instead, and `pieces` one for each
    subword in that file; both add a last weight for `</s>`. `lam` replaces the run's λ. `tokenized` and `links` are
    as in `score_files`. For a `model=seq2seq` run, the teachers are its model and the pretrained one, and `per_word`
    yields a weight for each of the model's labels.

    Raises `InputError` for mismatched files, or if teachers must be trained and the run's corpora cannot be read.
    Raises `ConfigError` for an option that does not apply to a seq2seq run, or if that run was not fine-tuned.
    """
    directory = RunDirectory(run)
    config = directory.load_config()
    adaptation = config.adaptation if lam is None else config.adaptation.replace(lam=lam)
    weighting = create_method(config.training.replace(adaptation=adaptation)).create_weighting()
    if config.seq2seq:
        if pieces or tokenized or links:
            raise ConfigError(f"--pieces, --tokenized and --align do not apply to {run}, a seq2seq run; use --per-word")
        if not RunMetrics.load(directory.metrics_path).is_fine_tuned:
            raise ConfigError(f"{run} has the unadapted model, which cannot tell in-domain text from other text")
        weighting = weighting or NDAMv2Weighting(adaptation.lam)
        rows = compute_subword_weights(Pretrained.open(directory.path), weighting, source, target, device)
        yield from rows if per_word else ([fmean(row)] for row in rows)
        return
    model = Model.load(directory.path).to(device)
    if weighting:
        teachers = [Model.load(directory.teacher_directory / role) for role in TEACHER_ROLES[: weighting.teacher_count]]
    else:
        weighting, teachers = _train_teachers(run, config.replace(adaptation=adaptation), model, device)
        # A stored model's tokenizers may differ from those that these teachers were trained with.
        model = teachers[0] if teachers[0].aligner else model
    teachers = [teacher.to(device) for teacher in teachers]
    for corpus, lines in read_aligned(model, source, target, tokenized, links, pieces):
        scores = (teacher.score_corpus(corpus, config.teacher.normalizer) for teacher in teachers)
        weights = weighting.compute_weights(*(torch.from_numpy(column).exp() for column in scores)).numpy()
        if per_word or pieces:
            language = model.tokenizers.target.language
            yield from _compute_piece_weights(corpus, weights, lines, language, target or source)
        else:
            yield from (sum_rows(weights, corpus.ngram_offsets) / corpus.count_ngrams(corpus.rows))[:, None].tolist()


def _train_teachers(
    run: PathLike, config: RunConfig, model: Model, device: str
) -> tuple[InstanceWeighting, list[Model]]:
    """Return the weighting of NDAM v2, or of v1 without out-of-domain text, and its trained or cached teachers."""
    log.info("%s has no teachers, so they are trained on its corpora and cached.", run)
    try:
        corpora = create_student(config).prepare_corpora()
    except InputError as error:
        raise InputError(f"cannot train teachers for {run}, because its corpora cannot be read: {error}") from None
    settings = TrainingSettings(
        model=model.network.model_settings,
        recipe=Recipe(epochs=min(config.recipe.epochs, Recipe().epochs), batch_size=config.recipe.batch_size),
        adaptation=Adaptation(method="ndam_v2" if corpora.out_domains else "ndam_v1", lam=config.adaptation.lam),
        teacher=config.teacher,
        seed=config.seed,
    )
    torch_device = torch.device(device)
    options = {"accelerator": torch_device.type, "devices": 1 if device == "cpu" else [torch_device.index or 0]}
    stage_trainer = create_stage_trainer(corpora, settings, Runtime(trainer_options=options))
    weighting = cast(InstanceWeighting, stage_trainer.method.create_weighting())
    return weighting, [Model.load(teacher.directory) for teacher in stage_trainer.teachers]


def _compute_piece_weights(
    corpus: AlignedCorpus, weights: Array, lines: Lines, language: str, target: PathLike
) -> Iterator[list[float]]:
    """For each of `lines`, yield the weight of each piece and then that of `</s>`."""
    values = weights.tolist()
    rows = zip(corpus.bitext.target.to_token_lists(), pairwise(corpus.ngram_offsets.tolist()), lines.text, strict=True)
    for index, (tokens, (start, stop), line) in enumerate(rows):
        # Marian splits at U+0020 only.
        pieces = list(filter(None, line.split(" ")))
        piece_weights = map_values_to_pieces(tokens, values[start:stop], pieces, language)
        if piece_weights is None:
            raise InputError(f"{lines.format_location(index)}: these pieces do not match the same line of {target}")
        yield [*piece_weights, values[stop - 1]]
