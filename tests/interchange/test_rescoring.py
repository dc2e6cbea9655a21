import re

import numpy as np
import pytest
from paths import GOLDEN
from small_runs import assert_success, get_error_line, load_golden_model

from ndam_lightning import Model, rescore
from ndam_lightning.errors import InputError

MOSES = GOLDEN / "moses"


def parse_values(lines, label="NDAM0="):
    return [float(re.search(rf"{label} (\S+)", line)[1]) for line in lines if line.strip()]


@pytest.fixture
def rescore_lines(tmp_path):
    def write_and_rescore(model, sources, entries, **options):
        for name, lines in ("source", sources), ("nbest", entries):
            (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return list(rescore(model, tmp_path / "source", tmp_path / "nbest", **options))

    return write_and_rescore


def test_values_equal_those_of_the_moses_decoder(ndam, tmp_path):
    load_golden_model().save(tmp_path / "model")
    result = assert_success(
        ndam("rescore", tmp_path / "model", "--source", MOSES / "input.de", "--nbest", MOSES / "nbest")
    )
    lines = result.stdout.splitlines()
    np.testing.assert_allclose(parse_values(lines), parse_values(lines, "BLM0="), atol=1e-4)
    assert re.sub(r" NDAM0= \S+", "", result.stdout) == (MOSES / "nbest").read_text()
    repeated = ndam("rescore", tmp_path / "model", "--source", MOSES / "input.de", "--nbest", "-", stdin=result.stdout)
    assert "choose another --name" in get_error_line(repeated)


def test_unlinked_word_is_affiliated_within_its_phrase(rescore_lines):
    model, source, target = load_golden_model(), "der hund ist groß", "the dog is big"
    entries = [f"0 ||| {target} ||| a= 1 ||| 0 ||| {phrases}0-0 2-2 3-3" for phrases in ("0-1=0-1 2-3=2-3 ||| ", "")]
    expected = model.score_words(
        [source] * 2, [target] * 2, links=["0-0 0-1 2-2 3-3", "0-0 2-1 2-2 3-3"], normalized=False
    )
    assert parse_values(rescore_lines(model, [source], entries)) == pytest.approx(
        [scores[:-1].sum() for scores in expected], abs=1e-5
    )


def test_lists_without_links_use_the_aligner_and_keep_their_style(rescore_lines, finished_run):
    model = Model.load(finished_run)
    sources, targets = ["Unused.", "The user's load is heavy."], ["die last ist schwer .", "", "a ||| b"]
    entries = [f"1||| {target} ||| d: 0 -7.6 lm: -41.3 w: -9 ||| -14.6" for target in targets]
    lines = rescore_lines(model, sources, [*entries, ""], name="ndam", normalized=True, score_end=True)
    assert re.fullmatch(r"1\|\|\| die last ist schwer \. \|\|\| d: .* w: -9 ndam: \S+ \|\|\| -14\.6", lines[0])
    assert lines[3] == ""
    source = " ".join(model.tokenizers.source.tokenize(sources[1]))
    assert parse_values(lines, "ndam:") == pytest.approx(
        model.score([source] * 3, targets, tokenized=True, share_unk=True), abs=1e-4
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("just text", "line 2: not an n-best entry"),
        ("1 ||| the ||| a= 1 ||| 0 ||| 0-0", "line 2: sentence 1, counting from 0"),
        ("0 ||| the ||| a= 1 ||| 0 ||| 5-0", "line 2: link 5-0 is out of range"),
        ("0 ||| the ||| a= 1 ||| 0 ||| x=y", "line 2: 'x=y' is not a segmentation"),
    ],
)
def test_malformed_entry_raises_with_line_number(rescore_lines, entry, message):
    with pytest.raises(InputError, match=message):
        rescore_lines(load_golden_model(), ["der hund"], ["0 ||| the ||| a= 1 ||| 0 ||| 0-0", entry])


