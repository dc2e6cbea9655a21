import pytest

from ndam_lightning.text.formats.names import get_file_language
from ndam_lightning.text.languages import (
    are_languages_compatible,
    get_likely_script,
    get_primary_language,
    identify_language,
    standardize_language,
)
from ndam_lightning.tuning.metrics import corpus_scores


@pytest.mark.parametrize(
    ("code", "expected"),
    [("jpn", "char"), ("kor", "char"), ("tha", "char"), ("ZH_tw", "zh"), ("cmn", "zh"), ("jav", "13a"), ("kok", "13a")],
)
def test_bleu_tokenizer_follows_the_language(code, expected):
    assert f"|tok:{expected}|" in corpus_scores(["a"], [["a"]], target_language=code)["bleu_signature"]


@pytest.mark.parametrize(
    ("code", "primary", "standard"),
    [
        ("eng", "en", "en"),
        ("ger", "de", "de"),
        ("DEU", "de", "de"),
        ("German", "de", "de"),
        ("jav", "jv", "jv"),
        ("jpn", "ja", "ja"),
        ("kor", "ko", "ko"),
        ("arb_Arab", "ar", "ar-Arab"),
        ("arz", "arz", "arz"),
        ("iw", "he", "he"),
        ("zh-CN", "zh", "zh-CN"),
        ("zho_hant", "zh", "zh-Hant"),
        ("por_br", "pt", "pt-BR"),
        ("es-419", "es", "es-419"),
        ("en_US.UTF-8", "en", "en-US"),
        ("de-x-formal", "de", "de-x-formal"),
        ("xx", "xx", "xx"),
        ("l1", "l1", "l1"),
        ("", "", ""),
    ],
)
def test_parse_language(code, primary, standard):
    assert (get_primary_language(code), standardize_language(code)) == (primary, standard)


@pytest.mark.parametrize(("label", "expected"), [("fre", "fr"), ("Anglais", "en"), ("en-GB", "en"), ("notes", "")])
def test_identify_language(label, expected):
    assert identify_language(label) == expected


@pytest.mark.parametrize(("code", "expected"), [("zh", "Hans"), ("zh-TW", "Hant"), ("tha", "Thai"), ("xx", "")])
def test_get_likely_script(code, expected):
    assert get_likely_script(code) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("pt", "pt-BR", True),
        ("eng", "en-US", True),
        ("zh-CN", "zh-Hans", True),
        ("zh", "zh-TW", True),
        ("pt-PT", "pt-BR", False),
        ("zh-CN", "zh-Hant", False),
        ("sr-Latn", "sr-Cyrl", False),
        ("jav", "ja", False),
    ],
)
def test_are_languages_compatible(first, second, expected):
    assert are_languages_compatible(first, second) is are_languages_compatible(second, first) is expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("train.de", "de"),
        ("TRAIN.DEU.gz", "deu"),
        ("dev.pt-BR.xml", "pt-br"),
        ("dev.zho_Hans", "zho_hans"),
        ("train.txt", ""),
        ("train.src", ""),
        ("train.tok", ""),
        ("train.tgt", ""),
    ],
)
def test_get_file_language(name, expected):
    assert get_file_language(name) == expected
