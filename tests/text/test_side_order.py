import pytest
from format_writers import format_csv, format_jsonl, format_tmx, format_tsv, read_pairs, save_files
from paths import SAMPLE

from ndam_lightning.errors import NdamError
from ndam_lightning.text.formats.names import parse_language_pair
from ndam_lightning.text.inputs import are_sides_swapped
from ndam_lightning.text.lines import read_lines

ENGLISH, GERMAN = (list(read_lines(SAMPLE / f"en-de/ted/train.{language}"))[:30] for language in ("en", "de"))
ENGLISH_FIRST = list(zip(ENGLISH, GERMAN, strict=True))


@pytest.mark.parametrize(
    "files",
    [
        {"train.de-en.tsv": format_tsv(ENGLISH_FIRST)},
        {"train.csv": format_csv(ENGLISH_FIRST, ("source", "target"))},
        {"train.jsonl": format_jsonl(ENGLISH_FIRST, ("de", "en"))},
        {"train.tmx": format_tmx(ENGLISH_FIRST)},
        {"train.de": "\n".join(ENGLISH), "train.en": "\n".join(GERMAN)},
        {"train.src": "\n".join(ENGLISH), "train.tgt": "\n".join(GERMAN)},
    ],
    ids=lambda files: next(iter(files)),
)
def test_swapped_sides_are_an_error_that_names_the_file(tmp_path, files):
    with pytest.raises(NdamError, match="sides are swapped") as error:
        read_pairs(save_files(tmp_path, files), ("de", "en"))
    assert all(name in str(error.value) for name in files)


def test_sample_corpora_are_detected_only_when_swapped():
    paths = sorted(SAMPLE.glob("*/*/train.en"))
    assert paths
    for path in paths:
        (language,) = set(path.parts[-3].split("-")) - {"en"}
        sides = [list(read_lines(path)), list(read_lines(path.with_suffix(f".{language}")))]
        assert (are_sides_swapped(sides, ["en", language]), are_sides_swapped(sides, [language, "en"])) == (False, True)


@pytest.mark.parametrize(
    ("sides", "languages", "expected"),
    [
        ([["ありがとうございます"], ["Thank you"]], ["en", "ja"], True),
        ([ENGLISH, ENGLISH], ["de", "en"], False),
        ([GERMAN, ENGLISH], ["en-US", "en-GB"], False),
        ([["Pumpe", "Ventil"], ["pump", "valve"]], ["en", "de"], False),
        ([GERMAN, ENGLISH], ["", ""], False),
    ],
)
def test_swap_needs_evidence(sides, languages, expected):
    assert are_sides_swapped(sides, languages) is expected


@pytest.mark.parametrize(
    "files",
    [
        {"t.en-GB_en-US.tsv": "colour\tcolor\n"},
        {"t.csv": "Spelling list,2024\nen-GB,en-US\ncolour,color\n"},
        {"t.tmx": format_tmx([("colour", "color")], ("en-GB", "en-US"))},
        {"t.jsonl": format_jsonl([("colour", "color")], ("en_GB", "en"))},
        {"t.en-GB": "colour\n", "t.en-US": "color\n"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_regional_variants_are_a_valid_pair(tmp_path, files):
    assert read_pairs(save_files(tmp_path, files), ("en-US", "en-GB")) == [("color", "colour")]


@pytest.mark.parametrize(
    ("stem", "expected"),
    [
        ("gnome.en-pt_br", ("gnome", ("en", "pt-BR"))),
        ("train.en-zh-tw", ("train", ("en", "zh-TW"))),
        ("train.zh_cn-en", ("train", ("zh-CN", "en"))),
        ("flores.eng_latn-deu_latn", ("flores", ("en-Latn", "de-Latn"))),
        ("it_en-de", ("it", ("en", "de"))),
        ("news-commentary-v14.de-en", ("news-commentary-v14", ("de", "en"))),
    ],
)
def test_parse_language_pair(stem, expected):
    assert parse_language_pair(stem) == expected


@pytest.mark.parametrize("name", ["t.zip", "t.xlsx", "t.parquet", "t.xliff", "t.sdlxliff.gz", "t.tar.gz"])
def test_unsupported_formats_are_refused(tmp_path, name):
    (path,) = save_files(tmp_path, {name: "<xliff/>"})
    for read in (lambda: read_pairs([path])), (lambda: list(read_lines(path))):
        with pytest.raises(NdamError, match="which cannot be read; "):
            read()
