"""Renders a report as one self-contained HTML page, with learning curves and λ curves, and no script."""

import base64
import io
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ndam_lightning.report.comparisons import METRIC_NAMES, Comparison, Row
from ndam_lightning.report.examples import find_changes
from ndam_lightning.report.runs import DEV, SkipReasons
from ndam_lightning.report.tables import build_tables, format_legend, format_notes, format_title
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.support.tables import escape_unprintable

_LAMBDA_KEY = "adaptation.lam"
# Okabe and Ito's palette for colour-blind readers, without its yellow.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


@dataclass(frozen=True)
class Chart:
    caption: str
    images: dict[str, str]
    """Data URLs, by their alternative text."""
    legend: list[tuple[str, str, str]]
    """Each line's label, colour and style. The legend is HTML, so that labels wrap and keep their direction."""


def render_html(comparisons: list[Comparison], skipped: SkipReasons, example_count: int) -> str:
    """Return the tables, the charts, `example_count` better and worse translations per method, and the skipped runs."""
    sections = []
    with create_progress_bar("Drawing", len(comparisons), "table") as progress_bar:
        for comparison in comparisons:
            section = {
                "title": format_title(comparison),
                "notes": format_notes(comparison),
                "tables": build_tables(comparison),
                "charts": [*_plot_lambda_curves(comparison), *_plot_learning_curves(comparison)],
                "changes": find_changes(comparison, example_count),
                "rows": comparison.rows,
            }
            sections.append(section)
            progress_bar.update()
    environment = Environment(
        loader=PackageLoader("ndam_lightning.report", "."),
        autoescape=True,
        finalize=lambda value: escape_unprintable(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.get_template("page.html")
    return template.render(sections=sections, legend=format_legend(comparisons), skipped=skipped)


def _plot_learning_curves(comparison: Comparison) -> Iterator[Chart]:
    if comparison.metric != "perplexity":
        return
    rows = [row for row in comparison.rows if any(run.metrics.learning_curve for run in row.runs)]
    for panel in _assign_panels([[row] for row in rows]):
        images = {}
        for x_field, x_label in ("ngrams", "N-grams trained on"), ("seconds", "Seconds of training"):
            axes = _create_axes(x_label, "Dev perplexity")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            for (row,), color in panel:
                for run in row.runs:
                    points = [(getattr(point, x_field), point.perplexity) for point in run.metrics.learning_curve]
                    axes.plot(*np.array(points, float).reshape(-1, 2).T, ".-", color=color, linewidth=1.2)
            images[f"Dev perplexity by {x_label.lower()}"] = _encode_image(axes)
        legend = [(f"#{row.number} {row.format_label()}", color, "solid") for (row,), color in panel]
        yield Chart("Learning curves, a line for each seed", images, legend)


def _plot_lambda_curves(comparison: Comparison) -> Iterator[Chart]:
    """Plot a line for each series of rows that differ only in λ, and a horizontal line for its baseline."""
    series: dict[Hashable, list[Row]] = defaultdict(list)
    for row in comparison.rows:
        if _LAMBDA_KEY in row.settings:
            other_settings = row.setup.settings - {(_LAMBDA_KEY, row.settings[_LAMBDA_KEY])}
            series[row.setup.method, row.setup.domains, other_settings].append(row)
    columns = [column for column in dict.fromkeys([DEV, comparison.main_column]) if column in comparison.columns]
    for panel in _assign_panels([sorted(rows, key=_get_lambda) for rows in series.values() if len(rows) > 1]):
        colors = {row.baseline: color for rows, color in panel for row in rows}
        baseline_colors = {row: color for row, color in colors.items() if row and _LAMBDA_KEY not in row.settings}
        if len(baseline_colors) == 1:
            baseline_colors = dict.fromkeys(baseline_colors, "#666666")
        images = {}
        for column in columns:
            y_label = f"{'Dev' if column == DEV else 'Test'} {METRIC_NAMES[comparison.metric]}"
            axes = _create_axes("λ", y_label)
            for rows, color in panel:
                means = [row.scores[column].mean for row in rows]
                errors = [row.scores[column].standard_deviation or np.nan for row in rows]
                axes.errorbar([*map(_get_lambda, rows)], means, errors, fmt="o-", color=color, markersize=4, capsize=3)
            for row, color in baseline_colors.items():
                axes.axhline(row.scores[column].mean, color=color, linestyle="dashed", linewidth=1.2)
            images[f"{y_label} by λ"] = _encode_image(axes)
        legend = [(rows[0].format_label(excluded_key=_LAMBDA_KEY), color, "solid") for rows, color in panel]
        legend += [(row.format_label(), color, "dashed") for row, color in baseline_colors.items()]
        yield Chart("λ curves, with the standard deviation over seeds", images, legend)


def _get_lambda(row: Row) -> float:
    return float(row.settings[_LAMBDA_KEY])


def _assign_panels(series: list[list[Row]]) -> Iterator[list[tuple[list[Row], str]]]:
    """Yield panels of series with distinct colours. If one panel is too small, each domain set starts a new one."""
    groups = defaultdict(list)
    for rows in series:
        groups[rows[0].setup.domains if len(series) > len(_COLORS) else None].append(rows)
    for group in groups.values():
        for start in range(0, len(group), len(_COLORS)):
            yield list(zip(group[start:], _COLORS, strict=False))


def _create_axes(x_label: str, y_label: str) -> Axes:
    figure = Figure(figsize=(4.8, 3.2))
    figure.subplots_adjust(left=0.16, right=0.97, bottom=0.16, top=0.96)
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.ticklabel_format(useOffset=False)
    axes.locator_params("x", nbins=6)
    axes.grid(color="#e6e6e6")
    return axes


def _encode_image(axes: Axes) -> str:
    buffer = io.BytesIO()
    # A fixed salt and no date make the SVG deterministic.
    with matplotlib.rc_context({"svg.hashsalt": "ndam"}):
        axes.figure.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
