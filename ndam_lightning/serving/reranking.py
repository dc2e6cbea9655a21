"""Choosing among a model's translations, memory matches and n-code's output, with in-domain features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np

from ndam_lightning.corpus.vocabulary import UNKNOWN
from ndam_lightning.errors import InputError
from ndam_lightning.ngram.query import CompiledModel
from ndam_lightning.serving.candidates import Candidate, CandidateGenerator
from ndam_lightning.serving.memory import MAX_LINE_CHARACTERS, Match, TranslationMemory, compute_similarity
from ndam_lightning.serving.protection import SourceSpans
from ndam_lightning.support.arrays import Array, compute_offsets
from ndam_lightning.support.files import read_json, wrap_read_errors, write_json
from ndam_lightning.tuning.pool import Candidates
lazy from ndam_lightning.models.model import Model
lazy from ndam_lightning.translation.system import System

FORMAT = 1
HEADER_FILE_NAME, MEMORY_FILE_NAME = "reranker.json", "memory.json"
NGRAM_DIRECTORY, JOINT_MODEL_DIRECTORY, SYSTEM_DIRECTORY = "ngrams", "joint_model", "system"

_BASE_FEATURES = (
    "log_probability",
    "mean_log_probability",
    "is_external",
    "word_count",
    "consensus",
    "ngram_log_probability",
    "unknown_word_count",
    "memory_similarity",
    "memory_agreement",
)
_JOINT_FEATURE, _NCODE_FEATURE = "joint_log_probability", "ncode_agreement"
_MIN_CANDIDATE_SIMILARITY = 0.7
"""A more distant match only contributes to `memory_agreement`."""
_SIMILARITY_EXPONENT = 4
"""Makes a match's influence fall quickly with its similarity: to 0.66 at 0.9, and to 0.13 at 0.6."""


@dataclass(frozen=True, eq=False)
class FeatureModels:
    """The in-domain models that propose and score candidates."""

    memory: TranslationMemory
    ngram_model: CompiledModel
    joint_model: Model | None = None
    system: System | None = None

    @classmethod
    def load(cls, directory: Path, feature_names: Sequence[str]) -> Self:
        """Open the models behind `feature_names`. Raises `InputError` if one is missing or damaged."""
        return cls(
            TranslationMemory.load(directory / MEMORY_FILE_NAME),
            CompiledModel.load(directory / NGRAM_DIRECTORY),
            Model.load(directory / JOINT_MODEL_DIRECTORY) if _JOINT_FEATURE in feature_names else None,
            System.load(directory / SYSTEM_DIRECTORY) if _NCODE_FEATURE in feature_names else None,
        )

    @property
    def feature_names(self) -> list[str]:
        return list_feature_names(self.joint_model is not None, self.system is not None)

    def build_lists(
        self, generator: CandidateGenerator, lines: Sequence[str], nbest_lists: Sequence[Sequence[Candidate]]
    ) -> list[Candidates]:
        """Return each line's candidates with their features. Those of `nbest_lists` come first, in their order."""
        lists = [Candidates([nbest[0].text], np.zeros((1, len(self.feature_names)))) for nbest in nbest_lists]
        rows = [row for row, line in enumerate(lines) if line.strip() and len(line) <= MAX_LINE_CHARACTERS]
        if not rows:
            return lists
        sources = [SourceSpans(lines[row].strip(), generator.tokenizers) for row in rows]
        matches = list(map(self.memory.find_matches, sources))
        ncode_outputs = self.system.translate([source.text for source in sources]) if self.system else [""] * len(rows)
        proposals = [
            [*(match.target for match in line_matches if match.similarity >= _MIN_CANDIDATE_SIMILARITY), ncode_output]
            for line_matches, ncode_output in zip(matches, ncode_outputs, strict=True)
        ]
        nbest_lists = [[item._replace(text=item.text.strip()) for item in nbest_lists[row]] for row in rows]
        extended_lists = generator.add_candidates(sources, nbest_lists, proposals)
        scores = self._score_candidates(generator, sources, extended_lists)
        for index, (row, candidates) in enumerate(zip(rows, extended_lists, strict=True)):
            features = scores[index] | _compute_agreement(candidates, len(nbest_lists[index]), matches[index])
            features[_NCODE_FEATURE] = [compute_similarity(item.text, ncode_outputs[index]) for item in candidates]
            prefix, _, suffix = lines[row].partition(sources[index].text)
            texts = [prefix + candidate.text + suffix for candidate in candidates]
            lists[row] = Candidates(texts, np.column_stack([features[name] for name in self.feature_names]))
        return lists

    def _score_candidates(
        self, generator: CandidateGenerator, sources: Sequence[SourceSpans], lists: Sequence[Sequence[Candidate]]
    ) -> list[dict[str, Array | list[float]]]:
        """Return, for each list, the features that come from the translator and from the in-domain models."""
        candidates = [candidate for items in lists for candidate in items]
        texts = [candidate.text for candidate in candidates]
        sentences = generator.tokenizers.target.encode(texts)
        is_unknown = self.ngram_model.ids_of(sentences.words)[sentences.ids] == UNKNOWN
        log_probabilities = np.array([candidate.log_probability for candidate in candidates])
        columns = {
            "log_probability": log_probabilities,
            "mean_log_probability": log_probabilities / [candidate.subword_count for candidate in candidates],
            "word_count": sentences.lengths,
            "ngram_log_probability": self.ngram_model.sentence_log_probs(sentences),
            "unknown_word_count": np.diff(compute_offsets(is_unknown.astype(np.int64))[sentences.offsets]),
        }
        if self.joint_model:
            source_texts = [source.text for source, items in zip(sources, lists, strict=True) for _ in items]
            columns[_JOINT_FEATURE] = self.joint_model.score(source_texts, texts, share_unk=True)
        offsets = compute_offsets(np.array(list(map(len, lists))))
        return [{name: column[start:stop] for name, column in columns.items()} for start, stop in pairwise(offsets)]


