"""Choosing the pairs to keep from their scores."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from ndam_lightning.errors import ConfigError
from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.model import prepend_markers
from ndam_lightning.ngram.query import compile_model
from ndam_lightning.selection.keep import Keep, parse_keep, require_dev_for_auto
from ndam_lightning.selection.sides import (
    REJECTED,
    Sides,
    iterate_sides,
    require_words,
    select_sentences,
    split_by_pool,
)
from ndam_lightning.support.arrays import Array, concatenate_arrays
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import Bitext

log = logging.getLogger(__name__)

AUTO_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
AUTO_ORDER = 3
_EARLY_STOPPING_PATIENCE = 2


@dataclass(frozen=True)
class Choice:
    masks: list[Array]  # the kept pairs of each pool
    cutoff: float | None  # the lowest kept score, or None if no pair is kept
    dev_perplexities: dict[int, float]  # for keep="auto", by the number of kept pairs

    @property
    def kept_count(self) -> int:
        return sum(int(mask.sum()) for mask in self.masks)


def choose(scores: Sequence[Array], keep: Keep, pools: Sequence[Bitext] = (), dev: Sides | None = None) -> Choice:
    """Select the highest-scoring pairs across all pools. Ties go to the earlier pair; `REJECTED` pairs are never kept.

    A fractional `keep` refers to all pairs, including rejected ones, and is rounded to the nearest pair.
    Raise `ConfigError` if `keep` is invalid, or if it is "auto" and `pools` or `dev` is missing.
    """
    keep = parse_keep(keep)
    require_dev_for_auto(keep, dev is not None)
    all_scores = concatenate_arrays(scores, np.float64)
    ranking = np.argsort(-all_scores, kind="stable")[: np.count_nonzero(all_scores > REJECTED)]
    perplexities: dict[int, float] = {}
    if isinstance(keep, str):
        if [pool.pair_count for pool in pools] != list(map(len, scores)):
            raise ConfigError("keep=auto needs the pools that were scored")
        perplexities = _compute_dev_perplexities(ranking, pools, dev or (None, None))
        count = min(perplexities, key=perplexities.__getitem__, default=0)
    else:
        count = keep if isinstance(keep, int) else _convert_to_count(keep, len(all_scores))
    if count > len(ranking):
        log.warning("Keeping %d pairs, not %d: the pool has no more usable ones.", len(ranking), count)
    rows = ranking[:count]
    cutoff = float(all_scores[rows[-1]]) if len(rows) else None
    return Choice(split_by_pool(_create_mask(rows, len(all_scores)), scores), cutoff, perplexities)


def _convert_to_count(fraction: float, pair_count: int) -> int:
    return min(pair_count, max(1, round(fraction * pair_count)))


def _create_mask(rows: Array, size: int) -> Array:
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask


def _compute_dev_perplexities(ranking: Array, pools: Sequence[Bitext], dev: Sides) -> dict[int, float]:
    """Evaluate models of increasingly large selections on `dev` (Moore and Lewis, 2010), with early stopping."""
    require_words(dev, "dev")
    pair_count = sum(pool.pair_count for pool in pools)
    sides = []
    for dev_side, pool_sides in iterate_sides(dev, pools):
        # All sizes use one vocabulary, because a smaller vocabulary would lower the perplexity.
        words = (*compress(text.words, text.count_words().tolist()) for text in [dev_side, *pool_sides])
        sides.append((dev_side, pool_sides, prepend_markers(words)))
    counts = sorted({min(_convert_to_count(fraction, pair_count), len(ranking)) for fraction in AUTO_FRACTIONS} - {0})
    perplexities: dict[int, float] = {}
    with create_progress_bar("Choosing the cut-off", sum(counts), " pairs") as progress_bar:
        for count in counts:
            mask = _create_mask(ranking[:count], pair_count)
            results = [
                compile_model(estimate(select_sentences(texts, mask), AUTO_ORDER, words, quiet=True)).perplexity(text)
                for text, texts, words in sides
            ]
            perplexities[count] = math.prod(result.perplexity for result in results) ** (1 / len(sides))
            progress_bar.update(count)
            if min(perplexities.values()) < min(list(perplexities.values())[-_EARLY_STOPPING_PATIENCE:]):
                break
    return perplexities
