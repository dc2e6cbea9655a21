"""What the command prints and writes, read back by other parsers."""

import base64
import csv
import io
import re
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from statistics import fmean
from xml.etree import ElementTree

import pytest
from fake_runs import make_translations, write_run
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from small_runs import assert_success, get_error_line, read_metrics

from ndam_lightning import build_report
from ndam_lightning.report.formats import escape_markdown
from ndam_lightning.support.tables import format_table

MARKUP = '<script>alert(1)</script> <img src=x> a|b **c** [d](e) `f` &amp; "$x$" \x1b[2J'
FORMULA = "=1+1;@SUM(A1)"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    """Each element's tag and attributes, and all the text."""

    def __init__(self, html):
        super().__init__()
        self.elements = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def find_elements(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    for seed in 1, 2:
        for lam, error_rate in (None, 0.4), (0.3, 0.39), (0.7, 0.1):
            settings = {"seed": seed} | ({"adaptation.method": "ndam_v1", "adaptation.lam": lam} if lam else {})
            splits = {name: make_translations(error_rate, seed, name, 30) for name in ("dev", "tst1", "tst2")}
            curve = [{"ngrams": 1000 * step, "seconds": step, "perplexity": 90 / step} for step in (1, 2)]
            weights = {"ted": {"mean": 0.8, "clamped": 0}, "un": {"mean": 0.4 + seed / 10, "clamped": 0.25}}
            metrics = {"learning_curve": curve, "ndam_weights": weights if lam else {}}
            write_run(directory / f"{seed}-{lam}", settings, 100 * error_rate + seed, splits, **metrics)
    return directory


@pytest.fixture(scope="module")
def markup_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("markup")
    text = make_translations(0.5, sentence_count=1)
    settings = {"data.in_domain": MARKUP, "data.out_domains": [FORMULA], "data.source": 'a" onclick="b'}
    for number, (method, output) in enumerate([("none", text.hypotheses[0]), (f"-{MARKUP}", MARKUP)]):
        splits = {"+t": replace(text, sources=[f"{MARKUP}\n# x"], hypotheses=[output])}
        curve = [{"ngrams": 1, "seconds": 1, "perplexity": 2}]
        metrics = {"learning_curve": curve, "ndam_weights": {MARKUP: {"mean": 0.5}}}
        write_run(directory / f"<b>{number}", settings | {"adaptation.method": method}, 9.0, splits, **metrics)
    (directory / "<i>").mkdir()
    (directory / "<i>" / "metrics.json").touch()
    return build_report(directory)


def test_text_table_has_scores_differences_and_significance(sweep, ndam):
    text = assert_success(ndam("report", sweep)).stdout
    assert re.search(r"3 +ndam_v1 +all +0\.7 +2 +11\.50 ± 0\.71 +12\.50 ± 0\.71 +1 +-30\.00\n", text)
    assert "0.550 (25.0% at 0)" in text
    marks = re.findall(r"ndam_v1 .* 1 +\+\d+\.\d\d(\*?) +0\.\d{3} +[01]\.\d{3}\n", text)
    assert marks == ["", "*"]


def test_csv_has_the_mean_scores_of_the_runs(sweep, ndam):
    lines = csv.DictReader(io.StringIO(assert_success(ndam("report", sweep, "--format", "csv")).stdout))
    (line,) = [line for line in lines if line["split"] == "test mean" and line["settings"] == "adaptation.lam=0.7"]
    new, old = (
        fmean(value for seed in (1, 2) for value in read_metrics(sweep / f"{seed}-{lam}")["bleu"].values())
        for lam in (0.7, None)
    )
    assert [float(line["mean"]), float(line["difference"])] == pytest.approx([new, new - old], abs=1e-4)
    assert float(line["p"]) < 0.01


def test_cased_bleu_and_the_unadapted_model_are_reported(tmp_path):
    splits = {name: make_translations(0.2, sentence_count=3) for name in ("dev", "test")}
    write_run(tmp_path / "old", splits=splits)
    assert "unadapted" not in build_report(tmp_path).text()
    for seed, bleu in (1, 20.0), (2, 22.0):
        scores = {"bleu": bleu, "cased_bleu": bleu - 1, "baseline_bleu": 18.5, "chrf": 50.0, "baseline_chrf": 51.0}
        metrics = {name: {"test": score} for name, score in scores.items()}
        write_run(tmp_path / str(seed), {"seed": seed, "adaptation.method": "ndam_v1"}, splits=splits, **metrics)
    report = build_report(tmp_path)
    for output in report.text(), report.markdown(), report.html():
        assert all(text in output for text in ("unadapted model", "18.50 ± 0.00 (+2.50)", "51.00 ± 0.00 (-1.00)"))
    records = [record for record in csv.DictReader(io.StringIO(report.csv())) if record["split"] == "test"]
    columns = "cased_bleu", "cased_bleu_sd", "chrf", "baseline_bleu", "baseline_chrf"
    assert [[record[column] for column in columns] for record in records] == [
        *[[""] * 5] * 3,
        ["20.0000", "1.4142", "50.0000", "18.5000", "51.0000"],
    ]


def test_html_page_is_self_contained(sweep, ndam, tmp_path):
    assert_success(ndam("report", sweep, "-o", tmp_path / "تقرير 1", "--examples", 1))
    assert {file.name for file in (tmp_path / "تقرير 1").iterdir()} == {"report.html", "report.md", "report.csv"}
    page = Page((tmp_path / "تقرير 1" / "report.html").read_text())
    assert [image["alt"] for image in page.find_elements("img")] == [
        *("Dev perplexity by λ", "Dev perplexity by n-grams trained on", "Dev perplexity by seconds of training"),
        *("Dev BLEU by λ", "Test BLEU by λ"),
    ]
    for image in page.find_elements("img"):
        ElementTree.fromstring(base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,")))
    assert all(link["href"].startswith("#") for link in page.find_elements("a"))
    # Each source begins with a Latin name.
    assert [(line["lang"], line["dir"]) for line in page.find_elements("dd")] == [("ar", "rtl"), *[("en", "ltr")] * 3]


def test_examples_show_gains_and_losses(tmp_path):
    text = make_translations(0, sentence_count=3)
    good = text.hypotheses
    bad = [f"wrong {line.partition(' ')[2]}" for line in text.hypotheses]
    for method, output in ("none", [good[0], bad[1], good[2]]), ("finetune", [good[0], good[1], bad[2]]):
        write_run(tmp_path / method, {"adaptation.method": method}, splits={"t": replace(text, hypotheses=output)})
    markdown = build_report(tmp_path).markdown()
    assert "2 of 3 translations differ: 1 raise BLEU and 1 lower it" in markdown
    assert re.findall(r"(\w+): t, sentence (\d)", markdown) == [("Better", "2"), ("Worse", "3")]
    assert f"finetune | **wrong** {good[2].partition(' ')[2]} |" in markdown


def test_names_and_sentences_stay_text(markup_report):
    for html in markup_report.html(), MARKDOWN.render(markup_report.markdown()):
        page = Page(html)
        assert not {"script", "b", "i", "code", "em"} & {tag for tag, _ in page.elements}
        assert all(image["src"].startswith("data:") for image in page.find_elements("img"))
        assert not any("onclick" in attributes or attributes.get("href") == "e" for _, attributes in page.elements)
        assert MARKUP.replace("\x1b", r"\x1b") + r"\n# x" in page.text
    assert "\x1b" not in markup_report.text() + markup_report.csv()


def test_many_settings_do_not_widen_the_table_beyond_120_columns(tmp_path):
    write_run(tmp_path / "plain")
    write_run(tmp_path / "best", perplexity=40.0, overrides=("+experiment=ar_en_best",))
    text = build_report(tmp_path).text()
    assert max(map(len, text.splitlines())) <= 120
    assert {"recipe=best", "output=sampled", "40.00", "-10.00"} <= set(text.split())


@pytest.mark.parametrize("separator", ",;")
def test_no_cell_is_a_formula(markup_report, separator):
    cells = [cell for line in csv.reader(io.StringIO(markup_report.csv()), delimiter=separator) for cell in line]
    assert all(re.fullmatch(r"-[\d.]+", cell) for cell in cells if cell.startswith(tuple("=+-@")))
    assert any("'=1+1" in cell for cell in cells)


@given(st.text(st.sampled_from([*"\\`*_[]()<>|&~#!:;/. aأ1", "a", "_"]), max_size=12))
def test_any_text_survives_a_markdown_cell(text):
    page = Page(MARKDOWN.render(f"| {escape_markdown(text)} |\n| --- |"))
    assert ([tag for tag, _ in page.elements], page.text.strip()) == (["table", "thead", "tr", "th"], text.strip())


def test_columns_are_aligned_by_display_width():
    assert format_table([["a", "bb"], ["日本", "1"], ["e\u0301\n", "333"]]) == [
        "a      bb",
        "日本    1",
        "e\u0301\\n   333",
    ]


def test_invalid_paths_give_one_error_line(sweep, ndam, tmp_path):
    assert "no finished run" in get_error_line(ndam("report", tmp_path))
    assert "no such directory" in get_error_line(ndam("report", sweep, tmp_path / "absent"))
    (tmp_path / "notes.txt").write_text("mine")
    assert "is a file" in get_error_line(ndam("report", sweep, "-o", tmp_path / "notes.txt"))
    assert "another type" in get_error_line(ndam("report", sweep, "-o", tmp_path / "report.pdf"))
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_report_imports_no_torch_and_tables_import_no_matplotlib(sweep):
    code = "import sys, ndam_lightning as n; report = n.build_report(sys.argv[1]); report.text(); report.markdown(); "
    code += (
        "assert 'matplotlib' not in sys.modules; import ndam_lightning.report.page; assert 'torch' not in sys.modules"
    )
    assert_success(subprocess.run([sys.executable, "-c", code, sweep], capture_output=True, text=True, check=False))


@pytest.mark.slow
def test_trained_run_is_reported(finished_run):
    report = build_report(finished_run)
    ((row,),) = [comparison.rows for comparison in report.comparisons]
    assert row.format_label() == "ndam_v2 on all"
    assert row.scores["dev"].mean == read_metrics(finished_run)["dev_perplexity"]
    assert all(part in report.html() for part in ("Mean NDAM weight", "Learning curves", "bundled sample"))
