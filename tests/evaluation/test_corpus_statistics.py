import json
import math
import subprocess
import sys

import numpy as np
import pytest
from paths import SAMPLE
from small_runs import assert_success, get_error_line

from ndam_lightning import NdamError, inspect_corpus
from ndam_lightning.evaluation.domain_distance import WordProfile
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.sentences import Sentences


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


@pytest.fixture
def corpus(tmp_path):
    files = {
        "talks/train.de": "a b\nb c\n\nlong long long long\n",
        "talks/train.en": "x y\ny\nlost\nlost\n",
        "talks/dev.de": "a d e long\n\n",
        "talks/dev.en": "x z\nw\n",
        "talks/test.de": "b c\n",
        "talks/test.en": "w\n",
        "أخبار/train.de": "a d d\nb\n",
        "أخبار/train.en": "X z\nz z\n",
        "void/train.de": "\n",
        "void/train.en": "w\n",
    }
    return write_files(tmp_path / "my corpus", files)


def test_statistics_match_known_counts(corpus):
    statistics = inspect_corpus(corpus, max_length=3)
    assert (statistics["languages"], statistics["in_domain"]) == (["de", "en"], "talks")
    assert {name: list(row.values()) for name, row in statistics["domains"].items()} == {
        "talks": [2, 1, 1, [4, 3], [0, 0], 0, {"dev": 0, "test": 1}, 0],
        "أخبار": [2, 0, 0, [4, 4], [2 / 4, 3 / 4], None, {"dev": 1, "test": 0}, 0],
        "void": [0, 1, 0, [0, 0], [None, None], None, {"dev": 1, "test": 1}, 0],
    }
    assert statistics["splits"]["dev"] == {
        "role": "dev",
        "pairs": 1,
        "empty": 1,
        "too_long": 0,
        "tokens": [4, 2],
        "unknown_rate": [3 / 4, 1 / 2],
        "unknown_rate_all_domains": [2 / 4, 0],
    }


def test_command_prints_same_statistics(ndam, corpus):
    command = "inspect", corpus, "--max-length", 3
    assert json.loads(assert_success(ndam(*command, "--json")).stdout) == inspect_corpus(corpus, max_length=3)
    lines = [" ".join(line.split()) for line in assert_success(ndam(*command)).stdout.splitlines()]
    assert lines[1] == "talks 2 1 1 4 3 0.0% 0.0% 0.000 1 0"
    assert "void 0 1 0 0 0 - - - 2 0" in lines
    assert "dev dev 1 1 4 2 75.0% 50.0% 50.0% 0.0% 2" in lines
    assert "max_length" in get_error_line(ndam("inspect", corpus, "--max-length", 0))


def test_directory_name_sets_direction_and_ambiguity_is_rejected(ndam, corpus):
    write_files(corpus, {"talks/train.fr": "un\n"})
    assert "de, en, fr; give --languages" in get_error_line(ndam("inspect", corpus))
    assert_success(ndam("inspect", corpus, "--languages", "en", "de"))
    corpus = corpus.rename(corpus.with_name("en-de"))
    assert inspect_corpus(corpus)["languages"] == ["en", "de"]
    write_files(corpus, {"أخبار/dev.de": "a\n", "أخبار/dev.en": "x\n"})
    assert "--in-domain" in get_error_line(ndam("inspect", corpus))
    assert inspect_corpus(corpus, in_domain="أخبار")["in_domain"] == "أخبار"
    with pytest.raises(NdamError, match="no such directory"):
        inspect_corpus(corpus / "absent")
    with pytest.raises(NdamError, match="expected <domain>/train"):
        inspect_corpus(corpus / "talks")


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("eng-deu", ["eng", "deu"]),
        ("en-de", ["eng", "deu"]),
        ("en-US-en-GB", ["en-us", "en-gb"]),
        ("x", ["deu", "eng"]),
    ],
)
def test_any_form_of_language_code_is_inferred(tmp_path, name, codes):
    files = {f"ted/{split}.{code}": f"{split}\n" for split in ("train", "dev") for code in codes}
    assert inspect_corpus(write_files(tmp_path / name, files))["languages"] == codes


