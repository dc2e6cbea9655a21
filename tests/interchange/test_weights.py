from itertools import pairwise
from shutil import copytree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paths import SAMPLE
from small_runs import OVERRIDES, assert_success, get_error_line, parse_number_rows, read_metrics

from ndam_lightning import Model, data_weights
from ndam_lightning.interchange.subwords import map_values_to_pieces

TOKENS, VALUES = ["die", "übermäßige", "last", "'s", "."], [0.1, 0.2, 0.3, 0.4, 0.5, 0.9]


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ("Die über@@ mäßige Last &apos;s .", [0.1, 0.2, 0.2, 0.3, 0.4, 0.5]),
        ("▁Die ▁ übermäßige ▁La st ' s .", [0.1, 0.2, 0.2, 0.3, 0.3, 0.4, 0.4, 0.5]),
        ("die über ##mäßige last ’s .", [0.1, 0.2, 0.2, 0.3, 0.4, 0.5]),
        ("▁Die ▁ <0xC3> <0xBC> bermäßige ▁Last 's .", [0.1, 0.2, 0.2, 0.2, 0.2, 0.3, 0.4, 0.5]),
        ("Die übermäßige Last's.", [0.1, 0.2, (4 * 0.3 + 2 * 0.4 + 0.5) / 7]),
    ],
)
def test_pieces_take_the_values_of_their_words(pieces, expected):
    assert map_values_to_pieces(TOKENS, VALUES, pieces.split(), "de") == pytest.approx(expected)


def test_a_line_of_byte_pieces_is_accepted():
    word = "пожаловать" * 3
    assert map_values_to_pieces([word], [0.2, 0.9], [f"<0x{byte:02X}>" for byte in word.encode()], "ru") == [0.2] * 60


@given(st.lists(st.text("abß", min_size=1, max_size=8), max_size=6), st.randoms())
def test_any_segmentation_preserves_word_values(words, random):
    pieces, expected = [], []
    for index, word in enumerate(words):
        boundaries = sorted({0, len(word), random.randrange(len(word))})
        pieces += [word[start:stop] + ("@@" if stop < len(word) else "") for start, stop in pairwise(boundaries)]
        expected += [index] * (len(boundaries) - 1)
    assert map_values_to_pieces(words, range(len(words) + 1), pieces, "de") == pytest.approx(expected)


def get_corpus_paths(domain):
    return [SAMPLE / "en-de" / domain / f"train.{language}" for language in ("en", "de")]


def test_sentence_weights_are_those_that_trained_the_model(ndam, finished_run):
    model = Model.load(finished_run)
    for domain in "ted", "un":
        weights = np.ravel(
            parse_number_rows(assert_success(ndam("weights", finished_run, *get_corpus_paths(domain))).stdout)
        )
        ngrams = model.tokenizers.target.encode(get_corpus_paths(domain)[1].read_text().splitlines()).lengths + 1
        expected = read_metrics(finished_run)["ndam_weights"][domain]["mean"]
        assert np.average(weights, weights=ngrams) == pytest.approx(expected, abs=1e-3)


def test_word_weights_cover_each_piece_and_end_of_sentence(ndam, finished_run, tmp_path):
    source, target = (["", *path.read_text().splitlines()[:30]] for path in get_corpus_paths("un"))
    pieces = [line.replace("er", "er@@ ").replace("@@  ", " ") for line in target]
    for name, lines in {"source": source, "target": target, "pieces": pieces, "other": pieces[::-1]}.items():
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
    arguments = ["weights", finished_run, tmp_path / "source", tmp_path / "target", "--lam", 0]
    for option, lines in (["--per-word"], target), (["--pieces", tmp_path / "pieces"], pieces):
        weights = parse_number_rows(assert_success(ndam(*arguments, *option)).stdout)
        assert list(map(len, weights)) == [len(line.split()) + 1 for line in lines]
        assert np.concatenate(weights).min() == 0
    assert "other, line 1: these pieces do not match" in get_error_line(
        ndam(*arguments, "--pieces", tmp_path / "other")
    )


def test_last_word_weight_is_that_of_end_of_sentence(finished_run, tmp_path):
    (tmp_path / "source").write_text("thank you\n")
    (tmp_path / "target").write_text("vielen dank\n")
    arguments = finished_run, tmp_path / "source", tmp_path / "target"
    (word_weights,) = data_weights(*arguments, per_word=True)
    assert len(word_weights) == 3
    assert list(data_weights(*arguments)) == [[pytest.approx(np.mean(word_weights))]]


def test_best_run_without_teachers_weights_in_domain_text_higher(ndam, tmp_path):
    run = tmp_path / "run"
    root = copytree(SAMPLE / "en-de", tmp_path / "corpora")
    overrides = [*OVERRIDES, "recipe.epochs=4", f"data.root={root}", f"hydra.run.dir={run}"]
    assert_success(ndam("train", "+experiment=en_de_best", *overrides))
    in_domain = assert_success(ndam("weights", run, root / "ted/test.en", root / "ted/test.de"))
    out_of_domain = assert_success(ndam("weights", run, *get_corpus_paths("un")))
    assert (
        np.mean(
            np.ravel(parse_number_rows(in_domain.stdout))[:, None] > np.ravel(parse_number_rows(out_of_domain.stdout))
        )
        > 0.8
    )
    assert "Training the" in in_domain.stderr
    assert "Training the" not in out_of_domain.stderr
    root.rename(tmp_path / "moved")
    assert "its corpora cannot be read" in get_error_line(ndam("weights", run, *get_corpus_paths("un")))


def test_pieces_of_a_protected_span_take_its_weight(finished_run, tmp_path):
    texts = {
        "source": 'Open <a href="x">https://example.org/A</a> with %s and 10⁶ mg.',
        "target": 'Öffne <a href="x">https://example.org/A</a> mit %s und 10⁶ mg.',
        "pieces": '▁Öffne ▁< a ▁href ="x"> https :// example.org/A </ a> ▁mit ▁% s ▁und ▁106 ▁mg .',
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(f"{text}\n")
    (weights,) = data_weights(finished_run, tmp_path / "source", tmp_path / "target", pieces=tmp_path / "pieces")
    tokens = Model.load(finished_run).tokenizers.target.tokenize(texts["target"])
    (tmp_path / "tokens").write_text(" ".join(tokens))
    (expected,) = data_weights(finished_run, tmp_path / "source", tmp_path / "target", pieces=tmp_path / "tokens")
    assert weights == pytest.approx(np.repeat(expected, [1, 4, 3, 2, 1, 2, 1, 1, 1, 1, 1]))
