"""Arabic clitic segmentation: each word gets the analysis whose stem has the most support in the training text.

A stem's weight reflects the number and frequency of the word types that contain it. The weights are estimated without
annotation, by leave-one-out EM.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.clitic_rules import (
    Analysis,
    generate_analyses,
    get_stem_family,
    has_clear_boundaries,
    segment_by_rule,
)
from ndam_lightning.text.sentences import WordIndex

MAX_LEARNED_WORDS = 300_000
STEM_TABLE = re.compile(r"(?:[ء-ي]++ [0-9]{1,9}+ )*+")
"""`stem weight stem weight `. One string is cheap to hash, to copy and to send to another process."""

_EM_ITERATIONS = 8
_MEMO_WORDS = 300_000
# The weight of a word with ambiguous boundaries, and the weight of a word's frequency for its unsplit analysis.
_AMBIGUOUS_WEIGHT, _FREQUENCY_WEIGHT = 0.1, 0.03
# This is subtracted from all evidence, so that two rare words alone cannot establish a stem.
_DISCOUNT = 0.5
_FAMILY_WEIGHT, _INFLECTION_LETTER = 0.1, 0.3
_NEW_STEM, _NEW_LETTER = 300.0, 0.15


def learn_stems(counts: Mapping[str, int]) -> str:
    """The stem table for text with these word counts."""
    words = [word for word, count in counts.items() if count and segment_by_rule(word) is None]
    words = sorted(words, key=lambda word: (-counts[word], word))[:MAX_LEARNED_WORDS]
    if not words:
        return ""
    rows = []
    with create_progress_bar("Learning Arabic stems", len(words), " words") as bar:
        for word_id, word in enumerate(words):
            for analysis in generate_analyses(word):
                tokens, core, prior = analysis
                rows.append((core, word_id, prior, len(tokens) == 1, has_clear_boundaries(analysis)))
            bar.update()
    cores, *columns = zip(*rows, strict=True)
    index = WordIndex()
    table = _AnalysisTable(index.add(cores), *map(np.array, columns))
    weights = np.sqrt([counts[word] for word in words])
    best_cores = table.cores[_select_best_analyses(table, index.words, weights)]
    totals = np.bincount(best_cores, weights, len(index)).round().astype(int).tolist()
    return "".join(f"{stem} {total} " for stem, total in sorted(zip(index.words, totals, strict=True)) if total)


class _AnalysisTable(NamedTuple):
    """A row for each analysis, grouped by word."""

    cores: Array
    word_ids: Array
    priors: Array
    is_unsplit: Array
    is_unambiguous: Array


def _select_best_analyses(table: _AnalysisTable, spellings: list[str], word_weights: Array) -> Array:
    cores, word_ids, priors, is_unsplit, is_unambiguous = table
    names = list(map(get_stem_family, spellings))
    families = WordIndex().add(names)[cores]
    lengths, family_lengths = (np.array(list(map(len, texts)))[cores] for texts in (spellings, names))
    # Several analyses of one word may lead to the same family, and none of them is evidence for another.
    word_families = np.unique(word_ids.astype(np.int64) << 32 | families, return_inverse=True)[1]
    bonus = _FREQUENCY_WEIGHT * (word_weights[word_ids] - 1) * is_unsplit
    weights = word_weights[word_ids] * np.where(is_unambiguous, 1, _AMBIGUOUS_WEIGHT)
    posteriors = is_unsplit / np.bincount(word_ids, is_unsplit)[word_ids]
    for _ in range(_EM_ITERATIONS):
        counts = posteriors * weights
        stem = np.bincount(cores, counts)[cores] - counts
        related = np.bincount(families, counts)[families] - np.bincount(word_families, counts)[word_families]
        stem, related = (np.maximum(total - _DISCOUNT, 0) for total in (stem, related))
        scores = priors * _compute_support(stem + bonus, related, lengths, family_lengths)
        # Damping prevents the simultaneous updates from oscillating.
        posteriors = (posteriors + 2 * scores / np.bincount(word_ids, scores)[word_ids]) / 3
    return np.lexsort((-scores, word_ids))[np.searchsorted(word_ids, np.arange(len(word_weights)))]


def _compute_support(stem: Any, related: Any, length: Any, family_length: Any) -> Any:
    """A stem's weight, backed off to its family's and then to its length. It takes numbers or arrays."""
    inflected = _FAMILY_WEIGHT * related * _INFLECTION_LETTER ** (length - family_length)
    return stem + inflected + _NEW_STEM * _NEW_LETTER**length


@lru_cache(maxsize=4)
def create_segmenter(table: str) -> Callable[[str], tuple[str, ...]]:
    """The function from a normalized word, seen in training or not, to its tokens."""
    fields = table.split()
    stems = dict(zip(fields[::2], map(int, fields[1::2]), strict=True))
    families: Counter[str] = Counter()
    for stem, weight in stems.items():
        families[get_stem_family(stem)] += weight

    def score_analysis(analysis: Analysis) -> Any:
        core, name = analysis.core, get_stem_family(analysis.core)
        return analysis.prior * _compute_support(stems.get(core, 0), families.get(name, 0), len(core), len(name))

    @lru_cache(maxsize=_MEMO_WORDS)
    def segment_word(word: str) -> tuple[str, ...]:
        return segment_by_rule(word) or max(generate_analyses(word), key=score_analysis).tokens

    return segment_word