def test_spans_and_subword_links_are_not_scored_as_words(rescore_lines, finished_run):
    entries = [
        f"0 ||| {words} ||| a= 1 ||| 0" for words in ("die last", "die |0-0| last |1-1|", "die last ||| 0-0 2-2")
    ]
    assert len(set(parse_values(rescore_lines(Model.load(finished_run), ["the load"], entries)))) == 1


def test_only_entries_that_need_a_missing_segmentation_are_reported(rescore_lines, caplog):
    sources = (MOSES / "input.de").read_text().splitlines()
    reported_count = 0
    for entry in (MOSES / "nbest").read_text().splitlines():
        caplog.clear()
        fields = entry.split("|||")
        lines = rescore_lines(load_golden_model(), sources, ["|||".join(fields[:4] + fields[5:])])
        if "-include-segmentation-in-n-best" in caplog.text:
            reported_count += 1
        else:
            assert parse_values(lines) == pytest.approx(parse_values(lines, "BLM0="), abs=1e-4)
    assert 0 < reported_count < 10


@pytest.mark.parametrize(
    ("words", "links", "segmentation"),
    [
        ("the dog is big", "0-0 1-1", "0-3=0-3"),
        ("the dog |0-1| is big |2-3|", "0-0 2-2 3-3", "0-1=0-1 2-3=2-3"),
        ("the dog |0-1,wa=0-0 ,total=-1, LM0= -2| is big |2-3,wa=0-0 1-1 ,total=-1|", "0-0 2-2 3-3", "0-1=0-1 2-3=2-3"),
        ("the|DT dog|NN is|VB big|JJ", "0-0 1-1 2-2 3-3", "0-3=0-3"),
    ],
)
def test_moses_variants_score_as_the_segmented_entry(rescore_lines, caplog, words, links, segmentation):
    entries = [
        f"0 ||| {words} ||| a= 1 ||| 0 ||| {links}",
        f"0 ||| the dog is big ||| a= 1 ||| 0 ||| {segmentation} ||| {links}",
    ]
    actual, expected = parse_values(rescore_lines(load_golden_model(), ["der hund ist groß"], entries))
    assert actual == pytest.approx(expected)
    assert "may differ" not in caplog.text


def test_marian_variants_score_as_the_tokenized_entry(rescore_lines, finished_run):
    model = Model.load(finished_run)
    (expected,) = parse_values(rescore_lines(model, ["It is good."], ["0 ||| das ist gut . ||| a= 1 ||| 0"]))
    entries = [
        "0 ||| das ist gut . ||| WordScores= -0.1 -0.2 -0.1 -0.3 -0.1 ||| F0= -1.0 ||| -0.14",
        "0 ||| Das ist gut. ||| 0.9,0.1 1e-05,1 ||| WordScores= -0.1 ||| F0=-1.0 ||| -0.14",
        "0 ||| Das ist g@@ ut . |||  ||| F0= -1.0 F1= -2 ||| -0.14",
        "0 ||| ▁Das ▁ist ▁g ut . ||| 0-0 1-1 ||| F0= -1.0 ||| -0.14",
    ]
    lines = rescore_lines(model, ["It is good."], entries)
    assert parse_values(lines) == pytest.approx([expected] * len(entries))
    assert [re.sub(r" NDAM0= \S+", "", line) for line in lines] == entries


def test_protected_spans_score_as_in_raw_text(rescore_lines, finished_run):
    model = Model.load(finished_run)
    source = 'Open <a href="x">it</a> &amp; 2.5 mg.'
    target = 'Öffne <a href="x">es</a> &amp; 2,5 mg.'
    entries = [
        f"0 ||| {target} ||| F0= -1 ||| -1",
        "0 ||| öffne &lt;a href=&quot;x&quot;&gt; es &lt;/a&gt; &amp;amp; 2,5 mg . ||| LM0= -1 ||| -1",
    ]
    lines = rescore_lines(model, [source], entries, normalized=True, score_end=True)
    assert parse_values(lines) == pytest.approx(model.score([source] * 2, [target] * 2, share_unk=True), abs=1e-4)
