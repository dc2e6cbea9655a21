import random
import re
from collections import Counter
from xml.etree import ElementTree

import pytest
from marked_text import make_marked_line

from ndam_lightning.text.masking import mask_lines
from ndam_lightning.text.numbers import localize_number
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.recasing import learn_recaser
from ndam_lightning.text.restoration import Restorer
from ndam_lightning.text.style import TargetStyle
from ndam_lightning.text.tokenizer import Tokenizer
from ndam_lightning.text.typography import learn_typography

FRENCH = ["Selon l’OMS, à New York\u00a0: « c’est fini\u00a0? »"]
GERMAN = ["Er sagt: „Wie geht's Ihnen?“", "Wir waschen die Hände – mit Seife."]


def make_restorer(target_language, corpus=(), source_language="en", **options):
    tokenizers = TokenizerPair(Tokenizer(source_language, **options), Tokenizer(target_language, **options))
    typography = learn_typography([corpus], tokenizers.target.primary_language)
    return Restorer(tokenizers, TargetStyle(learn_recaser(corpus, [], tokenizers.target), typography))


def restore_translation(restorer, line, translation, anchors=None):
    (source,) = mask_lines([line], restorer.tokenizers.source)
    return restorer.restore_text(source, translation.split(), anchors)


@pytest.mark.parametrize(
    ("number", "source", "target", "expected"),
    [
        ("2.50", "en", "de", "2,50"),
        ("1,234", "en", "fr", "1\u202f234"),
        ("1234", "en", "de", "1234"),
        ("1.234,5", "de", "en", "1,234.5"),
        ("1 234,5", "fra", "eng", "1,234.5"),
        ("1,234,567", "en", "hi", "12,34,567"),
        ("2.5", "en", "es-MX", "2.5"),
        ("2.5-3.5", "en", "es", "2,5-3,5"),
        ("٣٫٥", "ar", "en", "3.5"),
        ("0,125", "en", "de", "0,125"),
        ("1.2.3", "en", "de", "1.2.3"),
        ("192.168.100.200", "de", "en", "192.168.100.200"),
        ("12,34,567", "hi", "de", "1.234.567"),
        ("007", "en", "de", "007"),
        ("2021-03-07", "en", "de", "2021-03-07"),
        ("1.5e-3", "en", "de", "1,5e-3"),
        ("2.5", "en", "xx", "2.5"),
        ("555 012", "en", "de", "555 012"),
        ("10 000.5", "en", "de", "10 000,5"),
    ],
)
def test_number_keeps_its_value(number, source, target, expected):
    assert localize_number(number, source, target) == expected


@pytest.mark.parametrize(
    ("line", "translation", "anchors", "expected"),
    [
        ("Take 2.5 mg.", "nimm zwei mg .", [0, 1, 2, 3], "Nimm 2,5 mg."),
        ("Take 2.5 mg.", "mg nimm 2,5 .", [2, 0, 1, 3], "Nimm 2,5 mg."),
        ("Take 25 or 2.5", "nimm 25 oder 25", [0, 1, 2, 3], "Nimm 25 oder 2,5"),
        ("Take --dry-run", "nimm --драй-ран", [0, 1], "Nimm --dry-run"),
        ("With hand soap", "mit hände-seife", [0, 2], "Mit Hände-Seife"),
        ("Take ten", "nimm 10", [0, 1], "Nimm 10"),
        ("Use Python 3.15", "nimm python 3,15", [0, 1, 2], "Nimm Python 3.15"),
        ("Wash <b>hands</b> now.", "hände jetzt waschen .", [1, 2, 0, 3], "<b>Hände</b> jetzt waschen."),
        ("We <b>wash <i>hands</i></b>.", "wir hände waschen .", [0, 2, 1, 3], "Wir <b><i>Hände</i> waschen</b>."),
        ("%s has %d", "%d hat %s", [2, 1, 0], "%s hat %d"),
        ("%1$s has %2$d", "%2$d hat %1$s", [2, 1, 0], "%2$d hat %1$s"),
        ("See %s:%d and/or {X}", "siehe %s : %d und / oder %s", [0, 1, 2, 3, 4, 5, 6, 6], "Siehe %s:%d und/oder {X}"),
        ('Say: "how are you?"', 'sag : " wie geht\'s ihnen ? "', None, "Sag: „Wie geht's Ihnen?“"),
        ("Now—with soap", "jetzt - mit seife", [0, 1, 2, 3], "Jetzt – mit Seife"),
        ("WASH WITH SOAP", "mit seife waschen", None, "MIT SEIFE WASCHEN"),
        ("We met Zorp's iPad", "wir trafen zorp ipad", [0, 1, 2, 4], "Wir trafen Zorp iPad"),
    ],
)
def test_known_german_output(line, translation, anchors, expected):
    assert restore_translation(make_restorer("de", GERMAN), line, translation, anchors) == expected


def restore_copy(restorer, line):
    (source,) = mask_lines([line], restorer.tokenizers.source)
    return restorer.restore_text(source, source.words, range(len(source.words)))


