"""SOUL against a walk of its tree, one node at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_runs import create_network

from ndam_lightning import ModelSettings, SoulSettings
from ndam_lightning.models import arithmetic
from ndam_lightning.models.output.soul_tree import Tree, cluster_words
from ndam_lightning.models.scoring import create_scorer

SHAPE = ModelSettings(source_words=0, history=2, embedding=3, hidden=5)
trees = st.builds(SoulSettings, short_list=st.integers(3, 12), classes=st.integers(1, 6), branching=st.integers(2, 5))


def create_shuffled_network(words, soul):
    network = create_network(SHAPE, words, words, scale=1.0, output="soul", soul=soul)
    short = network.output_layer.tree.short_list
    leaves = (short + torch.randperm(words - short, generator=torch.Generator().manual_seed(words))).tolist()
    network.output_layer.assign_leaves(leaves)
    return network, leaves


def expand_tree(network, leaves, hidden):
    """Each word's probability, by expanding the tree from its root."""
    tree, scores = (
        network.output_layer.tree,
        (network.output_layer.vectors.weight @ hidden + network.output_layer.bias).double().exp().tolist(),
    )
    top = scores[: tree.short_list + tree.class_count]
    reached, unread = [score / sum(top) for score in top], scores[len(top) :]
    found, level = dict(enumerate(reached[: tree.short_list])), reached[tree.short_list :]
    for depth, fan in enumerate(tree.fanouts, 1):
        below = []
        for node, mass in enumerate(level):
            size = (node + 1) * len(leaves) // len(level) - node * len(leaves) // len(level)
            children, unread = unread[: size if depth == len(tree.fanouts) else fan], unread[fan:]
            below += [mass * score / sum(children) for score in children]
        level = below
    assert not unread
    found |= dict(zip(leaves, level, strict=True))
    return [found[word] for word in range(tree.word_count)]


@given(st.integers(3, 150), trees)
def test_probabilities_sum_to_one_and_match_a_walk_of_the_tree(words, soul):
    network, leaves = create_shuffled_network(words, soul)
    ngrams = torch.tensor([[1, 2, word] for word in range(words)])
    expected = expand_tree(network, leaves, network.encoder(ngrams[:1, :-1])[0].detach())
    assert sum(expected) == pytest.approx(1)
    assert max(network.output_layer.tree.fanouts, default=0) <= soul.branching
    for normalizer in "exact", "sampled", "none":
        np.testing.assert_allclose(create_scorer(network, normalizer)(ngrams), np.log(expected), atol=1e-4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arithmetic, "needs_static_shapes", lambda tensor: True)
        with_fixed_shapes = network(ngrams)[0]
    np.testing.assert_allclose(with_fixed_shapes.detach(), np.log(expected), atol=1e-4)


@given(st.integers(3, 150), trees)
def test_biases_alone_can_give_any_unigram(words, soul):
    network, _ = create_shuffled_network(words, soul)
    unigram = torch.arange(words, 0, -1) / (words * (words + 1) / 2)
    with torch.no_grad():
        network.output_layer.bias.copy_(network.output_layer.compute_node_masses(unigram).log())
        torch.testing.assert_close(
            network.output_layer.compute_log_probs(torch.zeros(words, 5), torch.arange(words)).exp(), unigram
        )


def test_clustering_recovers_planted_classes_and_subclasses():
    random, tree = (
        np.random.default_rng(0),
        Tree.from_settings(3 + 4 * 4 * 4, SoulSettings(short_list=3, classes=4, branching=4)),
    )
    subclass = random.permutation(np.arange(64) // 4)
    corners = np.array([[3, 1], [3, -1], [-3, 1], [-3, -1]])
    vectors = np.hstack([10 * corners[subclass // 4], corners[subclass % 4]]) + random.normal(0, 0.05, (64, 4))
    found = subclass[cluster_words(vectors, tree)]
    assert not np.ptp(found.reshape(16, 4), axis=1).any()
    assert not np.ptp(found.reshape(4, 16) // 4, axis=1).any()


def test_a_tree_that_repeats_a_leaf_is_refused():
    network, _ = create_shuffled_network(40, SoulSettings(short_list=4, classes=3))
    network.output_layer.slots[5] = network.output_layer.slots[6]
    with pytest.raises(ValueError, match="a distinct leaf"):
        network.load_state_dict(network.state_dict())
