import codecs
import csv
import gzip
import io
import lzma
import re
import sys
import tracemalloc
import unicodedata
from xml.etree import ElementTree

import pytest
from format_writers import (
    WRITERS,
    format_csv,
    format_iwslt,
    format_jsonl,
    format_sgml,
    format_talks,
    format_tmx,
    format_tsv,
    format_wmt,
    read_pairs,
    save_files,
)

from ndam_lightning.errors import NdamError
from ndam_lightning.text.formats.side import Side
from ndam_lightning.text.inputs import resolve_listed_sides, resolve_side
from ndam_lightning.text.lines import MAX_LINE_BYTES, read_blocks, read_lines

PAIRS = [
    ("Größe, Gewicht; Preis", "Size, weight; price"),
    ('"Ja", sagte er', '"Yes," he said'),
    ("AT&T <3 حمل", "AT&T <3 a|b"),
    ("Nur hier", ""),
    ("Schluss", "The end"),
]
GERMAN, ENGLISH = map(list, zip(*PAIRS, strict=True))
SWAPPED = [pair[::-1] for pair in PAIRS]
TRANSLATED = [pair for pair in PAIRS if pair[1]]
FILE_VARIANTS = {
    "clean": lambda name, text: (name, text),
    "bom": lambda name, text: (name, codecs.BOM_UTF8 + text.encode()),
    "crlf": lambda name, text: (name, text.replace("\n", "\r\n")),
    "no final newline": lambda name, text: (name, text.rstrip("\n")),
    "blank lines at the end": lambda name, text: (name, text + "\n\n" * ("tags" not in name or ".en" in name)),
    "gzip": lambda name, text: (f"{name}.gz", gzip.compress(text.encode())),
    "upper-case name": lambda name, text: (f"{name}.xz".upper(), lzma.compress(text.encode())),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("format", WRITERS)
def test_encoding_variants_of_every_format_give_equal_pairs(tmp_path, format, variant):
    files = dict(FILE_VARIANTS[variant](*file) for file in WRITERS[format](PAIRS).items())
    assert read_pairs(save_files(tmp_path / "مدونة خاصة", files), block_size=2) == (
        TRANSLATED if format == "wmt" else PAIRS
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", format_csv(PAIRS, delimiter=";")),
        ("t.csv", format_csv(PAIRS, delimiter="|")),
        ("t.csv", format_csv(PAIRS, delimiter="\t")),
        ("t.csv", format_csv(PAIRS, quoting=csv.QUOTE_ALL)),
        ("t.de-en.csv", format_csv(PAIRS, None, delimiter=";")),
        ("t.de-en.csv", "sep=;\n" + format_csv(PAIRS, None, delimiter=";")),
        ("t.csv", "sep=;\n" + format_csv(PAIRS, delimiter=";")),
        ("t.csv", "My corpus, exported today\n\n" + format_csv(PAIRS)),
        ("t.csv", "My corpus,\n,\n" + format_csv([*PAIRS[:2], (), ("", " "), *PAIRS[2:]])),
        ("t.csv", format_csv(SWAPPED, (" ENGLISH ", "Deutsch"))),
        ("t.csv", format_csv(PAIRS, ("deu_Latn", "text_en"))),
        ("t.csv", format_csv(SWAPPED, ("Source (en-US)", "Target (de-DE)"))),
        ("t.csv", format_csv(SWAPPED, ("Target text", "Source text"))),
        ("t.en-de.csv", format_csv(SWAPPED, ("src", "trg"))),
        ("t.de-en.csv", format_csv(PAIRS, ("Text", "Translation"))),
        ("t.csv", format_csv([(7, "web", *pair, "") for pair in PAIRS], ("id", "source", "de", "en", ""))),
        ("t.de-en.csv", format_csv([("", *pair, "") for pair in PAIRS], None)),
        ("t.de-en.csv", "My corpus,\n,\n" + format_csv(PAIRS, None)),
        ("t.jsonl", format_jsonl(PAIRS[:2]) + "\ufeff" + format_jsonl(PAIRS[2:])),
        ("t.en-de.tsv", format_tsv(SWAPPED)),
        ("t.deu_eng.tsv", "A title\n" + format_tsv(PAIRS).replace("\t\n", "\n")),
        ("t.tsv", format_csv(PAIRS, delimiter="\t")),
        ("t.tsv", format_csv(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL)),
        ("t.tsv", format_csv([(source.replace(" ", "\n"), target) for source, target in PAIRS], delimiter="\t")),
        ("t.csv", format_csv([(source.replace(" ", "\r\n"), target) for source, target in PAIRS])),
        ("t.jsonl", format_jsonl(SWAPPED, ("EN-us", "German")).replace('""', "null").replace("\n", "\n\n")),
        ("t.jsonl", format_jsonl(PAIRS).replace(', "en": ""', "")),
        ("t.tmx", format_tmx(PAIRS).encode("utf-16")),
        ("t.tmx", format_tmx(PAIRS).replace("xml:lang", "lang").replace("\n", "")),
        ("t.tmx", format_tmx(PAIRS).replace("The end", "<bpt>&lt;b></bpt>The <hi>end</hi><ph>x<sub>y</sub>z</ph>")),
        ("t.tmx", format_tmx(PAIRS).replace("<tmx", '<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx')),
    ],
    ids=lambda value: re.sub(r"\W+", " ", str(value))[:25],
)
def test_ordinary_variants_give_the_clean_result(tmp_path, name, content):
    assert read_pairs(save_files(tmp_path, {name: content})) == PAIRS


