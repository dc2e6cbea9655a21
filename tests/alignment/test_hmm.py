"""The HMMs, against a sum over every alignment and against texts whose links are known."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from ndam_lightning.alignment import hmm_inference, hmm_training
from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.alignment.hmm_inference import HmmProbabilities, WordFeatures, compute_posteriors
from ndam_lightning.alignment.parameters import JUMP_COUNT, MAX_JUMP, CellCounts, CountAccumulator, Hmm, Table
from ndam_lightning.alignment.vocabulary import UNKNOWN_ID, StemVocabulary, hash_prefixes
from ndam_lightning.errors import ConfigError
from ndam_lightning.text.sentences import Sentences


def enumerate_alignments(
    counts, conditioning_tokens, generated_tokens, conditioning, generated, is_cognate, jump_counts
):
    """Return posteriors [conditioning, generated] and expected jumps by the model's definition. `counts` is dense."""
    unigram = (generated_tokens + 1) / (generated_tokens + 1).sum()
    unlinked = np.maximum(generated_tokens - counts.sum(0), 0) + 0.01
    emissions = (counts[np.ix_(conditioning, generated)] + is_cognate + 5 * unigram[generated]) / (
        counts.sum(1)[conditioning, None] + 5
    )
    weight = jump_counts / jump_counts.sum() + hmm_inference.JUMP_FLOOR
    links = np.zeros(emissions.shape)
    jumps = np.zeros(JUMP_COUNT)
    total = 0
    for path in product([None, *range(len(conditioning))], repeat=len(generated)):
        probability = 1.0
        state = -1
        steps = []
        for j, i in enumerate(path):
            if i is None:
                probability *= 0.1 * unlinked[generated[j]] / unlinked.sum()
            else:
                probability *= (
                    emissions[i, j]
                    * weight[MAX_JUMP + i - state]
                    / weight[MAX_JUMP - state :][: len(conditioning)].sum()
                )
                steps.append((i, j, i - state))
                state = i
        probability *= weight[MAX_JUMP + len(conditioning) - state]
        total += probability
        for i, j, distance in steps:
            links[i, j] += probability
            jumps[MAX_JUMP + distance] += probability
    return links / total, jumps / total


@pytest.mark.parametrize("seed", range(12))
def test_posteriors_and_jumps_match_enumeration(encode_bitext, seed):
    generator = np.random.default_rng(seed)
    sizes = [(1, 1), (1, 9), (9, 2)][seed] if seed < 3 else generator.integers(2, 6, 2)
    words = [generator.choice(list(letters), size) for letters, size in zip(["abcx", "uvwx"], sizes, strict=True)]
    bitext = encode_bitext(*([" ".join(side)] for side in words))
    ids = tuple(generator.integers(1, 6, len(side.words)).astype(np.uint32) for side in bitext)
    counts = (generator.exponential(9, (6, 6)) * (generator.random((6, 6)) < 0.4)).astype(np.float32)
    rows, columns = counts.nonzero()
    table = Table(np.searchsorted(rows, np.arange(7)), columns.astype(np.uint32), counts[rows, columns])
    tokens = generator.integers(0, 60, (2, 6))
    jumps = np.zeros((2, JUMP_COUNT))
    jumps[:, MAX_JUMP - 9 : MAX_JUMP + 10] = generator.exponential(size=(2, 19))

    probabilities = HmmProbabilities.from_counts(Hmm(table, *tokens, jumps))
    features = WordFeatures(ids, [hash_prefixes(side.words) for side in bitext])
    actual = compute_posteriors(probabilities, features, bitext, 1e-9, stride=1)
    source, target = (id_map[side.ids] for id_map, side in zip(ids, bitext, strict=True))
    is_cognate = words[0][:, None] == words[1]
    forward, forward_jumps = enumerate_alignments(counts, *tokens, source, target, is_cognate, jumps[0])
    reverse, reverse_jumps = enumerate_alignments(counts.T, *tokens[::-1], target, source, is_cognate.T, jumps[1])
    grids = np.zeros((2, *sizes))
    grids[:, actual.source, actual.target] = actual.forward, actual.reverse
    # The beam prunes paths with a probability below 0.001.
    assert grids == pytest.approx(np.stack([forward, reverse.T]), abs=0.006)
    assert actual.jumps == pytest.approx(np.stack([forward_jumps, reverse_jumps]), abs=0.01)


