"""Training fast_align's model, against fast_align's output and against a dictionary-based EM."""

import math
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from paths import GOLDEN

from ndam_lightning.alignment import fast_align_training
from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.alignment.fast_align_inference import decode_direction
from ndam_lightning.alignment.fast_align_training import LengthCounts, fit_tension
from ndam_lightning.text.sentences import Sentences

train_fast_align = partial(Aligner.train, method="fast_align")


def compute_exp_digamma(x):
    return math.exp((math.lgamma(x * 1.00001) - math.lgamma(x * 0.99999)) / (x * 0.00002))


def compute_prior(height, width, j, tension):
    """Return the prior probabilities of a word's links, and their distances from the diagonal."""
    distances = np.abs(np.arange(1, height + 1) / height - (j + 1) / width)
    weights = np.exp(-tension * distances)
    return weights / weights.sum(), distances


def train_reference_model(pairs, linked=()):
    """Return t(generated | conditioning) and the tension. `linked` holds pairs with their links."""
    table = defaultdict(lambda: 1.0)
    tension = 4.0
    initial_cells = None
    tokens = [(conditioning, generated, j, None) for conditioning, generated in pairs for j in range(len(generated))]
    tokens += [
        (conditioning, generated, j, links) for conditioning, generated, links in linked for j in range(len(generated))
    ]
    for iteration in range(4):
        counts = defaultdict(float)
        distance = mass = 0
        for conditioning, generated, j, links in tokens:
            weights, distances = compute_prior(len(conditioning), len(generated), j, tension)
            if links is None:
                posteriors = np.array([table[generated[j], word] for word in [None, *conditioning]]) * [
                    0.08,
                    *0.92 * weights,
                ]
            else:
                posteriors = np.array([(i, j) in links for i in range(-1, len(conditioning))], float)
                posteriors[0] = not posteriors.any()
            posteriors /= posteriors.sum()
            distance += posteriors[1:] @ distances
            mass += posteriors[1:].sum()
            for word, posterior in zip([None, *conditioning], posteriors, strict=True):
                if posterior:
                    counts[generated[j], word] += posterior
        initial_cells = initial_cells or list(counts)
        totals = defaultdict(float)
        for cell in initial_cells:
            totals[cell[1]] += counts[cell] + 0.1
        kept = {cell: count for cell, count in counts.items() if count >= 0.02}
        table = defaultdict(
            float,
            {cell: compute_exp_digamma(n + 0.1) / compute_exp_digamma(totals[cell[1]]) for cell, n in kept.items()},
        )
        for _ in range(8 if iteration else 0):
            expected = np.mean(
                [np.dot(*compute_prior(len(source), len(target), j, tension)) for source, target, j, _ in tokens]
            )
            tension = min(max(tension + 20 * (expected - distance / mass), 0.1), 8)
    return {cell: value for cell, value in table.items() if value}, tension


def get_table_entries(direction, generated, conditioning):
    offsets, columns, values = direction.table
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    generated, conditioning = ([None, "unknown", *side.words] for side in (generated, conditioning))
    return {
        (generated[row], conditioning[column]): value for row, column, value in zip(rows, columns, values, strict=True)
    }


def assert_same_model(aligner, pairs, linked=()):
    flipped = [(target, source, {(j, i) for i, j in links}) for source, target, links in linked]
    for direction, sides, (table, tension) in [
        (aligner.model.forward, (aligner.target, aligner.source), train_reference_model(pairs, linked)),
        (
            aligner.model.reverse,
            (aligner.source, aligner.target),
            train_reference_model([pair[::-1] for pair in pairs], flipped),
        ),
    ]:
        assert get_table_entries(direction, *sides) == pytest.approx(table, rel=1e-3)
        assert direction.tension == pytest.approx(tension, rel=1e-4)


def generate_shuffled_pairs(seed, count, word_count=30):
    """Return pairs in which `t7` translates `s7`, in random word order."""
    generator = np.random.default_rng(seed)
    sentences = [generator.choice(word_count, generator.integers(2, 9), replace=False) for _ in range(count)]
    return [([f"s{n}" for n in ids], [f"t{n}" for n in generator.permutation(ids)]) for ids in sentences]


def build_bitext(encode_bitext, pairs):
    return encode_bitext(*([" ".join(pair[side]) for pair in pairs] for side in (0, 1)))


def test_links_match_fast_align_given_its_settings(corpus, read_golden_lines, monkeypatch):
    # Its gradient for the tension departs from its paper, so the tensions are those in its log: forward, then reverse.
    tensions = iter([2.14726, 2.208, 2.27517, 4.07176, 4.21474, 4.33262])
    monkeypatch.setattr(fast_align_training, "fit_tension", lambda *_: next(tensions))
    monkeypatch.setattr(fast_align_training, "DIRICHLET_PRIOR", 0.01)
    aligner = train_fast_align([corpus])
    source, target = (
        Sentences((), vocabulary.lookup_ids(side.words)[side.ids], side.offsets)
        for vocabulary, side in zip([aligner.source, aligner.target], corpus, strict=True)
    )
    for name, layout, direction, conditioning, generated, width in [
        ("forward", "{0}-{1}", aligner.model.forward, source, target, len(aligner.source)),
        ("reverse", "{1}-{0}", aligner.model.reverse, target, source, len(aligner.target)),
    ]:
        rows = np.split(decode_direction(direction, conditioning, generated, width), generated.offsets[1:-1])
        lines = [" ".join(layout.format(i, j) for j, i in enumerate(row) if i >= 0) for row in rows]
        assert lines == read_golden_lines(f"moses/fast_align.{name}")
    assert aligner.align(corpus).pharaoh() == read_golden_lines("moses/fast_align.gdfa")


