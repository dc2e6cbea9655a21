"""The tuning loop: decode, merge the lists, optimise on them, and decode again."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ndam_lightning.errors import ConfigError
from ndam_lightning.evaluation.bleu import References
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.parallel import map_in_threads
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.tuning import mert, mira
from ndam_lightning.tuning.pool import CandidatePool, Candidates, normalize_weights

METHODS = ("mira", "mert")

log = logging.getLogger(__name__)


class TuningResult(NamedTuple):
    weights: Array
    bleu: float
    """The BLEU of the dev set, decoded with `weights`."""
    start_bleu: float


def tune(
    decode: Callable[[Array], Sequence[Candidates]],
    references: Sequence[Sequence[str]],
    start: Array,
    *,
    method: str = "mira",
    iterations: int = 8,
    runs: int = 3,
    seed: int = 0,
    lowercase: bool = False,
    tokenized: bool = False,
    target_language: str = "",
    log_level: int = logging.INFO,
    non_negative: Array | None = None,
) -> TuningResult:
    """Find the weights with the best dev BLEU, `start` included. `references` has one list of lines per reference set.

    `decode` is called at most `iterations + 1` times. Between calls, `runs` differently seeded optimisers work on all
    candidates so far, and their weights are averaged. The absolute weights keep the sum they had in `start`, so that
    a decoder's beam threshold keeps its meaning. `lowercase`, `tokenized` and `target_language` configure BLEU as
    in `corpus_scores`. Each iteration's BLEU is logged at `log_level`. MIRA keeps the weights in the mask
    `non_negative` at 0 or above.

    Raises `ConfigError` for an invalid `method` or count, and `InputError` for candidates of the wrong shape.
    """
    if method not in METHODS:
        raise ConfigError(f"the tuning method {method!r} is not one of {', '.join(METHODS)}")
    if iterations < 0 or runs < 1 or seed < 0:
        raise ConfigError(f"expected runs >= 1, iterations >= 0 and seed >= 0, but got {runs}, {iterations} and {seed}")
    weights = np.array(start, np.float64)
    pool = CandidatePool(References(references, lowercase, tokenized, target_language), len(weights))
    optimize = partial(mira.optimize_weights, non_negative=non_negative) if method == "mira" else mert.optimize_weights
    start_bleu = pool.add(decode(weights.copy()))
    best = TuningResult(weights, start_bleu, start_bleu)
    log.log(log_level, "Tuning starts at BLEU %.2f", start_bleu)
    for iteration in range(1, iterations + 1):
        generators = np.random.default_rng([seed, iteration]).spawn(runs)
        weights = _optimize_on_pool(pool, best.weights, optimize, generators)
        previous_size = len(pool)
        score = pool.add(decode(weights.copy()))
        log.log(
            log_level, "Tuning iteration %d of %d: BLEU %.2f, %d candidates", iteration, iterations, score, len(pool)
        )
        if score > best.bleu:
            best = TuningResult(weights, score, start_bleu)
        if len(pool) == previous_size:
            break
    return best


def _optimize_on_pool(
    pool: CandidatePool, start: Array, optimize: Callable[..., Array], generators: Sequence[np.random.Generator]
) -> Array:
    """Run `optimize` once per generator, and combine the results into weights on the scale of `start`."""
    lists, deviations = pool.standardize_features()
    results = []
    with create_progress_bar("Optimising weights", len(generators), " runs") as bar:
        for result in map_in_threads(partial(optimize, lists, start * deviations), generators):
            results.append(normalize_weights(result))
            bar.update()
    # The mean generalizes better than one run's optimum, but `tune` discards it if it does not improve on `start`.
    combined = np.sum(results, axis=0)
    if lists.compute_bleu(combined) <= lists.compute_bleu(start * deviations):
        combined = max([combined, *results], key=lists.compute_bleu)
    weights = start.copy()
    if combined.any():
        varying = deviations > 0
        weights[varying] = combined[varying] / deviations[varying]
        weights[varying] *= (abs(start[varying]).sum() or 1) / abs(weights[varying]).sum()
    return weights
