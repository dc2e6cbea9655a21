"""The candidates of all decoding runs so far, with their BLEU statistics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ndam_lightning.errors import InputError
from ndam_lightning.evaluation.bleu import WIDTH, References, compute_bleu
from ndam_lightning.support.arrays import Array, compute_offsets
from ndam_lightning.support.kernels import kernel


class Candidates(NamedTuple):
    """The translations of one sentence, best first. An empty list counts as an empty translation."""

    texts: Sequence[str]
    features: Array  # [texts, features]


class CandidateLists(NamedTuple):
    """Sentence `n` has the candidates from `offsets[n]` up to `offsets[n + 1]`."""

    features: Array  # float32 [features, candidates], so that scoring a list is a few vector operations
    statistics: Array  # int32 [candidates, WIDTH]
    offsets: Array

    def compute_bleu(self, weights: Array) -> float:
        """The corpus BLEU of the candidates that score highest under `weights`."""
        return compute_bleu(sum_best_statistics(*self, weights, np.empty(self.offsets[-1], np.float32)))


class CandidatePool:
    def __init__(self, references: References, feature_count: int) -> None:
        self._references = references
        self._seen: set[int] = set()
        self._sentences = np.empty(0, np.int64)
        self._features = np.empty((0, feature_count), np.float32)
        self._statistics = np.empty((0, WIDTH), np.int32)

    def __len__(self) -> int:
        return len(self._sentences)

    def add(self, lists: Sequence[Candidates]) -> float:
        """Add the new candidates, and return the BLEU of the first ones. Raises `InputError` for a wrong shape."""
        feature_count = self._features.shape[1]
        if len(lists) != len(self._references):
            raise InputError(f"there are candidates for {len(lists)} sentences, but {len(self._references)} references")
        lists = [
            candidates if len(candidates.texts) else Candidates([""], np.zeros((1, feature_count)))
            for candidates in lists
        ]
        texts, sentences = [], []
        feature_blocks = [self._features]
        for sentence, candidates in enumerate(lists):
            features = np.asarray(candidates.features, np.float32)
            if features.shape != (len(candidates.texts), feature_count) or not np.isfinite(features).all():
                raise InputError(f"sentence {sentence}: each candidate needs {feature_count} finite feature values")
            new_rows = []
            for row, text in enumerate(candidates.texts):
                if (key := hash((sentence, text, features[row].tobytes()))) not in self._seen:
                    self._seen.add(key)
                    new_rows.append(row)
                    texts.append(text)
            sentences.append(np.full(len(new_rows), sentence))
            feature_blocks.append(features[new_rows])
        sentence_ids = np.concatenate(sentences)
        self._features = np.concatenate(feature_blocks)
        self._sentences = np.concatenate([self._sentences, sentence_ids])
        self._statistics = np.concatenate([self._statistics, self._references.compute_statistics(texts, sentence_ids)])
        best_texts = [candidates.texts[0] for candidates in lists]
        return compute_bleu(self._references.compute_statistics(best_texts, np.arange(len(lists))).sum(0))

    def standardize_features(self) -> tuple[CandidateLists, Array]:
        """The lists with each feature centred per sentence and scaled to unit variance, and the standard deviations.

        One step size then suits every feature. A feature that is constant in each list has a deviation of 0.
        """
        order = np.argsort(self._sentences, kind="stable")
        sizes = np.bincount(self._sentences)
        offsets = compute_offsets(sizes)
        features = np.ascontiguousarray(self._features[order].T)
        deviations = np.zeros(len(features))
        for index, values in enumerate(features):
            values -= np.repeat(values[offsets[:-1]], sizes)
            values -= np.repeat(np.add.reduceat(values, offsets[:-1]) / sizes, sizes)
            deviations[index] = values.std(dtype=np.float64)
            values /= deviations[index] or 1
        return CandidateLists(features, self._statistics[order], offsets), deviations


def rerank_candidates(lists: Sequence[Candidates], weights: Array) -> list[Candidates]:
    """Sort each list by descending score under `weights`. Candidates with equal scores keep their order."""
    rankings = ((texts, features, np.argsort(-features @ weights, kind="stable")) for texts, features in lists)
    return [Candidates([texts[row] for row in order.tolist()], features[order]) for texts, features, order in rankings]


def normalize_weights(weights: Array) -> Array:
    """`weights` scaled to unit norm, which changes no ranking. A zero vector is returned unchanged."""
    return weights / (float(np.linalg.norm(weights)) or 1)


@kernel
def score_candidates(features: Array, weights: Array, start: int, stop: int, scores: Array) -> int:
    """Fill `scores[start:stop]`, and return the index of its first maximum."""
    list_scores = scores[start:stop]
    list_scores[:] = 0
    for feature in range(len(weights)):
        values, weight = features[feature, start:stop], np.float32(weights[feature])
        for candidate in range(len(list_scores)):
            list_scores[candidate] += weight * values[candidate]
    best = 0
    for candidate in range(len(list_scores)):
        if list_scores[candidate] > list_scores[best]:
            best = candidate
    return start + best


@kernel
def sum_best_statistics(features: Array, statistics: Array, offsets: Array, weights: Array, scores: Array) -> Array:
    """The summed statistics of each sentence's best candidate. `scores` receives every candidate's score."""
    total = np.zeros(WIDTH, np.int64)
    for sentence in range(len(offsets) - 1):
        best = score_candidates(features, weights, offsets[sentence], offsets[sentence + 1], scores)
        for column in range(WIDTH):
            total[column] += statistics[best, column]
    return total
