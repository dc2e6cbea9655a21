import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ngram import slow_ngrams as slow
from paths import GOLDEN

from ndam_lightning.errors import InputError
from ndam_lightning.ngram import arpa_reader, arpa_writer
from ndam_lightning.ngram.arpa_reader import read_arpa
from ndam_lightning.ngram.arpa_writer import serialize_arpa, write_arpa
from ndam_lightning.ngram.files import infer_case
from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.query import compile_model
from ndam_lightning.text.sentences import Sentences

LMPLZ = (GOLDEN / "moses/lm.arpa").read_text()

# In SRILM's style, and pruned: "a b c" lacks its suffix "b c", and "c" backs off although nothing follows it.
PRUNED = """a comment before the header

\\data\\
ngram 1=5
ngram  2 = 2
ngram 3=1

\\1-grams:
-0.7\t</s>
-99\t<s>\t-0.3
-0.5\ta\t-2.5E-1
-6e-1\tb
-.9\tc\t+0.125

\\2-grams:
-0.2\t<s> a
-0.3\ta b\t-0.4

\\3-grams:
-0.1\ta b c
\\end\\
"""


def parse_entries(model):
    return slow.parse_arpa_entries(b"".join(serialize_arpa(model)).decode())


def assert_same_entries(actual, expected):
    assert actual.keys() == expected.keys()
    assert np.allclose([actual[ngram] for ngram in expected], list(expected.values()), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "transform",
    [
        str,
        str.rstrip,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", " "),
        lambda text: text.replace("\n", " \n\n"),
    ],
)
def test_reads_lmplz_output_with_any_whitespace(tmp_path, transform):
    (tmp_path / "lm").write_bytes(transform(LMPLZ).encode())
    assert_same_entries(parse_entries(read_arpa(tmp_path / "lm")), slow.parse_arpa_entries(LMPLZ))


@pytest.mark.parametrize("name", ["lm.arpa", "lm.arpa.gz", "lm.arpa.xz"])
def test_round_trip_in_small_blocks(tmp_path, monkeypatch, zipf_text, name):
    monkeypatch.setattr(arpa_writer, "_BLOCK_LINES", 7)
    monkeypatch.setattr(arpa_reader, "_BLOCK_BYTES", 100)
    text = Sentences.from_tokens(zipf_text(0, 100))
    model = estimate(text, 4)
    write_arpa(model, tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"\\data\\") == (name == "lm.arpa")
    actual = compile_model(read_arpa(tmp_path / name)).word_log_probs(text)
    assert actual == pytest.approx(compile_model(model).word_log_probs(text), abs=1e-5)


@given(
    st.lists(st.text("a1\\-é語\r\xa0\0", min_size=1, max_size=50), min_size=1, max_size=6),
    st.lists(st.floats(-99, 99) | st.sampled_from([0, -10, -9.9999999, 1e-9, -1e-9]), min_size=1),
)
def test_any_words_and_numbers_round_trip(tmp_path_factory, words, numbers):
    model = estimate(Sentences.from_tokens([words]), 3)
    backoffs = np.resize(numbers, len(model.words))
    model.levels[0].backoffs[:] = backoffs * math.log(10)
    entries = parse_entries(model)
    assert [entries[word,][1] for word in model.words] == pytest.approx(backoffs, abs=2e-5)
    assert ("<s>", *words, "</s>")[-3:] in entries
    path = tmp_path_factory.mktemp("arpa") / "lm"
    write_arpa(model, path)
    assert_same_entries(parse_entries(read_arpa(path)), entries)


