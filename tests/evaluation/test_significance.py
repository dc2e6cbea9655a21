"""The paired bootstrap, against sacreBLEU's and against known false positive rates."""

import numpy as np
import pytest
from fake_runs import corrupt_words, generate_sentences
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from ndam_lightning.evaluation.significance import (
    RESAMPLES,
    compute_p_over_sentences,
    compute_p_over_sentences_and_seeds,
    compute_resampled_bleu,
    compute_sentence_statistics,
)
from ndam_lightning.tuning.metrics import corpus_scores


def test_p_values_match_sacrebleu(monkeypatch):
    monkeypatch.delenv("SACREBLEU_SEED", raising=False)
    references = [generate_sentences(0, 101), corrupt_words(generate_sentences(0, 101), 0.1, 9)]
    outputs = [corrupt_words(references[0], errors, seed) for seed, errors in enumerate([0.3, 0.3, 0.27, 0.34, 0.1])]
    metrics = {"BLEU": BLEU(references=references)}
    _, results = PairedTest(list(zip("abcde", outputs, strict=True)), metrics, None, "bs", RESAMPLES)()
    scores = compute_resampled_bleu(compute_sentence_statistics(outputs, references))
    assert scores[:, 0] == pytest.approx([result.score for result in results["BLEU"]])
    assert scores[:, 1:].mean(1) == pytest.approx([result.mean for result in results["BLEU"]], abs=1e-3)
    p_values = [compute_p_over_sentences(scores[[index]], scores[[0]]) for index in range(1, 5)]
    assert p_values == pytest.approx([result.p_value for result in results["BLEU"][1:]])
    assert min(p_values) < 0.01 < 0.1 < max(p_values)


@pytest.mark.parametrize("options", [{"target_language": "zh"}, {"target_language": "ja"}, {"tokenized": True}, {}])
@pytest.mark.parametrize("lowercase", [False, True])
def test_bleu_matches_corpus_scores(options, lowercase):
    references, output = [["我们 喜欢 TED, and the Talks.", "今天 很好 a b"]], ["我们 喜爱 ted, and the Talks .", ""]
    scores = compute_resampled_bleu(compute_sentence_statistics([output], references, lowercase=lowercase, **options))
    assert scores[0, 0] == pytest.approx(corpus_scores(output, references, lowercase=lowercase, **options)["bleu"])


def test_equal_outputs_have_p_value_one():
    scores = compute_resampled_bleu(
        compute_sentence_statistics([corrupt_words(generate_sentences(0), 0.3, 1)] * 4, [generate_sentences(0)])
    )
    assert (
        compute_p_over_sentences(scores[:2], scores[2:])
        == compute_p_over_sentences_and_seeds(scores[:2], scores[2:])
        == 1
    )
    assert compute_p_over_sentences_and_seeds(scores[:1], scores[1:2]) is None


def test_p_value_matches_t_test_without_sentence_variance():
    # t = 2.776 is the 5% point for four degrees of freedom.
    baseline = np.repeat([[-1.0], [0.0], [1.0]], 1 + RESAMPLES, axis=1)
    assert compute_p_over_sentences_and_seeds(baseline + 2.776 * (2 / 3) ** 0.5, baseline) == pytest.approx(
        0.05, abs=0.005
    )


@pytest.mark.parametrize("seeds", [(2, 2), (3, 1)])
def test_seed_variance_does_not_cause_false_positives(seeds):
    generator, false_positives = np.random.default_rng(0), []
    for _ in range(200):
        sides = [generator.normal(0, 0.5, (count, 1)) + generator.normal(0, 0.1, (count, 1001)) for count in seeds]
        false_positives.append(
            [compute_p_over_sentences(*sides) < 0.05, compute_p_over_sentences_and_seeds(*sides) < 0.05]
        )
    sentences_only, with_seeds = np.mean(false_positives, axis=0)
    assert sentences_only > 0.5
    assert with_seeds < 0.08
