import random
import re
from xml.etree import ElementTree

import pytest
from scripted_search import ScriptedSearch

from ndam_lightning.serving.candidates import MAX_SEGMENT_LENGTH, CandidateGenerator
from ndam_lightning.serving.protection import SourceSpans, create_tokenizers
from ndam_lightning.serving.segmentation import create_segment, split_sentences

TOKENIZERS = create_tokenizers("en", "de")


@pytest.fixture
def translate(get_pretrained):
    """A function from a line and a scripted model to the best translation and the model's inputs."""

    def translate_line(line, model=lambda text: [text]):
        search = ScriptedSearch(get_pretrained("t5"), model)
        return CandidateGenerator(search).generate_candidates([line], 4)[0][0].text, search.inputs

    return translate_line


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Stop. Go on!", ["Stop. ", "Go on!"]),
        ("great. your total is 5", ["great. ", "your total is 5"]),
        ('He said "Never." Then he left.', ['He said "Never." ', "Then he left."]),
        ("<p>One.</p><p>Two.</p>", ["<p>One.</p>", "<p>Two.</p>"]),
        ("你好。再见。", ["你好。", "再见。"]),
        ("Ask Dr. Smith, e.g. Today.", ["Ask Dr. Smith, e.g. Today."]),
        ("1. Take approx. five", ["1. Take approx. five"]),
        ("", [""]),
    ],
)
def test_split_sentences(line, expected):
    assert split_sentences(line, TOKENIZERS.source) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" <p><b>Save it</b></p> ", (" <p><b>", "Save it", "</b></p> ")),
        ("<b>Save</b> it", ("", "<b>Save</b> it", "")),
        ("<b>Save</b> <b>it</b>", ("", "<b>Save</b> <b>it</b>", "")),
        ("<p>Save it<br/>", ("<p>", "Save it", "<br/>")),
    ],
)
def test_create_segment_separates_outer_tags(text, expected):
    assert create_segment(text, TOKENIZERS.source) == expected


@pytest.mark.parametrize(
    ("source", "translation", "expected"),
    [
        ("Take 1,000 or 2.5 mg", "Nimm 1,000 oder 25 mg", "Nimm 1.000 oder 2,5 mg"),
        ("Take 2.5 mg", "Nimm 2.5 mg", "Nimm 2,5 mg"),
        ("see 5.2", "siehe 5.2", "siehe 5.2"),
        ("a 10 mg tablet for type 2", "eine 10-mg-Tablette für Typ-2-Fälle", "eine 10-mg-Tablette für Typ-2-Fälle"),
        ("the /etc/passwd file", "die /etc/passwd-Datei", "die /etc/passwd-Datei"),
        ("<b>a</b> <i>b</i>", "<i>b</i> <b>a</b>", "<i>b</i> <b>a</b>"),
        ("{a} of {b}", "{b} von {a}", "{b} von {a}"),
        ("Take 10", "Nimm zehn", None),
        ("Take 10", "Nimm 10 10", None),
        ("Take 10 mg", "Nimm 10 g", None),
        ("%s of %d", "%d von %s", None),
        ("Hello", "Hallo %s", None),
        ("Hello", "Hallo https://example.org", None),
        ("Use --force", "Nimm --Force", None),
        ("<b>a</b> <i>b</i>", "<b>a <i>b</i></b>", None),
        ("<b>a</b>", "</b>a<b>", None),
    ],
)
def test_check_translation(source, translation, expected):
    assert SourceSpans(source, TOKENIZERS).check_translation(translation) == expected


@pytest.mark.parametrize(
    ("line", "expected_inputs"),
    [
        ("Click <b>Save</b>, then open {name}.", ["Click X1 Save X2, then open X3."]),
        ("Call X1 in España", ["Call X1 in Y1"]),
        ("one<br/>two", ["one X1 two"]),
        ("  <p>Stop. Go on. Stop.</p>\t", ["Stop.", "Go on."]),
        ("https://example.org", []),
        (" ", []),
        ("", []),
    ],
)
def test_copying_model_reproduces_the_line(translate, line, expected_inputs):
    output, inputs = translate(line)
    assert output == line
    assert sorted(inputs) == sorted(expected_inputs)


def test_best_valid_hypothesis_wins(translate):
    hypotheses = ["Nimm zehn X1", "Nimm 10 X1 X1", "Nimm 10 X1 X2", "Nimm 10 X1"]
    assert translate("Take 10 %s", lambda _: hypotheses)[0] == "Nimm 10 %s"


def test_dropped_number_is_masked_and_translated_again(translate):
    assert translate("Take 2,500 now", lambda text: [text.replace("2,500", "many")]) == (
        "Take 2.500 now",
        ["Take 2,500 now", "Take X1 now"],
    )


def test_long_line_is_split_and_loses_no_word(translate, get_pretrained):
    line = ", ".join(f"the cat sees the mouse {number}" for number in range(150))
    output, inputs = translate(line)
    assert output == line
    assert max(map(len, get_pretrained("t5").encode_sources(inputs))) <= MAX_SEGMENT_LENGTH


def test_unfinished_translation_is_replaced_by_those_of_its_halves(translate):
    def translate_short_text(text):
        return [text.upper() if len(text.split()) < 3 else "loop loop..."]

    assert translate("the cat sees the mouse", translate_short_text)[0] == "THE CAT SEES THE MOUSE"


def test_spans_survive_a_model_that_drops_repeats_and_shuffles_words(translate):
    generator = random.Random(0)

    def corrupt_text(text):
        words = [*text.split(), "X9", "und"]
        return [" ".join(generator.choices(words, k=generator.randint(0, len(words)))) for _ in range(2)]

    spans = ["%s", "%d", "{name}", "/etc/passwd", "--force", "417", "<br/>", "<b>", "</b>", '<a href="x">', "</a>"]
    for _ in range(60):
        items = [*spans[:7], '<a href="x">the <b>big</b> cat</a>', "sees", "the mouse.", "Today"]
        line = " ".join(generator.sample(items, generator.randint(1, len(items))))
        output, _ = translate(line, corrupt_text)
        assert [output.count(span) for span in spans] == [line.count(span) for span in spans], (line, output)
        assert re.findall("%[sd]", output) == re.findall("%[sd]", line)
        assert not re.search(r"X\d", output) or not any(span in line for span in spans[:5]), (line, output)
        ElementTree.fromstring(f"<root>{output}</root>")
