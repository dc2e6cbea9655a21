import random
import unicodedata

import pytest
from paths import SAMPLE
from sacremoses import MosesTokenizer

from ndam_lightning.errors import ConfigError
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.spans import get_span_key
from ndam_lightning.text.splitting import get_splitter
from ndam_lightning.text.tokenizer import ArabicTokenizer, Tokenizer, require_compatible_version

SPANS = {
    "number": ["2.5", "1,234.50", "-5", "10⁶", "2³²", "10⁻³", "1½", "3/4", "1e-3", "2021-03-07", "10:30", "10 000"],
    "unit": ["mg", "mg/kg", "km/h", "°C", "m²", "µg"],
    "address": [
        "https://example.org/Help/a-b?lang=en&id=Ab3x",
        "http://example.org/a_(b)",
        "www.example.org",
        "First.Last@example.org",
        "/etc/app.d/Main.conf",
        "~/.config",
        r"C:\Users\Me\a.txt",
        "src/main.py",
        "Report.pdf",
        "--dry-run",
    ],
    "placeholder": ["%s", "%-5.2f", "%1$s", "%(name)s", "%1", "{userName}", "{0}", "{}", "{{ a.b }}", "$HOME", "&amp;"],
    "tag": ["<b>", "</b>", "<br />", "<a href=\"/x y\" title='a>b'>", '<x id="1"/>'],
}


@pytest.mark.parametrize(("kind", "span"), [(kind, span) for kind, spans in SPANS.items() for span in spans])
def test_protected_span_is_one_token(kind, span):
    tokens = Tokenizer("en").analyze(f"See ({span}), then {span}.")
    assert [token.surface for token in tokens] == ["See", "(", span, ")", ",", "then", span, "."]
    assert tokens[2].kind == tokens[6].kind == kind
    assert get_span_key(tokens[2].text)


@pytest.mark.parametrize("line", ["and/or", "50% of", "a < b > c", "<file name>", "the 20th", "well-known", "he--and"])
def test_prose_has_no_span_but_numbers(line):
    assert {token.kind for token in Tokenizer("en").analyze(line)} <= {None, "number"}


@pytest.mark.parametrize(
    ("language", "line", "expected"),
    [
        ("zh", "我们3月去学校。", "我 们 3月 去 学 校 。"),
        ("zho", "打开/etc/passwd和%s", "打 开 /etc/passwd 和 %s"),
        ("jpn", "コンピューターを使う", "コンピューター を 使 う"),
        ("th", "ไม่ได้ น้ำ", "ไม่ ได้ ␣ น้ำ"),
        ("kor", "한국어를 大韓民國은", "한국어를 大韓民國은"),
        ("tr", "İzmir'de IRMAK", "izmir'de ırmak"),
        ("de", "Wie geht’s, z.B. Ein- und Ausgang?", "wie geht's , z.b. ein- und ausgang ?"),
        ("de", "Haus\u00adtür", "haustür"),
        ("ca", "l'home col·lecciona", "l' home col·lecciona"),
        ("he", 'ג׳ון צה"ל צה״ל', 'ג׳ון צה"ל צה״ל'),
        ("fa", "می\u200cخواهم", "می\u200cخواهم"),
        ("si", "ශ්\u200dරී", "ශ්\u200dරී"),
        ("hi", "हिन्दी।", "हिन्दी ।"),
        ("ara", "قال--وهو أحمد-علي و2.5", "قال -- وهو احمد - علي و 2.5"),
        ("eng", "It isn't 5mg—no.", "it isn 't 5 mg - no ."),
        ("fra", "L’eau : 1 234,5", "l' eau : 1␣234,5"),
    ],
)
def test_known_tokens(language, line, expected):
    assert Tokenizer(language).tokenize(line) == expected.split()


def test_no_word_is_split_at_a_combining_mark():
    marks = [chr(code) for code in range(0x300, 0xE00) if unicodedata.category(chr(code))[0] == "M"]
    assert set(Tokenizer("en", normalize=False).encode([f"a{mark}b" for mark in marks]).lengths) == {1}


@pytest.mark.parametrize(
    "tokenizer", [Tokenizer("en"), Tokenizer("fr", "truecase"), Tokenizer("th"), ArabicTokenizer("ar")]
)
def test_analyze_gives_the_tokens_of_encode(tokenizer):
    pieces = [span for spans in SPANS.values() for span in spans]
    pieces += [
        *"aB1 .,'’-<>{}%/\t\u00a0\u200b我ไม่",
        "  ",
        " ",
        " ",
        "Dr",
        "123",
        "وفيه",
        "ﷺ",
        "ΑΣ",
        " 000",
        "\u2028",
    ] * 3
    generator = random.Random(1)
    lines = ["".join(generator.choices(pieces, k=generator.randrange(12))) for _ in range(500)]
    assert [[token.text for token in tokenizer.analyze(line)] for line in lines] == tokenizer.encode(
        lines
    ).to_token_lists()


@pytest.mark.parametrize("language", ["en", "de", "fr", "sv", "he", "ar"])
def test_fast_path_for_words_equals_the_token_pattern(language):
    splitter, generator = get_splitter(language, ignore_case=True), random.Random(1)
    pieces = [*'"(.,?!:;)--.', "Dr", "km", "Haus", "é", "ß", "Σ", "я", "كتاب", "www", "C", "mailto", "com"]
    for _ in range(5000):
        chunk = "".join(generator.choices(pieces, k=generator.randint(1, 5)))
        assert splitter.split_chunk(chunk) == [chunk[start:stop] for start, stop, _ in splitter.find_segments(chunk)]


@pytest.mark.parametrize("language", ["en", "fr"])
def test_plain_prose_splits_as_in_sacremoses(language):
    lines = list(read_lines(SAMPLE / "en-fr" / "news" / f"train.{language}"))
    moses = MosesTokenizer(language)
    expected = [moses.tokenize(line, escape=False) for line in lines]
    assert Tokenizer(language, "keep", normalize=False).encode(lines).to_token_lists() == expected


def test_version_1_keeps_its_tokens():
    assert Tokenizer("en", version=1).tokenize("10⁶ %s <b>") == ["106", "%", "s", "<", "b", ">"]
    assert Tokenizer("eng", version=1).tokenize("isn't") == ["isn", "'", "t"]


def test_model_of_another_version_is_refused_only_if_its_words_split_differently():
    require_compatible_version("m", Tokenizer("en", version=1), Tokenizer("en"), ["the", "dog", "'s", "%"])
    with pytest.raises(ConfigError, match=r"set data\.tokenizer_version=1"):
        require_compatible_version("m", Tokenizer("zh", version=1), Tokenizer("zh"), ["我们去学校", "你好"])
    with pytest.raises(ConfigError, match=r"set data\.tokenizer_version=2"):
        require_compatible_version("m", Tokenizer("zh"), Tokenizer("zh", version=1), ["我", "们"])
