import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndam_lightning.text.moses import ChunkSplitter
from ndam_lightning.text.sentences import Sentences

# Tokens that agree in their first 7, 8, 15 or 16 bytes are the ones that a fixed-size key could confuse.
tokens = st.builds(
    lambda size, end: "a" * size + end, st.sampled_from([0, 7, 8, 14, 15, 16]), st.text("ab\0é\n\xa0\t ")
)


@given(st.lists(st.lists(tokens).map(" ".join)))
def test_splitting_bytes_equals_splitting_strings(lines):
    expected = Sentences.from_tokens([*filter(None, line.replace("\t", " ").split(" "))] for line in lines * 2)
    actual = Sentences.from_lines(lines * 2)
    assert (actual.words, actual.to_token_lists()) == (expected.words, expected.to_token_lists())


@pytest.mark.parametrize("language", ["en", "de", "fr", "ar"])
def test_the_shortcut_for_simple_chunks_agrees_with_moses(language):
    splitter = ChunkSplitter(language, lower_cased=False)
    words = ["Haus", "a", "A", "Mr", "No", "bzw", "5", "2010", "5a", "été", "كتاب", "Ĳs"]
    chunks = [word + mark for word in words for mark in ",.?!:;"]
    for chunk, tokens in zip(chunks, splitter.split_all(chunks), strict=True):
        assert splitter.split_simple(chunk) in (None, tuple(tokens))
    assert splitter.split_simple("Haus.") == ("Haus", ".")
