import gzip
import re

import pytest
import sacrebleu
from paths import GOLDEN

from ndam_lightning.text.lines import read_lines
from ndam_lightning.tuning.reranking import rerank, tune_nbest
from ndam_lightning.tuning.weights import read_weights

NAMED = """\
0 ||| it is a big dog ||| LM0= -1 TM0= -1 -1 NDAM0= -9 ||| -1
0 ||| it &apos;s a small house ||| LM0= -2 TM0= -1 -1 NDAM0= -2 ||| -1.5
1 ||| a b c d ||| LM0= -1 TM0= -2 -1 NDAM0= -8 ||| -1.25
1 ||| x ||| y | z w ||| LM0= -1 TM0= -3 -1 NDAM0= -3 ||| -1.5
"""
REFERENCE = "it 's a small house\nx ||| y | z w\n"
FIRST, SECOND = "it is a big dog\na b c d\n", "it &apos;s a small house\nx ||| y | z w\n"


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, text):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize("method", ["mira", "mert"])
@pytest.mark.parametrize("text", [NAMED, NAMED.replace("=", ":"), re.sub(r"(?m) \|\|\| \S+$", "", NAMED)])
def test_tunes_then_reranks_either_label_style_with_or_without_totals(ndam, write_file, text, method):
    nbest, references = write_file("nbest", text), [write_file("one", "q\nq\n"), write_file("two", REFERENCE)]
    tuned = ndam("tune", "--nbest", nbest, "--reference", *references, "--method", method).stdout
    assert re.fullmatch(r"# BLEU 100.00, from \S+\n\[weight\]\nLM0= \S+\nTM0= \S+ \S+\nNDAM0= \S+\n", tuned)
    assert ndam("rerank", "--nbest", nbest, "--weights", "-", stdin=tuned).stdout == SECOND


def test_starts_at_the_weights_that_moses_used(write_file):
    lines = [line.split("|||") for line in read_lines(GOLDEN / "moses/nbest")]
    best_by_sentence = {int(fields[0]): fields[1].strip() for fields in reversed(lines)}
    expected = [best_by_sentence[sentence] for sentence in sorted(best_by_sentence)]
    tuned = tune_nbest(GOLDEN / "moses/nbest", [write_file("reference", "\n".join(expected))])
    assert tuned.start_bleu == pytest.approx(100)
    assert list(rerank(GOLDEN / "moses/nbest", tuned.weights)) == expected


def test_reads_a_whole_moses_ini_and_keeps_its_other_weights(write_file):
    ini = "[feature]\nKENLM name=LM0\n\n# dense\n[weight]\nUnknownWordPenalty0= 1\nLM0= 0.5 # mine\nTM0= .25 0.25\n"
    tuned = tune_nbest(
        write_file("nbest", NAMED), [write_file("reference", REFERENCE)], start=write_file("moses.ini", ini)
    )
    assert list(tuned.weights) == ["UnknownWordPenalty0", "LM0", "TM0", "NDAM0"]
    assert tuned.weights["UnknownWordPenalty0"] == [1]
    old = write_file("old.ini", "[weight-l]\n0.5\n\n[weight-t]\n0.2\n0.3\n[distortion-limit]\n6\n")
    assert read_weights(old) == {"lm": [0.5], "tm": [0.2, 0.3]}


def test_sparse_features_are_zero_where_they_are_not_listed(write_file):
    nbest = write_file(
        "nbest", "0 ||| a b c x ||| LM0= -1 pl_s1= 1 ||| -1\n0 ||| a b c d ||| LM0= -1 pl_s2= 1 ||| -1\n"
    )
    tuned = tune_nbest(nbest, [write_file("reference", "a b c d\n")])
    assert list(rerank(nbest, tuned.weights)) == ["a b c d"]
    assert list(rerank(nbest, {"LM0": [1]})) == ["a b c x"]


