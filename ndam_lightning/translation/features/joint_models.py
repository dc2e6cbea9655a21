"""Joint models as features (Devlin et al. 2014): the first layer is precomputed, and the softmax is skipped."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import END, START, UNKNOWN
from ndam_lightning.data.padding import pad_sources
from ndam_lightning.errors import ConfigError
from ndam_lightning.support.arrays import Array, concatenate_arrays
from ndam_lightning.support.hash_kernels import HASH_SEED, extend_hash
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.translation.features.base import Feature
lazy from ndam_lightning.models.model import Model
lazy from ndam_lightning.models.network import export_weights

ANY_WORD = -1
"""The id of a history word that is not known yet. Its embedding is the frequency-weighted mean of all embeddings."""
SEARCH_KIND, RESCORING_KIND = "NNJM", "Rescoring"
_RECTIFIER, _TANH, _HARDTANH, _IDENTITY = range(4)
_ACTIVATIONS = {"rectifier": _RECTIFIER, "tanh": _TANH, "hardtanh": _HARDTANH, "identity": _IDENTITY}
_SIZES = ("window", "history", "embedding", "width", "last_width", "outputs", "activation", "layer", "layer_stop")
_OFFSETS = ("embeddings", "projection", "bias", "histories", "output_weight", "output_bias")
_LAYOUT = np.dtype([(name, "<i8") for name in _SIZES + _OFFSETS])
_LAYER = np.dtype([(name, "<i8") for name in ("inputs", "outputs", "weight", "bias")])


class Networks(NamedTuple):
    layout: Array
    """The sizes of each network, and the offsets of its parameters in `values`."""
    layers: Array
    """The same for the hidden layers after the first."""
    values: Array
    ids: Array
    """[networks, words + 1]: each network's id for the system's target words, and then for `ANY_WORD`."""

    @property
    def history_size(self) -> int:
        return int(self.layout["history"].max(initial=0))


class Activations(NamedTuple):
    sources: Array
    """[networks, positions, width]: the bias plus the source window's term of the first layer."""
    hidden: Array
    """Two rows, which consecutive layers write alternately."""


class NetworkScorer(NamedTuple):
    """The networks with their weights, and their working memory for one sentence."""

    networks: Networks
    activations: Activations
    weights: Array
    values: Array
    """The feature values of the option that was scored last."""
    cache: Array
    buffer: Array
    """Two rows, for the words and the anchors that are being scored."""


def list_network_features(kind: str, count: int) -> list[Feature]:
    """Return a feature for each network. Its values are the score and the number of words scored as unknown."""
    return [Feature(f"{kind}{index}", (0.1 / count, -0.2 / count)) for index in range(count)]


def lookup_target_ids(model: Model, target_words: Sequence[str]) -> Array:
    """Return the id in `model` of each of a system's `target_words`."""
    ids = model.vocabularies.target.lookup_ids(["", "", "", *target_words[END + 1 :]])
    ids[[START, END]] = START, END
    return ids


def check_searchable(name: str, limitation: str | None) -> None:
    """Raise `ConfigError` if the model `name` has a `limitation`, as given by `Model.decoder_limitation`."""
    if limitation:
        raise ConfigError(
            f"{name} {limitation}, which the search cannot use; put it in the second pass with "
            "translation.neural=rescoring or translation.rescoring_models"
        )


def pack_networks(models: Sequence[Model], target_words: Sequence[str]) -> Networks:
    parameters: list[Array] = []

    def append_parameter(array: Array) -> int:
        parameters.append(array)
        return sum(parameter.size for parameter in parameters[:-1])

    layout = []
    layers: list[tuple[int, ...]] = []
    ids = np.empty((len(models), len(target_words) + 1), np.int32)
    for model, model_ids in zip(models, ids, strict=True):
        settings = model.network.model_settings
        output_size = model.vocabularies.output_size
        weights = {name: value.float().cpu().numpy() for name, value in export_weights(model.network).items()}
        model_ids[:] = np.append(lookup_target_ids(model, target_words), output_size)
        first_layer = len(layers)
        for depth in range(len(settings.hidden) - 1):
            weight = weights[f"layers.{depth}.weight"].T
            layers.append((*weight.shape, append_parameter(weight), append_parameter(weights[f"layers.{depth}.bias"])))

        source, history = np.split(weights["projection"], [settings.source_words])
        words = weights["embeddings"][:output_size]
        frequencies = np.exp(weights["output_bias"] - weights["output_bias"].max())
        words = np.vstack([words, frequencies @ words / frequencies.sum()])
        arrays = [weights["embeddings"][output_size:], source.transpose(0, 2, 1), weights["projection_bias"]]
        arrays += [words @ history.reshape(-1, settings.embedding).T, weights["output_weight"], weights["output_bias"]]
        sizes = [settings.source_words, settings.history, settings.embedding, settings.hidden[0], settings.hidden[-1]]
        sizes += [output_size, _ACTIVATIONS[settings.activation], first_layer, len(layers)]
        layout.append((*sizes, *map(append_parameter, arrays)))
    values = concatenate_arrays(parameters, np.float32)
    return Networks(np.array(layout, _LAYOUT), np.array(layers, _LAYER), values, ids)


