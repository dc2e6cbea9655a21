import re

import pytest
from paths import GOLDEN

from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.tokenizer import Tokenizer

GERMAN, ENGLISH = GOLDEN / "nplm/corpus.de", GOLDEN / "nplm/corpus.en"


def test_align_trains_saves_and_loads(ndam, aligner, method, corpus, tmp_path):
    trained = ndam("align", GERMAN, ENGLISH, "--save", tmp_path / "saved", "--method", method)
    assert trained.stdout.splitlines() == aligner.align(corpus).pharaoh()
    (tmp_path / "new").write_bytes(b"The house is small.\r\n\r\nThe dog")
    arguments = ["align", "-", tmp_path / "new", "--load", tmp_path / "saved"]
    german = "Das Haus ist klein.\nHaus\nDer Hund\n"
    assert ndam(*arguments, stdin=german).stdout == "0-0 1-1 2-2 3-3 4-4\n\n0-0 1-1\n"
    assert ndam(*arguments, "--tokenized", stdin=german).stdout == "0-0 1-1 2-2 3-3\n\n0-0 1-1\n"


def test_separator_characters_are_ordinary_tokens(ndam, tmp_path):
    (tmp_path / "source").write_text("a ||| b\tc |\n")
    (tmp_path / "target").write_text("v w x y z\n")
    result = ndam("align", tmp_path / "source", tmp_path / "target", "--tokenized", "--method", "fast_align")
    assert result.stdout == "0-0 1-1 2-2 3-3 4-4\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"one line\n", "has 30, .*bad has 1"), (b"\n" * 30, "nothing to learn"), (b"\n\xff\n", "line 2: not UTF-8")],
)
def test_invalid_input_reports_one_error_and_saves_nothing(ndam, tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    result = ndam("align", GERMAN, tmp_path / "bad", "--save", tmp_path / "saved")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"error: .*{message}.*\n", result.stderr)
    assert [path.name for path in tmp_path.iterdir()] == ["bad"]


def test_invalid_save_and_load_directories_are_rejected(ndam, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert "will not be overwritten" in ndam("align", GERMAN, ENGLISH, "--save", tmp_path).stderr
    assert "text.json: no such file" in ndam("align", GERMAN, ENGLISH, "--load", tmp_path).stderr


@pytest.mark.slow
def test_alignment_error_rate_is_below_fast_aligns(shared_data):
    tokenizers = TokenizerPair(Tokenizer("de"), Tokenizer("en"))
    stem = shared_data / "gold-alignments/rwth-europarl.de-en"
    gold = tokenizers.for_tokenized_text().encode(*(list(read_lines(f"{stem}.{side}")) for side in ("de", "en")))
    extra_lines = [list(read_lines(shared_data / f"en-de/europarl/train.{side}.gz"))[:20_000] for side in ("de", "en")]
    lines = Aligner.train([gold, tokenizers.encode(*extra_lines)]).align(gold).pharaoh()
    match_count = total = 0
    for line, gold_line in zip(lines, read_lines(f"{stem}.align"), strict=False):
        predicted_links = [(int(i) + 1, int(j) + 1) for i, j in re.findall(r"(\d+)-(\d+)", line)]
        match_count += sum(
            2 * (f"{i}-{j}" in gold_line.split()) or f"{i}p{j}" in gold_line.split() for i, j in predicted_links
        )
        total += len(predicted_links) + gold_line.count("-")
    assert 1 - match_count / total < 0.25  # fast_align -d -o -v has 0.361 on the same text


def test_load_and_method_are_mutually_exclusive(ndam, tmp_path):
    assert "give only one" in ndam("align", GERMAN, ENGLISH, "--load", tmp_path, "--method", "hmm").stderr


def test_option_is_accepted_between_file_arguments(ndam):
    links = ndam("align", GERMAN, "--tokenized", ENGLISH).stdout
    assert len(links.splitlines()) == 30
    assert links == ndam("align", GERMAN, ENGLISH, "--tokenized").stdout
