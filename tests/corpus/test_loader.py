import subprocess
import sys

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
    save_files,
)
from paths import SAMPLE

from ndam_lightning import DataSettings, load_config
from ndam_lightning.corpus.loader import read_corpus
from ndam_lightning.errors import NdamError
from ndam_lightning.support.cache import Cache
from ndam_lightning.text.lines import read_lines

GERMAN, ENGLISH = (list(read_lines(SAMPLE / f"en-de/ted/train.{language}"))[:50] for language in ("de", "en"))
PAIRS = list(zip(GERMAN, ENGLISH, strict=True))
DEV = [("Ein Satz", "A sentence"), ("Noch einer", "One more")]


def format_plain_files(split, pairs):
    sides = zip(("de", "en"), zip(*pairs, strict=True), strict=True)
    return {f"{split}.{language}": "\n".join(lines) + "\n" for language, lines in sides}


@pytest.fixture
def read_text(tmp_path):
    def read_text(**settings):
        settings = {"root": tmp_path / "root", "source": "de", "target": "en"} | settings
        return read_corpus(DataSettings.parse(settings), Cache(tmp_path / "cache"))

    return read_text


def list_token_pairs(split):
    return list(zip(*(side.to_token_lists() for side in split.bitext), strict=True))


@pytest.mark.parametrize("format", WRITERS)
def test_every_format_gives_the_tokens_of_plain_text(tmp_path, read_text, format):
    save_files(tmp_path / "root/ted", format_plain_files("train", PAIRS))
    save_files(tmp_path / "other/ted", WRITERS[format](PAIRS))
    expected, actual = read_text(), read_text(root=tmp_path / "other")
    assert list_token_pairs(actual.train["ted"]) == list_token_pairs(expected.train["ted"])
    assert list_token_pairs(actual.dev["held-out"]) == list_token_pairs(expected.dev["held-out"])


def test_iwslt_and_wmt_file_names_are_assigned_to_splits(tmp_path, read_text):
    sets = {
        f"IWSLT16.{name}.de-en.{language}.xml": format_iwslt(lines)
        for name in ("TED.dev2010", "TEDX.dev2012", "TED.tst2013", "TEDX.tst2013")
        for language, lines in zip(("de", "en"), zip(*DEV, strict=True), strict=True)
    }
    others = {"train.en": "One language only.\n", "train.tags.fr-en.en": "", "._train.tmx": "", "README": ""}
    save_files(tmp_path / "root/ted", WRITERS["tags"](PAIRS) | sets | others)
    news = {
        "deen-src.de": "hin",
        "deen-ref.en": "there",
        "deen-src.en": "back",
        "deen-ref.de": "her",
        "fren-ref.en": "",
    }
    save_files(tmp_path / "root/news", {f"newstest2014-{name}.sgm": format_sgml([text]) for name, text in news.items()})
    save_files(
        tmp_path / "root/news",
        {"news-commentary-v16.de-en.tsv": format_tsv(PAIRS), "validation.jsonl": format_jsonl(DEV)},
    )
    save_files(tmp_path / "root/notes", {"figures.csv": "a,b\n"})
    text = read_text()
    assert [list(part) for part in (text.train, text.dev, text.test)] == [
        ["news", "ted"],
        ["dev2010"],
        ["tst2013", "tst2013-tedx"],
    ]
    assert list_token_pairs(text.train["ted"]) == list_token_pairs(text.train["news"])
    text = read_text(in_domain="news")
    assert (list(text.dev), list_token_pairs(text.test["newstest2014"])) == (["validation"], [(["hin"], ["there"])])


def test_plain_text_takes_precedence_and_duplicate_versions_are_refused(tmp_path, read_text):
    save_files(
        tmp_path / "root/ted",
        format_plain_files("train", PAIRS) | {"train.tags.de-en.de": format_talks(["x"]), "dev.tmx": format_tmx(DEV)},
    )
    assert read_text(test_pairs=0).train["ted"].bitext.pair_count == 50
    save_files(tmp_path / "root/ted", {"dev.tmx.gz": b""})
    with pytest.raises(NdamError, match="two versions of one file"):
        read_text()


def test_the_cache_tells_columns_and_directions_apart(tmp_path, read_text):
    save_files(tmp_path / "root/ted", {"train.tsv": format_tsv(PAIRS), "dev.tsv": format_tsv(DEV)})
    with pytest.raises(NdamError, match=r"data\.columns"):
        read_text()
    assert [list_token_pairs(read_text(columns=order).dev["dev"])[0][0][0] for order in ([1, 2], [2, 1])] == [
        "ein",
        "a",
    ]


