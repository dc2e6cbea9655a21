import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from ndam_lightning.support.hash_kernels import hash_rows
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.translation.extraction.aligned_text import LinkedText
from ndam_lightning.translation.extraction.reordering_rules import learn_rules
from ndam_lightning.translation.extraction.tuples import compute_anchors, segment_tuples
from ndam_lightning.translation.extraction.word_classes import assign_tag_classes, induce_classes

FIGURE_1 = ("we want perfect translations", "nous voulons des traductions parfaites", "0-0 1-1 2-4 3-3")


@pytest.fixture
def create_linked_text(create_parallel_text):
    return lambda *pairs: LinkedText.from_links(*create_parallel_text(pairs)[:2])


def format_tuples(text):
    tuples = segment_tuples(text)
    source, target = (np.array(side.words)[side.ids] for side in text[:2])
    sides = zip(pairwise(tuples.source), pairwise(tuples.target), strict=True)
    return [" ".join(source[tuples.order[a:b]]) + "|" + " ".join(target[c:d]) for (a, b), (c, d) in sides]


def test_figure_1_gives_its_tuples_and_rule(create_linked_text):
    text = create_linked_text(FIGURE_1)
    assert format_tuples(text) == ["we|nous", "want|voulons", "translations|des traductions", "perfect|parfaites"]
    adjective, noun = 2, 3
    tags = np.array([0, 1, adjective, noun])
    rules = learn_rules(text.source, segment_tuples(text).order, tags, 10, 1, 0.01)
    assert rules.patterns.tolist() == hash_rows(np.array([adjective, noun]), np.array([0]), np.array([2])).tolist()
    assert (rules.permutations.tolist(), rules.log_probs.tolist()) == ([0x01], [0])


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        (("turn it on", "es einschalten", "0-1 1-0 2-1"), ["it|es", "turn on|einschalten"]),
        (("not see", "ne vois pas", "0-0 0-2 1-1"), ["not see|ne vois pas"]),
        (("the red car now", "auto rot ja", "1-1 2-0"), ["car|auto", "the|", "red|rot ja", "now|"]),
        (("in the end", "schließlich", "0-0 2-0"), ["in the end|schließlich"]),
    ],
)
def test_gaps_and_unlinked_words(create_linked_text, pair, expected):
    assert format_tuples(create_linked_text(pair, ("lost", "verloren", ""), pair)) == 2 * expected


@pytest.mark.parametrize("seed", range(3))
def test_tuples_are_minimal_and_consistent_with_links(create_linked_text, create_random_pairs, seed):
    text = create_linked_text(*create_random_pairs(seed))
    tuples = segment_tuples(text)
    assert sorted(tuples.order) == list(range(len(text.source.ids)))
    assert np.diff(tuples.source).min() > 0
    assert (tuples.target[tuples.sentences] == text.target.offsets).all()
    links = list(zip(text.link_source.tolist(), text.link_target.tolist(), strict=True))
    anchors = compute_anchors(text, tuples)
    for (a, b), (c, d) in zip(pairwise(tuples.source), pairwise(tuples.target), strict=True):
        source = set(tuples.order[a:b].tolist())
        assert all((s in source) == (c <= t < d) for s, t in links)
        assert set(anchors[c:d].tolist()) <= source
        for cut in range(c + 1, d):
            left, right = {s for s, t in links if c <= t < cut}, {s for s, t in links if cut <= t < d}
            assert not left or not right or left & right


def test_pruning_keeps_the_likelier_run_of_split_links(create_linked_text):
    text = create_linked_text(("have seen it", "habe es gesehen", "0-0 1-0 1-2 2-1"), ("seen", "gesehen", "0-0"))
    assert format_tuples(text.prune_split_links()) == ["have|habe", "it|es", "seen|gesehen", "seen|gesehen"]


def test_lexical_weights_match_manual_calculation(create_linked_text):
    source, target = create_linked_text(("a b", "x y", "0-0 1-0"), ("a c", "y", "0-0")).compute_lexical_weights()
    assert np.exp(source) == pytest.approx([1 / 2, 1 / 2, 1 / 2, 1])
    assert np.exp(target) == pytest.approx([(1 / 2 + 1) / 2, 1, 1 / 2])


def test_rule_probability_is_the_reordered_fraction_of_matches(create_linked_text):
    swapped, monotone = ("a b", "y x", "0-1 1-0"), ("c a b", "z x y", "0-0 1-1 2-2")
    text = create_linked_text(swapped, swapped, monotone, ("c a", "x z", "0-1 1-0"))
    rules = learn_rules(text.source, segment_tuples(text).order, np.arange(3), 10, 2, 0.01)
    assert np.exp(rules.log_probs) == pytest.approx([2 / 3])


def test_no_single_move_improves_the_induced_classes():
    rng = np.random.default_rng(0)
    kinds = [range(3, 6), range(6, 12), range(12, 16)]
    ids = np.array([rng.choice(kind) for _ in range(200) for kind in kinds], np.int32)
    text = Sentences((), ids, np.arange(0, len(ids) + 1, 3))
    stream = [2, *np.insert(ids, text.offsets[1:], 2)]

    def compute_likelihood(classes):
        tags = classes[stream].tolist()
        counts = [Counter(pairwise(tags)), Counter(tags[:-1])]
        pairs, singles = (sum(count * math.log(count) for count in part.values()) for part in counts)
        return pairs - 2 * singles

    classes = induce_classes([text], 16, 4)
    for word in range(2, 16):
        for other in range(4):
            assert (
                compute_likelihood(np.where(np.arange(16) == word, other, classes))
                <= compute_likelihood(classes) + 1e-6
            )


def test_words_get_their_most_frequent_tag_or_the_largest_class():
    assert assign_tag_classes(np.array([1, 1, 1, 2, 3]), np.array([5, 7, 7, 5, 5]), 4).tolist() == [5, 7, 5, 5]
