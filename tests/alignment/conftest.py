import pytest
from paths import GOLDEN

from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.tokenizer import Tokenizer


@pytest.fixture(scope="session")
def encode_bitext():
    """Return a function that builds a `Bitext` from two lists of lines."""
    return TokenizerPair(Tokenizer.create_verbatim(), Tokenizer.create_verbatim()).encode


@pytest.fixture(scope="session")
def read_golden_lines():
    return lambda name: (GOLDEN / name).read_text(encoding="utf-8").splitlines()


@pytest.fixture(scope="session")
def corpus(encode_bitext, read_golden_lines):
    return encode_bitext(read_golden_lines("nplm/corpus.de"), read_golden_lines("nplm/corpus.en"))


@pytest.fixture(scope="session", params=["hmm", "fast_align"])
def method(request):
    return request.param


@pytest.fixture(scope="session")
def aligner(corpus, method):
    return Aligner.train([corpus], method=method)
