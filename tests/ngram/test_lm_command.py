import json
import subprocess
import sys

import pytest
from ngram import slow_ngrams as slow
from paths import GOLDEN, SAMPLE

CORPUS = GOLDEN / "nplm/corpus.en"


def parse_result(process):
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_train_writes_what_lmplz_wrote(ndam, tmp_path):
    process = ndam("lm", "train", CORPUS, "--tokenized", "--order", 3, "-o", tmp_path / "lm.arpa")
    assert parse_result(process) == {"ngrams": [63, 120, 143]}
    actual, expected = (
        slow.parse_arpa_entries(path.read_text()) for path in (tmp_path / "lm.arpa", GOLDEN / "moses/lm.arpa")
    )
    assert actual.keys() == expected.keys()
    for ngram, numbers in expected.items():
        assert actual[ngram] == pytest.approx(numbers, abs=1e-5)


def test_train_is_a_filter_that_needs_no_numba(ndam, tmp_path):
    ndam("lm", "train", CORPUS, "--tokenized", "-o", tmp_path / "lm.arpa")
    script = "import sys; sys.modules['numba'] = None; from ndam_lightning.cli.main import main; main()"
    untidy = b"\xef\xbb\xbf" + CORPUS.read_bytes().replace(b"\n", b" \r\n\r\n").rstrip()
    command = [sys.executable, "-c", script, "lm", "train", "-", "--tokenized", "-o", "-"]
    process = subprocess.run(command, input=untidy, capture_output=True, check=True)
    assert process.stdout == (tmp_path / "lm.arpa").read_bytes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], {"hi", ",", "&amp;"}),
        (["--case", "keep"], {"Hi", ",", "&amp;"}),
        (["--tokenized"], {"Hi,", "&amp;"}),
    ],
)
def test_text_options(ndam, tmp_path, options, words):
    ndam("lm", "train", "-", "--order", 1, "-o", tmp_path / "lm", *options, stdin="Hi, &amp;")
    assert {word for (word,) in slow.parse_arpa_entries((tmp_path / "lm").read_text())} == words | {
        "<s>",
        "</s>",
        "<unk>",
    }


def test_vocabulary_file(ndam, tmp_path):
    (tmp_path / "words").write_text("The\n<unk>\nzebra house\n\nthe")
    ndam("lm", "train", CORPUS, "--order", 1, "--vocabulary", tmp_path / "words", "-o", tmp_path / "lm")
    entries = slow.parse_arpa_entries((tmp_path / "lm").read_text())
    assert [word for (word,) in entries] == ["<unk>", "<s>", "</s>", "the", "zebra", "house"]
    assert entries["<unk>",] > entries["house",] > entries["zebra",]


def test_mixture_has_lower_test_perplexity_than_its_components(ndam, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ted, news = ((SAMPLE / f"en-de/{domain}/train.de").read_text().splitlines() for domain in ("ted", "news"))
    texts = {"ted": ted[100:], "news": news[20:], "dev": ted[:50] + news[:10], "test": ted[50:100] + news[10:20]}
    for name, lines in (texts | {"words": ted + news}).items():
        (tmp_path / name).write_text("\n".join(lines))
    models = ["ted.arpa", "news.arpa.gz", "mix.arpa"]
    for text, model in zip(["ted", "news"], models, strict=False):
        parse_result(ndam("lm", "train", text, "--order", 3, "--vocabulary", "words", "--tokenized", "-o", model))
    weights = parse_result(ndam("lm", "mix", *models[:2], "--dev", "dev", "--tokenized", "-o", models[2]))["weights"]
    assert weights == pytest.approx([5 / 6, 1 / 6], abs=0.05)
    perplexities = [
        parse_result(ndam("lm", "perplexity", model, "test", "--tokenized"))["perplexity"] for model in models
    ]
    assert perplexities[2] < perplexities[0] < perplexities[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train empty -o old", "empty: there are no words"),
        ("train missing -o old", "missing: no such file"),
        ("train text --order 0 -o old", "at least 1"),
        ("train old -o old", "also an input"),
        ("train text -o .", "not a regular file"),
        ("perplexity text text", "text: not an ARPA"),
        ("mix text text --weights 1 -o old", "2 models need 2 weights"),
    ],
)
def test_errors_are_one_line_and_change_nothing(ndam, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    files = {"empty": "\n", "text": "a b\n", "old": "precious\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    process = ndam("lm", *arguments.split())
    assert process.returncode == 1
    assert message in process.stderr
    assert process.stderr.count("\n") == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
