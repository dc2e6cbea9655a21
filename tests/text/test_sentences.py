from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ndam_lightning.text.sentences import Bitext, Sentences

SENTENCES = st.lists(st.sampled_from("abcde"), max_size=5)


@given(st.lists(st.tuples(SENTENCES, st.booleans())))
def test_taking_and_counting_agree_with_lists(marked):
    sentences = Sentences.from_tokens(tokens for tokens, _ in marked)
    mask, selected = np.array([mark for _, mark in marked], bool), [tokens for tokens, mark in marked if mark]
    assert sentences.take(np.flatnonzero(mask)).to_token_lists() == selected
    assert sentences.take(slice(1, 4)).to_token_lists() == [tokens for tokens, _ in marked[1:4]]
    counts = Counter(dict(zip(sentences.words, sentences.count_words(mask).tolist(), strict=True)))
    assert counts == Counter(word for tokens in selected for word in tokens)


@given(st.lists(st.tuples(SENTENCES, SENTENCES)), st.integers(1, 12))
def test_blocks_cover_every_pair_once_and_pairs_are_skipped_as_pairs(pairs, size):
    bitext = Bitext(*(Sentences.from_tokens(pair[side] for pair in pairs) for side in (0, 1)))
    blocks = [
        zip(block.source.to_token_lists(), block.target.to_token_lists(), strict=True)
        for _, block in bitext.iterate_blocks(size)
    ]
    assert [pair for block in blocks for pair in block] == pairs
    assert bitext.compute_usable_mask(3).tolist() == [all(1 <= len(side) <= 3 for side in pair) for pair in pairs]
