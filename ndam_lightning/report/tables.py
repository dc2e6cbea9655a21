"""Converts a comparison into a title, notes and tables of strings, which every format renders."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean

from ndam_lightning.report.comparisons import MAX_SETTING_COLUMNS, Comparison, Row, Score, join_settings
from ndam_lightning.report.runs import DEV
from ndam_lightning.report.setups import format_domains

_ALPHA = 0.05
_TITLE_KEYS = ("data.source", "data.target", "data.in_domain")
_SIGNIFICANCE_LEGEND = (
    "p is sacreBLEU's paired bootstrap over sentences. p seeds is two-sided, and also counts the spread over seeds.",
    f"* marks p seeds < {_ALPHA}. † marks p < {_ALPHA} between single runs, which another seed might undo.",
    "Neither is corrected for the number of rows.",
)
# For each further metric of a BLEU comparison: its caption, and the metric whose gain over it is shown.
_SECONDARY_METRICS = {
    "cased_bleu": ("Cased BLEU", None),
    "baseline_bleu": ("BLEU of the unadapted model (gain from adaptation)", "bleu"),
    "baseline_chrf": ("chrF of the unadapted model (gain from adaptation)", "chrf"),
}


@dataclass(frozen=True)
class Table:
    """Its first `label_column_count` columns identify a row. The position of a cell is (row index, column index)."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    label_column_count: int
    best_positions: set[tuple[int, int]] = field(default_factory=set)
    bar_fractions: dict[tuple[int, int], float] = field(default_factory=dict)


def format_title(comparison: Comparison) -> str:
    config = comparison.runs[0].config
    name = "BLEU" if comparison.metric == "bleu" else "Perplexity"
    return f"{name}: {config.source}-{config.target}, {config.in_domain}"


def format_notes(comparison: Comparison) -> Iterator[str]:
    """Yield lines that state what the rows have in common."""
    first_run = comparison.runs[0]
    if comparison.metric == "perplexity":
        yield f"Lower is better. comparison_id: {first_run.metrics.comparison_id}"
    else:
        yield " ".join(["Higher is better.", *dict.fromkeys(first_run.metrics.bleu_signature.values())])
        if not first_run.translations:
            yield "These runs stored no translations, so they have a separate table and no significance test."
    overrides = {key: value for row in comparison.rows for key, value in row.overrides.items()}
    if common_keys := sorted(overrides.keys() - {*comparison.varying_keys, *_TITLE_KEYS}):
        yield f"In every row that uses them: {join_settings({key: overrides[key] for key in common_keys})}"
    if comparison.all_domains and any(row.setup.domains is None for row in comparison.rows):
        yield f"All other domains: {format_domains(comparison.all_domains)}"
    if any(run.metrics.sample for run in comparison.runs):
        yield "From the bundled sample, whose scores mean nothing."


def format_legend(comparisons: list[Comparison]) -> Iterator[str]:
    """Yield lines that explain the symbols which occur in the tables of `comparisons`."""
    rows = [row for comparison in comparisons for row in comparison.rows]
    if any(len(row.runs) > 1 for row in rows):
        yield "± is the standard deviation over seeds."
    if any(row.baseline for row in rows):
        yield "Δ is the difference from the row under vs. Only rows of one table compare."
    if any(row.p_over_sentences for row in rows):
        yield from _SIGNIFICANCE_LEGEND


def build_tables(comparison: Comparison) -> list[Table]:
    """Return the main table of `comparison`, and each further table that has rows."""
    if comparison.metric == "perplexity":
        tables = [_build_domain_set_table(comparison), _build_weight_table(comparison)]
    else:
        tables = [_build_secondary_table(comparison, metric) for metric in _SECONDARY_METRICS]
        tables += [_build_domain_set_table(comparison), _build_split_table(comparison)]
    return [_build_main_table(comparison), *(table for table in tables if table.rows)]


def _build_main_table(comparison: Comparison) -> Table:
    rows = comparison.rows
    main_column = comparison.main_column
    baseline_columns = {
        "vs": [str(row.baseline.number) if row.baseline else "" for row in rows],
        f"Δ {main_column}": [_format_difference(row, main_column) for row in rows],
        "p": [_format_p_value(row.p_over_sentences.get(main_column)) for row in rows],
        "p seeds": [_format_p_value(row.p_over_seeds.get(main_column)) for row in rows],
    }
    columns = [("seeds", [str(len(row.runs)) for row in rows])]
    columns += [(column, [_format_score(row.scores.get(column)) for row in rows]) for column in comparison.columns]
    columns += [(name, cells) for name, cells in baseline_columns.items() if any(cells)]
    cells_by_row = {row: [cells[index] for _, cells in columns] for index, row in enumerate(rows)}
    table = _build_labelled_table(comparison, "", [name for name, _ in columns], cells_by_row)

    sign = 1 if comparison.metric == "bleu" else -1
    for column_index, column in enumerate(comparison.columns, table.label_column_count + 1):
        means = {index: sign * row.scores[column].mean for index, row in enumerate(rows) if column in row.scores}
        if len(set(means.values())) > 1:
            table.best_positions.add((max(means, key=means.__getitem__), column_index))
    return table


