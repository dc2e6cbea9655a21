"""Koehn's paired bootstrap on BLEU, for systems that were each trained with one or more seeds."""

from collections.abc import Sequence

import numpy as np

from ndam_lightning.evaluation.bleu import WIDTH, References, compute_bleu_by_row
from ndam_lightning.support.arrays import Array

# sacreBLEU's defaults, so that both draw the same resamples.
RESAMPLES = 1000
_SEED = 12345
_BLOCK_RESAMPLES = 50
_TOLERANCE = 1e-9


def compute_sentence_statistics(
    outputs: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    *,
    lowercase: bool = False,
    target_language: str = "",
    tokenized: bool = False,
) -> Array:
    """Return [outputs, sentences, WIDTH] statistics for translations of one text. `References` takes the options."""
    index = References(references, lowercase, tokenized, target_language)
    return np.stack([index.compute_statistics(lines, np.arange(len(index))) for lines in outputs])


def compute_resampled_bleu(statistics: Array) -> Array:
    """Return [outputs, 1 + RESAMPLES]: the BLEU of the full text, then of resamples that are equal for all outputs."""
    output_count, sentence_count, _ = statistics.shape
    columns = statistics.transpose(1, 0, 2).reshape(sentence_count, -1).astype(np.float64)
    generator = np.random.default_rng(_SEED)
    sums = [columns.sum(0, keepdims=True)]
    for _ in range(RESAMPLES // _BLOCK_RESAMPLES):
        samples = generator.choice(sentence_count, (_BLOCK_RESAMPLES, sentence_count))
        sums.append(np.stack([np.bincount(sample, minlength=sentence_count) for sample in samples]) @ columns)
    return compute_bleu_by_row(np.concatenate(sums).reshape(-1, WIDTH)).reshape(-1, output_count).T


def compute_p_over_sentences(system: Array, baseline: Array) -> float:
    """Return sacreBLEU's p-value for the mean over seeds. Each argument has a row of `compute_resampled_bleu` per seed.

    It accounts for the sampling of test sentences only, and treats the trained systems as fixed.
    """
    differences = abs(system.mean(0) - baseline.mean(0))
    return _compute_p_value(differences[1:] - differences[1:].mean(), differences[0])


def compute_p_over_sentences_and_seeds(system: Array, baseline: Array) -> float | None:
    """Return a two-sided p-value that also accounts for the variance between seeds, or None with one seed each.

    Resampling two or three seeds would understate their variance, so that term is drawn from Student's t instead.
    """
    degrees_of_freedom = len(system) + len(baseline) - 2
    if not degrees_of_freedom:
        return None
    variance = sum(len(side) * side[:, 0].var() for side in (system, baseline)) / degrees_of_freedom
    standard_error = np.sqrt(variance * (1 / len(system) + 1 / len(baseline)))
    seed_noise = standard_error * np.random.default_rng(_SEED + 1).standard_t(degrees_of_freedom, (20, RESAMPLES))
    differences = system.mean(0) - baseline.mean(0)
    null_differences = abs(differences[1:] - differences[1:].mean() + seed_noise)
    return _compute_p_value(null_differences, abs(differences[0]))


def _compute_p_value(null_differences: Array, observed: float) -> float:
    # Ties count, unlike in sacreBLEU, which finds two equal outputs significantly different.
    return float((1 + RESAMPLES * np.mean(null_differences >= observed - _TOLERANCE)) / (1 + RESAMPLES))
