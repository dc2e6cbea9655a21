import subprocess
import sys

import numpy as np
import pytest
from ngram import slow_ngrams as slow
from paths import SAMPLE

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.selection import moore_lewis
from ndam_lightning.selection.methods import METHODS, score_pools
from ndam_lightning.selection.sides import REJECTED
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.sentences import Bitext
from ndam_lightning.text.tokenizer import Tokenizer


def read_pairs(stem):
    return list(zip(*(read_lines(SAMPLE / f"en-de/{stem}.{language}") for language in ("en", "de")), strict=True))


def build_bitext(pairs):
    return Bitext(
        *(Tokenizer(language).encode([pair[side] for pair in pairs]) for side, language in enumerate(["en", "de"]))
    )


@pytest.fixture(scope="module")
def talks():
    return build_bitext(read_pairs("ted/train"))


@pytest.mark.parametrize("method", ["mml", "perplexity"])
@pytest.mark.parametrize("sides", [(0, 1), (0,), (1,)])
def test_held_out_talks_rank_above_other_domains(talks, method, sides):
    in_domain = tuple(talks[side] if side in sides else None for side in (0, 1))
    held_out, unrelated = score_pools(
        method, in_domain, [build_bitext(read_pairs("ted/dev")), build_bitext(read_pairs("un/train"))]
    )
    assert (held_out[:, None] > unrelated).mean() > 0.8


@pytest.mark.parametrize("method", ["mml", "perplexity"])
def test_scores_are_independent_of_pool_order_and_partition(talks, method):
    pairs = [*read_pairs("news/train"), ("", "leer"), ("", ""), read_pairs("news/train")[0]]
    (expected,) = score_pools(method, talks, [build_bitext(pairs)])
    reversed_pairs = pairs[::-1]
    parts = score_pools(
        method, talks, [build_bitext(reversed_pairs[:50]), build_bitext([]), build_bitext(reversed_pairs[50:])]
    )
    assert [len(part) for part in parts] == [50, 0, len(pairs) - 50]
    assert np.concatenate(parts)[::-1] == pytest.approx(expected)
    assert expected[-3:].tolist() == [REJECTED, REJECTED, expected[0]]


def test_moore_lewis_matches_reference_implementation():
    in_domain, pool = (build_bitext(read_pairs(stem)[:size]) for stem, size in [("ted/train", 200), ("news/train", 30)])
    expected = 0
    for in_domain_side, pool_side in zip(in_domain, pool, strict=True):
        vocabulary = [
            word for word, count in zip(in_domain_side.words, in_domain_side.count_words(), strict=True) if count > 1
        ]
        sentences, halves = pool_side.to_token_lists(), moore_lewis._hash_sentences(pool_side, 0) & 1
        assert 5 < halves.sum() < 25
        in_domain_model = slow.kneser_ney(in_domain_side.to_token_lists(), 3, vocabulary)
        general_models = [
            slow.kneser_ney(pool_side.take(np.flatnonzero(halves != half)).to_token_lists(), 3, vocabulary)
            for half in (0, 1)
        ]
        ratios = np.array(
            [
                sum(slow.word_log_probs(in_domain_model, [sentence], vocabulary))
                - sum(slow.word_log_probs(general_models[half], [sentence], vocabulary))
                for sentence, half in zip(sentences, halves, strict=True)
            ]
        )
        words = pool_side.lengths + 1
        expected += (ratios + 10 * ratios.sum() / words.sum()) / (words + 10)
    assert score_pools("mml", in_domain, [pool])[0] == pytest.approx(expected, abs=1e-4)


def test_seed_determines_general_sample(talks):
    first, again, different = (
        score_pools("mml", talks, [build_bitext(read_pairs("un/train"))], seed)[0] for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, different)


def test_perplexity_cutoff_of_half_intersects_sides_below_median(talks):
    pool = build_bitext(read_pairs("ted/dev"))
    (scores,) = score_pools("perplexity", talks, [pool])
    accepted_rows = np.flatnonzero(scores > REJECTED)
    is_below_median = np.ones(len(accepted_rows), bool)
    for in_domain_side, pool_side in zip(talks, pool.take(accepted_rows), strict=True):
        model, vocabulary = slow.kneser_ney(in_domain_side.to_token_lists(), 3), set(in_domain_side.words)
        entropies = np.array(
            [-np.mean(slow.word_log_probs(model, [sentence], vocabulary)) for sentence in pool_side.to_token_lists()]
        )
        is_below_median &= entropies < np.median(entropies)
    assert np.array_equal(scores[accepted_rows] >= 0.5, is_below_median)


def test_perplexity_rejects_the_wrong_language(talks):
    pairs = read_pairs("ted/dev")
    translated, copied = score_pools(
        "perplexity", talks, [build_bitext(pairs), build_bitext([(source, source) for source, _ in pairs])]
    )
    assert (translated == REJECTED).mean() < 0.1
    assert (copied == REJECTED).mean() > 0.9


@pytest.mark.parametrize("method", ["mml", "perplexity"])
def test_minimal_and_empty_inputs(method):
    single_pair = build_bitext([("hello", "hallo")])
    assert np.isfinite(score_pools(method, single_pair, [single_pair])).all()
    assert score_pools(method, single_pair, []) == []
    assert score_pools(method, single_pair, [build_bitext([("a", "")])])[0].tolist() == [REJECTED]
    with pytest.raises(InputError, match="no words"):
        score_pools(method, build_bitext([("a", "")]), [single_pair])


@pytest.mark.slow
def test_only_the_requested_method_is_imported():
    script = f"""
import sys
from {score_pools.__module__} import score_pools
assert "numpy" not in sys.modules
from {Bitext.__module__} import Bitext, Sentences
bitext = Bitext(Sentences.from_lines(["a"]), Sentences.from_lines(["b"]))
score_pools("perplexity", bitext, [bitext])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_unknown_method_error_lists_choices(talks):
    with pytest.raises(ConfigError, match=", ".join(METHODS)):
        score_pools("best", talks, [talks])
