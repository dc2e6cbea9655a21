import pytest

from ndam_lightning.errors import InputError
from ndam_lightning.text.lines import Lines
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.tokenizer import Tokenizer

PAIR = TokenizerPair(Tokenizer("ar"), Tokenizer("en", "truecase", casing={"the": "the"}))


def test_each_side_has_its_own_settings():
    bitext = PAIR.encode(["الحمل؟"], Lines(["The Load?"]))
    assert [side.to_token_lists() for side in bitext] == [[["الحمل", "?"]], [["the", "Load", "?"]]]
    assert PAIR.for_tokenized_text().encode([""], ["The Load?"]).target.to_token_lists() == [["the", "Load?"]]
    assert PAIR.for_tokenized_text(False) == PAIR


def test_unequal_line_counts_are_refused():
    with pytest.raises(InputError, match="the source has 2, english has 1"):
        PAIR.encode(["a", "b"], Lines(["c"], "english"))


def test_save_and_load_round_trip(tmp_path):
    PAIR.save(tmp_path)
    assert TokenizerPair.load(tmp_path) == PAIR


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("}\n", ""),
        ('"format": 3', '"format": 2'),
        ('"format": 3', '"format": 4'),
        ('"version": 2', '"version": 3'),
        ('"target"', '"other"'),
        ('"lower"', '"upper"'),
        ('"ar"', "3"),
        ('"the": "the"', '"the": 1'),
        ('"unescape"', '"other"'),
    ],
)
def test_a_damaged_file_is_named(tmp_path, old, new):
    PAIR.save(tmp_path)
    path = tmp_path / "text.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"text\.json"):
        TokenizerPair.load(tmp_path)