@dataclass(frozen=True, eq=False)
class Reranker:
    models: FeatureModels
    weights: Mapping[str, float]

    def choose_translations(
        self, generator: CandidateGenerator, lines: Sequence[str], nbest_lists: Sequence[Sequence[Candidate]]
    ) -> list[str]:
        """Return the candidate of each line with the highest weighted sum of features."""
        weights = np.array([self.weights[name] for name in self.models.feature_names])
        return select_best_texts(self.models.build_lists(generator, lines, nbest_lists), weights)

    def write_header(self, directory: Path, beam_size: int) -> None:
        """Complete a directory that holds the models. `beam_size` is the one that the weights were tuned with."""
        write_json(directory / HEADER_FILE_NAME, {"format": FORMAT, "beam_size": beam_size, "weights": self.weights})

    @classmethod
    def load(cls, directory: Path) -> tuple[Self, int]:
        """Return the reranker and its beam size. Raises `InputError` if a file is missing or damaged."""
        header = read_json(directory / HEADER_FILE_NAME)
        with wrap_read_errors(directory / HEADER_FILE_NAME, KeyError, TypeError):
            if header["format"] != FORMAT:
                raise InputError(f"{directory} has format {header['format']}; upgrade ndam-lightning to open it")
            models = FeatureModels.load(directory, list(header["weights"]))
            weights = {name: float(header["weights"][name]) for name in models.feature_names}
            return cls(models, weights), int(header["beam_size"])


def list_feature_names(has_joint_model: bool, has_system: bool) -> list[str]:
    """Return the features in the order of their columns."""
    return [*_BASE_FEATURES, *([_JOINT_FEATURE] if has_joint_model else []), *([_NCODE_FEATURE] if has_system else [])]


def select_best_texts(lists: Sequence[Candidates], weights: Array) -> list[str]:
    """Return the text with the highest score in each of `lists`, or the first of several."""
    return [candidates.texts[int(np.argmax(candidates.features @ weights))] for candidates in lists]


def _compute_agreement(
    candidates: Sequence[Candidate], nbest_count: int, matches: Sequence[Match]
) -> dict[str, Array | list[float]]:
    """Return the features that compare each candidate with the first `nbest_count` of them and with `matches`."""
    texts = [candidate.text for candidate in candidates]
    influences = {match.target: match.similarity**_SIMILARITY_EXPONENT for match in reversed(matches)}
    return {
        "is_external": [float(index >= nbest_count) for index in range(len(texts))],
        "consensus": [fmean(compute_similarity(text, other) for other in texts[:nbest_count]) for text in texts],
        "memory_similarity": [influences.get(text, 0.0) for text in texts],
        "memory_agreement": [
            sum(influence * compute_similarity(text, target) for target, influence in influences.items())
            for text in texts
        ],
    }
