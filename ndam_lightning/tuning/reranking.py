"""Tuning on a Moses n-best list, and reranking it: the functions behind `ndam tune` and `ndam rerank`."""

import logging
import os
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ndam_lightning.errors import InputError
from ndam_lightning.interchange.nbest import decode_text, parse_features, parse_hypotheses
from ndam_lightning.support.arrays import Array, compute_offsets
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.formats.side import TARGET
from ndam_lightning.text.inputs import resolve_side
from ndam_lightning.text.languages import detect_script, identify_language
from ndam_lightning.text.lines import read_blocks
from ndam_lightning.tuning.weights import Weights, check_weights, is_sparse, read_weights
lazy from ndam_lightning.tuning.pool import Candidates
lazy from ndam_lightning.tuning.tune import tune

MAX_FEATURES = 1000
# Half of Moses' penalty for an unknown word, which is in the total but is not listed as a feature.
_HIDDEN_PENALTY = 50
# Selects BLEU's tokenizer for references whose language is not stated.
_LANGUAGE_BY_SCRIPT = {"CJK": "zh", "HIRAGANA": "ja", "KATAKANA": "ja", "HANGUL": "ko", "THAI": "th"}
_SCRIPT_SAMPLE_LINES = 100

log = logging.getLogger(__name__)


class NbestTuningResult(NamedTuple):
    weights: Weights
    bleu: float
    start_bleu: float


class _Entry(NamedTuple):
    location: str
    sentence: int
    words: str
    features: dict[str, list[float]]
    total: float


def rerank(nbest: PathLike, weights: PathLike | Weights) -> Iterator[str]:
    """The text of each sentence's best hypothesis in `nbest`, unchanged, or "" for a sentence without entries.

    `weights` is a file or a dict. Raises `InputError` for a malformed list, or weights that do not match its features.
    """
    weights = weights if isinstance(weights, dict) else read_weights(weights)
    best: dict[int, tuple[float, str]] = {}
    for entry in _read_entries(nbest, weights, complete=True):
        score = sum(
            weight * value
            for name, values in entry.features.items()
            for weight, value in zip(weights.get(name, ()), values, strict=False)
        )
        if entry.sentence not in best or score > best[entry.sentence][0]:
            best[entry.sentence] = score, entry.words
    sentence_count = max(best) + 1
    _warn_about_missing_sentences(nbest, sentence_count - len(best))
    return (best[sentence][1] if sentence in best else "" for sentence in range(sentence_count))


def tune_nbest(
    nbest: PathLike,
    references: PathLike | Sequence[PathLike],
    *,
    start: PathLike | Weights | None = None,
    method: str = "mira",
    runs: int = 8,
    seed: int = 0,
    lowercase: bool = False,
    tokenized: bool = False,
) -> NbestTuningResult:
    """Tune the weights of the features in `nbest` for BLEU against one or more `references`.

    Without `start`, the initial weights are fitted to the list's totals. Case is ignored with `lowercase`, or if only
    the references are cased. The other options are those of `tune`. Returns the weights by feature name, with their
    BLEU and the initial one. Raises `InputError` for malformed or mismatched files.
    """
    references = [references] if isinstance(references, str | os.PathLike) else references
    start_weights = start if start is None or isinstance(start, dict) else read_weights(start)
    sides = [resolve_side(path, role=TARGET) for path in references]
    blocks = list(read_blocks(*sides))
    reference_sets = [
        [decode_text(line) for block in blocks for line in block[index].text] for index in range(len(sides))
    ]
    script = detect_script("".join(reference_sets[0][:_SCRIPT_SAMPLE_LINES]))
    language = identify_language(sides[0].language) or _LANGUAGE_BY_SCRIPT.get(script, "")
    rows, texts, sizes, features, totals = _tabulate_entries(_read_entries(nbest, start_weights, complete=False))
    sentence_count = max(rows) + 1
    if len(reference_sets[0]) < sentence_count or any(
        line.strip() for lines in reference_sets for line in lines[sentence_count:]
    ):
        counts = f"{references[0]} has {len(reference_sets[0])}, {nbest} has {sentence_count} sentences"
        raise InputError(f"line counts differ: {counts}")
    _warn_about_missing_sentences(nbest, sentence_count - len(rows))
    if not lowercase and _compute_cased_fraction(reference_sets[0]) > 0.5 and _compute_cased_fraction(texts) < 0.05:
        log.info("The references have capitals and %s is lower-cased, so BLEU ignores case.", nbest)
        lowercase = True
    lists = [np.array(rows.get(sentence, ()), np.int64) for sentence in range(sentence_count)]

    def decode(weights: Array) -> list[Candidates]:
        scores = (features * weights).sum(1)
        ranked = (list_rows[np.argsort(-scores[list_rows], kind="stable")] for list_rows in lists)
        return [Candidates([texts[row] for row in list_rows.tolist()], features[list_rows]) for list_rows in ranked]

    if start_weights is None:
        initial = _fit_weights_to_totals(features, totals, lists)
    else:
        initial = np.concatenate([start_weights.get(name, [0.0] * size) for name, size in sizes.items()])
    tuned = tune(
        decode, [lines[:sentence_count] for lines in reference_sets], initial,
        method=method, iterations=1, runs=runs, seed=seed, lowercase=lowercase, tokenized=tokenized,
        target_language=language,
    )  # fmt: skip
    values = iter(tuned.weights.tolist())
    # Weights of features that the list does not show are kept, so that the result can go back into moses.ini.
    weights = (start_weights or {}) | {name: list(islice(values, size)) for name, size in sizes.items()}
    return NbestTuningResult(weights, tuned.bleu, tuned.start_bleu)


