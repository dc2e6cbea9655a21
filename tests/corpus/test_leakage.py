import random
import shutil

import numpy as np
import pytest
from paths import SAMPLE
from small_runs import MODEL_SETTINGS, assert_success, read_metrics

from ndam_lightning import DataSettings, prepare_corpora
from ndam_lightning.corpus.loader import read_corpus
from ndam_lightning.corpus.overlap import is_stock_phrase
from ndam_lightning.data.monolingual import add_monolingual_text
from ndam_lightning.errors import NdamError
from ndam_lightning.support.cache import Cache
from ndam_lightning.text.lines import read_lines
from ndam_lightning.translation.extraction.corpus_texts import CorpusTexts
from ndam_lightning.translation.settings import TableSettings

PAIRS = [(f"this is source sentence s{row} here", f"das ist der zielsatz t{row} hier") for row in range(100)]


def append_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def append_pairs(stem, pairs):
    for side, language in enumerate(("en", "de")):
        append_lines(stem.with_suffix(f".{language}"), [pair[side] for pair in pairs])


def read_pairs(paths):
    return list(zip(read_lines(paths[0]), read_lines(paths[1]), strict=True))


def make_settings(root, **overrides):
    return DataSettings(root=root, source="en", target="de", **overrides)


def read_text(root, **overrides):
    return read_corpus(make_settings(root, **overrides), Cache(root.parent / "cache"))


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.mark.parametrize(
    "line",
    ["Thank you.", "Thank you very much .", "(Applause)", "شكراً جزيلاً لكم.", "谢谢大家。", "ありがとうございました。"],
)
def test_short_lines_are_stock_phrases(line):
    assert is_stock_phrase(line)


@pytest.mark.parametrize(
    "line", ["It is as it is.", "Haftpflichtversicherung kündigen", "我们明天去图书馆。", "พรุ่งนี้พวกเราจะไปห้องสมุดด้วยกัน"]
)
def test_lines_over_either_limit_are_not_stock_phrases(line):
    assert not is_stock_phrase(line)


def test_repeats_are_removed_and_stock_phrases_and_near_matches_are_kept(root):
    append_pairs(root / "ted/train", PAIRS[:10])
    append_pairs(root / "ted/dev", [("Thank you.", "Danke."), ("", ""), PAIRS[0]])
    append_pairs(root / "ted/test", [("Don't take 2 mg of it - ever.", "Nehmen Sie davon nie 2 mg.")])
    append_lines(root / "ted/test.de.ref1", ["Nimm davon niemals 2 mg ein."])
    leaks = [
        ("DON\u2019T take 2\u00a0mg of it \u2013 ever .", "anders"),
        ("other", "nehmensie davon\tnie \uff12 mg."),
        ("other", "Nimm davon niemals 2 mg ein."),
        PAIRS[0][::-1],
    ]
    kept = [("Thank you.", "Danke."), ("Don't take 5 mg of it - ever.", "Nehmen Sie davon nie 5 mg."), ("", "")]
    append_pairs(root / "news/train", leaks + kept)
    text = read_text(root)
    assert read_pairs(text.train["news"].files) == kept
    assert read_pairs(text.train["ted"].files) == PAIRS[1:10]
    assert text.leakage.removed_pairs == {"news": 4, "ted": 1}
    assert text.leakage.overlap == {"news": {"dev": 2, "test": 3}, "ted": {"dev": 1, "test": 0}}
    unfiltered = read_text(root, remove_leaks=False)
    assert read_pairs(unfiltered.train["news"].files) == leaks + kept
    assert unfiltered.leakage.removed_pairs == {"news": 0, "ted": 0}


@pytest.mark.parametrize(
    ("test_line", "training_line"),
    [
        ("It's what R&D said about all of it.", "it &apos;s what r &amp; d said about all of it ."),
        ("İzmir'de IRMAK kenarında bir ev var.", "izmir'de ırmak kenarında bir ev var."),
        ("ذهب أحمد إلى المدرسة، ثم عاد مساءً؟", "ذهب احمد الي المدرسة , ثم عاد مساء ?"),
    ],
)
def test_preprocessed_copy_of_a_test_line_is_removed(root, test_line, training_line):
    append_pairs(root / "ted/train", [*PAIRS, (training_line, "anders")])
    append_pairs(root / "ted/test", [(test_line, "eins")])
    assert read_text(root).leakage.removed_pairs == {"ted": 1}