def test_data_files_overrides_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = format_plain_files("محاضرات 1", PAIRS) | {
        "a, b.csv": format_csv(DEV, ("x", "y")),
        "c=d.tmx": format_tmx(PAIRS),
        "m.txt": "Hi there",
    }
    save_files(tmp_path / "my data", files)
    overrides = [
        "+experiment=en_de_ndam_v1",
        "data.files.ted.train=[~/my data/محاضرات 1.en, ~/my data/محاضرات 1.de]",
        "+data.files.ted.dev.text=['~/my data/a, b.csv']",
        "data.files.ted.dev.columns=[y,x]",
        "data.files.2019=~/my data/c=d.tmx",
        "data.files.web.mono=~/my data/m.txt",
    ]
    settings = load_config(*overrides).data
    assert not settings.is_sample
    assert DataSettings.parse(settings.to_dict()) == settings
    text = read_corpus(settings, Cache(tmp_path / "cache"))
    assert list_token_pairs(text.train["ted"]) == list_token_pairs(text.train["2019"])
    assert list_token_pairs(text.dev["dev"])[0] == (["a", "sentence"], ["ein", "satz"])
    assert [sentences.to_token_lists() for sentences in text.read_monolingual_by_domain([])["web"]] == [
        [["hi", "there"]]
    ]


def test_named_files_extend_the_root(tmp_path, read_text):
    save_files(tmp_path / "root/TED", format_plain_files("train", PAIRS))
    (path,) = save_files(tmp_path, {"x.jsonl": format_jsonl(DEV)})
    text = read_text(files={"ted": {"Dev": path}, "عربي": path})
    assert (list(text.train), list(text.dev), text.leakage.held_out_dev_pairs) == (["TED", "عربي"], ["dev"], 0)


def test_named_splits_extend_the_root_and_their_order_is_checked(tmp_path, read_text):
    paths = save_files(
        tmp_path / "root/ted",
        format_plain_files("train", PAIRS) | format_plain_files("dev", DEV) | format_plain_files("test", DEV),
    )[:2]
    text = read_text(files={"ted": {"valid": paths, "newstest2014": paths}}, remove_leaks=False)
    assert (list(text.dev), list(text.test)) == (["dev", "valid"], ["newstest2014", "test"])
    with pytest.raises(NdamError, match=r"data.files.news.train lists .*train\.en first, but the source is de"):
        read_text(files={"news": paths[::-1]})


@pytest.mark.parametrize("name", ["tuning.csv", "train.xlsx", "flores_devtest.de-en.csv", "held-out.tmx"])
def test_directory_without_training_text_is_reported(tmp_path, read_text, caplog, name):
    save_files(tmp_path / "root/ted", format_plain_files("train", PAIRS))
    save_files(tmp_path / "root/news", {name: format_csv(PAIRS)})
    save_files(tmp_path / "root/web", {"mono.en.csv": "text\nHello\n"})
    assert list(read_text().train) == ["ted"]
    assert (caplog.text.count("is not trained on"), repr(name) in caplog.text) == (1, True)


def test_regions_in_a_name_are_not_languages(tmp_path, read_text):
    save_files(
        tmp_path / "root/ted",
        {"train.en-US_de-CH.tsv": format_tsv(pair[::-1] for pair in PAIRS)} | format_plain_files("dev", PAIRS),
    )
    text = read_text(remove_leaks=False, test_pairs=0)
    assert list_token_pairs(text.train["ted"]) == list_token_pairs(text.dev["dev"])


def test_words_in_a_name_are_not_languages(tmp_path, read_text):
    others = {"test.my-new.csv": format_csv(DEV, ("my", "new")), "test_fr_es.csv": format_csv(DEV, ("fr", "es"))}
    save_files(
        tmp_path / "root/ted", format_plain_files("train", PAIRS) | {"my_new_test.csv": format_csv(DEV)} | others
    )
    assert read_text().test["test"].files.source.path.name == "my_new_test.csv"


def test_the_test_set_of_2008_does_not_hide_the_later_ones(tmp_path, read_text):
    sides = {"src.de": "hin", "ref.en": "there"}
    names = ["news-test2008", "newstest2009"]
    tests = {f"{name}-{side}.sgm": format_sgml([text]) for name in names for side, text in sides.items()}
    save_files(tmp_path / "root/ted", format_plain_files("train", PAIRS) | tests)
    assert list(read_text().test) == names


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"ted": {"tset": "x"}}, "files.ted.tset: a split is train"),
        ({"ted": ["a", "b", "c"]}, "give a source and a target file"),
        ({"ted": "absent.tmx"}, r"absent\.tmx: no such file"),
        ({"ted": {"dev": "x"}}, "data.files has no training text"),
        ({"talks": "x"}, "data.files has no domain 'ted'; it has talks"),
    ],
)
def test_invalid_data_files_are_refused(read_text, files, message):
    with pytest.raises(NdamError, match=message):
        read_text(root=None, files=files)


@pytest.mark.slow
def test_reading_needs_no_torch():
    code = "import sys, ndam_lightning.corpus.loader; assert not {'torch', 'babel'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
