"""The source word on which each target word's window is centred, by the rule of Moses' bilingual LM."""

import numpy as np

from ndam_lightning.alignment.links import Links
from ndam_lightning.support.arrays import Array
from ndam_lightning.text.sentences import Bitext


def affiliate(bitext: Bitext, links: Links) -> Array:
    """Return the affiliated source position of each target token of `bitext`, as uint16.

    A linked token uses its middle link, or the left of two middles. An unlinked token inherits from the nearest linked
    token, right before left. `</s>` is linked to the source's `</s>`, whose position is the source length.
    """
    # Slots are the target tokens with a `</s>` after each sentence.
    starts = bitext.target.offsets + np.arange(bitext.pair_count + 1)
    ends = starts[1:] - 1
    linked_slots = starts[links.pair_indices] + links.target
    keys = np.sort(np.concatenate([linked_slots << 16 | links.source, ends << 16 | bitext.source.lengths]))
    link_counts = np.bincount(keys >> 16, minlength=starts[-1])
    anchors = np.flatnonzero(link_counts)
    link_counts = link_counts[anchors]
    middles = keys[np.cumsum(link_counts) - link_counts // 2 - 1].astype(np.uint16)

    # An anchor covers the slots up to halfway to the next anchor, but `</s>` covers none in the next sentence.
    is_word = np.ones(starts[-1], bool)
    is_word[ends] = False
    stops = anchors + 1
    stops[:-1] += (np.diff(anchors) - 1) // 2 * is_word[anchors[:-1]]
    affiliations: Array = np.repeat(middles, np.diff(stops, prepend=0))[is_word]
    return affiliations
