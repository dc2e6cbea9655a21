"""Beam search, with a stack for each number of covered source words.

A hypothesis follows the lattice, or jumps freely within the distortion limit. A stack is filled in three stages, each
more expensive and applied to fewer candidates: estimates rank all expansions, the n-gram models score the best of
those, and the networks score the best of those in turn.
"""

from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.support.hash_kernels import HASH_SEED, extend_hash
from ndam_lightning.support.kernels import non_allocating_kernel
from ndam_lightning.translation.decoding.lattice import Lattice, add_coverage, encode_node, is_blocked
from ndam_lightning.translation.decoding.options import Options, Scorers, copy_context, score_neural
from ndam_lightning.translation.features import reordering
from ndam_lightning.translation.features.ngram_models import score_ngrams
from ndam_lightning.translation.features.reordering import NEXT, PREVIOUS, JumpWeights, fill_step
from ndam_lightning.translation.primitives import (
    HEAP,
    find_lower_bound,
    pop_heap,
    push_heap,
    replace_heap_top,
    to_int64,
)

NONE = -1
MAX_DISTORTION = 30
_MASK_BITS = 32
_ROWS_PER_STATE = 3
# The jumps in the best translations cost less than the average jump.
_JUMP_COST_FACTOR = 0.6
_INDICES = ("gap", "start", "end", "option", "previous", "next_recombined", "paths", "paths_stop")
HYPOTHESIS = np.dtype(
    [
        ("score", "<f8"),
        ("future", "<f8"),
        ("mask", "<i8"),
        *reordering.STEP_FIELDS,
        *((name, "<i4") for name in _INDICES),
    ]
)
"""`next_recombined` is the next best hypothesis in the same state. `paths` are the lattice paths from its coverage."""
_SLOT = np.dtype([("key", "<i8"), ("stack", "<i4"), ("member", "<i4")])


class Limits(NamedTuple):
    beam: int
    expansions: int
    distortion_limit: int


class Graph(NamedTuple):
    """Row 0 is the empty hypothesis. Row `best` is the best complete one, with which the others are recombined."""

    hypotheses: Array
    best: int


class _Stacks(NamedTuple):
    hypotheses: Array
    contexts: Array
    members: Array
    """[stack, beam]: the best hypothesis of each state."""
    sizes: Array
    slots: Array
    """A hash table of the states in the stack that is being filled."""


class _FutureCosts(NamedTuple):
    """Future-cost estimates for the uncovered source spans and the remaining jumps."""

    spans: Array
    """[start, size]: the score of `size` words, or at size 0 of all words from `start` on."""
    forward_jump: float
    backward_jump: float
    distortion_weight: float


class _Queue(NamedTuple):
    """Candidates for the current stack, and a heap of their indices."""

    rows: Array
    heap: Array


def search_lattice(lattice: Lattice, options: Options, scorers: Scorers, weights: JumpWeights, limits: Limits) -> Graph:
    """Return the search graph of one sentence, which always has a complete hypothesis."""
    length, size_count = lattice.contiguous_spans.shape
    start_context = scorers.create_start_context()
    # Memory pages that are never written are not allocated.
    row_count = 1 + length * _ROWS_PER_STATE * limits.beam
    stacks = _Stacks(
        np.empty(row_count, HYPOTHESIS),
        np.empty((row_count, len(start_context)), np.int32),
        np.empty((length + 1, limits.beam), np.int32),
        np.zeros(length + 1, np.int64),
        np.zeros(4 << limits.beam.bit_length(), _SLOT),
    )
    stacks.hypotheses[0] = stacks.members[0, 0] = 0
    stacks.hypotheses[["option", "previous", "next_recombined"]][0] = NONE
    stacks.hypotheses["paths_stop"][0] = np.searchsorted(lattice.nodes, 1)
    stacks.contexts[0] = start_context
    stacks.sizes[0] = 1
    max_paths = int(np.unique(lattice.nodes, return_counts=True)[1].max())
    capacities = limits.beam * (max_paths + size_count * (limits.distortion_limit + 1)), limits.expansions
    unscored, scored = (_Queue(np.empty(count, HYPOTHESIS), np.empty(count, HEAP)) for count in capacities)
    contexts = np.empty((limits.expansions, len(start_context)), np.int32)
    costs = _create_future_costs(lattice, options, weights)
    _fill_stacks(lattice, options, scorers, weights, limits, costs, stacks, unscored, scored, contexts)
    return Graph(stacks.hypotheses, int(stacks.members[length, 0]))


