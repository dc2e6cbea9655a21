"""A source sentence as a lattice of the orders that the rules propose, and the source spans that units match.

A node is a set of covered words: `gap`, the first that is not covered, and `mask`, whose bit `i` is word `gap + i`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.corpus.vocabulary import UNKNOWN
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.hash_kernels import HASH_SEED, extend_hash
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.translation.extraction.aligned_text import find_group_starts
from ndam_lightning.translation.extraction.reordering_rules import MAX_RULE_WORDS, POSITION_BITS, Rules
from ndam_lightning.translation.extraction.units import MAX_WIDTH
from ndam_lightning.translation.primitives import find_index, find_lower_bound

NO_UNITS = -1
SPAN = np.dtype([(name, "<i8") for name in ("start", "end", "mask", "size", "source", "options", "options_stop")])
"""Source words that can be translated in one step: bit `i` of `mask` is word `start + i`. `source` is in the table."""
_EDGE = np.dtype([("key", "<i8"), ("log_prob", "<f8")])
_PATH = np.dtype([*((name, "<i8") for name in ("node", "start", "end", "mask", "size", "source")), ("log_prob", "<f8")])
_STEP = np.dtype([*((name, "<i8") for name in ("edge", "node", "hash", "end", "mask")), ("log_prob", "<f8")])


class Lattice(NamedTuple):
    spans: Array
    contiguous_spans: Array
    """[start, size]: the index of the span of `size` consecutive words, or -1."""
    nodes: Array
    """A sorted `encode_node` for each path that matches a span."""
    path_spans: Array
    path_log_probs: Array
    continues_name: Array
    """A mask of the unknown words that follow an unknown word. Such a run is likely a name, and keeps its order."""


@non_allocating_kernel
def add_coverage(gap: int, mask: int, start: int, span_mask: int) -> tuple[int, int]:
    """Return the coverage after adding the words in `span_mask`, whose bit 0 is the word `start`."""
    mask |= span_mask << start - gap
    while mask & 1:
        gap, mask = gap + 1, mask >> 1
    return gap, mask


@non_allocating_kernel
def is_blocked(continues_name: Array, gap: int, mask: int, position: int) -> bool:
    return continues_name[position] and position > gap and not mask >> position - 1 - gap & 1


@non_allocating_kernel
def encode_node(gap: int, mask: int) -> int:
    return gap << 32 | mask


def build_lattice(words: Array, rules: Rules, sources: Array, max_words: int) -> Lattice:
    """Match the table's `sources`, of up to `max_words` words, on all paths. Each single word is also a span."""
    continues_name = np.append(False, (words[1:] == UNKNOWN) & (words[:-1] == UNKNOWN))
    edges = _collect_rows(partial(_list_edges, rules.classes[words], continues_name, rules), _EDGE, 16 * len(words))
    edges = edges[np.lexsort((-edges["log_prob"], edges["key"]))]
    edges = edges[find_group_starts(edges["key"])]
    columns = edges["key"].copy(), edges["log_prob"].copy(), np.empty(max_words + 1, _STEP)
    paths = _collect_rows(partial(_list_paths, words, sources, *columns), _PATH, 16 * len(words))

    _, first_paths, path_spans = np.unique(paths["start"] << 32 | paths["mask"], return_index=True, return_inverse=True)
    spans = np.zeros(len(first_paths), SPAN)
    for name in "start", "end", "mask", "size", "source":
        spans[name] = paths[name][first_paths]
    contiguous_spans = np.full((len(words), max_words + 1), -1)
    contiguous = np.flatnonzero(spans["end"] - spans["start"] == spans["size"])
    contiguous_spans[spans["start"][contiguous], spans["size"][contiguous]] = contiguous
    return Lattice(spans, contiguous_spans, paths["node"].copy(), path_spans, paths["log_prob"].copy(), continues_name)


