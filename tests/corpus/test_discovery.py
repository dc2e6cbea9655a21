import logging

import pytest
from format_writers import format_csv, format_jsonl, format_tmx, format_tsv, save_files

from ndam_lightning import DataSettings
from ndam_lightning.corpus.discovery import CorpusDirectory
from ndam_lightning.corpus.loader import read_corpus
from ndam_lightning.corpus.store import compute_text_digest
from ndam_lightning.errors import NdamError
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.hashing import compute_file_digest
from ndam_lightning.text.lines import read_blocks, read_lines


def create_plain_files(stem, word, suffixes=("de", "en")):
    return {f"{stem}.{suffixes[0]}": f"{word}\n", f"{stem}.{suffixes[1]}": f"{word.upper()}\n"}


def create_pairs(word):
    return [(word, word.upper())]


def find_split(root, files, split="train", languages=("de", "en"), **options):
    save_files(root / "ted", files)
    directory = CorpusDirectory(root, *languages, **options)
    return directory, directory.find_split_files("ted", split)


def read_source_words(files):
    pairs = [pair for block in read_blocks(*files[:2]) for pair in zip(block[0].text, block[1].text, strict=True)]
    assert all(target == source.upper() for source, target in pairs)
    return "".join(source for source, _ in pairs)


TRAIN = create_plain_files("train", "a")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (create_plain_files("Europarl.de-en", "a"), "a"),
        (create_plain_files("news-commentary-v14.de-en", "a") | create_plain_files("Europarl.en-de", "b"), "ba"),
        (create_plain_files("corpus", "a") | create_plain_files("corpus.tok", "b"), "a"),
        (create_plain_files("train", "a", ("deu", "eng")), "a"),
        (create_plain_files("train", "a", ("de-DE.txt", "en_US.txt")), "a"),
        (create_plain_files("train.de-en", "a") | create_plain_files("train.en-de", "b"), "a"),
        (TRAIN | create_plain_files("train.tok.clean.bpe.32000", "b") | create_plain_files("train.10k", "c"), "a"),
        (create_plain_files("train.tok", "a") | create_plain_files("train.tok.bpe.32000", "b"), "a"),
        (TRAIN | create_plain_files("train.01", "b"), "ab"),
        ({"corpus.csv": format_csv(create_pairs("a"))}, "a"),
        (TRAIN | create_plain_files("train10", "c") | create_plain_files("train2", "b"), "abc"),
        (
            TRAIN
            | {
                "client-2024.tmx": format_tmx(create_pairs("c")),
                "train-00001-of-00002.jsonl": format_jsonl(create_pairs("b")),
            },
            "abc",
        ),
        ({f"train.part{index}.de-en.tsv": format_tsv(create_pairs(word)) for index, word in enumerate("ab")}, "ab"),
        ({"train.csv": format_csv(create_pairs("a")), "train.tmx": format_tmx(create_pairs("b"))}, "ab"),
        ({"train.csv": format_csv(create_pairs("a")), "train.tmx": format_tmx(create_pairs("a"))}, "a"),
        (TRAIN | {"device-manuals.tmx": format_tmx(create_pairs("b"))}, "ab"),
        ({"train.en": "Monolingual\n", "client.tmx": format_tmx(create_pairs("a"))}, "a"),
    ],
    ids=lambda value: "+".join(value)[:60] if isinstance(value, dict) else "",
)
def test_training_files_are_joined(tmp_path, files, expected):
    assert read_source_words(find_split(tmp_path, files)[1]) == expected


@pytest.mark.parametrize("split", ["validation", "test", "dev"])
def test_shards_form_one_held_out_split(tmp_path, split):
    shards = {
        f"{split}-0000{index}-of-00002.jsonl": format_jsonl(create_pairs(word)) for index, word in enumerate("bc")
    }
    directory, files = find_split(tmp_path, TRAIN | shards, split)
    assert (directory.list_dev_splits("ted") + directory.list_test_splits("ted"), read_source_words(files)) == (
        [split],
        "bc",
    )