def _create_future_costs(lattice: Lattice, options: Options, weights: JumpWeights) -> _FutureCosts:
    best_options = lattice.spans["options"]
    span_costs = np.empty((len(lattice.contiguous_spans) + 1, _MASK_BITS + 1))
    _fill_span_costs(lattice.contiguous_spans, options.rows["estimate"][best_options], span_costs)
    scores = options.orientation_scores[best_options[lattice.contiguous_spans[:, 1]]].mean(axis=0).sum(axis=0)
    scores = np.minimum((scores - scores[reordering.MONOTONE] - weights.free_jump) * _JUMP_COST_FACTOR, 0)
    backward_jump = max(scores[reordering.SWAP], scores[reordering.BACKWARD])
    return _FutureCosts(span_costs, scores[reordering.FORWARD], backward_jump, max(weights.distortion, 0.0))


@non_allocating_kernel
def _fill_span_costs(contiguous_spans: Array, estimates: Array, costs: Array) -> None:
    length = len(contiguous_spans)
    costs[length, 0] = 0
    for start in range(length - 1, -1, -1):
        for size in range(min(_MASK_BITS, length - start) + 1):
            best = -1e30
            for first_size in range(1, min(contiguous_spans.shape[1] - 1, size or length - start) + 1):
                span = contiguous_spans[start, first_size]
                if span >= 0:
                    remainder = 0.0 if first_size == size else costs[start + first_size, max(size - first_size, 0)]
                    best = max(best, estimates[span] + remainder)
            costs[start, size] = best


@non_allocating_kernel
def _estimate_future_score(costs: _FutureCosts, gap: int, mask: int, end: int) -> Any:
    """Estimate the score of the uncovered words and of the jumps that they require (Moore and Quirk 2007)."""
    length = len(costs.spans) - 1
    total = 0.0
    if end != gap and gap < length:
        total += (costs.backward_jump if end > gap else costs.forward_jump) - costs.distortion_weight * abs(end - gap)
    while mask:
        size = 0
        while not mask >> size & 1:
            size += 1
        total += costs.spans[gap, size]
        gap_end = gap + size
        gap, mask = add_coverage(gap_end, mask >> size, gap_end, 0)
        if gap < length:
            total += costs.forward_jump - costs.distortion_weight * (gap - gap_end)
    return total + costs.spans[gap, 0]


@non_allocating_kernel
def _fill_stacks(
    lattice: Lattice, options: Options, scorers: Scorers, weights: JumpWeights, limits: Limits, costs: _FutureCosts,
    stacks: _Stacks, unscored: _Queue, scored: _Queue, contexts: Array,
) -> None:  # fmt: skip
    length = len(lattice.contiguous_spans)
    row_count = 1
    for covered in range(1, length + 1):
        end = length if covered == length else NONE
        unscored_count = _list_expansions(lattice, options, weights, limits, costs, stacks, covered, unscored)
        count = 0
        while unscored_count and count < limits.expansions:
            expansion = unscored.rows[unscored.heap[0]["item"]]
            scored.rows[count] = expansion
            new, option = scored.rows[count], options.rows[expansion["option"]]
            copy_context(stacks.contexts[new["previous"]], contexts[count])
            new["score"] += option["score"] + options.orientation_scores[new["option"], PREVIOUS, new["orientation"]]
            new["score"] += score_ngrams(scorers.ngrams, options.tokens, option, end, contexts[count])
            count = push_heap(scored.heap, count, new["score"] + option["neural_estimate"] + new["future"], count)
            if expansion["option"] + 1 < lattice.spans[option["span"]]["options_stop"]:
                expansion["option"] += 1
                priority = _estimate_total_score(expansion, options)
                replace_heap_top(unscored.heap, unscored_count, priority, unscored.heap[0]["item"])
            else:
                unscored_count = pop_heap(unscored.heap, unscored_count)

        row_limit = row_count + _ROWS_PER_STATE * limits.beam
        while count and row_count < row_limit and stacks.sizes[covered] < limits.beam:
            index = scored.heap[0]["item"]
            count = pop_heap(scored.heap, count)
            stacks.hypotheses[row_count] = scored.rows[index]
            new, context = stacks.hypotheses[row_count], stacks.contexts[row_count]
            option = options.rows[new["option"]]
            copy_context(contexts[index], context)
            new["score"] += score_neural(scorers, options, option, end, context)
            key = HASH_SEED if covered == length else _hash_state(new, option["orientation_hash"], context)
            _recombine_hypothesis(stacks, lattice.nodes, covered, key, row_count)
            row_count += 1


@non_allocating_kernel
def _estimate_total_score(expansion: Any, options: Options) -> Any:
    orientation_score = options.orientation_scores[expansion["option"], PREVIOUS, expansion["orientation"]]
    return expansion["score"] + expansion["future"] + options.rows[expansion["option"]]["estimate"] + orientation_score


