"""The file-level functions behind `ndam lm`.

Queries need Numba, which takes half a second to start, so only the functions that query import it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ndam_lightning.corpus.store import open_temporary_corpus
from ndam_lightning.errors import InputError
from ndam_lightning.ngram.kneser_ney import check_order, estimate
from ndam_lightning.ngram.model import NgramModel
from ndam_lightning.support.files import PathLike, expand_path
from ndam_lightning.text.inputs import resolve_side
from ndam_lightning.text.lines import STANDARD_INPUT, read_blocks
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.text.tokenizer import Case, Tokenizer
lazy from ndam_lightning.ngram.arpa_reader import read_arpa, read_arpa_words
lazy from ndam_lightning.ngram.mixture import Mixture, check_mixture, mix
lazy from ndam_lightning.ngram.query import Perplexity, compile_model

_MIN_CASED_FRACTION = 0.02


def infer_case(arpas: Sequence[PathLike]) -> Case:
    """`keep` if the vocabulary of any model is cased, or else `lower`. A pipe cannot be read twice and is skipped."""
    for path in arpas:
        if str(path) != STANDARD_INPUT and expand_path(path).is_file():
            words = list(filter(str.isalpha, read_arpa_words(path)))
            if sum(word != word.lower() for word in words) > _MIN_CASED_FRACTION * len(words):
                return "keep"
    return "lower"


def train_on_file(text: PathLike, tokenizer: Tokenizer, order: int, vocabulary: PathLike | None = None) -> NgramModel:
    """Estimate a model from a sentence per line. A `vocabulary` file lists tokens between spaces or line ends."""
    check_order(order)
    words = None
    if vocabulary is not None:
        word_tokenizer = tokenizer.for_tokenized_text()
        words = [word for (lines,) in read_blocks(vocabulary) for word in word_tokenizer.encode(lines).words]
        if not words:
            raise InputError(f"{vocabulary}: there are no words in it")
    with _read_sentences(text, tokenizer) as sentences:
        return estimate(sentences, order, words)


def compute_file_perplexity(arpa: PathLike, text: PathLike, tokenizer: Tokenizer) -> Perplexity:
    """The perplexity of the model in `arpa` on `text`. Only the n-grams that `text` needs are loaded."""
    with _read_sentences(text, tokenizer) as sentences:
        return compile_model(read_arpa(arpa, only_for=sentences)).perplexity(sentences)


def mix_files(
    arpas: Sequence[PathLike], dev: PathLike | None, tokenizer: Tokenizer, weights: Sequence[float] | None = None
) -> Mixture:
    """Interpolate ARPA models, with `weights` or with those that EM fits on the text `dev`."""
    check_mixture(len(arpas), dev is not None, weights)
    if dev is None:
        return mix(list(map(read_arpa, arpas)), weights=weights)
    with _read_sentences(dev, tokenizer) as sentences:
        return mix(list(map(read_arpa, arpas)), sentences)


@contextmanager
def _read_sentences(path: PathLike, tokenizer: Tokenizer) -> Iterator[Sentences]:
    with open_temporary_corpus([resolve_side(path)], [tokenizer]) as (sentences,):
        if not len(sentences.ids):
            raise InputError(f"{path}: there are no words in it")
        yield sentences
