"""A system's neural models: their files, and their scores for whole translations in the second pass."""

import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
lazy import torch

from ndam_lightning.corpus.vocabulary import UNKNOWN, Vocabulary
from ndam_lightning.data.padding import pad_sentences, pad_sources
from ndam_lightning.support.arrays import (
    Array,
    concatenate_ranges,
    load_array,
    load_arrays,
    save_array,
    save_arrays,
    sum_rows,
)
from ndam_lightning.support.files import read_json, wrap_read_errors, write_json
from ndam_lightning.support.hash_kernels import hash_rows
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.translation.features.base import FeatureValues, label_columns
from ndam_lightning.translation.features.joint_models import (
    RESCORING_KIND,
    Activations,
    Networks,
    compute_last_layer,
    encode_source,
    list_network_features,
    lookup_target_ids,
    pack_networks,
)
lazy from ndam_lightning.models.model import Model

_TORCH_MODEL_IDS = "word_ids.npy"
_VOCABULARIES = "sources.json"
_BLOCK_SIZE = 512


class _Ngrams(NamedTuple):
    """The distinct n-grams of one sentence's translations, which have most n-grams in common."""

    words: Array
    """[n-grams, history + 1], in the system's ids."""
    anchors: Array
    """The source position of each n-gram's last word."""


@dataclass(frozen=True, eq=False)
class PackedModels:
    """Feed-forward networks in the form that the kernels evaluate, without PyTorch."""

    networks: Networks
    source_vocabularies: Sequence[Vocabulary]

    @classmethod
    def from_models(cls, models: Sequence[Model], target_words: Sequence[str]) -> Self:
        return cls(pack_networks(models, target_words), [model.vocabularies.source for model in models])

    def __len__(self) -> int:
        return len(self.source_vocabularies)

    @property
    def ids(self) -> Array:
        return self.networks.ids

    @property
    def history_size(self) -> int:
        return self.networks.history_size

    def save(self, directory: Path) -> None:
        save_arrays(directory, self.networks)
        write_json(directory / _VOCABULARIES, list(map(asdict, self.source_vocabularies)), indent=None)

    @classmethod
    def load(cls, directory: Path) -> Self:
        with wrap_read_errors(directory / _VOCABULARIES, TypeError):
            vocabularies = [Vocabulary(**fields) for fields in read_json(directory / _VOCABULARIES)]
        return cls(load_arrays(directory, Networks), vocabularies)

    def encode_source(self, source: Sequence[str]) -> Activations:
        source_ids = [vocabulary.lookup_ids(source) for vocabulary in self.source_vocabularies]
        return encode_source(self.networks, source_ids, len(source))

    def score_ngrams(self, source: Sequence[str], ngrams: _Ngrams, exact: bool) -> list[Array]:
        """Return each model's score of each n-gram, normalized with the softmax if `exact`."""
        activations, values = self.encode_source(source), self.networks.values
        model_scores = []
        for index, layout in enumerate(self.networks.layout):
            hidden = np.empty((len(ngrams.anchors), layout["last_width"]), np.float32)
            _fill_hidden(self.networks, index, activations, ngrams, hidden)
            bias = values[layout["output_bias"] :][: layout["outputs"]]
            weight = values[layout["output_weight"] :][: len(bias) * hidden.shape[1]].reshape(len(bias), -1)
            words = self.ids[index, ngrams.words[:, -1]]
            scores = np.einsum("nh,nh->n", hidden, weight[words]) + bias[words]
            for start in range(0, len(scores) if exact else 0, _BLOCK_SIZE):
                logits = hidden[start : start + _BLOCK_SIZE] @ weight.T + bias
                maxima = logits.max(axis=1)
                scores[start : start + _BLOCK_SIZE] -= maxima + np.log(np.exp(logits - maxima[:, None]).sum(axis=1))
            model_scores.append(scores)
        return model_scores


