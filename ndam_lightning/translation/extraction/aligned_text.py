"""Word-aligned text as flat arrays, and the word translation probabilities estimated from its links."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ndam_lightning.alignment.links import Links
from ndam_lightning.support.arrays import Array, compute_offsets
from ndam_lightning.text.sentences import Bitext, Sentences


class LinkedText(NamedTuple):
    """Pairs with at least one link each. Links index the tokens of the whole text, and are sorted by source token."""

    source: Sentences
    target: Sentences
    link_source: Array
    link_target: Array

    @classmethod
    def from_links(cls, bitext: Bitext, links: Links) -> LinkedText:
        sizes = np.diff(links.offsets)
        source, target = bitext.take(np.flatnonzero(sizes))
        rows = np.repeat(np.arange(len(source)), sizes[sizes > 0])
        return cls(source, target, source.offsets[rows] + links.source, target.offsets[rows] + links.target)

    @classmethod
    def concatenate(cls, texts: Sequence[LinkedText]) -> LinkedText:
        """Concatenate `texts`, which must have the same word ids."""
        sources, targets, source_links, target_links = zip(*texts, strict=True)
        link_source, link_target = _concatenate_links(sources, source_links), _concatenate_links(targets, target_links)
        return cls(concatenate_sentences(sources), concatenate_sentences(targets), link_source, link_target)

    def compute_link_probabilities(self) -> tuple[Array, Array]:
        """Return w(source | target) and w(target | source) of each link, as ratios of counts (Koehn et al. 2003)."""
        source, target = self.source.ids[self.link_source], self.target.ids[self.link_target]
        _, pairs, counts = np.unique(source.astype(np.int64) << 32 | target, return_inverse=True, return_counts=True)
        source_totals = _count_links(self.source, self.link_source)
        target_totals = _count_links(self.target, self.link_target)
        return counts[pairs] / target_totals[target], counts[pairs] / source_totals[source]

    def compute_lexical_weights(self) -> tuple[Array, Array]:
        """Return ln of each source and each target token's mean probability given its links, or given NULL."""
        source, target = self.compute_link_probabilities()
        source_weights = _average_log_probs(self.source, self.link_source, source)
        return source_weights, _average_log_probs(self.target, self.link_target, target)

    def prune_split_links(self) -> LinkedText:
        """Where other linked words separate a source word's target words, keep only the likeliest run of them."""
        ranks = np.cumsum(is_linked(self.target, self.link_target))[self.link_target]
        starts_word = np.diff(self.link_source, prepend=-1) > 0
        starts_run = starts_word | (np.diff(ranks, prepend=0) > 1)
        runs = np.flatnonzero(starts_run)
        strengths = np.maximum.reduceat(np.multiply(*self.compute_link_probabilities()), runs)
        kept = np.zeros(len(runs), bool)
        kept[find_group_maxima(strengths, np.flatnonzero(starts_word[runs]))] = True
        kept = kept[np.cumsum(starts_run) - 1]
        return self._replace(link_source=self.link_source[kept], link_target=self.link_target[kept])


def concatenate_sentences(texts: Sequence[Sentences]) -> Sentences:
    offsets = compute_offsets(np.concatenate([text.lengths for text in texts]))
    return Sentences(texts[0].words, np.concatenate([text.ids for text in texts]), offsets)


def _concatenate_links(texts: Sequence[Sentences], links: Sequence[Array]) -> Array:
    shifts = compute_offsets(np.array([len(text.ids) for text in texts]))
    return np.concatenate([tokens + shift for tokens, shift in zip(links, shifts, strict=False)])


def is_linked(side: Sentences, tokens: Array) -> Array:
    mask = np.zeros(len(side.ids), bool)
    mask[tokens] = True
    return mask


def find_group_starts(*keys: Array) -> Array:
    """Return the start index of each run of rows with equal `keys`."""
    is_start = np.ones(len(keys[0]), bool)
    is_start[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(is_start)


def find_group_maxima(values: Array, starts: Array) -> Array:
    """Return the index of the first maximum of `values` in each run that begins at one of `starts`."""
    maxima = np.repeat(np.maximum.reduceat(values, starts), np.diff(starts, append=len(values)))
    indices = np.flatnonzero(values == maxima)
    return indices[np.searchsorted(indices, starts)]


def _count_links(side: Sentences, tokens: Array) -> Array:
    """Return the number of links of each word. An unlinked token counts as one link to NULL."""
    return np.bincount(side.ids, np.maximum(np.bincount(tokens, minlength=len(side.ids)), 1))


def _average_log_probs(side: Sentences, tokens: Array, probabilities: Array) -> Array:
    counts = np.bincount(tokens, minlength=len(side.ids))
    means = np.bincount(tokens, probabilities, len(side.ids)) / np.maximum(counts, 1)
    unlinked = side.ids[counts == 0]
    means[counts == 0] = np.bincount(unlinked)[unlinked] / max(len(unlinked), 1)
    return np.asarray(np.log(means))