def test_em_matches_reference_implementation(corpus, encode_bitext):
    assert_same_model(
        train_fast_align([corpus]),
        list(zip(corpus.source.to_token_lists(), corpus.target.to_token_lists(), strict=True)),
    )
    pairs = generate_shuffled_pairs(0, 25)
    assert_same_model(train_fast_align([build_bitext(encode_bitext, pairs)]), pairs)


@pytest.mark.parametrize("unlinked_count", [0, 10])
def test_supplied_links_replace_posteriors(corpus, read_golden_lines, encode_bitext, unlinked_count):
    links = [
        {tuple(map(int, link.split("-"))) for link in line.split()} for line in read_golden_lines("nplm/corpus.align")
    ]
    linked = list(zip(corpus.source.to_token_lists(), corpus.target.to_token_lists(), links, strict=True))
    pairs = [(source[::-1], target) for source, target, _ in linked[:unlinked_count]]
    aligner = train_fast_align([build_bitext(encode_bitext, pairs), corpus], 7, [None, GOLDEN / "nplm/corpus.align"])
    assert_same_model(aligner, pairs, [pair for pair in linked if max(map(len, pair[:2])) <= 7])


def test_links_file_without_links_trains_usable_aligner(tmp_path, corpus):
    (tmp_path / "links").write_text("\n" * corpus.pair_count)
    assert train_fast_align([corpus], links=[tmp_path / "links"]).align(corpus).pharaoh() == [""] * corpus.pair_count


def test_empty_and_overlong_pairs_do_not_affect_training(encode_bitext):
    pairs = generate_shuffled_pairs(1, 20)
    extra = [([], ["t1"]), (["s1"], []), ([], []), (["s2"] * 9, ["other"])]
    assert_same_model(train_fast_align([build_bitext(encode_bitext, extra + pairs + extra)], max_length=8), pairs)


def test_corpora_with_different_word_lists_equal_their_concatenation(encode_bitext):
    pairs = generate_shuffled_pairs(2, 20)
    assert_same_model(
        train_fast_align([build_bitext(encode_bitext, part) for part in (pairs[:7], [], pairs[7:])]), pairs
    )


def test_result_is_independent_of_threads_and_memory_mapping(encode_bitext, monkeypatch, tmp_path):
    bitext = build_bitext(encode_bitext, generate_shuffled_pairs(3, 1500, word_count=300))
    monkeypatch.setattr(fast_align_training, "_TASK_TOKENS", 1)
    for thread_count, max_bytes in (1, 1 << 30), (3, 0):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        monkeypatch.setattr(fast_align_training, "_MAX_IN_MEMORY_BYTES", max_bytes)
        train_fast_align([bitext]).save(tmp_path / str(thread_count))
    for file in (tmp_path / "1").iterdir():
        assert file.read_bytes() == (tmp_path / "3" / file.name).read_bytes()


@pytest.mark.parametrize("budget", [None, 6000])
def test_known_dictionary_is_recovered_within_entry_budget(encode_bitext, monkeypatch, budget):
    if budget:
        monkeypatch.setattr(fast_align_training, "MAX_ENTRIES", budget)
        monkeypatch.setattr(fast_align_training, "MAX_SAVED_ENTRIES", budget // 10)
    aligner = train_fast_align([build_bitext(encode_bitext, generate_shuffled_pairs(4, 2000, word_count=200))])
    assert len(aligner.model.forward.table.values) <= fast_align_training.MAX_SAVED_ENTRIES + len(aligner.target)
    unseen = generate_shuffled_pairs(5, 50, word_count=200)
    assert aligner.align(build_bitext(encode_bitext, unseen)).pharaoh() == [
        " ".join(f"{i}-{target.index('t' + word[1:])}" for i, word in enumerate(source)) for source, target in unseen
    ]


def test_fully_pruned_rows_keep_table_finite(encode_bitext, monkeypatch):
    monkeypatch.setattr(fast_align_training, "MAX_ENTRIES", 1)
    bitext = encode_bitext([" ".join(map(str, range(1023))), "a"], [" ".join(map(str, range(700))), "b"])
    aligner = train_fast_align([bitext], max_length=5000)
    assert np.isfinite([*aligner.model.forward.table.values, aligner.model.forward.tension]).all()
    assert aligner.align(bitext).pharaoh()[1] == "0-0"


def test_closed_form_mean_distance_and_fitted_tension_match_reference():
    lengths = LengthCounts(np.array([1, 5, 30, 7]), np.array([4, 5, 11, 1]), np.array([2, 1, 3, 9]))
    means = [
        np.dot(*compute_prior(height, width, j, 3.0))
        for height, width, n in zip(*lengths, strict=True)
        for j in [*range(width)] * n
    ]
    assert lengths.compute_mean_distance(3.0) == pytest.approx(np.mean(means))
    assert fit_tension(lengths, np.mean(means), 4.0) == pytest.approx(3.0, abs=0.02)
