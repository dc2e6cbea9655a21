import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndam_lightning.errors import ConfigError
from ndam_lightning.selection.cutoff import choose
from ndam_lightning.selection.keep import parse_keep
from ndam_lightning.selection.sides import REJECTED
from ndam_lightning.text.sentences import Bitext, Sentences


@pytest.mark.parametrize(("raw_value", "value"), [("1", 1), ("1.0", 1.0), (".2", 0.2), (5000, 5000), ("auto", "auto")])
def test_decimal_point_distinguishes_fraction_from_count(raw_value, value):
    assert repr(parse_keep(raw_value)) == repr(value)


@pytest.mark.parametrize("raw_value", ["0", "0.0", "-3", "1.5", "20.0", "20%", "nan", "inf", "", True, None])
def test_invalid_keep_is_rejected(raw_value):
    with pytest.raises(ConfigError, match="fraction"):
        parse_keep(raw_value)


@given(st.lists(st.lists(st.sampled_from([REJECTED, -1, 0, 0.5, 2]))), st.integers(1, 20) | st.floats(0.01, 1))
def test_highest_scores_are_kept_and_ties_go_to_earlier_pairs(pools, keep):
    rows = [(-score, pool, row) for pool, scores in enumerate(pools) for row, score in enumerate(scores)]
    count = keep if isinstance(keep, int) else max(1, round(keep * len(rows)))
    expected_rows = [row for row in sorted(rows)[:count] if row[0] != -REJECTED]
    choice = choose([np.array(scores, float) for scores in pools], keep)
    actual_rows = {(pool, row) for pool, mask in enumerate(choice.masks) for row in np.flatnonzero(mask)}
    assert actual_rows == {row[1:] for row in expected_rows}
    assert choice.cutoff == (-expected_rows[-1][0] if expected_rows else None)


def test_auto_keeps_exactly_the_in_domain_pairs():
    rng = np.random.default_rng(0)

    def generate_sentences(prefix, sentence_count):
        return Sentences.from_tokens(
            [f"{prefix}{word % 300}" for word in rng.zipf(1.3, 8)] for _ in range(sentence_count)
        )

    pools = [Bitext(side, side) for side in (generate_sentences("far", 1600), generate_sentences("near", 400))]
    choice = choose([np.zeros(1600), np.ones(400)], "auto", pools, (None, generate_sentences("near", 200)))
    assert [mask.sum() for mask in choice.masks] == [0, 400]
    assert max(choice.dev_perplexities) < 2000


def test_auto_requires_dev_text():
    with pytest.raises(ConfigError, match="dev text"):
        choose([np.zeros(3)], "auto")
