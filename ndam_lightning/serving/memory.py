"""A translation memory: the in-domain pairs whose source is closest to a line."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

lazy from rapidfuzz import fuzz, process
lazy from rapidfuzz.distance import Levenshtein

from ndam_lightning.serving.protection import SourceSpans, join_tokens
from ndam_lightning.support.files import read_json, wrap_read_errors, write_json

MAX_MEMORY_SIZE = 200_000
"""A lookup compares the line with every source, so its time grows with the size."""
MAX_LINE_CHARACTERS = 1000
_MIN_SIMILARITY = 0.5
_MATCH_COUNT = 3


class Match(NamedTuple):
    target: str
    similarity: float
    """Of the two sources' characters, from 0 to 1."""


@dataclass(frozen=True)
class TranslationMemory:
    sources: Sequence[str]
    targets: Sequence[str]

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """Keep the most frequent target of each of the first `MAX_MEMORY_SIZE` distinct sources."""
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for source, target in ((source.strip(), target.strip()) for source, target in pairs):
            is_usable = source and target and len(source) <= MAX_LINE_CHARACTERS
            if is_usable and (source in counts or len(counts) < MAX_MEMORY_SIZE):
                counts[source][target] += 1
        return cls(list(counts), [targets.most_common(1)[0][0] for targets in counts.values()])

    def find_matches(self, source: SourceSpans) -> list[Match]:
        """Return the closest pairs, best first. Each is adapted to `source` where the two differ in copied tokens."""
        results = process.extract(
            source.text, self.sources, scorer=fuzz.ratio, limit=_MATCH_COUNT, score_cutoff=100 * _MIN_SIMILARITY
        )
        matches = [_adapt_pair(source, self.sources[row], self.targets[row]) for _, _, row in results]
        return sorted(matches, key=lambda match: -match.similarity)

    def save(self, path: Path) -> None:
        write_json(path, {"sources": self.sources, "targets": self.targets}, indent=None)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Raises `InputError` if the file is missing or damaged."""
        with wrap_read_errors(path, TypeError):
            return cls(**read_json(path))


def compute_similarity(first: str, second: str) -> float:
    """Return the fraction of the two strings' characters that are in their longest common subsequence."""
    return fuzz.ratio(first, second) / 100


def _adapt_pair(source: SourceSpans, stored_source: str, stored_target: str) -> Match:
    """Where `source` has another number, name or address than the stored pair copies, substitute it on both sides."""
    stored = SourceSpans(stored_source, source.tokenizers)
    target_tokens = source.tokenizers.target.analyze(stored_target)
    source_words, stored_words, target_words = (
        [token.surface for token in tokens] for tokens in (source.tokens, stored.tokens, target_tokens)
    )
    adapted_words = list(target_words)
    for edit in Levenshtein.editops(stored_words, source_words):
        if edit.tag != "replace":
            continue
        old_token, new_token = stored.tokens[edit.src_pos], source.tokens[edit.dest_pos]
        old_form = stored.forms[edit.src_pos]
        is_name = not (old_token.surface.islower() and old_token.surface.isalpha()) and old_token.surface[0].isalnum()
        if old_token.kind == new_token.kind and (old_token.kind or is_name) and target_words.count(old_form) == 1:
            adapted_words[target_words.index(old_form)] = source.forms[edit.dest_pos]
            stored_words[edit.src_pos] = new_token.surface
    similarity = compute_similarity(source.text, join_tokens(stored.tokens, stored_words))
    return Match(join_tokens(target_tokens, adapted_words), similarity)
