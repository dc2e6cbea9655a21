"""Statistics and scores, against sacreBLEU."""

import numpy as np
import pytest
import sacrebleu
from hypothesis import example, given
from hypothesis import strategies as st

from ndam_lightning.errors import InputError
from ndam_lightning.evaluation.bleu import References, compute_bleu
from ndam_lightning.tuning.metrics import corpus_scores

PIECES = [*["a ", "b ", "A "] * 4, *" .,-1\t\xa0Σé(", "&amp;", "<skipped>", "-\n", "|||"]
lines = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@pytest.mark.parametrize(("lowercase", "tokenized"), [(False, False), (True, False), (False, True)])
@given(st.lists(st.tuples(lines, lines, lines, lines), min_size=1, max_size=4), st.integers(1, 2))
@example([("a b a b a", "a b c", "a b", "a b a b"), ("", "x", "", "")], 2)
def test_statistics_and_bleu_match_sacrebleu(lowercase, tokenized, rows, reference_count):
    first, second, *references = map(list, zip(*rows, strict=True))
    references, metric = (
        references[:reference_count],
        sacrebleu.BLEU(lowercase, tokenize="none" if tokenized else "13a"),
    )
    actual = References(references, lowercase, tokenized).compute_statistics(
        first + second, np.tile(np.arange(len(rows)), 2)
    )
    for texts, statistics in zip([first, second], np.split(actual, 2), strict=True):
        for row, text in enumerate(texts):
            expected = metric.corpus_score([text], [[lines[row]] for lines in references])
            assert statistics[row].tolist() == [expected.sys_len, expected.ref_len, *expected.counts, *expected.totals]
        assert compute_bleu(statistics.sum(0)) == pytest.approx(metric.corpus_score(texts, references).score)


def test_corpus_scores_have_signatures():
    texts, references = ["The house is small.", ""], [["the house is small.", ""], ["a tiny house", "yes"]]
    scores = corpus_scores(texts, references, lowercase=True, target_language="en")
    assert (scores["bleu"], scores["chrf"]) == pytest.approx((100, 100))
    assert scores["bleu_signature"].startswith("nrefs:2|case:lc|eff:no|tok:13a|")
    assert scores["chrf_signature"].startswith("nrefs:2|case:lc|")
    assert corpus_scores(texts, references)["bleu"] == sacrebleu.corpus_bleu(texts, references).score < 100
    assert "tok:none" in corpus_scores(texts, references, tokenized=True)["bleu_signature"]
    assert "tok:zh" in corpus_scores(texts, references, target_language="zh-CN")["bleu_signature"]


@pytest.mark.parametrize("references", [[], ["ab", "cd"], [["a"], ["b"]], [["a", "b"], ["a", "b", "c"]]])
def test_references_of_wrong_shape_are_rejected(references):
    with pytest.raises(InputError, match="reference"):
        corpus_scores(["a", "b"], references)
