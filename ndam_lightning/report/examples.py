"""Finds the sentences whose changed translations raise or lower BLEU the most."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import product

from ndam_lightning.report.comparisons import Comparison, Row
from ndam_lightning.report.runs import DEV
from ndam_lightning.support.tables import RIGHT_TO_LEFT
lazy from ndam_lightning.evaluation.bleu import compute_bleu, compute_bleu_by_row

_PREFERRED_MAX_WORD_COUNT = 25

type Spans = list[tuple[str, bool]]
"""Consecutive groups of words, each with whether it differs from the other translation."""


@dataclass(frozen=True)
class Sentence:
    role: str
    spans: Spans
    language: str
    is_right_to_left: bool


@dataclass(frozen=True)
class Changes:
    title: str
    summary: str
    examples: list[tuple[str, list[Sentence]]]
    """Each has a caption, and the source, the reference and both translations."""


def find_changes(comparison: Comparison, example_count: int) -> list[Changes]:
    """Return `example_count` gains and losses of each method's best row on dev, with the best method first."""
    if not example_count or not comparison.statistics:
        return []
    column = DEV if DEV in comparison.columns else comparison.main_column
    changes_by_method = {}
    for row in sorted(comparison.rows, key=lambda row: -row.scores[column].mean):
        if row.baseline and row.setup.method not in changes_by_method:
            changes_by_method[row.setup.method] = _compare_rows(comparison, row, row.baseline, example_count)
    return list(changes_by_method.values())


def _compare_rows(comparison: Comparison, row: Row, baseline: Row, example_count: int) -> Changes:
    new, old = min(product(row.runs, baseline.runs), key=lambda runs: runs[0].seeds != runs[1].seeds)
    changes = []
    for column, statistics in comparison.statistics.items():
        # A sentence's gain is the change in the split's BLEU if only its translation is replaced.
        total = statistics[old].sum(0, dtype=float)
        gains = compute_bleu_by_row(total - statistics[old] + statistics[new]) - compute_bleu(total)
        outputs = zip(old.translations[column].hypotheses, new.translations[column].hypotheses, strict=True)
        changes += [(gains[index], column, index) for index, (before, after) in enumerate(outputs) if before != after]

    def get_sort_key(change: tuple[float, str, int]) -> tuple[bool, float]:
        gain, column, index = change
        return len(new.translations[column].sources[index].split()) > _PREFERRED_MAX_WORD_COUNT, -abs(gain)

    def build_example(gain: float, column: str, index: int) -> tuple[str, list[Sentence]]:
        text = new.translations[column]
        old_spans, new_spans = _diff_words(old.translations[column].hypotheses[index], text.hypotheses[index])
        target = new.config.target, _is_right_to_left(text.references[0])
        verdict = "Same BLEU" if gain == 0 else "Better" if gain > 0 else "Worse"
        return f"{verdict}: {column}, sentence {index + 1}", [
            Sentence("source", [(text.sources[index], False)], new.config.source, _is_right_to_left(text.sources)),
            Sentence("reference", [(text.references[0][index], False)], *target),
            Sentence(f"#{baseline.number} {baseline.method}", old_spans, *target),
            Sentence(f"#{row.number} {row.method}", new_spans, *target),
        ]

    changes.sort(key=get_sort_key)
    better = [change for change in changes if change[0] > 0]
    worse = [change for change in changes if change[0] < 0]
    selected = better[:example_count] + worse[:example_count] or changes[:example_count]
    sentence_count = sum(len(statistics[old]) for statistics in comparison.statistics.values())
    seeds = " and ".join(dict.fromkeys(str(run.seeds[0]) for run in (new, old)))
    return Changes(
        f"#{row.number} {row.format_label()} against #{baseline.number} {baseline.format_label()}",
        f"With seed {seeds}, {len(changes):,} of {sentence_count:,} translations differ: {len(better):,} raise BLEU "
        f"and {len(worse):,} lower it. These are the extremes, not typical changes.",
        [build_example(*change) for change in selected],
    )


def _diff_words(old_text: str, new_text: str) -> tuple[Spans, Spans]:
    old_words, new_words = old_text.split(), new_text.split()
    opcodes = SequenceMatcher(None, old_words, new_words).get_opcodes()
    return (
        [(" ".join(old_words[start:stop]), tag != "equal") for tag, start, stop, _, _ in opcodes if start < stop],
        [(" ".join(new_words[start:stop]), tag != "equal") for tag, _, _, start, stop in opcodes if start < stop],
    )


def _is_right_to_left(lines: list[str]) -> bool:
    # The majority of letters decides, because a sentence may begin with a name in another script.
    text = "".join(lines[:200])
    return 2 * len(RIGHT_TO_LEFT.findall(text)) > sum(map(str.isalpha, text))