def _build_secondary_table(comparison: Comparison, metric: str) -> Table:
    caption, adapted_metric = _SECONDARY_METRICS[metric]
    scores_by_row = {row: scores for row in comparison.rows if (scores := row.collect_scores(metric))}
    columns = [column for column in comparison.columns if any(column in scores for scores in scores_by_row.values())]
    cells_by_row = {}
    for row, scores in scores_by_row.items():
        cells = {column: _format_score(score) for column, score in scores.items()}
        adapted_scores = row.collect_scores(adapted_metric) if adapted_metric else {}
        for column in scores.keys() & adapted_scores.keys():
            cells[column] += f" ({adapted_scores[column].mean - scores[column].mean:+z.2f})"
        cells_by_row[row] = [cells.get(column, "") for column in columns]
    return _build_labelled_table(comparison, caption, columns, cells_by_row)


def _build_domain_set_table(comparison: Comparison) -> Table:
    """Return methods by domain sets, as in Joty et al.'s Tables 2 to 4. It is empty if it would add nothing."""
    column = comparison.main_column
    domain_sets = list(dict.fromkeys(row.setup.domains for row in comparison.rows))
    cells_by_label: dict[str, list[str]] = {}
    for row in sorted(comparison.rows, key=lambda row: row.setup.get_method_sort_key(row.settings)):
        cell = _format_score(row.scores[column])
        if row.baseline and row.baseline.setup.domains == row.setup.domains:
            cell += f" ({_format_difference(row, column)})"
        cells = cells_by_label.setdefault(row.format_label(with_domains=False), [""] * len(domain_sets))
        cells[domain_sets.index(row.setup.domains)] = cell
    is_informative = 1 < len(cells_by_label) < len(comparison.rows)
    rows = [[label, *cells] for label, cells in cells_by_label.items()] if is_informative else []
    return Table(f"By domain set: {column}", ["method", *map(format_domains, domain_sets)], rows, 1)


def _build_split_table(comparison: Comparison) -> Table:
    columns = [column for column in comparison.columns if column != DEV]
    rows = [row for row in comparison.rows if row.baseline] if len(columns) > 1 else []
    cells_by_row = {row: [_format_difference(row, column) for column in columns] for row in rows}
    return _build_labelled_table(comparison, "Δ by test split", columns, cells_by_row)


def _build_weight_table(comparison: Comparison) -> Table:
    rows = [row for row in comparison.rows if any(run.metrics.ndam_weights for run in row.runs)]
    domains = list(dict.fromkeys(domain for row in rows for run in row.runs for domain in run.metrics.ndam_weights))
    cells_by_row = {row: [""] * len(domains) for row in rows}
    table = _build_labelled_table(comparison, "Mean NDAM weight by domain", domains, cells_by_row)
    for row_index, row in enumerate(rows):
        for column_index, domain in enumerate(domains, table.label_column_count):
            if weights := [run.metrics.ndam_weights[domain] for run in row.runs if domain in run.metrics.ndam_weights]:
                mean = fmean(weight.mean for weight in weights)
                clamped_fraction = fmean(weight.clamped for weight in weights)
                suffix = f" ({clamped_fraction:.1%} at 0)" if clamped_fraction >= 0.0005 else ""
                table.rows[row_index][column_index] = f"{mean:.3f}{suffix}"
                table.bar_fractions[row_index, column_index] = mean
    return table


def _build_labelled_table(
    comparison: Comparison, caption: str, columns: list[str], cells_by_row: dict[Row, list[str]]
) -> Table:
    """Prepend each row's number, method, domains and settings. Many settings are joined into one column."""
    keys = comparison.varying_keys
    is_joined = len(keys) > MAX_SETTING_COLUMNS
    label_header = ["#", "method", "other domains", *(["settings"] if is_joined else keys)]
    rows = []
    for row, cells in cells_by_row.items():
        shown = row.shown_settings
        settings = [join_settings(shown)] if is_joined else [shown.get(key, "") for key in keys]
        rows.append([str(row.number), row.method, row.domain_label, *settings, *cells])
    return Table(caption, label_header + columns, rows, len(label_header))


def _format_score(score: Score | None) -> str:
    if not score:
        return ""
    return f"{score.mean:.2f}" + ("" if score.standard_deviation is None else f" ± {score.standard_deviation:.2f}")


def _format_difference(row: Row, column: str) -> str:
    difference = row.compute_difference(column)
    if (p_value := row.p_over_seeds.get(column)) is not None:
        mark = "*" if p_value < _ALPHA else ""
    else:
        mark = "†" if row.p_over_sentences.get(column, 1) < _ALPHA else ""
    return "" if difference is None else f"{difference:+z.2f}{mark}"


def _format_p_value(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"