def encode_source(networks: Networks, source_ids: Sequence[Array], length: int) -> Activations:
    """Compute the terms that depend only on the source sentence, which `source_ids` has in each network's ids."""
    width = max(networks.layout["width"].max(initial=0), networks.layers["outputs"].max(initial=0))
    sources = np.empty((len(source_ids), length + 1, width), np.float32)
    for layout, ids, totals in zip(networks.layout, source_ids, sources, strict=True):
        window, size = int(layout["window"]), int(layout["embedding"])
        padded, _ = pad_sources(ids, np.array([length]), window)
        vectors = networks.values[layout["embeddings"] :][padded[:, None] * np.int64(size) + np.arange(size)].ravel()
        totals[:, : layout["width"]] = networks.values[layout["bias"] :][: layout["width"]]
        _add_products(vectors, size, window * size, networks.values[layout["projection"] :], layout["width"], totals)
    return Activations(sources, np.empty((2, width), np.float32))


@non_allocating_kernel
def _add_products(vectors: Array, stride: int, size: int, matrix: Array, width: int, totals: Array) -> None:
    """Add `vectors[row * stride:][:size] @ matrix` to each row of `totals`. `matrix` is a flat [size, width] array.

    BLAS would start threads inside each decoding thread. Blocking keeps parts of `matrix` in the CPU cache.
    """
    for block in range(0, len(totals), 32):
        for inner in range(0, size - size % 6, 6):
            rows = matrix[inner * width :]
            a, b, c = rows[:width], rows[width:], rows[2 * width :]
            d, e, f = rows[3 * width :], rows[4 * width :], rows[5 * width :]
            for row in range(block, min(block + 32, len(totals))):
                x, total = vectors[row * stride + inner :], totals[row]
                p, q, r, s, t, u = x[0], x[1], x[2], x[3], x[4], x[5]
                for unit in range(width):
                    total[unit] += p * a[unit] + q * b[unit] + r * c[unit] + s * d[unit] + t * e[unit] + u * f[unit]
    for inner in range(size - size % 6, size):
        a = matrix[inner * width :]
        for row in range(len(totals)):
            p, total = vectors[row * stride + inner], totals[row]
            for unit in range(width):
                total[unit] += p * a[unit]


@non_allocating_kernel
def _apply_activation(values: Array, width: int, activation: int) -> None:
    if activation == _RECTIFIER:
        for unit in range(width):
            values[unit] = values[unit] if values[unit] > 0 else np.float32(0)
    elif activation == _TANH:
        for unit in range(width):
            values[unit] = np.tanh(values[unit])
    elif activation == _HARDTANH:
        for unit in range(width):
            values[unit] = min(max(values[unit], np.float32(-1)), np.float32(1))


@non_allocating_kernel
def compute_last_layer(networks: Networks, index: int, activations: Activations, anchor: Any, history: Array) -> int:
    """Compute φ(x) for the source position `anchor` and the last words of `history`. Return its row in `hidden`."""
    layout, hidden = networks.layout[index], activations.hidden
    width, length = layout["width"], layout["history"]
    current = 0
    total = hidden[current]
    source = activations.sources[index, anchor]
    for unit in range(width):
        total[unit] = source[unit]
    for position in range(length):
        word = networks.ids[index, history[len(history) - length + position]]
        row = networks.values[layout["histories"] + (word * length + position) * width :]
        for unit in range(width):
            total[unit] += row[unit]
    _apply_activation(total, width, layout["activation"])
    for layer in networks.layers[layout["layer"] : layout["layer_stop"]]:
        current = 1 - current
        for unit in range(layer["outputs"]):
            hidden[current, unit] = networks.values[layer["bias"] + unit]
        weight = networks.values[layer["weight"] :]
        _add_products(hidden[1 - current], width, layer["inputs"], weight, layer["outputs"], hidden[current:][:1])
        _apply_activation(hidden[current], layer["outputs"], layout["activation"])
    return current


@non_allocating_kernel
def score_networks(scorer: NetworkScorer, tokens: Array, anchors: Array, option: Any, end: int, history: Array) -> Any:
    """Return the weighted score of `option`, and shift its words into `history`.

    `end` is the source length if the option completes the translation, so that `</s>` is scored, and otherwise -1.
    """
    networks, weighted_score = scorer.networks, 0.0
    line, line_anchors = scorer.buffer[0], scorer.buffer[1]
    start = stop = len(history)
    for position in range(start):
        line[position] = history[position]
    for token in range(option["word_start"], option["tuple_start"]):
        line[stop], line_anchors[stop] = tokens[token], anchors[token]
        stop += 1
    line[stop], line_anchors[stop] = END, end
    for position in range(start):
        history[position] = line[stop - start + position]
    for index in range(len(networks.layout)):
        layout, ids = networks.layout[index], networks.ids[index]
        total, unknown_count = 0.0, 0
        for position in range(start, stop + (end >= 0)):
            anchor, word = line_anchors[position], ids[line[position]]
            key = extend_hash(HASH_SEED, ~(index << 32 | anchor))
            for token in line[position - layout["history"] : position + 1]:
                key = extend_hash(key, token)
            entry = scorer.cache[key & len(scorer.cache) - 1]
            if entry["key"] != key:
                row = compute_last_layer(networks, index, scorer.activations, anchor, line[:position])
                hidden = scorer.activations.hidden[row]
                vector = networks.values[layout["output_weight"] + word * layout["last_width"] :]
                score: Any = networks.values[layout["output_bias"] + word]
                for unit in range(layout["last_width"]):
                    score += hidden[unit] * vector[unit]
                entry["key"], entry["value"] = key, score
            total += entry["value"]
            unknown_count += word == UNKNOWN or word == ids[UNKNOWN]  # The second id may be `<unk_o>`.
        scorer.values[2 * index], scorer.values[2 * index + 1] = total, unknown_count
        weighted_score += scorer.weights[2 * index] * total + scorer.weights[2 * index + 1] * unknown_count
    return weighted_score
