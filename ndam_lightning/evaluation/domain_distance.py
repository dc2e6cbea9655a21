"""The divergence between the word distributions of two texts, corrected for their sizes."""

import numpy as np

from ndam_lightning.corpus.vocabulary import Vocabulary, count_words
from ndam_lightning.support.arrays import Array
from ndam_lightning.text.sentences import Sentences

CLASS_COUNT = 1000  # rarer words form one class, because small texts cannot estimate their frequencies
MIN_SENTENCES = 100


class WordProfile:
    """The word frequencies of the sentences that `mask` selects."""

    def __init__(self, text: Sentences, mask: Array) -> None:
        self.counts = count_words([(text, mask)])
        self._classes = Vocabulary.from_counts(self.counts, CLASS_COUNT, min_count=1)
        self._halves = self._count_halves(text, mask)

    def compute_distance(self, text: Sentences, mask: Array) -> float | None:
        """Return the Jensen-Shannon divergence in bits, or None if a text has fewer than `MIN_SENTENCES` sentences.

        Sampling noise adds a bias of about c / size, which doubles between halves. Extrapolation removes it.
        """
        halves = self._count_halves(text, mask)
        if self._halves is None or halves is None:
            return None
        halves_divergence = np.mean([_compute_divergence(p, q) for p in self._halves for q in halves])
        return float(np.clip(2 * _compute_divergence(self._halves.sum(0), halves.sum(0)) - halves_divergence, 0, 1))

    def _count_halves(self, text: Sentences, mask: Array) -> Array | None:
        """Return the [2, classes] counts of two random halves of the sentences."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(mask))
        if len(rows) < MIN_SENTENCES:
            return None
        in_first_half = np.zeros(len(text), bool)
        in_first_half[rows[::2]] = True
        classes = self._classes.lookup_ids(text.words)
        halves = in_first_half, mask & ~in_first_half
        return np.stack([np.bincount(classes, text.count_words(half), len(self._classes)) for half in halves])


def _compute_divergence(p: Array, q: Array) -> float:
    p, q = p / p.sum(), q / q.sum()
    return _compute_entropy((p + q) / 2) - (_compute_entropy(p) + _compute_entropy(q)) / 2


def _compute_entropy(probabilities: Array) -> float:
    probabilities = probabilities[probabilities > 0]
    return float(-probabilities @ np.log2(probabilities))