@pytest.mark.parametrize(
    ("name", "write"), [("t.csv", format_csv), ("t.en-de.csv", format_csv), ("t.jsonl", format_jsonl)]
)
@pytest.mark.parametrize("fields", [("src_lang", "tgt_lang"), ("Source Language", "Target Language")])
def test_records_that_state_their_direction(tmp_path, name, write, fields):
    rows = [("en-GB", "de", *pair[::-1]) if row % 2 else ("German", "en", *pair) for row, pair in enumerate(PAIRS)]
    paths = save_files(tmp_path, {name: write([*rows, ("fr", "es", "Oui", "Sí")], (*fields, "source", "target"))})
    assert read_pairs(paths) == [*PAIRS, ("", "")]
    assert list(read_lines(resolve_side(paths[0], "en"))) == [*ENGLISH, ""]
    with pytest.raises(NdamError, match="nothing marked as ar"):
        read_pairs(paths, ("ar", "en"))


def test_columns_of_language_codes_are_not_taken_for_text(tmp_path):
    text = format_csv([("de", "en", *pair) for pair in PAIRS], ("from", "to", "input", "output"))
    with pytest.raises(NdamError, match="line 1: nothing says which of the 4 columns is de"):
        read_pairs(save_files(tmp_path, {"t.csv": text}))


def test_decomposed_accents_in_a_header(tmp_path):
    content = unicodedata.normalize("NFD", "Français,Anglais\noui,yes\n")
    assert read_pairs(save_files(tmp_path, {"t.csv": content}), ("en", "fr")) == [("yes", "oui")]


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Eins', "One"), ('zwei"', "two"), ("drei", 'three"')],
        [('"Ganz zitiert."', '"All quoted."'), ("Nein", "No"), ("Ja", "Yes")],
        [("Es", "It"), ("Text", "Text"), ("Deutsch", "German")],
    ],
)
def test_raw_tsv_keeps_its_quotes_and_its_short_first_rows(tmp_path, pairs):
    assert read_pairs(save_files(tmp_path, {"t.de-en.tsv": format_tsv(pairs)})) == pairs


def test_malformed_wmt_sgml_is_read(tmp_path):
    text = '<SRCSET>\n<DOC docid=a>\n<p>\n<seg id=1> S&P, a <b & c &copy; &amp;&#228; </seg>\n<seg id="2"/>\n'
    text += "<!-- <seg>no</seg> --><SEG id=3><![CDATA[&amp;]]> wrapped\nline</SEG></DOC></SRCSET>"
    (path,) = save_files(tmp_path, {"t.sgm": text})
    assert list(read_lines(path)) == ["S&P, a <b & c &copy; &ä", "", "&amp; wrapped line"]


