import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from paths import GOLDEN

from ndam_lightning.alignment.affiliation import affiliate
from ndam_lightning.alignment.links import parse_links, read_links
from ndam_lightning.text.lines import Lines


def compute_reference_affiliations(source_length, target_length, links):
    linked = {j: sorted(i for i, linked_j in links if linked_j == j) for _, j in links} | {
        target_length: [source_length]
    }
    for j in range(target_length):
        sources = linked[min(linked, key=lambda linked_j: (abs(linked_j - j), -linked_j))]
        yield sources[(len(sources) - 1) // 2]


@st.composite
def generate_linked_pair(draw):
    source_length, target_length = draw(st.integers(0, 6)), draw(st.integers(0, 9))
    cells = [(i, j) for i in range(source_length) for j in range(target_length)]
    return source_length, target_length, draw(st.sets(st.sampled_from(cells), max_size=7)) if cells else set()


@given(st.lists(generate_linked_pair(), max_size=12))
def test_affiliations_match_reference_implementation(encode_bitext, pairs):
    bitext = encode_bitext(
        ["s " * source_length for source_length, _, _ in pairs], ["t " * target_length for _, target_length, _ in pairs]
    )
    links = parse_links(Lines([" ".join(f"{i}-{j}" for i, j in cells) for _, _, cells in pairs]), bitext)
    actual = affiliate(bitext, links)
    assert actual.dtype == np.uint16
    assert actual.tolist() == [position for pair in pairs for position in compute_reference_affiliations(*pair)]


def test_source_windows_match_moses(corpus, read_golden_lines):
    ((_, links),) = read_links(GOLDEN / "nplm/corpus.align", corpus)
    centres = np.split(affiliate(corpus, links), corpus.target.offsets[1:-1])
    vocabulary = set(read_golden_lines("nplm/vocab.source"))
    windows = []
    for source, positions in zip(corpus.source.to_token_lists(), centres, strict=True):
        padded = ["<s>"] * 4 + [word if word in vocabulary else "<unk>" for word in source] + ["</s>"] * 5
        windows += [padded[centre : centre + 9] for centre in [*positions.tolist(), len(source)]]
    expected = [line.split()[:9] for line in read_golden_lines("nplm/corpus.ngrams")]
    assert windows == [[word if word in vocabulary else "<unk>" for word in window] for window in expected]


def test_unlinked_line_of_maximum_length_is_affiliated_with_end_token(encode_bitext):
    bitext = encode_bitext(["s " * 65_535], ["t " * 65_535])
    assert affiliate(bitext, parse_links(Lines([""]), bitext)).tolist() == [65_535] * 65_535