def test_rerank_accepts_bom_crlf_gzip_and_missing_sentences(ndam, write_file):
    weights = write_file("weights", "\ufeffLM0= 1\r\n\r\nTM0= 1 1\r\nNDAM0= 0")
    nbest = write_file("nbest.gz", gzip.compress(("\ufeff" + NAMED.replace("\n", "\r\n\r\n")).encode()))
    assert ndam("rerank", "--nbest", nbest, "--weights", weights).stdout == FIRST
    result = ndam("rerank", "--nbest", "-", "--weights", weights, stdin=NAMED.replace("\n1 ", "\n2 "))
    assert result.stdout == FIRST.replace("\n", "\n\n", 1)
    assert "skips 1 sentence" in result.stderr


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("LM0= 1\nTM0= 1 1\n", "line 1: the feature NDAM0 has 1 value.*0 weight"),
        ("LM0= 1\nTM0= 1\nNDAM0= 1\n", "TM0 has 2 value.*1 weight"),
        ("LM0= 1\nTM0= 1 1\nNDAM0= 1\nNDAM1= 1\n", "weight for NDAM1 but no such feature"),
        ("LM0= 1\nTM0= 0,5 1\n", "weights, line 2: not a line of weights"),
        ("LM0= nan\n", "weights, line 1"),
        ("0.5 0.2\n", "weights, line 1"),
        ("LM0= 1\nLM0= 2\n", "line 2: LM0 has weights already"),
        ("", "has no weights"),
    ],
)
def test_bad_weights(ndam, write_file, weights, message):
    result = ndam("rerank", "--nbest", write_file("nbest", NAMED), "--weights", write_file("weights", weights))
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)


@pytest.mark.parametrize(
    ("nbest", "reference", "message"),
    [
        (NAMED, "a\n", "reference has 1, .*nbest has 2 sentences"),
        (NAMED, "a\nb\nc\n", "reference has 3, .*nbest has 2 sentences"),
        (NAMED.replace(" NDAM0= -8", ""), REFERENCE, "line 3: the feature NDAM0"),
        (NAMED.replace("-9", "-inf"), REFERENCE, "line 1: '-inf' is not a finite number"),
        (NAMED + "words\n", REFERENCE, "line 5: not an n-best entry"),
        ("\n", REFERENCE, "no n-best entries"),
    ],
)
def test_bad_lists(ndam, write_file, nbest, reference, message):
    result = ndam("tune", "--nbest", write_file("nbest", nbest), "--reference", write_file("reference", reference))
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)


@pytest.mark.parametrize("method", ["mira", "mert"])
def test_the_reported_bleu_of_a_real_list_is_that_of_its_reranking(shared_data, method):
    nbest, reference = shared_data / "formats/moses-old.nbest", shared_data / "formats/moses-old.nbest.ref"
    tuned = tune_nbest(nbest, [reference], method=method, lowercase=True)
    metric = sacrebleu.BLEU(lowercase=True)
    score = metric.corpus_score(list(rerank(nbest, tuned.weights)), [list(read_lines(reference))]).score
    assert score == pytest.approx(tuned.bleu)
    assert tuned.bleu > tuned.start_bleu + 1


def test_case_is_ignored_if_only_the_references_are_cased(ndam, write_file):
    result = ndam("tune", "--nbest", write_file("nbest", NAMED), "--reference", write_file("cased", REFERENCE.title()))
    assert "BLEU ignores case" in result.stderr
    assert result.stdout.startswith("# BLEU 100.00")


@pytest.mark.parametrize("name", ["reference", "reference.zh"])
def test_chinese_is_scored_by_character(write_file, name):
    nbest = write_file("nbest", "0 ||| 他们 不 喜欢 ||| LM0= -1 ||| -1\n0 ||| 我们 喜欢 这个 演讲 ||| LM0= -2 ||| -2\n")
    tuned = tune_nbest(nbest, write_file(name, "我们喜欢这个报告\n"))
    assert tuned.bleu == pytest.approx(
        sacrebleu.corpus_bleu(["我们喜欢这个演讲"], [["我们喜欢这个报告"]], tokenize="zh").score
    )


def test_one_reference_needs_no_list(write_file):
    assert tune_nbest(write_file("nbest", NAMED), str(write_file("reference", REFERENCE))).bleu == pytest.approx(100)


def test_marian_word_scores_are_not_words(ndam, write_file):
    nbest = GOLDEN / "marian-word-scores.nbest"
    tuned = ndam("tune", "--nbest", nbest, "--reference", write_file("reference", "das ist ein haus gut .\n")).stdout
    assert re.fullmatch(r"# BLEU 100.00, from \S+\n\[weight\]\nF0= -\S+\n", tuned)
    assert list(rerank(nbest, {"F0": [1]})) == ["das ist ein gutes haus ."]
