import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import SAMPLE
from sacremoses import MosesTokenizer

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.text import tokenizer
from ndam_lightning.text.lines import Lines, read_lines
from ndam_lightning.text.tokenizer import Tokenizer, encode_blocks

EDGE_CASES = [
    "Mr. Smith's dog (aged 3.5) doesn't cost $1,000... Does it?",
    "See, e.g. Article 7 of the U.S. Code.",
    "L'homme qu'il a vu, c'est-à-dire: \"personne\"!",
    "So 'tis the boys' 1990's rock 'n' roll, 5,a a,5 ,5 5, end.'",
    "a|b ||| <s> [x] & y http://example.org/a?b=c",
    "",
]


def find_moses_differences(language, lines):
    """The lines that sacremoses splits otherwise, but for full stops that it keeps before a lower-case word."""
    moses = MosesTokenizer(language)
    lines = [line for line in lines if not re.search(r"\.\s+[a-zäöüé]", line)]
    actual = Tokenizer(language, "keep", normalize=False, version=1).encode(lines).to_token_lists()
    expected = [moses.tokenize(line, escape=False) for line in lines]
    return [
        (tokens, moses_tokens) for tokens, moses_tokens in zip(actual, expected, strict=True) if tokens != moses_tokens
    ]


@pytest.mark.parametrize(("pair", "language"), [("en-de", "en"), ("en-de", "de"), ("en-fr", "fr"), ("ar-en", "ar")])
def test_version_1_splits_as_sacremoses_does(pair, language):
    assert (
        find_moses_differences(language, [*read_lines(SAMPLE / pair / "news" / f"train.{language}"), *EDGE_CASES]) == []
    )


@pytest.mark.parametrize(("pair", "language"), [("en-de", "en"), ("en-de", "de"), ("en-fr", "fr"), ("ar-en", "ar")])
def test_version_1_splits_real_news_as_sacremoses_does(shared_data, pair, language):
    lines = list(read_lines(shared_data / pair / "news" / f"dev.{language}.gz"))[:500]
    assert len(find_moses_differences(language, lines)) <= len(lines) // 100


def test_a_chunk_is_split_the_same_wherever_it_stands():
    # Moses looks at the neighbours in these two cases, and gives "'Tis" and "No.".
    assert Tokenizer("en", "keep").tokenize("'Tis No. 5") == ["'", "Tis", "No", ".", "5"]


def test_lower_cased_and_cased_corpora_are_split_alike():
    line = "Dr. Jones left. Then Mr. Lee came."
    expected = ["dr.", "jones", "left", ".", "then", "mr.", "lee", "came", "."]
    assert Tokenizer("en").encode([line, line.lower()]).to_token_lists() == [expected, expected]


def test_any_white_space_splits_raw_text_and_no_line_is_lost():
    lines = ["a\u2028b\u00a0c\rd\te", "", " \u200b ", "Ĳs"]
    assert Tokenizer("en").encode(lines).to_token_lists() == [list("abcde"), [], [], ["ijs"]]


@given(st.lists(st.text(st.sampled_from("aB. \t\r\u00a0\u2028\u200b´¨ـ|&") | st.characters(), max_size=40)))
def test_tokenized_text_keeps_its_tokens_so_that_links_stay_valid(lines):
    expected = [re.findall(r"[^ \t]+", line) for line in lines]
    assert Tokenizer.create_verbatim().encode(lines).to_token_lists() == expected
    normalized = Tokenizer("ar", tokenized=True).encode(lines)
    assert normalized.lengths.tolist() == [len(tokens) for tokens in expected]
    assert all(word and " " not in word for word in normalized.words)


def test_text_that_moses_tokenized_gives_the_same_words_as_raw_text():
    line = 'He said "it\'s < a|b > & [c]".'
    escaped = MosesTokenizer("en").tokenize(line, return_str=True)
    assert Tokenizer("en", tokenized=True).tokenize(escaped) == Tokenizer("en").tokenize(line)


def test_a_line_with_too_many_tokens_is_named():
    assert Tokenizer.create_verbatim().encode(["a " * 65_535]).lengths == [65_535]
    with pytest.raises(InputError, match="corpus, line 8: more than 65535 tokens"):
        Tokenizer.create_verbatim().encode(Lines(["a", "a " * 65_536], "corpus", 7))


def test_an_unknown_case_lists_the_choices():
    with pytest.raises(ConfigError, match="lower, truecase, keep"):
        Tokenizer("en", "upper")


@pytest.mark.slow
def test_worker_processes_keep_the_order(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(tokenizer, "_BLOCKS_BEFORE_WORKERS", 1)
    blocks = encode_blocks([Tokenizer("en", tokenized=True)], [[Lines([f"Line {n}"])] for n in range(6)])
    assert [side.to_token_lists() for (side,) in blocks] == [[["line", str(n)]] for n in range(6)]
