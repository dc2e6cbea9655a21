"""Renders a report as plain text, GitHub's Markdown or CSV."""

import csv
import io
import re
import textwrap
from collections.abc import Iterator
from itertools import zip_longest

from ndam_lightning.report.comparisons import Comparison, Score, join_settings
from ndam_lightning.report.examples import Sentence, find_changes
from ndam_lightning.report.runs import SkipReasons
from ndam_lightning.report.tables import Table, build_tables, format_legend, format_notes, format_title
from ndam_lightning.support.tables import RIGHT_TO_LEFT, escape_unprintable, format_table

_CELL_WRAPPER = textwrap.TextWrapper(40, subsequent_indent=" ", break_long_words=False, break_on_hyphens=False)
# Whatever can begin markup, maths, an emoji or a link within a line. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=/|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)
_CSV_SECONDARY_METRICS = ("cased_bleu", "chrf", "baseline_bleu", "baseline_chrf")
_CSV_HEADER = (
    *("table", "metric", "source", "target", "in_domain", "comparison_id", "signature"),
    *("row", "method", "other_domains", "settings", "split", "seeds", "mean", "sd"),
    *("baseline_row", "difference", "p", "p_seeds", "runs"),
    *(metric + suffix for metric in _CSV_SECONDARY_METRICS for suffix in ("", "_sd")),
)
# In some locales a spreadsheet splits at semicolons, so a formula may also begin after one.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[=+\-@＝＋－＠])')


def render_text(comparisons: list[Comparison]) -> str:
    """Return the tables for a terminal. Long cells wrap, so that the scores stay on the screen."""
    blocks = []
    for number, comparison in enumerate(comparisons, 1):
        heading = f"{number}. {format_title(comparison)}", *format_notes(comparison)
        blocks.append(list(map(escape_unprintable, heading)))
        for table in build_tables(comparison):
            rows = [table.header, *(line for row in table.rows for line in _wrap_cells(row))]
            lines = escape_unprintable(table.caption), *format_table(rows, table.label_column_count)
            blocks.append([f"  {line}" for line in lines if line])
    blocks.append(list(format_legend(comparisons)))
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _wrap_cells(cells: list[str]) -> Iterator[tuple[str, ...]]:
    return zip_longest(*(_CELL_WRAPPER.wrap(escape_unprintable(cell)) for cell in cells), fillvalue="")


def render_markdown(comparisons: list[Comparison], skipped: SkipReasons, example_count: int) -> str:
    """Return the tables, `example_count` better and worse translations for each method, and the skipped runs."""
    blocks = ["# Report", " ".join(map(escape_markdown, format_legend(comparisons)))]
    for number, comparison in enumerate(comparisons, 1):
        blocks.append(f"## {number}. {escape_markdown(format_title(comparison))}")
        blocks.append("\n".join(f"- {escape_markdown(note)}" for note in format_notes(comparison)))
        for table in build_tables(comparison):
            blocks += [table.caption and f"### {escape_markdown(table.caption)}", _render_markdown_table(table)]
        for changes in find_changes(comparison, example_count):
            blocks += [f"### {escape_markdown(changes.title)}", escape_markdown(changes.summary)]
            for caption, sentences in changes.examples:
                rows = [[escape_markdown(sentence.role), _render_sentence(sentence)] for sentence in sentences]
                blocks.append(_join_markdown_cells([["", escape_markdown(caption)], *rows], 2))
    if skipped:
        rows = [[str(path), reason] for path, reason in skipped.items()]
        blocks += ["## Skipped", _render_markdown_table(Table("", ["directory", "reason"], rows, 2))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", escape_unprintable(text))


def _render_markdown_table(table: Table) -> str:
    rows = [list(map(escape_markdown, row)) for row in table.rows]
    for row_index, column_index in table.best_positions:
        rows[row_index][column_index] = f"**{rows[row_index][column_index]}**"
    return _join_markdown_cells([list(map(escape_markdown, table.header)), *rows], table.label_column_count)


def _join_markdown_cells(rows: list[list[str]], left_column_count: int) -> str:
    delimiters = ["---" if index < left_column_count else "---:" for index in range(len(rows[0]))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], delimiters, *rows[1:]))


def _render_sentence(sentence: Sentence) -> str:
    spans = [(escape_markdown(words), is_changed) for words, is_changed in sentence.spans]
    text = " ".join(f"**{words}**" if is_changed else words for words, is_changed in spans)
    if not RIGHT_TO_LEFT.search(text):
        return text
    isolate = "\N{RIGHT-TO-LEFT ISOLATE}" if sentence.is_right_to_left else "\N{LEFT-TO-RIGHT ISOLATE}"
    # Without the spaces, asterisks next to an isolate would not be parsed as emphasis.
    return f"{isolate} {text} \N{POP DIRECTIONAL ISOLATE}"


def render_csv(comparisons: list[Comparison]) -> str:
    """Return a header, and a line for each row and split."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_CSV_HEADER)
    for number, comparison in enumerate(comparisons, 1):
        writer.writerows(map(_format_csv_cell, (number, *record)) for record in _generate_records(comparison))
    return buffer.getvalue()


def _generate_records(comparison: Comparison) -> Iterator[list[object]]:
    config = comparison.runs[0].config
    metrics = comparison.runs[0].metrics
    is_bleu = comparison.metric == "bleu"
    signature = " ".join(dict.fromkeys(metrics.bleu_signature.values()))
    for row in comparison.rows:
        secondary_scores = [row.collect_scores(metric) if is_bleu else {} for metric in _CSV_SECONDARY_METRICS]
        for column, score in row.scores.items():
            record: list[object] = [comparison.metric, config.source, config.target, config.in_domain]
            record += [None, signature] if is_bleu else [metrics.comparison_id, None]
            record += [row.number, row.method, row.domain_label, join_settings(row.shown_settings), column]
            record += [len(score.by_seed), *_summarize_score(score)]
            record += [row.baseline and row.baseline.number, row.compute_difference(column)]
            record += [row.p_over_sentences.get(column), row.p_over_seeds.get(column)]
            record.append(" | ".join(str(run.path) for run in row.runs))
            yield record + [value for scores in secondary_scores for value in _summarize_score(scores.get(column))]


def _summarize_score(score: Score | None) -> tuple[float | None, float | None]:
    return (score.mean, score.standard_deviation) if score else (None, None)


def _format_csv_cell(value: object) -> object:
    """Round a float, and put an apostrophe before text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, float):
        return f"{value:z.4f}"
    return _FORMULA_START.sub(r"\1'", escape_unprintable(value)) if isinstance(value, str) else value