@pytest.mark.parametrize(("copied_count", "kept_phrase_count"), [(5, 2), (6, 1)])
def test_a_corpus_that_contains_the_split_keeps_only_the_shortest_phrases(root, copied_count, kept_phrase_count):
    phrases = [("Thank you.", "Vielen Dank."), ("What a fish.", "Was für ein Fisch.")]
    append_pairs(root / "ted/train", PAIRS[10:])
    append_pairs(root / "ted/test", PAIRS[:10] + phrases)
    append_pairs(root / "news/train", PAIRS[:copied_count] + phrases)
    append_lines(root / "web/mono.de", [target for _, target in PAIRS[:copied_count] + phrases])
    text = read_text(root)
    assert read_pairs(text.train["news"].files) == phrases[:kept_phrase_count]
    assert len(text.read_monolingual_by_domain([])["web"][0]) == kept_phrase_count


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_contaminated_corpus_gives_every_model_the_inputs_of_the_clean_one(tmp_path, seed):
    generator = random.Random(seed)
    clean, contaminated = (shutil.copytree(SAMPLE / "en-de", tmp_path / name) for name in ("clean", "contaminated"))
    if seed:
        for path in tmp_path.glob("*/ted/dev.*"):
            path.unlink()
    test_pairs = read_pairs([clean / "ted/test.en", clean / "ted/test.de"])
    leaks = [pair for pair in test_pairs if not any(map(is_stock_phrase, pair))]
    for domain in "ted", "news":
        paths = [contaminated / domain / f"train.{language}" for language in ("en", "de")]
        pairs = read_pairs(paths)
        for source, target in leaks:
            variants = [(source.upper(), "xyzzy"), ("xyzzy", target.replace(" ", "  ")), (source, target)]
            pairs.insert(generator.randrange(len(pairs)), generator.choice(variants))
        for path in paths:
            path.unlink()
        append_pairs(contaminated / domain / "train", pairs)
    append_lines(contaminated / "ted/mono.de", [target.lower() for _, target in leaks])
    for directory in clean, contaminated:
        append_lines(directory / "ted/mono.de", ["Dieser Satz steht in keinem anderen Text."])

    def collect_inputs(directory):
        corpora = prepare_corpora(make_settings(directory, case="truecase"), tmp_path / "cache")
        language_model_corpora = add_monolingual_text(corpora)
        return [
            corpora.tokenizers,
            corpora.build_vocabularies(MODEL_SETTINGS),
            [corpus.fingerprint() for corpus in (*corpora.train, *corpora.dev, *language_model_corpora.train)],
            CorpusTexts(corpora, TableSettings()).compute_cache_key(),
        ]

    assert collect_inputs(contaminated) == collect_inputs(clean)


def test_text_that_consists_of_leaks_alone_is_left_out(root):
    append_pairs(root / "ted/train", PAIRS[10:])
    append_pairs(root / "ted/test", PAIRS[:10])
    append_pairs(root / "copy/train", PAIRS[:10])
    append_lines(root / "web/mono.de", [target for _, target in PAIRS[:10]])
    corpora = prepare_corpora(make_settings(root))
    assert [corpus.name for corpus in add_monolingual_text(corpora).train] == ["ted"]
    assert corpora.text.leakage.removed_monolingual_lines == {str(root / "web/mono.de"): 10}
    with pytest.raises(NdamError, match="leaves nothing to train on"):
        prepare_corpora(make_settings(root, use_in_domain=False))
    append_pairs(root / "ted/dev", PAIRS[10:])
    with pytest.raises(NdamError, match=r"every pair of .*ted/train\.en repeats a dev or test line"):
        read_text(root)


def test_a_dev_split_that_repeats_test_lines_is_reported(root, caplog):
    append_pairs(root / "ted/train", PAIRS[20:])
    append_pairs(root / "ted/dev", [*PAIRS[:10], ("Thank you.", "Danke.")])
    append_pairs(root / "ted/test", [*PAIRS[8:20], ("Thank you.", "Danke.")])
    assert read_text(root).dev["dev"].bitext.pair_count == 11
    assert "The dev split dev has 4 lines of a test split" in caplog.text


