"""Truecasing: a sentence's first word gets the case that it usually has elsewhere."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from ndam_lightning.support.arrays import Array, partition_rows
from ndam_lightning.text.sentences import BLOCK_TOKENS, Sentences, WordIndex

_SENTENCE_ENDS = frozenset(".?!:")


def learn_casing(corpora: Iterable[Sentences]) -> dict[str, str]:
    """Map each lower-cased word to its most frequent spelling in mid-sentence."""
    counts: Counter[str] = Counter()
    for corpus in corpora:
        totals = corpus.count_words()
        kinds = _classify_words(corpus)
        for span in partition_rows(corpus.offsets, BLOCK_TOKENS):
            block = corpus.take(span)
            totals -= np.bincount(block.ids[_locate_first_words(block, *kinds)], minlength=len(totals))
        counts.update({word: total for word, total in zip(corpus.words, totals.tolist(), strict=True) if total})
    return {word.lower(): word for word in sorted(counts, key=lambda word: (counts[word], word))}


def apply_casing(sentences: Sentences, casing: Mapping[str, str]) -> Sentences:
    first = find_first_words(sentences)
    index = WordIndex()
    ids = index.add(sentences.words)[sentences.ids]
    spellings = (sentences.words[word] for word in sentences.ids[first].tolist())
    ids[first] = index.add(casing.get(word.lower(), word) for word in spellings)
    return Sentences(index.words, ids, sentences.offsets)


def find_first_words(sentences: Sentences) -> Array:
    """The positions of the words that start a sentence."""
    return _locate_first_words(sentences, *_classify_words(sentences))


def _classify_words(sentences: Sentences) -> tuple[Array, Array]:
    """Two masks over `sentences.words`: the words with a letter or digit, and the sentence-final marks."""
    is_word = np.array([any(map(str.isalnum, word)) for word in sentences.words], bool)
    return is_word, np.array([word in _SENTENCE_ENDS for word in sentences.words], bool)


def _locate_first_words(sentences: Sentences, is_word: Array, is_end: Array) -> Array:
    """The positions of the words that open a line or follow a sentence's end, past any quotes and brackets."""
    boundaries = np.union1d(sentences.offsets[:-1], np.flatnonzero(is_end[sentences.ids]))
    words = np.flatnonzero(is_word[sentences.ids])
    following = np.unique(np.searchsorted(words, boundaries))
    return words[following[following < len(words)]]
