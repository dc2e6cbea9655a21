"""Symmetrization by grow-diag-final-and, which visits the links in the same order as fast_align's `atools`."""

import numpy as np

from ndam_lightning.alignment.links import Links
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.kernels import kernel
from ndam_lightning.text.sentences import Bitext

_FORWARD, _REVERSE = 1, 2


def grow_diag_final_and(bitext: Bitext, forward: Array, reverse: Array) -> Links:
    """Symmetrize `forward` and `reverse`: the linked position, or -1, of each target and of each source token."""
    height, width = (int(side.lengths.max(initial=0)) + 2 for side in bitext)
    source, target = np.empty((2, len(forward) + len(reverse)), np.uint16)
    offsets = np.zeros(bitext.pair_count + 1, np.int64)
    _symmetrize_links(
        forward, reverse, bitext.source.offsets, bitext.target.offsets,
        np.empty(height + width, np.int64), np.zeros((height, width), np.uint8),
        np.zeros(height, np.uint8), np.zeros(width, np.uint8), source, target, offsets,
    )  # fmt: skip
    return Links(source[: offsets[-1]], target[: offsets[-1]], offsets)


@kernel
def _symmetrize_links(
    forward: Array, reverse: Array, source_offsets: Array, target_offsets: Array,
    union: Array, accepted: Array, source_linked: Array, target_linked: Array,
    source: Array, target: Array, offsets: Array,
) -> None:  # fmt: skip
    # A link of the union is i << 18 | j << 2 | its directions. Positions count from 1, so that `accepted` has a border.
    link_count = 0
    for pair in range(len(offsets) - 1):
        source_start, target_start = source_offsets[pair], target_offsets[pair]
        size = 0
        for i in range(source_offsets[pair + 1] - source_start):
            j = reverse[source_start + i]
            if j >= 0:
                is_mutual = int(forward[target_start + j] == i)
                union[size] = (i + 1) << 18 | (j + 1) << 2 | _REVERSE | is_mutual * _FORWARD
                accepted[i + 1, j + 1] = source_linked[i + 1] = is_mutual
                target_linked[j + 1] |= is_mutual
                size += 1
        for j in range(target_offsets[pair + 1] - target_start):
            i = forward[target_start + j]
            if i >= 0 and reverse[source_start + i] != j:
                link = (i + 1) << 18 | (j + 1) << 2 | _FORWARD
                slot = size
                while slot and union[slot - 1] > link:
                    union[slot] = union[slot - 1]
                    slot -= 1
                union[slot] = link
                size += 1

        # Stage 0 grows, until a pass adds nothing. Then each direction adds its links between two unlinked words.
        stage = 0
        while stage <= _REVERSE:
            has_grown = False
            for slot in range(size):
                i, j = union[slot] >> 18, union[slot] >> 2 & 0xFFFF
                if source_linked[i] & target_linked[j]:
                    continue
                if stage:
                    is_accepted = union[slot] & stage != 0 and source_linked[i] | target_linked[j] == 0
                else:
                    neighbour_count = 0
                    for row in range(i - 1, i + 2):
                        neighbour_count += accepted[row, j - 1] + accepted[row, j] + accepted[row, j + 1]
                    is_accepted = neighbour_count != 0
                if is_accepted:
                    accepted[i, j] = source_linked[i] = target_linked[j] = 1
                    has_grown = True
            if stage or not has_grown:
                stage += 1

        for slot in range(size):
            i, j = union[slot] >> 18, union[slot] >> 2 & 0xFFFF
            source[link_count], target[link_count] = i - 1, j - 1
            link_count += accepted[i, j]
            accepted[i, j] = source_linked[i] = target_linked[j] = 0
        offsets[pair + 1] = link_count
