import numba
import numpy as np
import pytest

from ndam_lightning.corpus.vocabulary import END, START
from ndam_lightning.errors import InputError
from ndam_lightning.ngram.automaton import advance, start_state
from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.query import CompiledModel, compile_model
from ndam_lightning.text.sentences import Sentences


@pytest.fixture
def model(zipf_text):
    return compile_model(estimate(Sentences.from_tokens(zipf_text(0, 40)), 4))


def get_state_after(model, words):
    state = start_state(model.automaton)
    for word in model.ids_of(words):
        _, state = advance(model.automaton, np.int32(state), word)
    return state


def test_every_state_gives_a_distribution(model):
    words = np.delete(np.arange(len(model.words), dtype=np.int32), START)
    for state in np.arange(0, len(model.automaton.states), 7, dtype=np.int32):
        assert sum(np.exp(advance(model.automaton, state, word)[0]) for word in words) == pytest.approx(1, abs=1e-5)


def test_equivalent_histories_have_one_state(model):
    assert get_state_after(model, ["w1", "?", "w2"]) == get_state_after(model, ["w2", "w3", "??", "w2"])
    assert get_state_after(model, ["w1"]) != get_state_after(model, ["w2"])


def test_a_kernel_queries_built_and_mapped_models_in_one_list(model, tmp_path):
    @numba.njit
    def total(models, words):
        log_prob = 0.0
        for automaton in models:
            state = start_state(automaton)
            for word in words:
                step, state = advance(automaton, state, word)
                log_prob += step
        return log_prob

    model.save(tmp_path / "lm")
    mapped = CompiledModel.load(tmp_path / "lm")
    sentence = ["w1", "w2", "?", "w1"]
    (expected,) = model.sentence_log_probs(Sentences.from_tokens([sentence]))
    words = np.append(mapped.ids_of(sentence), np.int32(END))
    assert total(numba.typed.List([model.automaton, mapped.automaton]), words) == pytest.approx(2 * expected)


@pytest.mark.parametrize("name", ["arcs", "states", "ngrams.json"])
def test_truncated_file_raises(model, tmp_path, name):
    model.save(tmp_path / "lm")
    path = tmp_path / "lm" / name
    path.write_bytes(path.read_bytes()[:-16])
    with pytest.raises(InputError, match="damaged"):
        CompiledModel.load(tmp_path / "lm")


def test_perplexity_counts_ends_and_unknown_words_but_not_empty_lines(model):
    text = Sentences.from_tokens([["w1", "?"], [], ["w2"]])
    w1, unknown, first_end, empty, w2, last_end = model.word_log_probs(text)
    assert model.sentence_log_probs(text) == pytest.approx([w1 + unknown + first_end, empty, w2 + last_end])
    result, known = model.perplexity(text), w1 + first_end + w2 + last_end
    assert (result.tokens, result.unknown) == (5, 1)
    assert result.perplexity == pytest.approx(np.exp(-(known + unknown) / 5))
    assert result.perplexity_of_known == pytest.approx(np.exp(-known / 4))
