"""The histogram of selection scores."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.figure import Figure

from ndam_lightning.selection.cutoff import Choice
from ndam_lightning.selection.methods import get_method
from ndam_lightning.selection.sides import REJECTED
from ndam_lightning.support.arrays import Array, concatenate_arrays
from ndam_lightning.support.files import PathLike, write_file_atomically

_BIN_COUNT = 80
_KEPT_COLOR, _DROPPED_COLOR = "#1f6fb2", "#c4c4c4"


def save_plot(path: PathLike, scores: Sequence[Array], choice: Choice, method: str) -> None:
    """Plot `scores`, the cut-off and any dev perplexities of `choice`. The suffix of `path` determines the format."""
    all_scores = concatenate_arrays(scores, np.float64)
    is_kept = concatenate_arrays(choice.masks, bool)
    is_scored = all_scores > REJECTED
    panel_count = 2 if choice.dev_perplexities else 1
    figure = Figure(figsize=(7 * panel_count, 4.5))
    figure.subplots_adjust(left=0.12 / panel_count, right=0.98, bottom=0.12, top=0.92)

    axes = figure.add_subplot(1, panel_count, 1)
    totals, edges = np.histogram(all_scores[is_scored], _BIN_COUNT)
    axes.stairs(totals, edges, fill=True, color=_DROPPED_COLOR, label="dropped")
    axes.stairs(np.histogram(all_scores[is_kept], edges)[0], edges, fill=True, color=_KEPT_COLOR, label="kept")
    if choice.cutoff is not None:
        axes.axvline(choice.cutoff, color="black", linestyle="--", label=f"cut-off {choice.cutoff:.3f}")
    title = f"{method}: {choice.kept_count:,} of {len(all_scores):,} pairs kept"
    if rejected_count := np.count_nonzero(~is_scored):
        title += f"; {rejected_count:,} rejected are not shown"
    axes.set(title=title, xlabel=f"Score: {get_method(method).axis_label}", ylabel="Pairs")
    axes.legend(loc="upper right")

    if choice.dev_perplexities:
        axes = figure.add_subplot(1, panel_count, 2)
        axes.plot(list(choice.dev_perplexities), list(choice.dev_perplexities.values()), "o-", color=_KEPT_COLOR)
        axes.axvline(choice.kept_count, color="black", linestyle="--")
        axes.set(
            title="Choice of the cut-off", xlabel="Pairs kept", ylabel="Dev perplexity of a model of the kept pairs"
        )
    with write_file_atomically(path) as staging_path:
        figure.savefig(staging_path)
