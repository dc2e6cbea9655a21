from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ndam_lightning.alignment.links import parse_links
from ndam_lightning.alignment.symmetrization import grow_diag_final_and
from ndam_lightning.text.lines import Lines


def symmetrize_reference(forward, reverse):
    accepted = forward & reverse

    def count_linked_ends(i, j):
        return any(i == link[0] for link in accepted) + any(j == link[1] for link in accepted)

    size = None
    while size != len(accepted):
        size = len(accepted)
        for i, j in sorted(forward | reverse):
            if count_linked_ends(i, j) < 2 and accepted & set(product([i - 1, i, i + 1], [j - 1, j, j + 1])):
                accepted.add((i, j))
    for i, j in sorted(forward) + sorted(reverse):
        if not count_linked_ends(i, j):
            accepted.add((i, j))
    return " ".join(f"{i}-{j}" for i, j in sorted(accepted))


@st.composite
def generate_directions(draw):
    height, width = draw(st.integers(0, 7)), draw(st.integers(0, 7))
    return [
        draw(st.lists(st.integers(-1, options - 1), min_size=size, max_size=size))
        for size, options in [(width, height), (height, width)]
    ]


@given(st.lists(generate_directions(), min_size=1, max_size=20))
def test_symmetrization_matches_reference_implementation(encode_bitext, pairs):
    bitext = encode_bitext(["s " * len(reverse) for _, reverse in pairs], ["t " * len(forward) for forward, _ in pairs])
    directions = [np.array([position for pair in pairs for position in pair[side]], np.int16) for side in (0, 1)]
    assert grow_diag_final_and(bitext, *directions).pharaoh() == [
        symmetrize_reference(
            {(i, j) for j, i in enumerate(forward) if i >= 0}, {(i, j) for i, j in enumerate(reverse) if j >= 0}
        )
        for forward, reverse in pairs
    ]


def test_symmetrization_matches_atools(corpus, read_golden_lines):
    forward_links, reverse_links = (
        parse_links(Lines(read_golden_lines(f"moses/fast_align.{name}")), corpus) for name in ("forward", "reverse")
    )
    forward, reverse = np.full(len(corpus.target.ids), -1, np.int16), np.full(len(corpus.source.ids), -1, np.int16)
    forward[corpus.target.offsets[forward_links.pair_indices] + forward_links.target] = forward_links.source
    reverse[corpus.source.offsets[reverse_links.pair_indices] + reverse_links.source] = reverse_links.target
    assert grow_diag_final_and(corpus, forward, reverse).pharaoh() == read_golden_lines("moses/fast_align.gdfa")
