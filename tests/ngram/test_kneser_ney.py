import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ngram import slow_ngrams as slow

from ndam_lightning.corpus.vocabulary import MARKERS
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.ngram import counting
from ndam_lightning.ngram.kneser_ney import estimate, estimate_units
from ndam_lightning.ngram.model import FIRST_WORD
from ndam_lightning.ngram.query import compile_model
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.text.tokenizer import Tokenizer

texts = st.lists(st.lists(st.sampled_from("abcde"), max_size=8), min_size=1, max_size=12).filter(any)


def assert_matches_reference(train, test, order, vocabulary=None):
    model = compile_model(estimate(Sentences.from_tokens(train), order, vocabulary))
    expected = slow.word_log_probs(slow.kneser_ney(train, order, vocabulary), test, set(model.words))
    assert model.word_log_probs(Sentences.from_tokens(test)) == pytest.approx(expected, abs=1e-5)


@given(texts, texts, st.integers(1, 12), st.sampled_from([None, ["a", "b", "never"]]))
def test_tiny_texts_match_the_reference(train, test, order, vocabulary):
    assert_matches_reference(train, [*train, *test, ["never"]], order, vocabulary)


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("run_bits", [3, counting.RUN_BITS])
def test_estimated_discounts_match_the_reference_for_any_block_size(zipf_text, monkeypatch, order, run_bits):
    monkeypatch.setattr(counting, "RUN_BITS", run_bits)
    assert_matches_reference(zipf_text(0, words=2000), zipf_text(1, 50), order)


def test_few_units_spread_over_a_huge_vocabulary():
    units = np.random.default_rng(0).choice(np.arange(0, 600_000, 1000), 60_000)
    offsets = np.arange(0, len(units) + 1, 20)
    spread, packed = estimate_units(units, offsets, 600_000, 3), estimate_units(units // 1000, offsets, 600, 3)
    assert spread.ngram_counts[1:] == packed.ngram_counts[1:]
    assert np.array_equal(spread.levels[2].contexts, packed.levels[2].contexts)
    assert spread.words[FIRST_WORD + 1234] == "1234"


def test_texts_with_different_word_lists_are_pooled(zipf_text):
    first, second = zipf_text(0), zipf_text(1)
    pooled = compile_model(estimate([Sentences.from_tokens(first), Sentences.from_tokens(second)], 3))
    joined = compile_model(estimate(Sentences.from_tokens(first + second), 3))
    test = Sentences.from_tokens(zipf_text(2))
    assert pooled.word_log_probs(test) == pytest.approx(joined.word_log_probs(test))


def test_words_with_zero_count_are_excluded():
    assert estimate(Sentences.from_tokens([["a"], ["b"]]).take(slice(1, 2)), 2).words == [*MARKERS, "b"]


def test_markers_in_text_are_unknown_words():
    model = compile_model(estimate(Sentences.from_tokens([["a", "</s>", "<s>", "b", "<unk>"]]), 3))
    expected = slow.word_log_probs(slow.kneser_ney([list("a??b?")], 3, "ab"), [list("a??b")], "ab")
    assert model.word_log_probs(Sentences.from_tokens([["a", "<s>", "</s>", "b"]])) == pytest.approx(expected, abs=1e-5)


def test_fallback_discounts_are_logged_only_when_used(zipf_text, caplog):
    estimate(Sentences.from_tokens(zipf_text(0, words=2000)), 2)
    assert not caplog.text
    estimate(Sentences.from_tokens([["a", "b"]] * 9), 2)
    assert "order 1, 2; using 0.5, 1.0 and 1.5" in caplog.text


def test_bad_arguments():
    with pytest.raises(ConfigError, match="at least 1"):
        estimate(Sentences.from_tokens([["a"]]), 0)
    with pytest.raises(InputError, match="no words"):
        estimate(Sentences.from_tokens([[], []]), 2)
    with pytest.raises(InputError, match="between 0 and 2"):
        estimate_units(np.array([0, 3]), np.array([0, 2]), 3, 2)


def test_ted_perplexity_equals_that_of_lmplz(shared_data):
    train, dev = (
        Tokenizer.create_verbatim().encode(
            [line.lower() for line in read_lines(shared_data / f"en-de/ted/{split}.de.gz")]
        )
        for split in ("train", "dev2010")
    )
    model = estimate(train, 5)
    # What `lmplz -o 5` and `query` print for the same lower-cased, untokenised text.
    assert model.ngram_counts == [123647, 664169, 1154430, 1291725, 1259985]
    assert compile_model(model).perplexity(dev).perplexity == pytest.approx(596.2111, rel=1e-5)