@non_allocating_kernel
def _fill_hidden(networks: Networks, index: int, activations: Activations, ngrams: _Ngrams, hidden: Array) -> None:
    for row in range(len(hidden)):
        layer = compute_last_layer(networks, index, activations, ngrams.anchors[row], ngrams.words[row][:-1])
        for unit in range(hidden.shape[1]):
            hidden[row, unit] = activations.hidden[layer, unit]


class TorchModels:
    """Models that the kernels cannot evaluate, such as SOUL and mixtures. Using them imports PyTorch."""

    # A dataclass would evaluate its annotations, which would resolve the lazy import of `Model` at start-up.
    def __init__(self, models: Sequence[Model], ids: Array) -> None:
        """`ids` is [models, words]: each model's id for the system's target words."""
        self.models = models
        self.ids = ids
        self._lock = threading.Lock()  # A model's scorer updates its cache, so it is not thread-safe.

    def __len__(self) -> int:
        return len(self.models)

    @property
    def history_size(self) -> int:
        return max(model.network.model_settings.history for model in self.models)

    def save(self, directory: Path) -> None:
        for index, model in enumerate(self.models):
            # The search supplies the links, so the aligner is not stored.
            replace(model, aligner=None).save(directory / str(index))
        save_array(directory / _TORCH_MODEL_IDS, self.ids)

    def score_ngrams(self, source: Sequence[str], ngrams: _Ngrams, exact: bool) -> list[Array]:
        """Return each model's score of each n-gram, normalized with the softmax if `exact`."""
        model_scores = []
        for model, ids in zip(self.models, self.ids, strict=True):
            settings, vocabularies = model.network.model_settings, model.vocabularies
            source_ids = vocabularies.source.lookup_ids(source)
            padded, _ = pad_sources(source_ids, np.array([len(source)]), settings.source_words)
            windows = padded[ngrams.anchors[:, None] + np.arange(settings.source_words)] + vocabularies.output_size
            inputs = np.hstack([windows, ids[ngrams.words[:, -1 - settings.history :]]], dtype=np.int64)
            with self._lock:
                model_scores.append(model.get_scorer("exact" if exact else "none")(torch.from_numpy(inputs)).numpy())
        return model_scores


type Rescorer = PackedModels | TorchModels


def create_rescorer(models: Sequence[Model], target_words: Sequence[str]) -> Rescorer:
    if not any(model.decoder_limitation for model in models):
        return PackedModels.from_models(models, target_words)
    return TorchModels(models, np.stack([lookup_target_ids(model, target_words) for model in models]))


def load_rescorer(directory: Path) -> Rescorer:
    if not (directory / _TORCH_MODEL_IDS).exists():
        return PackedModels.load(directory)
    ids = load_array(directory / _TORCH_MODEL_IDS)
    return TorchModels([Model.load(directory / str(index)) for index in range(len(ids))], ids)


def rescore_translations(
    models: Rescorer, source: Sequence[str], words: Array, anchors: Array, offsets: Array, exact: bool
) -> FeatureValues:
    """Return the rescoring features of each translation `words[offsets[n]:offsets[n + 1]]` of `source`."""
    lengths, order = np.diff(offsets), models.history_size + 1
    padded, starts = pad_sentences(words, lengths, order - 1, 1)
    starts = concatenate_ranges(starts, lengths + 1)
    anchors = np.insert(anchors, offsets[1:], len(source))
    hashes = hash_rows(padded, starts, starts + order, anchors << 32)
    _, distinct, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    ngrams = _Ngrams(padded[starts[distinct, None] + np.arange(order)], anchors[distinct].astype(np.int32))
    columns = []
    for scores, ids in zip(models.score_ngrams(source, ngrams, exact), models.ids, strict=True):
        columns += [scores, np.isin(ids[ngrams.words[:, -1]], [UNKNOWN, ids[UNKNOWN]])]
    totals = [sum_rows(column[inverse], offsets + np.arange(len(offsets))) for column in columns]
    return label_columns(np.column_stack(totals), list_network_features(RESCORING_KIND, len(models)))
