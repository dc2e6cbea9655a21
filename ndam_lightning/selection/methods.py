"""The registry of scoring methods. Each is imported on first use, so that listing them loads no numerical library."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

lazy import numpy as np

from ndam_lightning.errors import ConfigError
lazy from ndam_lightning.selection.joint import score_nnjm
lazy from ndam_lightning.selection.moore_lewis import score_moore_lewis
lazy from ndam_lightning.selection.perplexity import score_perplexity
lazy from ndam_lightning.selection.sides import REJECTED, Sides, require_words
lazy from ndam_lightning.support.arrays import Array
lazy from ndam_lightning.text.sentences import Bitext

type Scorer = Callable[[Sides, Sequence[Bitext], int], list[Array]]


class Method(NamedTuple):
    load_scorer: Callable[[], Scorer]
    axis_label: str


METHODS = {
    "mml": Method(lambda: score_moore_lewis, "in-domain minus general log-probability per word"),
    "nnjm": Method(lambda: score_nnjm, "in-domain minus general joint log-probability per word"),
    "perplexity": Method(lambda: score_perplexity, "fraction of the pool with higher perplexity, worse side"),
}


def get_method(name: str) -> Method:
    """Return the method called `name`. Raise `ConfigError` if there is none."""
    if name not in METHODS:
        raise ConfigError(f"{name} is not a selection method; choose from {', '.join(METHODS)}")
    return METHODS[name]


def score_pools(method: str, in_domain: Sides, pools: Sequence[Bitext], seed: int = 0) -> list[Array]:
    """Return an array of pair scores for each pool, all on one scale. A higher score is closer to `in_domain`.

    The texts may have different word lists. A pair with an empty side scores `REJECTED`, and `method` may reject more.
    Raise `ConfigError` for an unknown `method`, and `InputError` if `in_domain` has no words.
    """
    load_scorer = get_method(method).load_scorer
    require_words(in_domain, "in-domain")
    masks = [pool.compute_usable_mask() for pool in pools]
    if not any(mask.any() for mask in masks):
        return [np.full(pool.pair_count, REJECTED) for pool in pools]
    pool_scores = load_scorer()(in_domain, pools, seed)
    return [np.where(mask, scores, REJECTED) for mask, scores in zip(masks, pool_scores, strict=True)]
