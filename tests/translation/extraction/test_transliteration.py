import random
import shutil

import numpy as np
import pytest

from ndam_lightning import DataSettings, NdamError, System, TranslationSettings, build_system, prepare_corpora
from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.model import WordIds, prepend_markers
from ndam_lightning.ngram.query import compile_model
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.translation.extraction import transliteration_mining
from ndam_lightning.translation.extraction.transliteration import (
    Transliterator,
    have_different_scripts,
    learn_transliteration,
)

LETTERS = dict(zip("абвгдеиклмнопрстушя", [*"abvgdeiklmnoprstu", "sh", "ya"], strict=True))


def romanize_word(word):
    return "".join(map(LETTERS.get, word))


def create_word_pairs(transliteration_count, noise_count, seed=1):
    """Return transliterations, then pairs of unrelated words."""
    rng = random.Random(seed)

    def create_word():
        return "".join(rng.choices(list(LETTERS), k=rng.randint(5, 8)))

    pairs = []
    for row in range(transliteration_count + noise_count):
        word = create_word()
        pairs.append((word, romanize_word(word if row < transliteration_count else create_word())))
    return pairs


def test_mining_finds_the_planted_pairs_and_their_letters():
    pairs = create_word_pairs(150, 1000)
    mined = transliteration_mining.mine_transliterations(pairs)
    mined_pairs = {("".join(unit[0] for unit in units), "".join(unit[1:] for unit in units)) for units in mined}
    assert len(mined_pairs & set(pairs[:150])) >= 145
    assert len(mined_pairs - set(pairs[:150])) <= 3
    plain = [units for units in mined if not {"ш", "я"} & {unit[0] for unit in units}]
    assert np.mean([all(unit[1:] == LETTERS[unit[0]] for unit in units) for units in plain]) > 0.95


def list_edit_sequences(source, target):
    """Yield every edit sequence that turns `source` into `target`."""
    if not source and not target:
        yield []
    for source_step, target_step in (1, 0), (0, 1), (1, 1):
        if len(source) >= source_step and len(target) >= target_step:
            edit = source[0] if source_step else -1, target[0] if target_step else -1
            yield from ([edit, *rest] for rest in list_edit_sequences(source[source_step:], target[target_step:]))


@pytest.mark.parametrize("seed", range(10))
def test_expected_edit_counts_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    words = [rng.integers(3, size=rng.integers(1, 5), dtype=np.int32) for _ in range(2)]
    edits, expected, likelihood = rng.random((4, 4)), np.zeros((4, 4)), 0
    for sequence in list_edit_sequences(*(word.tolist() for word in words)):
        likelihood += (probability := np.prod([edits[edit] for edit in sequence]))
        np.add.at(expected, tuple(zip(*sequence, strict=True)), probability)
    posteriors, counts = np.ones(1), np.zeros((4, 4))
    sides = [transliteration_mining._EncodedWords(word, np.array([0, len(word)])) for word in words]
    transliteration_mining._run_e_step(*sides, edits, np.array([0.5]), posteriors, counts)
    np.testing.assert_allclose(posteriors, likelihood / (likelihood + 0.5))
    np.testing.assert_allclose(counts, expected / (likelihood + 0.5))


def create_transliterator(known=(), cased=False):
    units = 30 * [["кk", "оo", "тt"]] + 10 * [["кc", "оo", "тt"]] + [["ь"]]
    return Transliterator(
        compile_model(estimate(Sentences.from_tokens(units), 3)), WordIds(prepend_markers(known)), cased
    )


def test_a_known_spelling_is_preferred():
    assert create_transliterator()("кот") == "kot"
    assert create_transliterator(["cot"])("кот") == "cot"
    assert create_transliterator(cased=True)("Кот") == "Kot"
    assert create_transliterator(["cot"], cased=True)("Кот") == "cot"


@pytest.mark.parametrize("word", ["Cat", "кот7", "кот.кот", "кит", "ь", "-", "<s>", 11 * "кот"])
def test_words_with_unknown_characters_are_copied(word):
    assert create_transliterator()(word) == word
    assert create_transliterator()(f"кот-{word}") == f"kot-{word}"


@pytest.mark.parametrize("pairs", [create_word_pairs(10, 0), create_word_pairs(0, 300), [("12", "ab")]])
def test_without_enough_transliterations_there_is_no_model(create_parallel_text, tmp_path, pairs):
    learn_transliteration([create_parallel_text([(*pair, "0-0") for pair in pairs])], tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_script_is_that_of_most_letters(create_parallel_text):
    assert have_different_scripts(create_parallel_text([("это мой новый ipad", "my ipad", "0-0")]).bitext)
    assert not have_different_scripts(create_parallel_text([("größe über π", "size 1 2 3 4 5 6", "0-0")]).bitext)


def test_system_transliterates_unless_disabled(tmp_path):
    pairs = [(f"это {word} .", f"this {target_word} .") for word, target_word in create_word_pairs(200, 200)]
    (tmp_path / "data/ted").mkdir(parents=True)
    for split, lines in ("train", pairs), ("dev", create_word_pairs(3, 0, seed=2)):
        for language, side in zip(("ru", "en"), zip(*lines, strict=True), strict=True):
            (tmp_path / f"data/ted/{split}.{language}").write_text("\n".join(side))
    corpora = prepare_corpora(DataSettings(root=tmp_path / "data", source="ru", target="en", test_pairs=0))
    settings = TranslationSettings(tuning_iterations=0, class_order=0, source_classes=2)
    system = build_system(corpora, settings, tmp_path / "on")
    lines = ["это Наташа.", "", f"это ipad 7 {pairs[-1][0][4:]}"]
    assert system.translate(lines) == ["this Natasha.", "", f"this ipad 7 {pairs[-1][1][5:-2]}."]
    assert system.nbest(["наташа"], 5)[0][0].tokens == ["natasha"]
    copying_system = build_system(corpora, settings.replace(transliterate=False), tmp_path / "off")
    assert copying_system.translate(lines[:1]) == ["this Наташа."]

    shutil.rmtree(tmp_path / "on/transliteration")
    with pytest.raises(NdamError, match=r"transliteration.* is missing"):
        System.load(tmp_path / "on")