def test_selected_split_is_not_training_text(tmp_path):
    files = TRAIN | {"client.tmx": format_tmx(create_pairs("b"))} | create_plain_files("train2", "c")
    directory, train = find_split(tmp_path, files, selected_splits={"client", "train2"})
    assert [read_source_words(split) for split in (train, directory.find_split_files("ted", "client"))] == ["a", "b"]


def test_every_unread_file_is_named_and_the_cache_key_is_unchanged(tmp_path, caplog):
    unread_files = create_plain_files("train-cased", "b")
    unread_files |= {
        "train.tmx": format_tmx(create_pairs("d")),
        "french.tmx": format_tmx(create_pairs("e"), ("fr", "en")),
    }
    unread_files |= dict.fromkeys(["train3.de", "train.fr", "terms.xlsx", "README", "train.align", "mono.de"], "x")
    save_files(tmp_path / "ted/archive", {})
    save_files(tmp_path, {"loose.tmx": ""})
    save_files(tmp_path / "ted", create_plain_files("newstest2014", "c"))
    directory, files = find_split(tmp_path, TRAIN | unread_files | {"mono.en": "x", "mono2.en": "y"})
    with caplog.at_level(logging.INFO, "ndam_lightning"):
        directory.report_file_usage([files], uses_links=False)
    assert [name for name in [*unread_files, "archive", "loose.tmx"] if name not in caplog.text] == []
    assert [name for name in [*TRAIN, "mono.en", "mono2.en"] if repr(name) in caplog.text] == []
    assert "save it as CSV" in caplog.text
    assert "does not need: ted (README, newstest2014)." in caplog.text
    assert compute_text_digest(files.source) == compute_file_digest(tmp_path / "ted/train.de")


def test_directory_of_unsupported_files_is_explained(tmp_path):
    with pytest.raises(NdamError, match=r"no training text.*ted holds 'train.parquet' \(a columnar"):
        find_split(tmp_path, {"train.parquet": ""})


def test_regional_variants_are_selected_by_code(tmp_path):
    files = {"train.en": "a\n", "train.zh_CN": "A\n", "train.zh_TW": "B\n"}
    assert read_source_words(find_split(tmp_path, files, languages=("eng", "zh-CN"))[1]) == "a"
    with pytest.raises(NdamError, match=r"zh_CN and .*zh_TW are two versions"):
        find_split(tmp_path, files, languages=("en", "zh"))


def test_joined_links_stay_aligned_and_errors_name_the_part(tmp_path):
    files = TRAIN | create_plain_files("train2", "b") | {"train.align": "0-0\n\n\n", "train2.align": "1-1\n"}
    split = find_split(tmp_path, files)[1]
    assert list(read_lines(split.links)) == ["0-0", "1-1"]
    last_block = list(read_blocks(split.source, split.target))[-1][0]
    assert (last_block.first_line_number, last_block.format_location(0)) == (2, f"{tmp_path}/ted/train2.de, line 1")


def test_joined_split_has_the_tokens_of_one_file(tmp_path):
    pairs = [(f"quelle {index} x", f"target {index} y") for index in range(60)]
    save_files(
        tmp_path / "joined/ted",
        {"train.en-US_en-GB.tsv": format_tsv(pairs[:25]), "z.tmx": format_tmx(pairs[25:], ("en-US", "en-GB"))},
    )
    save_files(tmp_path / "single/ted", {"train.csv": format_csv(pairs, ("en-US", "en-GB"))})
    joined, single = (
        read_corpus(
            DataSettings.parse({"root": tmp_path / name, "source": "en-US", "target": "en-GB"}),
            Cache(tmp_path / "cache"),
        )
        for name in ("joined", "single")
    )
    assert (
        joined.train["ted"].bitext.target.to_token_lists() == single.train["ted"].bitext.target.to_token_lists() != []
    )