def test_single_side_keeps_empty_rows_and_line_numbers(tmp_path):
    wide, narrow = save_files(tmp_path, {"t.csv": 'de,en\n"a\nb",c\n,\nd,e\n', "t.en.csv": 'text\n"c, d"\n\ne\n'})
    ((lines, others),) = read_blocks(resolve_side(wide, "de"), resolve_side(narrow))
    assert (lines.text, others.text, lines.format_location(2)[-13:]) == (
        ["a b", "", "d"],
        ["c, d", "", "e"],
        "t.csv, line 5",
    )


def test_columns_and_references_by_name_or_number(tmp_path, caplog):
    second = '<ref lang="en" translator="B"><seg id="2">other</seg></ref></doc>'
    sheet, dataset = save_files(
        tmp_path, {"t.txt": "Q\tA\tn\na\tb\t1\n", "t.xml": format_wmt(PAIRS).replace("</doc>", second)}
    )
    assert read_pairs([Side(sheet, column=name, format="tsv") for name in "aq"]) == [("b", "a")]
    assert read_pairs([Side(sheet, column=name, format="tsv") for name in "31"]) == [("n", "Q"), ("1", "a")]
    assert list(read_lines(Side(dataset, column="B"))) == ["", "other", "", ""]
    assert read_pairs([dataset]) == TRANSLATED
    assert caplog.text.count("several references") == 1


def test_both_sides_through_one_pipe(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(format_tmx(PAIRS).encode()))))
    assert read_pairs([Side("-", format="xml")]) == PAIRS


