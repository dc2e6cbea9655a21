"""Chooses each row's baseline, and tests the significance of their difference in BLEU."""

from collections.abc import Sequence

import numpy as np

from ndam_lightning.errors import ConfigError
from ndam_lightning.report.comparisons import Comparison, Row
from ndam_lightning.report.runs import DEV, TEST_MEAN
from ndam_lightning.report.setups import CONCATENATION, LABEL_KEYS
from ndam_lightning.support.files import expand_path
from ndam_lightning.support.progress import create_progress_bar
lazy from ndam_lightning.evaluation import significance


def assign_baselines(comparisons: Sequence[Comparison], terms: Sequence[str]) -> None:
    """Set each row's baseline to the closest row that matches all `terms`, or by default to a concatenation.

    Raise `ConfigError` if no row of any comparison matches.
    """
    for comparison in comparisons:
        rows = comparison.rows
        if terms:
            candidates = [row for row in rows if _matches_terms(row, terms)]
        else:
            candidates = [row for row in rows if row.setup.method == CONCATENATION] or rows
        for row in rows:
            closest = _find_closest_row(row, candidates)
            row.baseline = None if closest is row else closest
    rows = [row for comparison in comparisons for row in comparison.rows]
    if not any(_matches_terms(row, terms) for row in rows):
        methods = dict.fromkeys(row.method for row in rows)
        raise ConfigError(
            f"no row matches the baseline {' and '.join(map(repr, terms))}; give a run directory, a setting as "
            f"KEY=VALUE, a domain set, or one of the methods {', '.join(map(repr, methods))}"
        )


def measure_significance(comparison: Comparison) -> None:
    """Set the rows' p-values for the test splits. The systems were tuned on dev, so it is only the fallback."""
    runs = comparison.runs
    if comparison.metric != "bleu" or not runs[0].translations or not any(row.baseline for row in comparison.rows):
        return
    columns = [column for column in runs[0].translations if column != DEV] or [DEV]
    resampled_scores = {}
    with create_progress_bar("Resampling", len(columns), "split") as progress_bar:
        for column in columns:
            text = runs[0].translations[column]
            outputs = [run.translations[column].hypotheses for run in runs]
            statistics = significance.compute_sentence_statistics(outputs, text.references, **text.options)
            comparison.statistics[column] = dict(zip(runs, statistics, strict=True))
            resampled_scores[column] = significance.compute_resampled_bleu(statistics)
            progress_bar.update()
    if len(columns) > 1:
        resampled_scores[TEST_MEAN] = np.mean(list(resampled_scores.values()), axis=0)

    run_indices = {run: index for index, run in enumerate(runs)}
    for row in comparison.rows:
        if row.baseline:
            for column, scores in resampled_scores.items():
                samples = [scores[[run_indices[run] for run in side.runs]] for side in (row, row.baseline)]
                row.p_over_sentences[column] = significance.compute_p_over_sentences(*samples)
                row.p_over_seeds[column] = significance.compute_p_over_sentences_and_seeds(*samples)


def _matches_terms(row: Row, terms: Sequence[str]) -> bool:
    settings = {key: row.runs[0].settings.get(key) for key in LABEL_KEYS} | row.settings

    def matches_term(term: str) -> bool:
        key, _, value = term.replace("._target_=", "=").partition("=")
        return (
            term in (row.method, row.setup.method, row.domain_label)
            or value in (settings.get(key), settings.get(f"{key}.method"))
            or any(run.path.resolve() == expand_path(term).resolve() for run in row.runs)
        )

    return all(map(matches_term, terms))


def _find_closest_row(row: Row, candidates: list[Row]) -> Row | None:
    """Prefer the domains of `row`, then its settings unless it is a candidate itself, and then few overrides."""

    def compute_distance(other: Row) -> tuple[int, ...]:
        domains = other.setup.domains
        keys = (row.overrides.keys() | other.overrides.keys()) if row not in candidates else ()
        difference_count = sum(row.settings.get(key) != other.settings.get(key) for key in keys)
        return domains != row.setup.domains, difference_count, len(other.overrides), domains is not None

    return min(candidates, key=compute_distance, default=None)
