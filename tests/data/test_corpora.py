import gzip
import shutil

import numpy as np
import pytest
from paths import SAMPLE
from small_runs import MODEL_SETTINGS, NPLM

from ndam_lightning import DataSettings, prepare_corpora
from ndam_lightning.data.windows import WindowReader
from ndam_lightning.errors import NdamError
from ndam_lightning.experiment.metrics import compute_data_metrics


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(SAMPLE / "en-de", tmp_path / "corpora")


def prepare_test_corpora(root, **settings):
    return prepare_corpora(DataSettings(root=root, source="en", target="de", **settings), root.parent / "cache")


def read_ngrams(corpora, corpus):
    return (
        WindowReader(corpus, corpora.build_vocabularies(MODEL_SETTINGS), MODEL_SETTINGS)
        .read_windows(corpus.rows)
        .gather_ngrams(MODEL_SETTINGS)
        .tolist()
    )


def append_bytes(path, data):
    path.write_bytes(path.read_bytes() + data)


def test_files_as_people_save_them_give_the_same_ngrams(root):
    clean = prepare_test_corpora(root)
    for language in "en", "de":
        path = root / "ted" / f"train.{language}"
        text = b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n").rstrip()
        path.with_name(f"Train.{language.upper()}.gz").write_bytes(gzip.compress(text))
        path.unlink()
    (root / "notes").mkdir()
    (root / ".hidden").mkdir()
    saved = prepare_test_corpora(root, in_domain="TED")
    assert read_ngrams(saved, saved.in_domain) == read_ngrams(clean, clean.in_domain)


def test_pairs_are_skipped_as_pairs_and_counted(root):
    append_bytes(root / "news/train.en", b"\nalone\n" + b"long " * 81 + b"\nlast words\n")
    append_bytes(root / "news/train.de", b"allein\n\nlang\nletzte worte\n")
    corpora = prepare_test_corpora(root)
    metrics = compute_data_metrics(corpora.train, corpora.settings.max_length)["news"]
    assert [metrics[key] for key in ("lines", "empty", "too_long", "pairs")] == [354, 2, 1, 351]
    (news,) = (corpus for corpus in corpora.train if corpus.name == "news")
    assert [side.to_token_lists() for side in news.bitext.take(news.rows[-1:])] == [
        [["last", "words"]],
        [["letzte", "worte"]],
    ]


def test_domain_sets_and_caps_share_vocabulary_and_links(root):
    whole, part = (
        prepare_test_corpora(root),
        prepare_test_corpora(root, out_domains=["un"], max_out_pairs=20, use_in_domain=False),
    )
    assert [(corpus.name, len(corpus.rows)) for corpus in part.train] == [("un", 20)]
    assert part.build_vocabularies(MODEL_SETTINGS) == whole.build_vocabularies(MODEL_SETTINGS)
    assert read_ngrams(part, part.dev[0]) == read_ngrams(whole, whole.dev[0])
    samples = [prepare_test_corpora(root, max_out_pairs=20, seed=seed).out_domains[-1].rows for seed in (1, 2)]
    assert [np.array_equal(rows, part.train[0].rows) for rows in samples] == [True, False]


def test_held_out_text_trains_nothing_and_has_no_length_limit(root):
    before = prepare_test_corpora(root)
    for language in "en", "de":
        append_bytes(root / "ted" / f"dev.{language}", b"novel " * 100 + b"\n")
    after = prepare_test_corpora(root)
    assert after.in_domain.key == before.in_domain.key
    assert after.build_vocabularies(MODEL_SETTINGS) == before.build_vocabularies(MODEL_SETTINGS)
    assert after.dev[0].ngram_count == before.dev[0].ngram_count + 101


def test_a_split_validates_or_tests_but_never_both(root):
    for language in "en", "de":
        for split in "dev2010", "tst2010", "train-extra", "devtest":
            shutil.copy(root / "ted" / f"dev.{language}", root / "ted" / f"{split}.{language}")

    def get_split_names(**settings):
        corpora = prepare_test_corpora(root, **settings)
        return [[corpus.name for corpus in part] for part in (corpora.dev, corpora.test)]

    assert get_split_names() == [["dev", "dev2010"], ["test", "tst2010"]]
    assert get_split_names(dev=["dev2010", "tst2010"]) == [["dev2010", "tst2010"], ["test"]]
    assert get_split_names(test=["dev"]) == [["dev2010"], ["dev"]]


def test_truecasing_restores_the_usual_case_of_first_words(root):
    words = set(prepare_test_corpora(root, case="truecase").build_vocabularies(MODEL_SETTINGS).target.words)
    assert {"die", "Apotheker"} <= words
    assert "Die" not in words


@pytest.fixture
def linked(tmp_path):
    (tmp_path / "root" / "ted").mkdir(parents=True)
    for split in "train", "dev":
        for suffix in "en", "de", "align":
            shutil.copy(NPLM / f"corpus.{suffix}", tmp_path / "root" / "ted" / f"{split}.{suffix}")
    return DataSettings(
        root=tmp_path / "root", source="de", target="en", tokenized=True, remove_leaks=False, test_pairs=0
    )


def test_users_links_replace_the_aligner(linked):
    corpus = prepare_corpora(linked).in_domain
    centres = [line.split()[4] for line in (NPLM / "corpus.ngrams").read_text().splitlines() if line[-4:] != "</s>"]
    sources = np.repeat(np.arange(30), corpus.bitext.target.lengths)
    lines = [[*line, "</s>"] for line in corpus.bitext.source.to_token_lists()]
    affiliated_words = [lines[row][index] for row, index in zip(sources, corpus.affiliation, strict=True)]
    assert all(expected in (word, "<unk>") for word, expected in zip(affiliated_words, centres, strict=True))


def test_a_link_out_of_range_names_its_line(linked):
    path = linked.directory / "ted" / "train.align"
    path.write_text(path.read_text().replace("\n", " 99-0\n", 2).replace(" 99-0", "", 1))
    with pytest.raises(NdamError, match=r"train\.align, line 2: link 99-0 is out of range"):
        prepare_corpora(linked)


@pytest.mark.parametrize(
    ("corrupt", "settings", "message"),
    [
        (
            lambda root: append_bytes(root / "un/train.de", b"mehr\n"),
            {},
            r"un/train\.en has 350, .*un/train\.de has 351",
        ),
        (lambda root: append_bytes(root / "ted/dev.de", b"\xe4"), {}, r"dev\.de, line 61: not UTF-8"),
        (lambda root: (root / "un/train.de").unlink(), {}, r"un/train\.de: no such file"),
        (lambda root: [path.write_text("") for path in root.glob("un/*")], {}, r"un/train\.de are empty"),
        (lambda root: (root / "un/train.de.gz").touch(), {}, "two versions of one file"),
        (shutil.rmtree, {}, "no such (folder|directory)"),
        (str, {"out_domains": ["nws"]}, "no domain 'nws'; it has health, news, ted, un"),
        (str, {"out_domains": ["ted"]}, "which is data.in_domain"),
        (str, {"out_domains": [], "use_in_domain": False}, "nothing to train on"),
        (str, {"dev": ["train"]}, "cannot validate"),
    ],
)
def test_bad_input_is_named_and_leaves_no_half_entry(root, corrupt, settings, message):
    corrupt(root)
    with pytest.raises(NdamError, match=message):
        prepare_test_corpora(root, **settings)
    assert not list(root.parent.glob("cache/*.partial"))