def test_held_out_splits_are_seeded_disjoint_and_keep_their_links_and_tags(root):
    append_pairs(root / "ted/train", PAIRS + [(source.upper(), target) for source, target in PAIRS])
    for name in "train.align", "train.en.tags":
        append_lines(root / "ted" / name, [f"t{row % 100}" for row in range(200)])
    append_lines(root / "ted/mono.de", [target for _, target in PAIRS])
    text = read_text(root, tokenized=True)
    splits = [text.train["ted"], text.dev["held-out"], text.test["held-out-test"]]
    assert [split.bitext.pair_count for split in splits] == [160, 10, 10]
    labels = [[tokens[4] for tokens in split.bitext.target.to_token_lists()] for split in splits]
    assert sum(len(set(split_labels)) for split_labels in labels) == 100
    for split, expected in zip(splits, labels, strict=True):
        assert list(read_lines(split.files.links)) == list(read_lines(split.files.tags)) == expected
    assert {tokens[4] for tokens in text.read_monolingual_by_domain([])["ted"][0].to_token_lists()} == set(labels[0])

    expected = read_pairs(splits[2].files)
    shutil.rmtree(root.parent / "cache")
    samples = [read_pairs(read_text(root, seed=seed).test["held-out-test"].files) for seed in (1, 2)]
    assert [sample == expected for sample in samples] == [True, False]


def test_held_out_sizes_follow_the_settings(root, caplog):
    append_pairs(root / "ted/train", PAIRS)
    counts = read_text(root, dev_pairs=3, test_pairs=7).leakage
    assert (counts.held_out_dev_pairs, counts.held_out_test_pairs) == (3, 7)
    assert not read_text(root, test_pairs=0).test
    assert not read_text(root, test=[]).test
    append_pairs(root / "ted/dev", PAIRS[5:])
    assert not read_text(root).test
    assert "too few to hold out a test split from" in caplog.text
    append_pairs(root / "tiny/train", PAIRS[:9])
    with pytest.raises(NdamError, match="too few to hold out a dev split from"):
        read_text(root, in_domain="tiny")


def test_released_settings_give_the_released_dev_split_and_training_text(root):
    append_pairs(root / "ted/train", PAIRS + [(source.upper(), "Kopie") for source, _ in PAIRS])
    append_pairs(root / "news/train", PAIRS)
    text = read_text(root, remove_leaks=False, test_pairs=0)
    expected_rows = np.sort(np.random.default_rng(1).permutation(100)[:10])
    assert read_pairs(text.dev["held-out"].files) == [PAIRS[row] for row in expected_rows]
    assert ([split.bitext.pair_count for split in text.train.values()], text.test) == ([100, 180], {})


def test_errors_in_filtered_files_name_the_input_file_and_line(root):
    append_pairs(root / "ted/train", PAIRS)
    append_lines(root / "ted/train.align", ["0-0"] * 99 + ["99-0"])
    with pytest.raises(NdamError, match=r"ted/train\.align, line 100: link 99-0"):
        prepare_corpora(make_settings(root, tokenized=True))
    append_lines(root / "ted/train.en.tags", ["N " * 6] * 99 + ["N"])
    (root / "ted/train.align").unlink()
    with pytest.raises(NdamError, match=r"ted/train\.en\.tags, line 100: 1 tags for 6 tokens"):
        CorpusTexts(prepare_corpora(make_settings(root, tokenized=True)), TableSettings()).validate_files()
    (root / "ted/train.en.tags").unlink()
    append_pairs(root / "ted/train", [("a " * 70_000, "b")])
    with pytest.raises(NdamError, match=r"ted/train\.en, line 101: more than"):
        read_text(root)


@pytest.mark.slow
def test_a_translation_memory_alone_gets_a_test_score_and_counts(ndam, root):
    append_pairs(root / "ted/train", PAIRS)
    append_pairs(root / "news/train", PAIRS)
    append_lines(root / "ted/mono.de", [target for _, target in PAIRS])
    run = root.parent / "run"
    overrides = ["model=none", "translation=ncode", "translation.tuning_iterations=0", "logger=none"]
    data_overrides = [f"data.root={root}", "data.source=en", "data.target=de"]
    result = assert_success(ndam("train", *overrides, *data_overrides, f"hydra.run.dir={run}"))
    metrics = read_metrics(run)
    assert (metrics["held_out_pairs"], metrics["held_out_test_pairs"]) == (10, 10)
    assert metrics["removed_pairs"] == {"news": 20, "ted": 0}
    assert metrics["removed_monolingual_lines"] == {str(root / "ted/mono.de"): 20}
    # Each sentence has a word that occurs in no other, so only a leak can give 100.
    assert 0 < metrics["bleu"]["held-out-test"] < 70
    assert "dev or test lines: news 20\n" in result.stdout + result.stderr