def generate_rotated_pairs(seed, count, word_count=200):
    """Return lines in which `t7` translates `s7`, the halves are swapped and `um` is unlinked, and their links."""
    generator = np.random.default_rng(seed)
    sources, targets, links = [], [], []
    for _ in range(count):
        ids = generator.choice(word_count, generator.integers(4, 12))
        order = np.roll(np.arange(len(ids)), len(ids) // 2).tolist()
        order.insert(generator.integers(len(ids)), None)
        sources.append(" ".join(f"s{n}" for n in ids))
        targets.append(" ".join("um" if i is None else f"t{ids[i]}" for i in order))
        links.append(" ".join(f"{i}-{order.index(i)}" for i in range(len(ids))))
    return sources, targets, links


def compute_accuracy(aligner, encode_bitext):
    *unseen, links = generate_rotated_pairs(99, 100)
    return np.mean(np.array(aligner.align(encode_bitext(*unseen)).pharaoh()) == links)


@pytest.mark.parametrize("budget", [None, 400])
def test_known_dictionary_and_word_order_are_recovered_within_entry_budget(encode_bitext, monkeypatch, budget):
    if budget:
        monkeypatch.setattr(hmm_training, "MAX_ENTRIES", budget)
    aligner = Aligner.train([encode_bitext(*generate_rotated_pairs(0, 2000)[:2])])
    assert len(aligner.model.table.values) <= hmm_training.MAX_ENTRIES
    assert compute_accuracy(aligner, encode_bitext) > 0.9


def test_result_is_independent_of_thread_count(encode_bitext, monkeypatch, tmp_path):
    bitext = encode_bitext(*generate_rotated_pairs(1, 1500)[:2])
    monkeypatch.setattr(hmm_inference, "TASK_CELLS", 3000)
    for thread_count in "1", "3":
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        Aligner.train([bitext]).save(tmp_path / thread_count)
    for file in (tmp_path / "1").iterdir():
        assert file.read_bytes() == (tmp_path / "3" / file.name).read_bytes()
    assert compute_accuracy(Aligner.load(tmp_path / "3"), encode_bitext) > 0.9


def get_table_entries(aligner):
    offsets, columns, values = aligner.model.table
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    source, target = ([None, None, *side.words] for side in (aligner.source, aligner.target))
    return {(source[row], target[column]): value for row, column, value in zip(rows, columns, values, strict=True)}


def test_empty_and_overlong_pairs_do_not_affect_training(encode_bitext):
    sources, targets, _ = generate_rotated_pairs(2, 50)
    noisy = encode_bitext(["", "s1", *sources, "s2 " * 81], ["t1", "", *targets, "other"])
    assert get_table_entries(Aligner.train([noisy])) == pytest.approx(
        get_table_entries(Aligner.train([encode_bitext(sources, targets)]))
    )


def test_supplied_links_replace_posteriors(encode_bitext, tmp_path):
    (tmp_path / "links").write_text("0-2 1-0 1-1\n0-0\n0-0\n")
    bitext = encode_bitext(["a b c", "a", "a " * 81], ["x y z", "z", "x"])
    aligner = Aligner.train([bitext], links=[tmp_path / "links"])
    assert get_table_entries(aligner) == {("a", "z"): 2, ("b", "x"): 0.5, ("b", "y"): 0.5}
    assert aligner.model.jumps[:, MAX_JUMP - 2 : MAX_JUMP + 2].round().tolist() == [[0, 1, 1, 0], [1, 0, 0, 0]]


def test_linked_and_unlinked_corpora_train_together(encode_bitext, tmp_path):
    *linked, links = generate_rotated_pairs(3, 600)
    (tmp_path / "links").write_text("\n".join(links))
    corpora = [encode_bitext(*linked), encode_bitext([f"s{n} new" for n in range(9)], [f"t{n} neu" for n in range(9)])]
    aligner = Aligner.train(corpora, links=[tmp_path / "links", None])
    assert get_table_entries(aligner)["s50", "t50"] == " ".join(linked[0]).split().count("s50")
    assert get_table_entries(aligner)["new", "neu"] > 5
    assert compute_accuracy(aligner, encode_bitext) > 0.9


def test_links_file_without_links_trains_usable_aligner(tmp_path, corpus):
    (tmp_path / "links").write_text("\n" * corpus.pair_count)
    assert len(Aligner.train([corpus], links=[tmp_path / "links"]).align(corpus)) == corpus.pair_count


def test_pair_of_maximum_length_is_aligned_without_underflow(encode_bitext):
    aligner = Aligner.train([encode_bitext(*generate_rotated_pairs(4, 1000)[:2])])
    ids = np.random.default_rng(0).integers(200, size=1023)
    bitext = encode_bitext(*([" ".join(f"{side}{n}" for n in ids)] for side in "st"))
    assert aligner.align(bitext).pharaoh() == [" ".join(f"{n}-{n}" for n in range(1023))]


def test_rare_words_are_truncated_to_common_stems():
    text = ["Parlament"] * 40 + ["parlieren", "parlor", "par"] + ["haus"] * 30 + ["hausboot", "والكتاب", "كتاب"]
    stems, tokens = StemVocabulary.from_corpora([Sentences.from_tokens([text])], [np.array([True])])
    expected = {"parlamen": 40, "haus": 31, "parl": 2, "par": 1, "كتاب": 2}
    assert dict(zip(stems.words, tokens[2:], strict=True)) == expected
    assert Counter(stems.words[n - 2] for n in stems.lookup_ids(text)) == expected
    assert stems.lookup_ids(["PARLAMENTS", "part", "pa"]).tolist() == [2, UNKNOWN_ID, UNKNOWN_ID]


@pytest.mark.parametrize("limit", [None, 25])
def test_accumulator_sums_counts_and_prunes_the_lowest(limit):
    generator = np.random.default_rng(0)
    accumulator = CountAccumulator(limit)
    dense = np.zeros((9, 9))
    for size in generator.integers(0, 60, 20):
        rows, columns = generator.integers(9, size=(2, size))
        weights = np.where(rows == columns, 100.0, generator.random(size))
        np.add.at(dense, (rows, columns), weights)
        accumulator.add_counts(CellCounts(rows << 32 | columns, weights).sum_duplicates())
    offsets, columns, values = accumulator.build_table(9)
    actual = np.zeros((9, 9))
    actual[np.repeat(np.arange(9), np.diff(offsets)), columns] = values
    assert len(values) <= (limit or 81)
    assert actual.diagonal() == pytest.approx(dense.diagonal())
    assert limit or actual == pytest.approx(dense)


def test_unknown_method_is_rejected(corpus):
    with pytest.raises(ConfigError, match="hmm, fast_align"):
        Aligner.train([corpus], method="giza")
