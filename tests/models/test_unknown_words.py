import math
import random
import string

import numpy as np
import pytest
from paths import GOLDEN, SAMPLE
from small_runs import assert_success, parse_number_rows, read_golden_text

from ndam_lightning import Model, evaluate
from ndam_lightning.corpus.vocabulary import UNKNOWN, WORD_TYPE_LIMIT, Vocabulary
from ndam_lightning.evaluation.domain_distance import WordProfile
from ndam_lightning.selection.methods import score_pools
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.sentences import Bitext, Sentences


def make_gibberish(lines):
    generator = random.Random(0)
    return [" ".join("".join(generator.choices(string.ascii_lowercase, k=7)) for _ in line.split()) for line in lines]


def read_sample(stem):
    return [[line.lower() for line in read_lines(SAMPLE / f"en-de/{stem}.{language}")] for language in ("en", "de")]


def test_the_shares_of_each_marker_sum_to_one():
    vocabulary = Vocabulary(["a", "b"], pruned=["c", "d", "e"])
    shares = np.exp(vocabulary.compute_unk_log_shares(vocabulary.lookup_ids(["a", "c", "z"])))
    np.testing.assert_allclose(shares * [1, 3, WORD_TYPE_LIMIT - 5], 1, rtol=1e-5)


@pytest.mark.parametrize("format_name", ["format-1", "format-2"])
def test_stored_models_charge_exactly_the_unknown_words(format_name):
    model = Model.load(GOLDEN / format_name / "model")
    known_words = model.vocabularies.target.words
    known_word = next(filter(str.isalpha, known_words))
    pairs = read_golden_text()[0][:3], [f"{known_word} xqzzy {known_word}", "", "xqzzy qxyyz"]
    shared, whole = (np.concatenate(model.score_words(*pairs, share_unk=flag)) for flag in (True, False))
    expected = -math.log(10**7 - len(known_words)) * np.array([0, 1, 0, 0, 0, 1, 1, 0])
    np.testing.assert_allclose(shared - whole, expected, atol=1e-4)


def test_gibberish_scores_below_the_reference(ndam, finished_run, tmp_path):
    source, reference, gibberish = SAMPLE / "en-de/ted/test.en", SAMPLE / "en-de/ted/test.de", tmp_path / "gibberish.de"
    model = Model.load(finished_run)
    # The sample has few rare words. On real text, <unk> is among the most probable outputs.
    model.network.output_layer.bias.data[UNKNOWN] += 8
    model.save(tmp_path / "model")
    tokens = model.tokenizers.target.encode(list(read_lines(reference))).to_token_lists()
    gibberish.write_text("\n".join(make_gibberish(map(" ".join, tokens))))
    good, bad = (evaluate(model, source, target) for target in (reference, gibberish))
    assert bad.perplexity < good.perplexity
    assert bad.open_vocabulary_perplexity > 100 * good.open_vocabulary_perplexity
    good_scores, bad_scores = (
        np.ravel(parse_number_rows(assert_success(ndam("score", tmp_path / "model", source, target)).stdout))
        for target in (reference, gibberish)
    )
    assert (good_scores > bad_scores).all()


@pytest.mark.parametrize("method", ["mml", "nnjm", "perplexity"])
def test_selection_ranks_gibberish_below_in_domain_text(method):
    def encode(sides):
        return Bitext(*map(Sentences.from_lines, sides))

    sources, targets = read_sample("ted/test")
    pools = [
        encode([sources, targets]),
        encode(map(make_gibberish, (sources, targets))),
        encode(read_sample("un/train")),
    ]
    good_scores, bad_scores, _ = score_pools(method, encode(read_sample("ted/train")), pools, 1)
    assert np.mean(good_scores > bad_scores) > 0.9


def test_gibberish_is_farther_than_another_domain():
    talks, news = read_sample("ted/train")[0], read_sample("news/train")[0]
    profile = WordProfile(Sentences.from_lines(talks), np.ones(len(talks), bool))
    news_distance, gibberish_distance = (
        profile.compute_distance(Sentences.from_lines(lines), np.ones(len(lines), bool))
        for lines in (news, make_gibberish(news))
    )
    assert gibberish_distance > 1.5 * news_distance
