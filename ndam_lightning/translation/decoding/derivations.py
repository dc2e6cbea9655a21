"""N-best extraction: the best distinct translations in a search graph, with their feature values."""

from typing import NamedTuple

import numpy as np

from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges
from ndam_lightning.support.hash_kernels import HASH_SEED, extend_hash
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.translation.decoding.options import Options, Scorers, score_neural
from ndam_lightning.translation.decoding.search import NONE, Graph
from ndam_lightning.translation.features.ngram_models import score_ngrams
from ndam_lightning.translation.primitives import HEAP, pop_heap, push_heap

_PATHS_PER_TRANSLATION = 20
_DEVIATION = np.dtype([("parent", "<i4"), ("depth", "<i4"), ("row", "<i4")])
"""A path that follows the path `parent` for `depth` steps from the end, and then the back-pointers from `row`."""


class Derivations(NamedTuple):
    """Translation `n` is `words[word_offsets[n]:word_offsets[n + 1]]`, and likewise for its `steps`."""

    words: Array
    anchors: Array
    word_offsets: Array
    steps: Array
    step_offsets: Array
    scores: Array


def extract_derivations(graph: Graph, options: Options, word_ids: Array, count: int) -> Derivations:
    """Return up to `count` translations, best first. `word_ids` is equal for option tokens with the same spelling."""
    length = int(graph.hypotheses[graph.best]["gap"])
    # Memory pages that are never written are not allocated.
    paths = np.empty((1 if count == 1 else _PATHS_PER_TRANSLATION * count, length + 1), np.int32)
    deviations, heap = np.empty(paths.size, _DEVIATION), np.empty(paths.size, HEAP)
    seen_hashes = np.zeros(4 << count.bit_length(), np.int64)
    selected, scores = np.empty(count, np.int64), np.empty(count)
    count = _enumerate_paths(graph, options.rows, word_ids, paths, deviations, heap, seen_hashes, selected, scores)

    paths = paths[selected[:count]]
    step_counts = (paths == 0).argmax(axis=1)
    step_offsets = compute_offsets(step_counts)
    steps = graph.hypotheses[paths[:, ::-1][np.arange(length, -1, -1) < step_counts[:, None]]]
    step_options = options.rows[steps["option"]]
    word_counts = step_options["tuple_start"] - step_options["word_start"]
    tokens = concatenate_ranges(step_options["word_start"].astype(np.int64), word_counts)
    word_offsets = compute_offsets(word_counts)[step_offsets]
    return Derivations(word_ids[tokens], options.anchors[tokens], word_offsets, steps, step_offsets, scores[:count])


@non_allocating_kernel
def _enumerate_paths(
    graph: Graph, options: Array, word_ids: Array, paths: Array, deviations: Array, heap: Array, seen_hashes: Array,
    selected: Array, scores: Array,
) -> int:  # fmt: skip
    """Write `paths` in order of score, last step first, select those with new words, and return the selected count."""
    hypotheses = graph.hypotheses
    selected_count, deviation_count = 0, 1
    deviations[0]["parent"], deviations[0]["depth"], deviations[0]["row"] = 0, 0, graph.best
    heap_size = push_heap(heap, 0, hypotheses[graph.best]["score"], 0)
    for index in range(len(paths)):
        if not heap_size or selected_count == len(selected):
            break
        score, deviation = heap[0]["priority"], deviations[heap[0]["item"]]
        heap_size = pop_heap(heap, heap_size)
        path = paths[index]
        for depth in range(deviation["depth"]):
            path[depth] = paths[deviation["parent"], depth]
        depth, row = deviation["depth"], deviation["row"]
        while row:
            path[depth] = row
            alternative = hypotheses[row]["next_recombined"]
            if alternative != NONE:
                new = deviations[deviation_count]
                new["parent"], new["depth"], new["row"] = index, depth, alternative
                priority = score - hypotheses[row]["score"] + hypotheses[alternative]["score"]
                heap_size = push_heap(heap, heap_size, priority, deviation_count)
                deviation_count += 1
            depth += 1
            row = hypotheses[row]["previous"]
        path[depth] = 0

        key = HASH_SEED
        for row in path[:depth]:
            option = options[hypotheses[row]["option"]]
            for token in range(option["tuple_start"] - 1, option["word_start"] - 1, -1):
                key = extend_hash(key, word_ids[token])
        slot = key & len(seen_hashes) - 1
        while seen_hashes[slot] and seen_hashes[slot] != key:
            slot = slot + 1 & len(seen_hashes) - 1
        if not seen_hashes[slot]:
            seen_hashes[slot] = key
            selected[selected_count], scores[selected_count] = index, score
            selected_count += 1
    return selected_count


def compute_model_values(derivations: Derivations, options: Options, scorers: Scorers) -> tuple[Array, Array]:
    """Return the values of the n-gram features and of the network features, with a row for each translation."""
    count = len(derivations.scores)
    ngram_values, network_values = (np.zeros((count, len(scorer.values))) for scorer in scorers)
    contexts = np.tile(scorers.create_start_context(), (count, 1))
    _replay_steps(derivations.steps, derivations.step_offsets, options, scorers, contexts, ngram_values, network_values)
    return ngram_values, network_values


@non_allocating_kernel
def _replay_steps(
    steps: Array, offsets: Array, options: Options, scorers: Scorers, contexts: Array, ngram_values: Array,
    network_values: Array,
) -> None:  # fmt: skip
    for row in range(len(contexts)):
        for index in range(offsets[row], offsets[row + 1]):
            option = options.rows[steps[index]["option"]]
            end = steps[index]["gap"] if index + 1 == offsets[row + 1] else NONE
            score_ngrams(scorers.ngrams, options.tokens, option, end, contexts[row])
            score_neural(scorers, options, option, end, contexts[row])
            for column in range(ngram_values.shape[1]):
                ngram_values[row, column] += scorers.ngrams.values[column]
            for column in range(network_values.shape[1]):
                network_values[row, column] += scorers.neural.values[column]