def test_bilingual_files_take_languages_from_directory_name(tmp_path):
    root = write_files(tmp_path / "de-en", {"ted/train.csv": "en,de\nx y,a\n", "ted/dev.csv": "en,de\nx,a\n"})
    assert inspect_corpus(root)["domains"]["ted"]["tokens"] == [1, 2]
    with pytest.raises(NdamError, match="state no language"):
        inspect_corpus(root.rename(tmp_path / "data"))


def test_table_languages_are_inferred_and_columns_are_selected(ndam, tmp_path):
    (tmp_path / "ted").mkdir()
    (tmp_path / "ted/train.de-en.tsv").write_text("".join(f"{row}\tein {row}\tone\n" for row in range(20)))
    statistics = json.loads(assert_success(ndam("inspect", tmp_path, "--columns", 2, 3, "--json")).stdout)
    assert (statistics["languages"], statistics["domains"]["ted"]["tokens"]) == (["de", "en"], [32, 16])


def test_held_out_splits_are_reported_without_dev_files(tmp_path):
    lines = "".join(f"word {number}\n" for number in range(50))
    statistics = inspect_corpus(write_files(tmp_path / "data", {"only/train.de": lines, "only/train.en": lines}))
    assert statistics["domains"]["only"]["pairs"] == 40
    assert [split["pairs"] for split in statistics["splits"].values()] == [5, 5]


@pytest.mark.slow
def test_torch_is_not_imported():
    code = "import sys; from ndam_lightning.cli.main import main; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "inspect", SAMPLE / "en-de", "--tokenized"]
    assert_success(subprocess.run(command, capture_output=True, text=True))


def compute_distance(in_domain, comparison):
    return WordProfile(in_domain, np.ones(len(in_domain), bool)).compute_distance(
        comparison, np.ones(len(comparison), bool)
    )


def sample_sentences(probabilities, sentence_count, seed):
    ids = np.random.default_rng(seed).choice(len(probabilities), 20 * sentence_count, p=probabilities).astype(np.int32)
    return Sentences(list(map(str, range(len(probabilities)))), ids, np.arange(sentence_count + 1) * 20)


@pytest.mark.parametrize("sentence_count", [200, 2000, 20_000])
@pytest.mark.parametrize("reversed_fraction", [0, 0.3, 0.9])
def test_distance_matches_known_divergence_at_any_size(sentence_count, reversed_fraction):
    zipf = 1 / np.arange(1, 901)
    zipf /= zipf.sum()
    comparison = (1 - reversed_fraction) * zipf + reversed_fraction * zipf[::-1]
    terms = (
        p * math.log2(2 * p / (p + q)) + q * math.log2(2 * q / (p + q)) for p, q in zip(zipf, comparison, strict=True)
    )
    actual = compute_distance(
        sample_sentences(zipf, 10_000, seed=1), sample_sentences(comparison, sentence_count, seed=2)
    )
    assert actual == pytest.approx(sum(terms) / 2, abs=0.02 if sentence_count == 200 else 0.005)


def test_disjoint_vocabularies_have_distance_one():
    assert compute_distance(Sentences.from_lines(["a b"] * 100), Sentences.from_lines(["c"] * 100)) == pytest.approx(1)


def test_distance_of_small_sample_matches_full_text(shared_data):
    talks, parliament = (
        Sentences.from_lines([line.lower() for line in read_lines(shared_data / "en-fr" / domain / "train.en.gz")])
        for domain in ("ted", "europarl")
    )
    rows = np.random.default_rng(0).permutation(len(talks))
    in_domain = talks.take(rows[500:])
    assert compute_distance(in_domain, talks.take(rows[:500])) < 0.01
    assert compute_distance(in_domain, parliament.take(rows[:500])) == pytest.approx(
        compute_distance(in_domain, parliament), abs=0.02
    )