def _collect_rows(fill: Callable[[Array], int], dtype: np.dtype[Any], capacity: int) -> Array:
    """Return the rows from `fill`, which returns their count and overwrites the last row if the buffer is full."""
    rows = np.empty(capacity, dtype)
    if (count := fill(rows)) >= capacity:
        fill(rows := np.empty(count + 1, dtype))
    return rows[:count]


@non_allocating_kernel
def _list_edges(classes: Array, continues_name: Array, rules: Rules, edges: Array) -> int:
    """Fill `edges` and return their count. A key is the node's key followed by the word's offset from the gap."""
    count = 0
    for start in range(len(classes)):
        edge = edges[min(count, len(edges) - 1)]
        edge["key"], edge["log_prob"] = encode_node(start, 0) << POSITION_BITS, 0.0
        count += 1
        prefix_hash = extend_hash(HASH_SEED, classes[start])
        for size in range(2, min(MAX_RULE_WORDS, len(classes) - start) + 1):
            prefix_hash = extend_hash(prefix_hash, classes[start + size - 1])
            rule = find_lower_bound(rules.patterns, prefix_hash)
            while rule < len(rules.patterns) and rules.patterns[rule] == prefix_hash:
                gap, mask = start, 0
                initial_count = count
                for step in range(size):
                    position = start + (rules.permutations[rule] >> POSITION_BITS * step & MAX_RULE_WORDS)
                    if is_blocked(continues_name, gap, mask, position):
                        count = initial_count
                        break
                    edge = edges[min(count, len(edges) - 1)]
                    edge["key"] = encode_node(gap, mask) << POSITION_BITS | position - gap
                    edge["log_prob"] = 0.0 if step else rules.log_probs[rule]
                    count += 1
                    gap, mask = add_coverage(gap, mask, position, 1)
                rule += 1
    return count


@non_allocating_kernel
def _list_paths(words: Array, sources: Array, keys: Array, log_probs: Array, steps: Array, paths: Array) -> int:
    """Fill `paths` by a depth-first search from each edge, while the words are in source order. Return the count."""
    count = 0
    for first_edge in range(len(keys)):
        origin = keys[first_edge] >> POSITION_BITS
        start = (origin >> 32) + (keys[first_edge] & MAX_RULE_WORDS)
        step, depth = steps[0], 0
        step["edge"], step["node"], step["hash"], step["end"] = first_edge, origin, HASH_SEED, start
        step["mask"], step["log_prob"] = 0, 0.0
        while depth >= 0:
            step = steps[depth]
            edge = step["edge"]
            if edge == len(keys) or keys[edge] >> POSITION_BITS != step["node"] or (edge > first_edge and not depth):
                depth -= 1
                continue
            step["edge"] += 1
            position = (step["node"] >> 32) + (keys[edge] & MAX_RULE_WORDS)
            if position < step["end"] or position >= start + MAX_WIDTH:
                continue
            next_step = steps[depth + 1]
            next_step["hash"] = extend_hash(step["hash"], 2 * words[position] + (position > step["end"]))
            next_step["end"], next_step["mask"] = position + 1, step["mask"] | 1 << position - start
            next_step["log_prob"] = step["log_prob"] + log_probs[edge]
            source = find_index(sources, next_step["hash"])
            if source != NO_UNITS or not depth:
                path = paths[min(count, len(paths) - 1)]
                path["node"], path["start"], path["end"], path["mask"] = (
                    origin,
                    start,
                    next_step["end"],
                    next_step["mask"],
                )
                path["size"], path["source"], path["log_prob"] = depth + 1, source, next_step["log_prob"]
                count += 1
            if depth + 2 < len(steps):
                gap, mask = add_coverage(step["node"] >> 32, step["node"] & 0xFFFFFFFF, position, 1)
                next_step["node"] = encode_node(gap, mask)
                next_step["edge"] = find_lower_bound(keys, next_step["node"] << POSITION_BITS)
                depth += 1
    return count