@pytest.mark.parametrize(
    ("language", "line", "expected"),
    [
        ("en", "Python 3.15 and iOS 17.4 need 2.5 hours", "3.15 17.4 2,5"),
        ("en", "In 2.5 hours. Maximum 1.5 days. Germany 3.5 million", "2,5 1,5 3,5"),
        ("en", "Use TLS 1.3 with PHP 8.3 for USD 2.50", "1.3 8.3 2,50"),
        ("en", "See sections 2.5, 2.6 and 2.7 or fig. 3.1", "2.5 2.6 2.7 3.1"),
        ("en", "2.5 Installation at 10.30 am", "2.5 10.30"),
        ("en", "2.5 people", "2,5"),
        ("en", "2.5 Germans own one car.", "2,5"),
        ("zh", "版本3.15的第2.5节有1.5米", "3.15 2.5 1,5"),
        ("ja", "バージョン3.15は2.5倍", "3.15 2,5"),
        ("ko", "버전 3.15 무게 2.5", "3.15 2,5"),
        ("ar", "في الإصدار 3.15 نحو 2.5", "3.15 2,5"),
        ("es-MX", "la versión 3.15 mide 2.5", "3.15 2,5"),
    ],
)
def test_only_quantities_get_the_target_decimal_separator(language, line, expected):
    output = restore_copy(make_restorer("de", GERMAN, language), line)
    assert re.findall(r"\d+[.,]\d+", output) == expected.split()


@pytest.mark.parametrize(
    "line",
    [
        "Use .NET with .gitignore and *.txt for :name.",
        "Run `git commit` now",
        """The 5" disk is 6' long and "top 10".""",
        "We met O'Brien",
    ],
)
def test_copied_symbols_keep_their_form_and_spacing(line):
    assert restore_copy(make_restorer("en"), line) == line


@pytest.mark.parametrize(
    ("line", "translation", "expected"),
    [
        ("The WHO warns", "die wer warnt", "Die WHO warnt"),
        ("The IT fails", "die es versagt", "Die IT versagt"),
        ("The US warns", "die usa warnt", "Die USA warnt"),
        ("Ask who warns", "frag wer warnt", "Frag wer warnt"),
        ("Do NOT wash", "bitte nicht waschen", "Bitte nicht waschen"),
        ("ASK WHO WARNS", "frag wer warnt", "FRAG WER WARNT"),
    ],
)
def test_acronym_is_not_translated_as_a_function_word(line, translation, expected):
    corpus = ["Ich frag, wer die WHO, die IT, die US Army und die USA nicht warnt und in Not versagt."]
    assert restore_translation(make_restorer("de", corpus), line, translation, [0, 1, 2]) == expected


@pytest.mark.parametrize("normalize", [True, False])
def test_output_has_the_case_and_typography_of_the_corpus(normalize):
    restorer = make_restorer("fr", FRENCH, normalize=normalize)
    translation = " ".join(restorer.tokenizers.target.tokenize("l’oms à new york : « c’est fini ? »"))
    expected = "L’OMS à New York\u00a0: « C’est fini\u00a0? »"
    assert restore_translation(restorer, "The WHO in New York: “Is it over?”", translation) == expected


@pytest.mark.parametrize(
    ("language", "line"),
    [
        ("zh", "我们在 2021 年说：“你好，世界！”"),
        ("ja", "コンピューターを3台「使う」。"),
        ("th", "ไม่ได้ น้ำ 25 บาท"),
        ("ko", "한국어를 배웁니다."),
        ("ar", "ذهب إلى المدرسة، وقال إن الطريق طويل وأراد أن يعود؟"),
        ("tr", "İyi ki İzmir'de ırmak var."),
        ("en", "The boys' dog isn't (yet) worth $5, 'really', or 10%."),
    ],
)
def test_a_corpus_line_is_written_again_from_its_tokens(language, line):
    restorer = make_restorer(language, [line], source_language=language)
    assert restore_translation(restorer, line, " ".join(restorer.tokenizers.target.tokenize(line))) == line


def test_word_after_a_french_colon_is_no_placeholder():
    (source,) = mask_lines(["Attention :ne pas ouvrir .env"], Tokenizer("fr"))
    assert [token.surface for token in source.tokens if token.kind] == [".env"]


def test_neighbors_choose_between_forms():
    corpus = ["It is a new day, a new year and a new car in New York.", "We like New York."]
    recaser = learn_recaser(corpus, ["all lower case: new york"] * 9, Tokenizer("en"))
    assert [recaser.choose_form("the", "new", word) for word in ("york", "house")] == ["New", "new"]


def test_suffix_predicts_the_capital_of_an_unseen_word():
    corpus = ["Er will Leitung prüfen, Rechnung zahlen, Wohnung suchen und Ordnung halten."]
    recaser = learn_recaser(corpus, [], Tokenizer("de"))
    assert [recaser.predict_capital("x", word, "y") for word in ("heizung", "laufen")] == [True, False]


@pytest.mark.parametrize("has_links", [True, False])
def test_each_span_returns_once_from_a_translator_that_drops_repeats_and_shuffles(has_links):
    restorer, generator = make_restorer("de", GERMAN), random.Random(1)
    for _ in range(300):
        line, spans = make_marked_line(generator, ["we", "wash", "the", "hands", "with", "soap", "and", "water"])
        (source,) = mask_lines([line], restorer.tokenizers.source)
        anchors = generator.choices(range(len(source.words)), k=generator.randrange(2 * len(source.words)))
        words = [generator.choice([source.words[anchor]] * 3 + ["wort", "%u", ","]) for anchor in anchors]
        output = restorer.restore_text(source, words, anchors if has_links else None)
        assert [output.count(span) for span in spans] == [1] * len(spans), (line, output)
        assert "%u" not in output
        assert Counter(re.findall("<.*?>", output)) == Counter(re.findall("<.*?>", line))
        ElementTree.fromstring(f"<line>{output}</line>")
