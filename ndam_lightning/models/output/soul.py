"""The structured output layer (SOUL) of Le et al. 2011, as in section 3.4 of Lavergne et al."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from ndam_lightning.models import arithmetic
from ndam_lightning.models.base import (
    ContextEncoder,
    Initialization,
    KeptUnits,
    NetworkSpec,
    TrainingData,
    TrainingStep,
    select_units,
)
from ndam_lightning.models.output.softmax import TableLayer, compute_unigram
from ndam_lightning.models.output.soul_tree import Tree, cluster_words, reduce_word_vectors
from ndam_lightning.settings import SoulSettings, TrainingSettings
from ndam_lightning.support.hashing import compute_digest


class SoulLayer(TableLayer):
    """A word's probability is the product of one softmax for each node on its path. Each table row is a node."""

    needs_word_order = True
    slots: Tensor
    """[words]: the index in the last level of each word outside the short list."""
    is_empty_slot: Tensor
    """[last level]: whether a slot holds no word."""

    def __init__(
        self, hidden_size: int, vocabulary_size: int, settings: SoulSettings, init: Initialization = "scaled"
    ) -> None:
        tree = Tree.from_settings(vocabulary_size, settings)
        super().__init__(hidden_size, tree.level_starts[-1], init, sparse=True)
        self.settings = settings
        self.tree = tree
        self._level_starts = tree.level_starts
        is_empty_slot = torch.ones((len(tree.group_bounds) - 1) * (tree.fanouts or [0])[-1], dtype=torch.bool)
        is_empty_slot[tree.filled_slots] = False
        self.register_buffer("is_empty_slot", is_empty_slot, persistent=False)
        self.register_buffer("slots", torch.zeros(vocabulary_size, dtype=torch.int64))
        self.assign_leaves(range(tree.short_list, vocabulary_size))
        self.register_load_state_dict_post_hook(SoulLayer._check_tree)  # type: ignore[no-untyped-call]

    @classmethod
    def from_spec(cls, spec: NetworkSpec, encoder: ContextEncoder, **options: Any) -> Self:
        return cls(encoder.output_size, spec.output_vocabulary_size, spec.settings.soul, spec.init, **options)

    @classmethod
    def get_fingerprint_parts(cls, settings: TrainingSettings) -> dict[str, str]:
        return {"tree": compute_digest(settings.soul.to_dict())}

    @classmethod
    def compute_word_order(cls, spec: NetworkSpec, pretrain: Callable[[], Sequence[Tensor]]) -> list[int]:
        """Order the words outside the short list so that the words under a node have similar vectors."""
        tree = Tree.from_settings(spec.output_vocabulary_size, spec.settings.soul)
        if not tree.tail_size:
            return []
        vectors = reduce_word_vectors([table[tree.short_list : tree.word_count] for table in pretrain()])
        word_order: list[int] = (tree.short_list + cluster_words(vectors, tree)).tolist()
        return word_order

    def describe(self) -> dict[str, Any]:
        return {"output": "soul", "soul": self.settings} if type(self) is SoulLayer else super().describe()

    def assign_leaves(self, word_order: Sequence[int]) -> None:
        """Put the words outside the short list on the leaves, from left to right."""
        self.slots[torch.tensor(word_order, dtype=torch.int64)] = torch.from_numpy(self.tree.filled_slots)

    def fit_statistics(self, data: TrainingData) -> None:
        if data.word_order is not None:
            self.assign_leaves(data.word_order)
        self.initialize_bias(self.compute_node_masses(compute_unigram(data.count_outputs())), len(self.slots))

    def compute_loss(self, hidden: Tensor, words: Tensor, step: TrainingStep) -> Tensor:
        return -self.compute_log_probs(hidden, words, step.kept_units)

    def compute_log_probs(self, hidden: Tensor, words: Tensor, kept_units: KeptUnits | None = None) -> Tensor:
        is_tail = words >= self.tree.short_list
        # With static shapes, the words of the short list follow a path too, whose result is then masked.
        tail_indices = None if arithmetic.needs_static_shapes(words) else is_tail.nonzero()[:, 0]
        classes, levels = self._find_paths(words if tail_indices is None else words[tail_indices])
        rows = [torch.arange(self._level_starts[0], device=words.device), *(nodes.flatten() for nodes, _ in levels)]
        sizes = list(map(len, rows))
        all_rows = torch.cat(rows)
        root_weight, *weights = select_units(self.vectors(all_rows), 1, kept_units).split(sizes)
        root_bias, *biases = self.bias.index_select(0, all_rows).split(sizes)

        tail_hidden = hidden if tail_indices is None else hidden[tail_indices]
        path_log_probs = classes.new_zeros(len(classes), dtype=torch.float32)
        for height, ((siblings, choice), weight, bias) in enumerate(zip(levels, weights, biases, strict=True)):
            products = (weight.unflatten(0, siblings.shape) * tail_hidden[:, None]).sum(2)
            scores = products.float() + bias.view_as(siblings)
            if height == 0:
                scores = scores.masked_fill(self.is_empty_slot[siblings - self._level_starts[-2]], -math.inf)
            path_log_probs = path_log_probs - functional.cross_entropy(scores, choice, reduction="none")

        root_scores = arithmetic.multiply_aligned(hidden, root_weight).float() + root_bias
        if tail_indices is None:
            root_choice = torch.where(is_tail, classes, words)
            return path_log_probs * is_tail - functional.cross_entropy(root_scores, root_choice, reduction="none")
        root_choice = words.index_copy(0, tail_indices, classes)
        root_log_probs = -functional.cross_entropy(root_scores, root_choice, reduction="none")
        return root_log_probs.index_add(0, tail_indices, path_log_probs)

    def compute_node_masses(self, probabilities: Tensor) -> Tensor:
        """Return the probability under each node, given that of each word. An empty slot gets the minimum."""
        short_list = self.tree.short_list
        leaves = probabilities.new_zeros(len(self.is_empty_slot))
        levels = [leaves.index_add(0, self.slots[short_list:], probabilities[short_list:])]
        for fanout in reversed(self.tree.fanouts):
            levels.insert(0, levels[0].view(-1, fanout).sum(1))
        return torch.cat([probabilities[:short_list], *levels]).clamp(min=probabilities.min())

    def _find_paths(self, words: Tensor) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        """Return each word's class, and for each level from the leaves up, its node's siblings and sibling index."""
        index = self.slots[words]
        levels = []
        for start, fanout in zip(reversed(self._level_starts[:-1]), reversed(self.tree.fanouts), strict=True):
            parent = index // fanout
            levels.append(
                (start + parent[:, None] * fanout + torch.arange(fanout, device=words.device), index % fanout)
            )
            index = parent
        return index + (self.tree.short_list if levels else 0), levels

    def _check_tree(self, _: object) -> None:
        slots = self.slots.cpu()
        tail_slots = slots[self.tree.short_list :].sort().values
        if slots[: self.tree.short_list].any() or not tail_slots.equal(torch.from_numpy(self.tree.filled_slots)):
            raise ValueError("the tree does not assign a distinct leaf to every word")