def _read_entries(nbest: PathLike, weights: Weights | None, complete: bool) -> Iterator[_Entry]:
    first_sizes = checked_sizes = None
    for (lines,) in read_blocks(nbest, block_size=10_000):
        for index, hypothesis in enumerate(parse_hypotheses(lines)):
            if hypothesis is None:
                continue
            try:
                features = parse_features(hypothesis.features)
                sizes = {name: len(values) for name, values in features.items()}
                if sizes != checked_sizes:
                    checked_sizes = sizes
                    dense_sizes = {name: size for name, size in sizes.items() if not is_sparse(name)}
                    first_sizes = dense_sizes if first_sizes is None else first_sizes
                    if dense_sizes != first_sizes:
                        name, _ = min(dense_sizes.items() ^ first_sizes.items())
                        raise ValueError(f"the feature {name} differs in size or presence from the first entry")
                    if weights is not None:
                        check_weights(weights, sizes, complete)
            except ValueError as error:
                raise InputError(f"{lines.format_location(index)}: {error}") from None
            yield _Entry(
                lines.format_location(index), hypothesis.sentence, hypothesis.words.strip(), features, hypothesis.total
            )
    if first_sizes is None:
        raise InputError(f"{nbest} has no n-best entries")


def _tabulate_entries(
    entries: Iterator[_Entry],
) -> tuple[dict[int, list[int]], list[str], dict[str, int], Array, Array]:
    """Each sentence's rows, each row's text, each feature's size, the matrix of values, and the totals."""
    rows = defaultdict(list)
    texts, totals = [], []
    sizes: dict[str, int] = {}
    # Sparse features make the labels differ between rows, so values are gathered by their sequence of labels.
    layouts: defaultdict[tuple[str, ...], tuple[list[int], array[float]]] = defaultdict(lambda: ([], array("d")))
    for row, entry in enumerate(entries):
        for name, values in entry.features.items():
            if sizes.setdefault(name, len(values)) != len(values):
                raise InputError(f"{entry.location}: the feature {name} had {sizes[name]} value(s) before")
        if len(sizes) > MAX_FEATURES:
            raise InputError(f"{entry.location}: more than {MAX_FEATURES} different features")
        layout_rows, layout_values = layouts[tuple(entry.features)]
        layout_rows.append(row)
        layout_values.extend(chain.from_iterable(entry.features.values()))
        rows[entry.sentence].append(row)
        texts.append(decode_text(entry.words))
        totals.append(entry.total)
    starts = dict(zip(sizes, compute_offsets(np.array(list(sizes.values()), np.int64)).tolist(), strict=False))
    features = np.zeros((len(texts), sum(sizes.values())))
    for names, (layout_rows, layout_values) in layouts.items():
        columns = [starts[name] + offset for name in names for offset in range(sizes[name])]
        features[np.ix_(layout_rows, columns)] = np.reshape(layout_values, (len(layout_rows), -1))
    return rows, texts, sizes, features, np.array(totals)


def _fit_weights_to_totals(features: Array, totals: Array, lists: Sequence[Array]) -> Array:
    """Recover the decoder's weights by least squares. A feature that is not in the totals gets about 0."""
    rows = np.concatenate(lists)
    first_rows = np.concatenate([list_rows[:1].repeat(len(list_rows)) for list_rows in lists])
    gaps = totals[rows] - totals[first_rows]
    is_unpenalized = abs(gaps) < _HIDDEN_PENALTY
    feature_gaps = features[rows[is_unpenalized]] - features[first_rows[is_unpenalized]]
    weights: Array = np.linalg.lstsq(feature_gaps, gaps[is_unpenalized], rcond=1e-6)[0]
    return weights


def _warn_about_missing_sentences(nbest: PathLike, missing_count: int) -> None:
    if missing_count:
        log.warning("%s skips %d sentence(s), which count as empty translations", nbest, missing_count)


def _compute_cased_fraction(lines: Sequence[str]) -> float:
    return sum(line != line.lower() for line in lines) / len(lines)