@non_allocating_kernel
def _list_expansions(
    lattice: Lattice, options: Options, weights: JumpWeights, limits: Limits, costs: _FutureCosts, stacks: _Stacks,
    covered: int, queue: _Queue,
) -> int:  # fmt: skip
    """Queue each expansion that covers `covered` words, with its span's best option unscored. Return their count."""
    length = len(lattice.contiguous_spans)
    count = 0
    for size in range(1, min(lattice.contiguous_spans.shape[1] - 1, covered) + 1):
        for row in stacks.members[covered - size, : stacks.sizes[covered - size]]:
            old = stacks.hypotheses[row]
            gap, mask = to_int64(old["gap"]), old["mask"]
            path_count = old["paths_stop"] - old["paths"]
            jump_count = min(max(limits.distortion_limit - size + 1, 1), length - gap) if limits.distortion_limit else 0
            # A run of unknown words is usually a name, which must not be interrupted.
            old_end = to_int64(old["end"])
            is_in_name = (
                old_end < length and lattice.continues_name[old_end] and old_end - gap < limits.distortion_limit
            )
            # The lattice paths come first, and then the other contiguous spans within the distortion limit.
            lattice_starts = 0
            for choice in range(path_count + jump_count):
                if choice < path_count:
                    span = lattice.spans[lattice.path_spans[old["paths"] + choice]]
                    if span["size"] != size:
                        continue
                    lattice_starts |= (span["end"] - span["start"] == size) << span["start"] - gap
                    rule_log_prob = lattice.path_log_probs[old["paths"] + choice]
                else:
                    offset = choice - path_count
                    index = lattice.contiguous_spans[gap + offset, size]
                    if index < 0 or lattice_starts >> offset & 1 or mask >> offset & (1 << size) - 1:
                        continue
                    if is_blocked(lattice.continues_name, gap, mask, gap + offset):
                        continue
                    span, rule_log_prob = lattice.spans[index], 0.0
                if is_in_name and span["start"] != old_end:
                    continue
                new = queue.rows[count]
                new["gap"], new["mask"] = add_coverage(gap, mask, span["start"], span["mask"])
                new["start"], new["end"], new["option"] = span["start"], span["end"], span["options"]
                new["previous"] = row
                jump_score = fill_step(new, old, rule_log_prob, choice < path_count, weights)
                orientation_score = options.orientation_scores[old["option"], NEXT, new["orientation"]]
                new["score"] = old["score"] + orientation_score + jump_score
                new["future"] = _estimate_future_score(costs, to_int64(new["gap"]), new["mask"], span["end"])
                count = push_heap(queue.heap, count, _estimate_total_score(new, options), count)
    return count


@non_allocating_kernel
def _hash_state(hypothesis: Any, orientation_hash: int, context: Array) -> Any:
    """Return a hash of everything that affects the scores of the expansions of `hypothesis`."""
    offset = hypothesis["start"] - 1 - hypothesis["gap"]
    # The start of the last unit matters only if the next unit can end there.
    can_swap = offset >= 0 and not hypothesis["mask"] >> offset & 1
    key = extend_hash(orientation_hash, encode_node(to_int64(hypothesis["gap"]), hypothesis["mask"]))
    key = extend_hash(key, encode_node(to_int64(hypothesis["end"]), to_int64(hypothesis["start"] * can_swap)))
    for value in context:
        key = extend_hash(key, to_int64(value))
    return key


@non_allocating_kernel
def _recombine_hypothesis(stacks: _Stacks, nodes: Array, covered: int, key: int, row: int) -> None:
    """Insert hypothesis `row` into the sorted list of the state `key`, and add that state to the stack if it is new."""
    hypotheses, slots, members = stacks.hypotheses, stacks.slots, stacks.members[covered]
    index = key & len(slots) - 1
    while slots[index]["stack"] == covered and slots[index]["key"] != key:
        index = index + 1 & len(slots) - 1
    slot, new = slots[index], hypotheses[row]
    if slot["stack"] != covered:
        slot["key"], slot["stack"], slot["member"] = key, covered, stacks.sizes[covered]
        members[slot["member"]] = NONE
        stacks.sizes[covered] += 1
    better, worse = NONE, members[slot["member"]]
    while worse != NONE and hypotheses[worse]["score"] >= new["score"]:
        better, worse = worse, hypotheses[worse]["next_recombined"]
    new["next_recombined"] = worse
    if better != NONE:
        hypotheses[better]["next_recombined"] = row
        return
    members[slot["member"]] = row
    node = encode_node(to_int64(new["gap"]), new["mask"])
    new["paths"] = new["paths_stop"] = find_lower_bound(nodes, node)
    while new["paths_stop"] < len(nodes) and nodes[new["paths_stop"]] == node:
        new["paths_stop"] += 1
