"""N-best lists of Moses and Marian: `id ||| words ||| features ||| total`, with each tool's optional fields."""

import math
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from ndam_lightning.errors import InputError
from ndam_lightning.text.lines import Lines
from ndam_lightning.text.spelling import unescape_moses_token

_SEPARATOR = "|||"
_NUMBER = r"[-+]?(?:[0-9.]+(?:[eE][-+]?[0-9]+)?|inf|nan)"
_FEATURES = re.compile(rf"\s*+(?:\S+[=:](?:\s++{_NUMBER}(?!\S))++\s*+)++")
# Marian writes `F0=-1.2`, without a space, when it has no score per model.
_UNSPACED_LABEL = re.compile(r"^\s*+F0=(?=\S)")
# Marian's fields between the words and the features: word scores, and hard or soft alignments of subwords.
_MARIAN_FIELD = re.compile(rf"\s*+(?:WordScores=)?+(?:\s*+(?:[0-9]++-[0-9]++|{_NUMBER}(?:,{_NUMBER})*+)(?!\S))*+\s*+")
_HARD_ALIGNMENT = re.compile(r"(?:\s*+[0-9]+-[0-9]+)++\s*")
# Moses' -report-segmentation ends each phrase with `|0-1|`, and its enriched form with `|0-1,wa=...|`.
_INLINE_SPAN = re.compile(r" \|[0-9]+-[0-9]+(?:,wa=[^|]*+)?\|(?!\S)")
# Text with one of these was not escaped by Moses, so an entity in it is literal.
_UNESCAPED_CHARACTER = re.compile(r"""[<>'"]|&(?!#?\w+;)""")
_SEGMENT = re.compile(r"[0-9]+(?:-[0-9]+)?=([0-9]+)(?:-[0-9]+)?")


class Hypothesis(NamedTuple):
    """One entry of an n-best list."""

    sentence: int
    words: str
    features: str
    """Labels, each followed by its values: `LM0= -12.5` or, in the old style, `lm: -12.5`."""
    phrase_starts: list[int] | None
    """The target index at which each phrase starts, or None if the entry has no segmentation."""
    links: str | None
    prefix: str
    """The original line up to the end of its features."""
    suffix: str

    @property
    def total(self) -> float:
        """The decoder's weighted score, or NaN if the entry has none."""
        field = [*self.suffix.split(_SEPARATOR), ""][1]
        try:
            return float(field)
        except ValueError:
            return math.nan

    @property
    def is_from_marian(self) -> bool:
        """Whether the entry has Marian's feature labels, so that `words` may be detokenized text or subwords."""
        return _has_marian_labels(self.features)

    def has_feature(self, name: str) -> bool:
        return self._format_label(name) in self.features.split()

    def format_with_feature(self, name: str, value: float) -> str:
        """The original line with one more feature, labelled in the list's style. The total is unchanged."""
        return f"{self.prefix} {self._format_label(name)} {value:.6f}{self.suffix}"

    def _format_label(self, name: str) -> str:
        return name + self.features.split(None, 1)[0][-1]


def parse_hypotheses(lines: Lines) -> Iterator[Hypothesis | None]:
    """Yield a hypothesis for each line, and None for a blank line. Raises `InputError` for a malformed entry."""
    for index, line in enumerate(lines.text):
        try:
            yield _parse_entry(line) if line.strip() else None
        except ValueError as error:
            raise InputError(f"{lines.format_location(index)}: {error}") from None


def parse_features(text: str) -> dict[str, list[float]]:
    """Map each label of `LM0= -12.5 TM0= -1 -2` to its values. Raises `ValueError` unless all values are finite."""
    features: dict[str, list[float]] = {}
    values = None
    for token in text.split():
        if token[-1] in "=:":
            values = features.setdefault(token[:-1], [])
        elif values is None or not math.isfinite(value := float(token)):
            raise ValueError(f"{token[:40]!r} is not a finite number after a label such as LM0=")
        else:
            values.append(value)
    return features


def decode_text(text: str) -> str:
    """Undo Moses' escapes, and join the subwords of subword-nmt (`@@`) and SentencePiece (`▁`)."""
    if text.lstrip().startswith("▁"):
        text = text.replace(" ", "").replace("▁", " ")
    text = text.replace("@@ ", "")
    return text if _UNESCAPED_CHARACTER.search(text) else unescape_moses_token(text)


def _has_marian_labels(features: str) -> bool:
    return features.lstrip().startswith("F0=")


def _parse_entry(line: str) -> Hypothesis:
    fields = line.split(_SEPARATOR)
    # The search runs from the right, so that a separator among the words remains a word.
    for feature_index in range(len(fields) - 1, 1, -1):
        features = _UNSPACED_LABEL.sub("F0= ", fields[feature_index])
        if _FEATURES.fullmatch(features) and not features.lstrip().startswith("WordScores="):
            break
    else:
        features = ""
    if not features or not fields[0].strip().isdecimal():
        raise ValueError("not an n-best entry such as `0 ||| words ||| LM0= -12.5 ||| -3.2`")

    words_stop = feature_index
    optional_field = _MARIAN_FIELD if _has_marian_labels(features) else _HARD_ALIGNMENT
    while words_stop > 2 and optional_field.fullmatch(fields[words_stop - 1]):
        words_stop -= 1
    phrases = _INLINE_SPAN.split(_SEPARATOR.join(fields[1:words_stop]))
    phrase_starts = links = None
    if len(phrases) > 1:
        phrase_starts = list(accumulate((len(phrase.split()) for phrase in phrases[:-1]), initial=0))
    for field in fields[feature_index + 2 :]:
        if "=" not in field:
            links = field.strip() or links
        elif all(segments := list(map(_SEGMENT.fullmatch, field.split()))):
            phrase_starts = [int(segment[1]) for segment in segments if segment]
        else:
            raise ValueError(f"{field.strip()[:40]!r} is not a segmentation such as 0-2=0-1 3=2")
    prefix = _SEPARATOR.join(fields[: feature_index + 1]).rstrip()
    return Hypothesis(int(fields[0]), "".join(phrases), features, phrase_starts, links, prefix, line[len(prefix) :])
