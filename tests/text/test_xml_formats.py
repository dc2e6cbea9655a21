"""TMX and WMT's XML as translation tools write them. The files in `cases` are model-written."""

import random
from itertools import pairwise
from pathlib import Path

import pytest
from format_writers import format_sgml, format_tmx, read_pairs, save_files
from sacrebleu.dataset.wmt_xml import WMTXMLDataset

from ndam_lightning.errors import NdamError
from ndam_lightning.text.formats.xml_encoding import transcode_xml
from ndam_lightning.text.inputs import resolve_side
from ndam_lightning.text.lines import read_lines

CASES = Path(__file__).parent / "cases"


def read_segment(directory, markup):
    return read_pairs(save_files(directory, {"t.tmx": format_tmx([("SEGMENT", "b")]).replace("SEGMENT", markup)}))[0][0]


def test_placeholders_separate_words():
    assert read_pairs([CASES / "placeholders.tmx"], ("en", "de")) == [
        ("Close the valve Drain the tank", "Ventil schließen Tank leeren"),
        ("Weight five kilos", "Gewicht fünf Kilo"),
        ("Use 5 litres", "Nimm 5 Liter"),
    ]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<bpt>&lt;b></bpt>W<ept>&lt;/b></ept>ort", "Wort"),
        ("eins<ept>&lt;/li></ept><bpt>&lt;li></bpt>zwei", "eins zwei"),
        ("Was<ph>&amp;shy;</ph>ser", "Wasser"),
        ("H<ph>&lt;sub></ph>2<ph>&lt;/sub></ph>O", "H2O"),
        ("Ende.<ph/>Anfang", "Ende. Anfang"),
        ("Ende<ph>{0}</ph>.", "Ende."),
        ("eins <ph type='lb'/>zwei", "eins zwei"),
        ("eins<ut>\\line </ut>zwei", "eins zwei"),
        ("E\x1eMail Was\x1fser eins\x0bzwei", "E-Mail Wasser eins zwei"),
        ("eins&#11;&#xE4;&#0;zwei&#x3C;", "eins ä zwei<"),
        ("&#xD83D;&#xDE00;", "\U0001f600"),
    ],
)
def test_inline_codes_and_control_characters(tmp_path, markup, expected):
    assert read_segment(tmp_path, markup) == expected


def test_control_character_does_not_reject_the_file():
    pairs = read_pairs([CASES / "control-character.tmx"], ("en", "de"))
    assert (len(pairs), pairs[1]) == (3, ("Send an e-mail.", "Sende eine E-Mail."))


def test_transcoding_is_independent_of_chunk_boundaries():
    data = "<a>ä&#x1E;&#xD83D;&#xDE00;&#55357;&#56832;&amp;語&#228;</a>".encode()
    generator = random.Random(0)
    for _ in range(200):
        offsets = [0, *sorted(generator.sample(range(1, len(data)), 6)), len(data)]
        chunks = [data[start:end] for start, end in pairwise(offsets)]
        assert b"".join(transcode_xml(None, chunks)).decode() == "<a>ä&#45;&#128512;&#128512;&amp;語&#228;</a>"


def test_shift_jis_is_read():
    assert read_pairs([CASES / "shift-jis.tmx"], ("en", "ja")) == [("A good pump.", "良いポンプ。")]


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [("gbk", "gbk", "水泵"), ("big5", "big5", "視窗"), ("windows-1252", "cp1252", "5 €"), ("utf-16", "utf-8", "Größe")],
)
def test_declared_encoding_is_used(tmp_path, declared, actual, text):
    content = format_tmx([(text, "b")]).replace("?>", f' encoding="{declared}"?>').encode(actual)
    assert read_pairs(save_files(tmp_path, {"t.tmx": content})) == [(text, "b")]


def test_undeclared_encoding_is_named(tmp_path):
    with pytest.raises(NdamError, match="line 3: not valid UTF-8"):
        read_pairs(save_files(tmp_path, {"t.tmx": format_tmx([("Größe", "b")]).encode("latin-1")}))


@pytest.mark.parametrize("language", ["zh-CN", "zh_cn", "zho_Hans"])
def test_regional_variants_stay_apart(language):
    assert list(read_lines(resolve_side(CASES / "regional-variants.tmx", language))) == ["打开门。", "", "启动软件。"]


def test_language_without_region_does_not_mix_scripts(tmp_path):
    content = format_tmx([("a", "门"), ("b", "門")], ("en", "zh-CN")).replace('zh-CN"><seg>門', 'zh-TW"><seg>門')
    with pytest.raises(NdamError, match="line 4: zh could be zh-CN or zh-TW"):
        read_pairs(save_files(tmp_path, {"t.tmx": content}), ("en", "zh"))


def test_other_region_is_not_a_substitute(tmp_path):
    with pytest.raises(NdamError, match="nothing marked as pt-BR, only 'en', 'pt-PT'"):
        read_pairs(
            save_files(tmp_path, {"t.tmx": format_tmx([("bus", "autocarro")], ("en", "pt-PT"))}), ("en", "pt-BR")
        )


def test_wmt_test_suites_are_excluded():
    assert read_pairs([CASES / "newstest2021.en-de.xml"], ("en", "de")) == [
        ("The pump is full of water.", "Die Pumpe ist voll mit Wasser.")
    ]


def test_wmt_segments_equal_sacrebleu(tmp_path):
    def format_document(name, source_ids, reference_ids, attributes=""):
        source, reference = (
            "".join(f'<seg id="{index}">{name} {language} {index}</seg>' for index in ids)
            for language, ids in (("de", source_ids), ("en", reference_ids))
        )
        reference = f'<ref lang="en" translator="A">{reference}</ref>' if reference else ""
        return f'<doc id="{name}" origlang="de" {attributes}><src lang="de">{source}</src>{reference}</doc>'

    documents = [
        format_document("a", [1], []),
        format_document("b", [10, 2, 1, 3], [1, 2, 10]),
        format_document("c", [1], [1], 'testsuite="x"'),
        format_document("d", [1], []),
    ]
    (path,) = save_files(tmp_path, {"t.xml": f"<dataset>{''.join(documents)}</dataset>"})
    fields = WMTXMLDataset._unwrap_wmt21_or_later(path)
    assert read_pairs([path]) == list(zip(fields["src"], fields["ref:A"], strict=True)) != []
    (path,) = save_files(tmp_path, {"t.xml": f"<dataset>{documents[0]}</dataset>"})
    assert list(read_lines(resolve_side(path, "de"))) == ["a de 1"]


def test_segments_after_a_long_one_are_read(tmp_path):
    lines = ["x" * 150_000, "last"]
    assert list(read_lines(*save_files(tmp_path, {"t.sgm": format_sgml(lines)}))) == lines
