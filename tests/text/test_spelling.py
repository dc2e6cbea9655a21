import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacremoses import MosesTokenizer

from ndam_lightning.text.spelling import escape_moses_token, normalize_text, unescape_moses_token


@pytest.mark.parametrize(
    ("language", "typed", "expected"),
    [
        ("fr", "e\u0301te\u0301", "été"),
        ("fr", "e\u00ad\u0301", "é"),
        ("en", "ﬁｎｅ…", "fine..."),
        ("en", "“it’s”—«so»", '"it\'s"-"so"'),
        ("de", "geht´s", "geht's"),
        ("de", "\ufeffHaus\u00adtür\u200b\x00", "Haustür"),
        ("ar", "أَحْمَد إلى آخر مسؤول رئيس", "احمد الي اخر مسوول رييس"),
        ("ar", "\u200fحـــمل٣،؟", "حمل3,?"),
        ("ar", "ﻷ", "لا"),
        ("en", "10⁶ 2³² 10⁻³ 1½ H₂O ① ㎡", "10⁶ 2³² 10⁻³ 1½ H₂O ① ㎡"),
        ("th", "น้ำ", "น้ำ"),
        ("fa", "آب", "آب"),
    ],
)
def test_known_spellings(language, typed, expected):
    assert normalize_text(typed, language) == expected


@pytest.mark.parametrize("language", ["en", "ar"])
def test_normalizing_twice_changes_nothing(language):
    # Otherwise text that this package wrote would be read back as other words.
    once = [normalize_text(chr(code), language) for code in range(0x10000)]
    assert [text for text in once if normalize_text(text, language) != text] == []


@given(st.lists(st.sampled_from([*"&|<>'\"[]a;#", "&amp;", "&#124;", "&lt;"])).map("".join))
def test_escapes_are_moses_and_can_be_undone(token):
    assert escape_moses_token(token) == MosesTokenizer.escape_xml(MosesTokenizer, token)
    assert unescape_moses_token(escape_moses_token(token)) == token
