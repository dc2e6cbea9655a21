"""The `selection=` stage: train on only the out-of-domain pairs that are closest to the domain."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from ndam_lightning.data.corpora import Corpora
from ndam_lightning.errors import ConfigError
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.selection.cutoff import choose
from ndam_lightning.selection.joint import score_corpora
from ndam_lightning.selection.methods import score_pools
from ndam_lightning.selection.plot import save_plot
from ndam_lightning.selection.sides import REJECTED, split_by_pool
from ndam_lightning.support.arrays import Array, save_array
from ndam_lightning.support.files import write_file_atomically
from ndam_lightning.text.sentences import Bitext, Sentences
from ndam_lightning.training.fitting import Runtime

log = logging.getLogger(__name__)

_PLOT_FILE_NAME = "scores.png"
_MASK_FILE_NAME = "kept.npy"


def select_corpora(corpora: Corpora, config: RunConfig, runtime: Runtime, plot_path: Path) -> Corpora:
    """Return `corpora` with only the selected out-of-domain pairs in use, and plot their scores to `plot_path`.

    Raises `ConfigError` if there is no out-of-domain corpus.
    """
    selection = config.selection
    pools = corpora.out_domains
    if not pools:
        raise ConfigError(f"selection={selection.method} has no out-of-domain corpus to select from")
    fingerprints = [[corpus.fingerprint() for corpus in part] for part in ([corpora.in_domain], pools, corpora.dev)]
    key = [fingerprints, selection.to_dict(), config.data.seed]
    description = f"selection from {corpora.settings.directory}"
    with runtime.distributed.lock_entry(corpora.cache, "selection", key, description) as staging_directory:
        if staging_directory:
            # All ranks train the joint models together, and rank 0 does the rest.
            scores = score_corpora(corpora, config.data.seed, runtime) if selection.method == "nnjm" else None
            if runtime.distributed.is_global_zero:
                _write_selection(corpora, config, scores, staging_directory)
    entry_directory = corpora.cache.get_entry_path("selection", key)
    if runtime.distributed.is_global_zero:
        with write_file_atomically(plot_path) as staging_path:
            shutil.copyfile(entry_directory / _PLOT_FILE_NAME, staging_path)
    masks = split_by_pool(np.load(entry_directory / _MASK_FILE_NAME), [pool.mask for pool in pools])
    selected = [replace(pool, mask=mask) for pool, mask in zip(pools, masks, strict=True)]
    log.info("Selection kept %d of %d pairs.", *(sum(len(pool.rows) for pool in part) for part in (selected, pools)))
    return replace(corpora, out_domains=selected)


def _write_selection(corpora: Corpora, config: RunConfig, scores: list[Array] | None, directory: Path) -> None:
    method = config.selection.method
    pools = corpora.out_domains
    bitexts = [pool.bitext for pool in pools]
    scores = scores or score_pools(method, corpora.in_domain.bitext, bitexts, config.data.seed)
    scores = [np.where(pool.mask, pool_scores, REJECTED) for pool, pool_scores in zip(pools, scores, strict=True)]
    keep = config.selection.keep
    if isinstance(keep, float):
        # The fraction refers to the pairs that training could use, and not to the files' lines.
        keep = max(1, round(keep * sum(len(pool.rows) for pool in pools)))
    sides = zip(*(corpus.bitext for corpus in corpora.dev), strict=True)
    dev = Bitext(*(Sentences.from_tokens(line for split in side for line in split.to_token_lists()) for side in sides))
    choice = choose(scores, keep, bitexts, dev)
    save_array(directory / _MASK_FILE_NAME, np.concatenate(choice.masks))
    save_plot(directory / _PLOT_FILE_NAME, scores, choice, method)
