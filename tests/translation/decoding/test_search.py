"""The search, compared with an exhaustive reference that lists every derivation and scores it independently."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from small_runs import create_network, randomize_parameters

from ndam_lightning import Model, ModelSettings
from ndam_lightning.corpus.vocabulary import UNKNOWN, Vocabulary
from ndam_lightning.data.windows import AlignedCorpus, Vocabularies
from ndam_lightning.ngram.automaton import Automaton, score_words
from ndam_lightning.ngram.model import WordIds
from ndam_lightning.support.arrays import sum_rows
from ndam_lightning.support.hash_kernels import hash_rows
from ndam_lightning.text.sentences import Bitext, Sentences
from ndam_lightning.translation.decoding.decoder import Decoder, SecondPass
from ndam_lightning.translation.decoding.search import Limits
from ndam_lightning.translation.extraction.tables import Tables
from ndam_lightning.translation.features.base import get_initial_weights, label_weights, select_weights
from ndam_lightning.translation.features.neural_models import PackedModels

# The first column of each reordering feature in the reference's feature vectors.
PREVIOUS, NEXT, DISTORTION, RULE, FREE_JUMP, FIRST_MODEL = 11, 15, 19, 20, 21, 22
UNKNOWN_WORD_VALUES = [0] * 8 + [1] * 3 + np.log([0.7, 0.05, 0.15, 0.1] * 2).tolist()
MODEL_SETTINGS = [
    ModelSettings(source_words=3, history=2, embedding=5, hidden=7),
    ModelSettings(source_words=5, history=1, embedding=4, hidden=(6, 9, 5), activation="tanh"),
    ModelSettings(source_words=0, history=3, embedding=4, hidden=6, activation="hardtanh"),
]


@pytest.fixture(scope="module")
def create_decoder(tmp_path_factory):
    def save_and_load(tables, models=()):
        directory = tmp_path_factory.mktemp("system")
        tables.save(directory / "tables")
        PackedModels.from_models(models, tables.target_words).save(directory / "models")
        return Decoder(Tables.load(directory / "tables"), PackedModels.load(directory / "models"))

    return save_and_load


@pytest.fixture(scope="module")
def tables(create_tables, create_parallel_text, create_random_pairs):
    parts = create_parallel_text(create_random_pairs(0)), create_parallel_text(create_random_pairs(1), in_domain=False)
    return create_tables(
        *parts, bilingual="both", target_lm="both", translations=2, unit_words=3, rule_probability=0.02
    )


@pytest.fixture(scope="module")
def models():
    vocabularies = Vocabularies(Vocabulary(["s3", "s1", "s0", "new"]), Vocabulary(["t2", "t0", "t1", "t4"], ["t3"]))
    networks = [
        create_network(settings, vocabularies.input_size, vocabularies.output_size) for settings in MODEL_SETTINGS
    ]
    return [Model(randomize_parameters(network, scale=0.5), vocabularies, None, None) for network in networks]


def hash_values(values):
    return hash_rows(np.array(values), np.array([0]), np.array([len(values)]))[0]


def list_lattice_edges(tables, words):
    """Return {(covered words, next word): log-probability}"""
    rules = tables.rules
    edges = {(frozenset(range(start)), start): 0.0 for start in range(len(words))}
    for start, stop in combinations(range(len(words) + 1), 2):
        for rule in np.flatnonzero(rules.patterns == hash_values(rules.classes[words[start:stop]])):
            order = [start + (int(rules.permutations[rule]) >> 4 * step & 15) for step in range(stop - start)]
            if any(a == b + 1 and words[a] == words[b] == UNKNOWN for a, b in combinations(order, 2)):
                continue
            for step, position in enumerate(order):
                key = frozenset([*range(start), *order[:step]]), position
                edges[key] = max(edges.get(key, -np.inf), 0.0 if step else float(rules.log_probs[rule]))
    return edges


def list_units(tables, source, words, positions):
    """List the (target words, tuples, anchors, features) of each unit for some source positions."""
    units = tables.units
    symbols = [2 * words[position] + (position > last + 1) for last, position in pairwise([positions[0], *positions])]
    results = np.flatnonzero(units.sources == hash_values(symbols))
    if not len(results) and len(positions) == 1:
        yield [source[positions[0]]], [UNKNOWN], list(positions), np.array(UNKNOWN_WORD_VALUES)
    for unit in range(*units.offsets[results[0] : results[0] + 2]) if len(results) else ():
        start, middle, stop = units.starts[unit], units.starts[unit] + units.word_counts[unit], units.starts[unit + 1]
        target = [tables.target_words[word] for word in units.tokens[start:middle]]
        anchors = [positions[index] for index in units.anchors[start:middle]]
        yield target, units.tokens[middle:stop].tolist(), anchors, units.features[unit].astype(float)


def list_derivations(tables, source, limit):
    """List the (target words, tuples, anchors, features other than the models') of every way to translate."""
    words = WordIds(tables.source_words)(source)
    edges = list_lattice_edges(tables, words)
    sets = [subset for size in range(1, tables.unit_words + 1) for subset in combinations(range(len(source)), size)]
    choices = {positions: list(list_units(tables, source, words, positions)) for positions in sets}

    def extend_derivation(covered, last, last_features, target, tuples, anchors, totals):
        if len(covered) == len(source):
            yield target, tuples, anchors, totals
            return
        gap = min(set(range(len(source))) - covered)
        for positions in (subset for subset in sets if covered.isdisjoint(subset)):
            start, end = positions[0], positions[-1] + 1
            path = [edges.get((covered.union(positions[:step]), position)) for step, position in enumerate(positions)]
            if None in path and not (limit and end - start == len(positions) and (start == gap or end - gap <= limit)):
                continue
            if start > gap and start - 1 not in covered and words[start - 1] == words[start] == UNKNOWN:
                continue
            in_name = 0 < last[1] < len(words) and words[last[1] - 1] == words[last[1]] == UNKNOWN
            if in_name and last[1] - gap < limit and start != last[1]:
                continue
            orientation = 0 if start == last[1] else 1 if end == last[0] else 2 if start > last[1] else 3
            for more_words, more_tuples, more_anchors, features in choices[positions]:
                added = np.zeros(FIRST_MODEL)
                added[:PREVIOUS] = features[:PREVIOUS]
                added[PREVIOUS + orientation] = features[PREVIOUS + orientation]
                added[NEXT + orientation] = last_features[NEXT + orientation]
                added[DISTORTION] = -abs(start - last[1])
                added[[RULE, FREE_JUMP]] = (0, -bool(orientation)) if None in path else (sum(path), 0)
                lists = target + more_words, tuples + more_tuples, anchors + more_anchors
                yield from extend_derivation(covered.union(positions), (start, end), features, *lists, totals + added)

    return list(extend_derivation(frozenset(), (0, 0), np.zeros(DISTORTION), [], [], [], 0))


def compute_ngram_scores(tables, targets, tuples):
    models = tables.ngrams
    for kind, layout in zip(tables.ngram_kinds, models.layout, strict=True):
        text = Sentences.from_tokens(tuples if kind == "TupleLM" else targets)
        ids = np.array(text.words, int) if kind == "TupleLM" else WordIds(tables.target_words)(text.words)
        arcs, states = (getattr(models, name)[layout[name] : layout[f"{name}_stop"]] for name in ("arcs", "states"))
        scores = np.empty(len(text.ids) + len(text))
        values = models.ids[layout["ids"] + ids[text.ids]]
        score_words(Automaton(arcs, states, int(layout["words"])), values, text.offsets, scores)
        yield sum_rows(scores, text.offsets + np.arange(len(text) + 1))


def compute_network_scores(models, source, targets, anchors, normalizer="none"):
    bitext = Bitext(Sentences.from_tokens([source] * len(targets)), Sentences.from_tokens(targets))
    affiliation = np.array([anchor for line in anchors for anchor in line], np.uint16)
    corpus = AlignedCorpus(bitext, affiliation, np.ones(len(targets), bool))
    for model in models:
        yield sum_rows(model.score_corpus(corpus, normalizer), corpus.ngram_offsets)
        yield [sum(word not in model.vocabularies.target.words for word in target) for target in targets]


def create_random_weights(decoder, rng, mean=0.0):
    """Return random weights as a vector and by label."""
    vector = select_weights(get_initial_weights(decoder.features), decoder.features)
    vector += rng.normal(mean, 0.2, len(vector))
    return vector, label_weights(vector, decoder.features)


@pytest.mark.parametrize("network_count", [0, 3])
@pytest.mark.parametrize("limit", [0, 3, 6])
def test_search_matches_exhaustive_enumeration(tables, models, create_decoder, limit, network_count):
    decoder = create_decoder(tables, models[:network_count])
    rng = np.random.default_rng(limit)
    for length in 1, 2, 3, 4, 4, 4 + (limit < 6):
        source = rng.choice(["s0", "s1", "s2", "s3", "s4", "new", "t1"], length, p=[0.14] * 5 + [0.15] * 2).tolist()
        vector, weights = create_random_weights(decoder, rng)
        targets, tuples, anchors, values = zip(*list_derivations(tables, source, limit), strict=True)
        columns = [
            *compute_ngram_scores(tables, targets, tuples),
            *compute_network_scores(models[:network_count], source, targets, anchors),
        ]
        features = np.column_stack([values, *columns])
        scores = features @ vector
        best = {}
        for row in np.argsort(-scores):
            best.setdefault(tuple(targets[row]), row)

        results = decoder.decode(source, weights, Limits(20_000, 60_000, limit), 500)[:30]
        assert [translation.score for translation in results] == pytest.approx(
            scores[list(best.values())][:30], abs=1e-4
        )
        assert len({tuple(translation.tokens) for translation in results}) == len(results)
        for translation in results:
            row = best[tuple(translation.tokens)]
            assert translation.score == pytest.approx(translation.features @ vector, abs=1e-6)
            ties = [
                other for other in np.flatnonzero(scores > scores[row] - 1e-4) if targets[other] == translation.tokens
            ]
            assert abs(features[ties] - translation.features).max(axis=1).min() < 1e-4


def test_tables_include_gapped_units_and_rules(tables):
    """Without these, the comparison with enumeration would not cover gaps or rules."""
    derivations = list_derivations(tables, ["s0", "s1", "s2", "s3"], 0)
    assert any(totals[RULE] < 0 for *_, totals in derivations)
    words = WordIds(tables.source_words)([f"s{word}" for word in range(5)])
    assert any(hash_values([2 * first, 2 * second + 1]) in tables.units.sources for first in words for second in words)


@pytest.mark.parametrize("limits", [Limits(1, 1, 0), Limits(1, 1, 30), Limits(2, 50, 1), Limits(10, 5, 6)])
def test_narrow_search_completes_with_consistent_scores(tables, models, create_decoder, limits):
    decoder = create_decoder(tables, models[:1])
    rng = np.random.default_rng(0)
    for length in range(1, 120, 9):
        vector, weights = create_random_weights(decoder, rng, mean=-0.3)
        results = decoder.decode([f"s{word}" for word in rng.integers(0, 6, length)], weights, limits, 5)
        assert [translation.score for translation in results] == pytest.approx(
            [translation.features @ vector for translation in results]
        )
        assert [translation.score for translation in results] == sorted(
            (translation.score for translation in results), reverse=True
        )


@pytest.mark.parametrize("exact", [False, True])
def test_second_pass_features_equal_model_scores(tables, models, create_decoder, exact):
    source = ["s1", "new", "s0", "s4", "s2"]
    decoder = create_decoder(tables)
    vector, weights = create_random_weights(decoder, np.random.default_rng(0))
    rescoring_weights = {f"Rescoring{index}": [1, -1] for index in range(3)}
    second = SecondPass(create_decoder(tables, models).neural, weights | rescoring_weights, 40, exact)
    first, results = (decoder.decode(source, weights, Limits(50, 400, 6), 40, value) for value in (None, second))
    assert sorted(translation.tokens for translation in results) == sorted(translation.tokens for translation in first)
    targets, anchors, features, scores = zip(*results, strict=True)
    expected = np.column_stack(
        list(compute_network_scores(models, source, targets, anchors, "exact" if exact else "none"))
    )
    assert np.array(features)[:, len(vector) :] == pytest.approx(expected, abs=1e-4)
    assert scores == pytest.approx(sorted(np.array(features) @ np.append(vector, [1, -1] * 3), reverse=True))


@pytest.mark.parametrize("limit", [0, 6])
def test_unknown_words_in_a_row_keep_their_order(tables, create_decoder, limit):
    decoder = create_decoder(tables)
    weights = {feature.label: [-value for value in feature.initial_weights] for feature in decoder.features}
    for translation in decoder.decode(["s1", "a", "b", "c", "d", "s2"], weights, Limits(50, 250, limit), 50):
        assert [word for word in translation.tokens if word in "abcd"] == list("abcd")


def translate_words(decoder, source, limit=6):
    weights = get_initial_weights(decoder.features)
    return " ".join(decoder.decode(source.split(), weights, Limits(50, 400, limit))[0].tokens)


def test_plain_ncode_reorders_by_rule_alone(create_tables, create_parallel_text, create_decoder):
    pairs = [(f"we want a{n} n{n}", f"nous voulons des N{n} A{n}", "0-0 1-1 2-4 3-3") for n in range(4)] * 5
    decoder = create_decoder(
        create_tables(create_parallel_text(pairs), unit_tuples=1, source_classes=5, target_classes=6)
    )
    assert translate_words(decoder, "we want a1 n2", limit=0) == "nous voulons des N2 A1"


def test_a_word_seen_only_inside_a_longer_tuple_is_translated(create_tables, create_parallel_text, create_decoder):
    decoder = create_decoder(
        create_tables(create_parallel_text([("ice cream so", "eis", "0-0 1-0"), ("good", "gut", "0-0")]))
    )
    assert [translate_words(decoder, word) for word in ("cream", "so", "<s>", "unseen")] == [
        "eis",
        "so",
        "<s>",
        "unseen",
    ]


def test_unit_features_match_manual_calculation(create_tables, create_parallel_text):
    pairs = [("a b", "x y", "0-0 1-1")] * 2 + [("a", "z", "0-0")]
    tables = create_tables(
        create_parallel_text(pairs), create_parallel_text([("b", "y", "0-0"), ("b", "z", "0-0")], in_domain=False)
    )
    words = WordIds(tables.source_words)(["a", "b"])
    results = {
        (len(positions), positions[0], *target): features
        for positions in [(0,), (1,), (0, 1)]
        for target, _, _, features in list_units(tables, "ab", words, positions)
    }
    # Two units were seen once and two twice, so the discount is 2 / (2 + 2 * 2).
    expected = {
        (1, 0, "x"): [(2 - 1 / 3) / 2, 1, (2 - 1 / 3) / 3, 2 / 3],
        (1, 0, "z"): [(1 - 1 / 3) / 2, 1 / 2, (1 - 1 / 3) / 3, 1 / 3],
        (1, 1, "y"): [(3 - 1 / 3) / 3, 1, (3 - 1 / 3) / 4, 3 / 4],
        (1, 1, "z"): [(1 - 1 / 3) / 2, 1 / 2, (1 - 1 / 3) / 4, 1 / 4],
        (2, 0, "x", "y"): [(2 - 1 / 3) / 2, 1, (2 - 1 / 3) / 2, 2 / 3 * 3 / 4],
    }
    assert results.keys() == expected.keys()
    for key, features in results.items():
        assert np.exp(features[:4]) == pytest.approx(expected[key], rel=2e-3)
        assert features[5] == (key == (1, 1, "z"))
        assert np.exp(features[PREVIOUS:]).reshape(2, -1).sum(axis=1) == pytest.approx(1, rel=2e-3)