LONG = "x" * (MAX_LINE_BYTES + 70_000)
LAUGHS = '<!DOCTYPE tmx [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]>\n'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"t.tsv": format_tsv(PAIRS)},
            r"line 1: nothing says which of the 2 columns is de; .*NAME\.de-en\.tsv.*--columns",
        ),
        ({"t.de-en.tsv": "1\ta\tb\n"}, "which of the 3 columns"),
        ({"t.fr-en.tsv": format_tsv(PAIRS)}, "named as fr-en, not de"),
        ({"t.csv": format_csv(PAIRS, ("fr", "en"))}, "nothing marked as de, only 'fr', 'en'"),
        ({"t.csv": "de,en-US,en-GB\na,b,c\n"}, "en could be any of 'en-US', 'en-GB'"),
        ({"t.de-en.csv": "a,b;c\nd,e;f\n"}, "either ',' or ';'"),
        ({"t.csv": "de,en\na,b\nc, d,e\n"}, "line 3: 3 cells in a table of 2 columns"),
        ({"t.csv": 'de,en\na,b\n"c,d\ne,f\n'}, "line 3: unexpected end of data"),
        ({"t.de-en.tsv": "a\tb\n" * 300 + '"c\nd"\te\n'}, "line 301: a quoted cell seems to span lines"),
        ({"t.de-en.tsv": "one\ntwo\n"}, "only one column"),
        ({"t.tsv": format_csv(PAIRS).encode("utf-16")}, "line 1: not UTF-8"),
        ({"t.de": "a\n"}, "give its translation too"),
        ({"t.xml": format_iwslt(GERMAN)}, "holds one language"),
        ({"t.jsonl": format_jsonl(PAIRS)[:-5]}, "line 5: not JSON"),
        ({"t.json": '[{"de": "a", "en": "b"}]'}, "line 1: not an object"),
        ({"t.jsonl": '{"de": ["a"], "en": "b"}'}, "line 1: the value of 'de' is not text"),
        ({"t.jsonl": r'{"de": "\ud800", "en": "b"}'}, "half a character"),
        ({"t.jsonl": format_jsonl(PAIRS, "qa")}, "nothing marked as de, only 'q', 'a'"),
        ({"t.tmx": format_tmx(PAIRS, ("fr", "en"))}, "nothing marked as de, only 'fr', 'en'"),
        ({"t.tmx": format_tmx(PAIRS)[:-20]}, "line 7: .* cut short"),
        ({"t.tmx": format_tmx(PAIRS).replace("&amp;", "&")}, "line 5: bad XML"),
        ({"t.tmx.gz": gzip.compress(format_tmx(PAIRS).encode())[:-9]}, "damaged or cut short"),
        ({"t.tmx": '<?xml version="1.0" encoding="nonsense"?><tmx/>'}, "unknown encoding"),
        ({"t.xml": "<html></html>"}, "<html> starts neither"),
        ({"t.xml": format_wmt(PAIRS).replace('id="5">The', 'id="6">The')}, "segment id '6'"),
        (
            {"a.sgm": format_sgml(GERMAN), "b.sgm": format_sgml(ENGLISH).replace('"d"', '"e"')},
            "line 4, is segment 1 of e",
        ),
        ({"a.sgm": format_sgml(GERMAN), "b.sgm": format_sgml(ENGLISH)[:-12]}, "cut short"),
        (
            {"a.sgm": format_sgml(GERMAN).replace("</seg>", "", 1), "b.sgm": format_sgml(ENGLISH)},
            "line 4: <seg> and </seg>",
        ),
        ({"a.sgm": format_sgml(GERMAN[:2]).encode("latin-1"), "b.sgm": format_sgml(ENGLISH)}, "line 4: not UTF-8"),
        (
            {"train.tags.de-en.de": format_talks(GERMAN), "train.tags.de-en.en": format_talks(ENGLISH, 3)},
            "sentence 1 of talk 2",
        ),
        ({"a.csv": "de\nx\n\n", "b.csv": "Unknown header\ny\n"}, "misaligned"),
        ({"t.tmx": LAUGHS + "<tmx>&b;</tmx>"}, "line 1: it declares entities"),
        ({"a.xml": LAUGHS + format_sgml(["x"]), "b.xml": format_sgml(["y"])}, "line 1: it declares entities"),
        ({"t.tmx": "<tmx>" + "<a>" * 100_000}, "nested more than 100 deep"),
        ({"t.jsonl": '{"de": ' + "[" * 100_000}, "nested more than 100 deep"),
        ({"t.jsonl": LONG}, "line 1: longer than 1 MiB"),
        ({"t.csv": 'de,en\n"' + "x\n" * 70_000}, r"line 2: field larger than field limit \(131072\)"),
        ({"t.tmx": format_tmx([(LONG, "")])}, "line 3: a segment is longer than 1 MiB"),
        ({"t.tmx": f'<tmx a="{LONG}'}, "a tag or comment is longer than 1 MiB"),
        ({"a.sgm": format_sgml([LONG]), "b.sgm": format_sgml(["y"])}, "longer than 1 MiB"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_ambiguous_or_malformed_file_raises_a_specific_error(tmp_path, files, message):
    with pytest.raises(NdamError, match=message):
        read_pairs(save_files(tmp_path, files))


@pytest.mark.parametrize("name", ["t.ar-en.tsv", "t.jsonl", "t.tmx"])
def test_swapped_sides_are_detected_by_script(tmp_path, name):
    pairs = [("Thank you.", "شكرا")]
    contents = {
        "t.ar-en.tsv": format_tsv(pairs),
        "t.jsonl": format_jsonl(pairs, ("src", "tgt")),
        "t.tmx": format_tmx(pairs, ("ar", "en")),
    }
    with pytest.raises(NdamError, match="give as ar is in en"):
        read_pairs(save_files(tmp_path, {name: contents[name]}), ("ar", "en"))


@pytest.mark.parametrize("first", [("sentence1", "sentence2"), ("0", "1"), ("My corpus of talks", ""), PAIRS[1]])
def test_a_first_row_that_may_be_a_header_or_a_title_is_named(tmp_path, caplog, first):
    assert read_pairs(save_files(tmp_path, {"t.de-en.csv": format_csv(PAIRS, first)})) == [first, *PAIRS]
    assert ("line 1: " in caplog.text) == (first not in PAIRS)


@pytest.mark.parametrize(
    ("name", "columns"), [("t.en-de.tsv", "21"), ("t.en-de.csv", ("trg", "src")), ("t.tmx", ("de-AT", "en"))]
)
def test_columns_decide_the_languages_where_none_are_given(name, columns):
    assert [side.language for side in resolve_listed_sides([Side(name, column=column) for column in columns])] == [
        "de",
        "en",
    ]


def test_two_files_that_are_named_as_other_languages(caplog):
    for names in ("t.de", "t.en"), ("t.de-at", "t.en.sgm"), ("t.src", "t.en"):
        resolve_listed_sides(names, ("de", "en"))
    assert not caplog.text
    assert list(map(str, resolve_listed_sides(["t.eng", "t.de"], ("de", "en")))) == ["t.de", "t.eng"]
    resolve_listed_sides(["t.fr", "t.de"], ("de", "en"))
    assert "named as fr and de, but are read as de and en" in caplog.text


@pytest.mark.parametrize(
    ("first_row", "is_title"), [(("My corpus", ""), True), (("Ein Satz.", ""), False), (("", "Cancel"), False)]
)
def test_padded_title_above_a_table_without_header_is_skipped(tmp_path, caplog, first_row, is_title):
    pairs = read_pairs(save_files(tmp_path, {"t.de-en.tsv": format_tsv([first_row, *TRANSLATED])}))
    assert (pairs, "as a title" in caplog.text) == (TRANSLATED if is_title else [first_row, *TRANSLATED], is_title)


def test_reader_warning_is_logged_once_per_file(tmp_path, caplog):
    paths = save_files(tmp_path, {"t.csv": "Title\n" + format_csv(PAIRS)})
    assert read_pairs(paths) == read_pairs(paths)
    assert caplog.text.count("as a title") == 1


def test_brackets_in_sentences_are_not_nesting(tmp_path):
    pairs = [('\\"[{' * 200, "b")]
    assert read_pairs(save_files(tmp_path, {"t.jsonl": format_jsonl(pairs)})) == pairs


def test_nothing_that_a_file_refers_to_is_read(tmp_path):
    other, dtd = save_files(tmp_path, {"other.txt": "elsewhere", "other.dtd": '<!ENTITY word "elsewhere">'})
    body = format_tmx([("WORD", "b")]).partition("\n")[2].replace("WORD", "&word;")
    for doctype in f'SYSTEM "{dtd.as_uri()}"', f'[<!ENTITY word SYSTEM "{other.as_uri()}">]':
        with pytest.raises(NdamError, match="never expanded"):
            read_pairs(save_files(tmp_path, {"t.tmx": f"<!DOCTYPE tmx {doctype}>{body}"}))
    text = f'<!DOCTYPE mteval SYSTEM "{dtd.as_uri()}">' + format_sgml(["WORD"]).replace("WORD", "&word;")
    assert list(read_lines(*save_files(tmp_path, {"t.xml": text}))) == ["&word;"]


def test_a_longer_tmx_takes_no_more_memory(tmp_path):
    def measure_peak_memory(copies):
        sides = resolve_listed_sides(save_files(tmp_path, {"t.tmx": format_tmx(PAIRS * copies)}), ("de", "en"))
        tracemalloc.start()
        assert sum(len(lines.text) for lines, _ in read_blocks(*sides, block_size=100)) == len(PAIRS) * copies
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_memory(300) * 1.2 > measure_peak_memory(1500)


@pytest.mark.parametrize("stem", ["IWSLT16.TED.dev2010.de-en", "IWSLT16.TED.tst2011.fr-en"])
def test_iwslt_sets_agree_with_element_tree(shared_data, stem):
    paths = sorted((shared_data / "formats").glob(f"{stem}.*"))
    sides = ([seg.text.strip() for seg in ElementTree.parse(path).iter("seg")] for path in paths)
    assert read_pairs(paths, None) == list(zip(*sides, strict=True))


def test_published_files_agree_with_standard_parsers(shared_data):
    directory = shared_data / "formats"
    news = [directory / "newstest2009-src.fr.sgm", directory / "newstest2009-ref.en.sgm"]
    sides = (re.findall(r'<seg id="\d+"> *(.*?) *</seg>', path.read_text()) for path in news)
    assert read_pairs(news, None) == list(zip(*sides, strict=True))
    units = ElementTree.parse(directory / "tico19.en-ar.tmx").iter("tu")
    expected = [tuple(seg.text.strip() for seg in unit.iter("seg"))[::-1] for unit in units]
    assert read_pairs([directory / "tico19.en-ar.tmx"], ("ar", "en")) == expected
    assert (
        format_tsv(read_pairs([directory / "tatoeba.en-ar.tsv"], None)) == (directory / "tatoeba.en-ar.tsv").read_text()
    )
    with (directory / "ted.de-en.csv").open(newline="") as file:
        expected = [(row["trg"], row["src"]) for row in csv.DictReader(file)]
    assert read_pairs([directory / "ted.de-en.csv"], ("en", "de")) == expected