def test_pruned_model_matches_reference_backoff(tmp_path, caplog):
    (tmp_path / "lm").write_text(PRUNED)
    model = compile_model(read_arpa(tmp_path / "lm"))
    assert "has no <unk>" in caplog.text
    sentences = [list("abca"), list("bcc"), list("abb?a"), []]
    probability = slow.make_backoff_model(slow.parse_arpa_entries(PRUNED) | {("<unk>",): (-100, 0)})
    expected = slow.word_log_probs(probability, sentences, "abc")
    assert model.word_log_probs(Sentences.from_tokens(sentences)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", "not an ARPA"),
        ("a comment before the header", "qARPA", "line 1: IRSTLM's qARPA"),
        ("a comment before the header", "blmt 3 5 2 1", "not an ARPA"),
        ("\n", "\r", "line 1: lines end in CR alone"),
        ("ngram 1=5", "ngram 1=x", "line 4: expected ngram 1"),
        ("ngram 3=1", "ngram 3=99999999999999", "line 21: the header declares"),
        ("\\end\\\n", "", "expected .end., but the file ends"),
        ("-0.2\t<s> a", "-0,2\t<s> a", "line 16: expected a log10"),
        ("-0.2\t<s> a", "nan\t<s> a", "line 16: expected a log10"),
        ("-0.2\t<s> a", "-0.2\ta", "line 16: expected a log10"),
        ("-0.2\t<s> a", "-0.2\t<s> a b", "line 16: expected a log10"),
        ("-0.2\t<s> a", "0.2\t<s> a", "line 16: a log10 probability cannot be positive"),
        ("<s> a", "<s> z", "line 16: the last word"),
        ("<s> a", "a b", "line 17: this n-gram is listed twice"),
        ("a b c", "b b c", "line 20: the context"),
        ("</s>", "z", "</s> is not among"),
        ("\tb\n", "\tb\xe9\n", "line 12: not UTF-8"),
    ],
)
def test_malformed_file_raises_with_line_number(tmp_path, old, new, message):
    (tmp_path / "lm").write_text(PRUNED.replace(old, new), encoding="latin-1")
    with pytest.raises(InputError, match=message):
        read_arpa(tmp_path / "lm")


def test_a_word_with_a_space_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="'a b'"):
        write_arpa(estimate(Sentences.from_tokens([["a b"]]), 2), tmp_path / "lm")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(8))
def test_filtering_by_text_preserves_scores(tmp_path, zipf_text, seed):
    # With a closed vocabulary, <unk> is part of longer n-grams too.
    vocabulary = [f"w{word}" for word in range(8)] if seed % 2 else None
    write_arpa(estimate(Sentences.from_tokens(zipf_text(seed)), 2 + seed // 2, vocabulary), tmp_path / "m")
    text = Sentences.from_tokens([*zipf_text(seed + 100, sentences=2), [], ["new", "w1", "<s>"]])
    full_model, filtered_model = read_arpa(tmp_path / "m"), read_arpa(tmp_path / "m", only_for=text)
    assert filtered_model.ngram_counts[-1] < full_model.ngram_counts[-1]
    assert compile_model(filtered_model).word_log_probs(text) == pytest.approx(
        compile_model(full_model).word_log_probs(text)
    )


def test_irstlm_intermediate_format_is_rejected():
    with pytest.raises(InputError, match=r"line 1: IRSTLM's iARPA .* compile-lm"):
        read_arpa(GOLDEN / "intermediate.iarpa")


def test_upper_case_unk_is_the_unknown_word(tmp_path, zipf_text):
    write_arpa(estimate(Sentences.from_tokens(zipf_text(0)), 3, ["w0", "w1", "w2"]), tmp_path / "lower")
    (tmp_path / "upper").write_text((tmp_path / "lower").read_text().replace("<unk>", "<UNK>"))
    assert_same_entries(parse_entries(read_arpa(tmp_path / "upper")), parse_entries(read_arpa(tmp_path / "lower")))


@pytest.mark.parametrize(("words", "expected"), [(["das", "Haus"], "keep"), (["das", "haus", "{userName}"], "lower")])
def test_case_is_inferred_from_the_vocabulary(tmp_path, words, expected):
    write_arpa(estimate(Sentences.from_tokens([words]), 2), tmp_path / "lm.gz")
    assert infer_case([tmp_path / "lm.gz", "-"]) == expected
