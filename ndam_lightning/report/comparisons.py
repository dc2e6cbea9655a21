"""Groups runs into comparisons, whose scores are comparable, and within those into rows that differ only in seed."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Literal

from ndam_lightning.report import presets
from ndam_lightning.report.runs import DEV, Run, SkipReasons
from ndam_lightning.report.setups import Domains, Setup, describe_setup, format_domains, infer_all_domains
from ndam_lightning.support.arrays import Array

type Metric = Literal["perplexity", "bleu"]
METRIC_NAMES = {"perplexity": "perplexity", "bleu": "BLEU"}
MAX_SETTING_COLUMNS = 3


@dataclass(frozen=True)
class Score:
    by_seed: list[float]

    @property
    def mean(self) -> float:
        return fmean(self.by_seed)

    @property
    def standard_deviation(self) -> float | None:
        return stdev(self.by_seed) if len(self.by_seed) > 1 else None


@dataclass(eq=False)
class Row:
    """The runs of one setup, with one run for each seed. Scores and p-values are by column."""

    metric: Metric
    setup: Setup
    runs: list[Run]
    number: int = 0
    shown_settings: dict[str, str] = field(default_factory=dict)
    """The settings that distinguish this row from the others."""
    baseline: Row | None = None
    p_over_sentences: dict[str, float] = field(default_factory=dict)
    p_over_seeds: dict[str, float | None] = field(default_factory=dict)
    """Over both sentences and seeds. None if this row and its baseline have one seed each."""

    @cached_property
    def scores(self) -> dict[str, Score]:
        return self.collect_scores(self.metric)

    @cached_property
    def choices(self) -> dict[str, str]:
        return {group: name for run in self.runs for group, name in run.choices.items()}

    @cached_property
    def settings(self) -> dict[str, str]:
        """The settings of the setup, and the preset of each group that occurs in them."""
        settings = dict(self.setup.settings)
        for group in {key.partition(".")[0] for key in settings} & {*presets.PRESET_GROUPS}:
            settings[group] = self.choices.get(group) or presets.find_closest_preset(group, settings)
        return dict(sorted(settings.items()))

    @cached_property
    def overrides(self) -> dict[str, str]:
        return presets.find_overrides(self.settings)

    @cached_property
    def method(self) -> str:
        """`setup.method`, with an experiment's name such as `en_de_best` instead of the adaptation that it sets."""
        experiment = self.choices.get("experiment") or self.runs[-1].settings.get("name", "")
        adaptation = self.runs[-1].config.adaptation
        is_redundant = experiment.endswith(adaptation) or experiment == self.settings.get("model")
        if is_redundant or presets.get_experiment_adaptations().get(experiment) != adaptation:
            return self.setup.method
        return self.setup.method.replace(adaptation, experiment, 1)

    @property
    def domain_label(self) -> str:
        return format_domains(self.setup.domains)

    def format_label(self, excluded_key: str = "", with_domains: bool = True) -> str:
        """Return the method, the domain set, and the shown settings other than `excluded_key`."""
        settings = join_settings({key: value for key, value in self.shown_settings.items() if key != excluded_key})
        scope = f"on {self.domain_label}" if with_domains and self.setup.domains != () else ""
        return " ".join(filter(None, [self.method, scope, settings]))

    def collect_scores(self, metric: str) -> dict[str, Score]:
        """Return the scores of `metric` by column, or none if a run lacks it. See `Run.get_scores`."""
        by_run = [run.get_scores(metric) for run in self.runs]
        columns = dict.fromkeys(column for scores in by_run for column in scores) if all(by_run) else {}
        return {column: Score([scores[column] for scores in by_run if column in scores]) for column in columns}

    def compute_difference(self, column: str) -> float | None:
        """Return the mean score in `column` minus that of the baseline, or None if either is missing."""
        if self.baseline and column in self.scores and column in self.baseline.scores:
            return self.scores[column].mean - self.baseline.scores[column].mean
        return None


@dataclass(eq=False)
class Comparison:
    metric: Metric
    rows: list[Row]
    all_domains: Domains
    """The members of the domain set `all`, if they are known."""
    varying_keys: list[str]
    statistics: dict[str, dict[Run, Array]] = field(default_factory=dict)
    """BLEU's sentence statistics, for the columns whose significance was tested."""

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row.scores))

    @property
    def main_column(self) -> str:
        """The column that summarizes a row: dev perplexity as in Joty et al., or BLEU over all test splits."""
        return DEV if self.metric == "perplexity" else self.columns[-1]


def join_settings(settings: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def group_runs(runs: Sequence[Run], skipped: SkipReasons) -> list[Comparison]:
    """Return the perplexity comparisons and then the BLEU comparisons. Superseded runs are added to `skipped`."""
    groups: dict[tuple[Metric, Hashable], list[Run]] = defaultdict(list)
    for run in runs:
        if run.metrics.dev_perplexity:
            groups["perplexity", run.metrics.comparison_id or run].append(run)
    for run in runs:
        if run.get_scores("bleu"):
            groups["bleu", _get_bleu_comparison_key(run)].append(run)
    return [_build_comparison(metric, members, skipped) for (metric, _), members in groups.items()]


def _get_bleu_comparison_key(run: Run) -> Hashable:
    texts: Hashable = tuple(
        (tuple(text.sources), *map(tuple, text.references), *text.options.values())
        for text in run.translations.values()
    )
    if not texts:
        # Without stored references, the corpus directory and the dev text must be equal instead.
        texts = run.settings.get("data.root"), run.metrics.comparison_id or run
    return tuple(run.get_scores("bleu")), frozenset(run.metrics.bleu_signature.items()), texts


def _build_comparison(metric: Metric, runs: list[Run], skipped: SkipReasons) -> Comparison:
    all_domains = infer_all_domains(runs)
    runs_by_setup: dict[Setup, dict[Hashable, Run]] = defaultdict(dict)
    for run in runs:
        runs_by_seed = runs_by_setup[describe_setup(run, all_domains, is_translation=metric == "bleu")]
        # Sweeps repeat runs, such as a concatenation for each λ, and a repeat must not count as another seed.
        earlier = runs_by_seed.get(run.seeds)
        if earlier and not _are_close(earlier.get_scores(metric), run.get_scores(metric)):
            reason = f"its {METRIC_NAMES[metric]} is superseded by that of {run.path}"
            skipped[earlier.path] = f"{reason}, which has the same settings and seed"
        runs_by_seed[run.seeds] = run

    rows = [Row(metric, setup, list(runs_by_seed.values())) for setup, runs_by_seed in runs_by_setup.items()]
    rows.sort(key=lambda row: (row.setup.domain_sort_key, row.setup.get_method_sort_key(row.settings)))
    keys = sorted(key for key in {key for row in rows for key in row.overrides} if _is_varying(key, rows))
    for number, row in enumerate(rows, 1):
        row.number = number
        settings = row.settings if len(keys) <= MAX_SETTING_COLUMNS else row.overrides
        row.shown_settings = {key: settings[key] for key in keys if key in settings}
    return Comparison(metric, rows, all_domains, keys)


def _is_varying(key: str, rows: list[Row]) -> bool:
    # A row lacks a known key only if the key does not affect it, or if the row's method label covers the key.
    is_known = key in presets.get_known_keys() or key in (*presets.PRESET_GROUPS, "weighting")
    return len({row.settings.get(key) for row in rows if key in row.settings or not is_known}) > 1


def _are_close(old: dict[str, float], new: dict[str, float]) -> bool:
    return old.keys() == new.keys() and all(math.isclose(old[key], new[key], rel_tol=1e-4) for key in old)
