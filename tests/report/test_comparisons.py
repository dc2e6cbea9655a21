"""How runs are grouped into tables and rows, and the labels and baselines of the rows."""

import json
import random
import shutil
from dataclasses import replace

import pytest
from fake_runs import make_translations, write_run

from ndam_lightning import NdamError, build_report
from ndam_lightning.seq2seq.settings import Seq2SeqSettings

NDAM_V1 = {"adaptation.method": "ndam_v1"}
IN_DOMAIN_ONLY = {"data.out_domains": []}


def write_runs(directory, *variants, **options):
    return [write_run(directory / f"{index:02}", settings, **options) for index, settings in enumerate(variants)]


def get_labels(comparison):
    return [row.format_label() for row in comparison.rows]


def get_baselines(comparison):
    return {row.format_label(): row.baseline.format_label() for row in comparison.rows if row.baseline}


def test_seeds_make_one_row_and_repeats_count_once(tmp_path):
    write_run(tmp_path / "a", {"seed": 1}, 10.0)
    write_run(tmp_path / "b", {"seed": 2, "logger": "csv", "name": "other", "cache_dir": "/x"}, 12.0)
    write_run(tmp_path / "c", {"seed": 3, "data.out_domains": ["un", "news"], "teacher.exact": True}, 17.0)
    write_run(tmp_path / "d", {"seed": 3, "adaptation.lam": 0.9, "translation.beam": 5}, 17.0)
    (tmp_path / "loop").symlink_to(tmp_path)
    report = build_report([tmp_path, tmp_path / "a"])
    ((row,),) = [comparison.rows for comparison in report.comparisons]
    assert (row.scores["dev"].mean, row.scores["dev"].standard_deviation) == (13, pytest.approx(13**0.5))
    assert not report.skipped


def test_best_experiment_is_labelled_with_its_name(tmp_path):
    for name in "ar_en_best", "ar_en_ndam_v1":
        write_run(tmp_path / name, overrides=(f"+experiment={name}",))
    write_run(tmp_path / "tag", overrides=("+experiment=ar_en_best", "adaptation=tag"))
    report = build_report(tmp_path, baseline=["ar_en_best"])
    assert [row.method for row in report.comparisons[0].rows] == ["ar_en_best", "ndam_v1", "tag"]
    assert all("ar_en_best" in output for output in (report.text(), report.csv(), report.html()))


def test_cased_bleu_is_shown_for_runs_that_have_it(tmp_path):
    splits = {"dev": make_translations(0.2), "test": make_translations(0.2, text_seed=1)}
    write_run(tmp_path / "old", splits=splits)
    assert "Cased BLEU" not in build_report(tmp_path).text()
    for seed, score in (1, 11.0), (2, 13.0):
        metrics = {"dev_cased_bleu": 7.25, "cased_bleu": {"test": score}}
        write_run(tmp_path / str(seed), NDAM_V1 | {"seed": seed}, splits=splits, **metrics)
    report = build_report(tmp_path)
    for output in report.text(), report.markdown(), report.html():
        assert all(text in output for text in ("Cased BLEU", "7.25 ± 0.00", "12.00 ± 1.41"))


def test_recorded_choices_name_the_experiment_and_the_presets(tmp_path):
    write_run(tmp_path / "plain")
    best = {"overrides": ("+experiment=ar_en_best",), "choices": {"experiment": "ar_en_best", "recipe": "best"}}
    write_run(tmp_path / "renamed", {"name": "trial"}, **best)
    write_run(tmp_path / "wide", NDAM_V1 | {"model.embedding": 300}, choices={"model": "wide"})
    write_run(tmp_path / "typed", NDAM_V1, overrides=("model=small",), choices={"model": "paper"})
    _, renamed, typed, wide = build_report(tmp_path).comparisons[0].rows
    assert (renamed.method, renamed.shown_settings["recipe"]) == ("ar_en_best", "best")
    assert typed.shown_settings.keys() == {"model.embedding", "model.hidden", "model.target_vocabulary"}
    assert wide.shown_settings == {"model": "wide", "model.embedding": "300"}


def test_runs_with_and_without_recorded_choices_share_a_row(tmp_path):
    write_run(tmp_path / "new", overrides=("model=small",), choices={"model": "paper"})
    write_run(tmp_path / "old", {"seed": 2}, overrides=("model=small",))
    (row,) = build_report(tmp_path).comparisons[0].rows
    assert len(row.runs) == 2


@pytest.mark.parametrize("choices", [None, {"model": "seq2seq"}])
def test_seq2seq_is_a_preset_whose_defaults_are_not_listed(tmp_path, choices):
    model = {"target_vocabulary": 8000, "embedding": 64, "hidden": [256]} | Seq2SeqSettings().to_dict()
    settings = {f"model.{key}": value for key, value in model.items()}
    settings |= {"name": "seq2seq", "adaptation.method": "finetune"}
    write_runs(tmp_path, settings, settings | {"model.pretrained": "my/model"}, choices=choices)
    write_run(tmp_path / "joint", {"adaptation.method": "finetune"}, overrides=("model=small",))
    report = build_report(tmp_path)
    assert set(get_labels(report.comparisons[0])) == {
        "finetune on all model=small",
        "finetune on all model=seq2seq model.pretrained=null",
        "finetune on all model=seq2seq model.pretrained=my/model",
    }
    assert "In every row" not in report.text()


def test_user_classes_are_labelled_and_get_matching_baselines(tmp_path):
    gru = {"encoder._target_": "my.GRUEncoder"}
    ratio = {"weighting._target_": "my.Ratio"}
    curriculum = {"adaptation.method": {"_target_": "my.Curriculum"}}
    write_runs(tmp_path, {}, gru, gru | NDAM_V1, ratio, curriculum, ratio | {"adaptation.method": "tag"})
    assert get_baselines(build_report(tmp_path).comparisons[0]) == {
        "concatenation on all encoder=my.GRUEncoder": "concatenation on all",
        "ndam_v1 on all encoder=my.GRUEncoder": "concatenation on all encoder=my.GRUEncoder",
        "Ratio on all": "concatenation on all",
        "tag with Ratio on all": "concatenation on all",
        "Curriculum on all": "concatenation on all",
    }


@pytest.mark.parametrize(
    ("settings", "change", "row_count"),
    [
        ({"weighting._target_": "my.Ratio"}, {"teacher.exact": True}, 2),
        ({"weighting._target_": "my.Ratio"}, {"weighting.power": 2}, 2),
        ({"weighting._target_": "my.Ratio"}, {"weighting._target_": "other.Ratio"}, 2),
        ({"adaptation.method": {"_target_": "my.A"}}, {"adaptation.method": {"_target_": "other.A"}}, 2),
        ({"adaptation.method": {"_target_": "my.A"}}, {"adaptation.lam": 0.1}, 2),
        ({"output": {"_target_": "my.Layer"}}, {"noise": "uniform"}, 2),
        ({"output": "softmax"}, {"noise": "uniform"}, 1),
        ({"adaptation.method": "fusion"}, {"adaptation.general": "tag"}, 1),
        ({}, {"logger": {"_target_": "my.Logger", "path": "a"}}, 1),
    ],
)
def test_only_settings_that_a_run_may_read_distinguish_rows(tmp_path, settings, change, row_count):
    write_runs(tmp_path, settings, settings | change)
    assert len(set(get_labels(build_report(tmp_path).comparisons[0]))) == row_count


def test_clitics_distinguish_rows_only_for_arabic(tmp_path):
    for source, rows in ("ar", 2), ("de", 1):
        write_runs(tmp_path / source, *({"data.source": source, "data.clitics": value} for value in (None, False)))
        assert len(build_report(tmp_path / source).comparisons[0].rows) == rows


def test_repeat_with_a_different_result_is_reported_as_skipped(tmp_path):
    earlier = write_run(tmp_path / "1", perplexity=10.0)
    write_run(tmp_path / "2", perplexity=11.0)
    report = build_report(tmp_path)
    assert report.comparisons[0].rows[0].scores["dev"].by_seed == [11]
    assert "same settings and seed" in report.skipped[earlier]


def test_perplexities_never_mix_across_comparison_ids(tmp_path):
    generator = random.Random(0)
    ids = {}
    for number in range(16):
        settings = {"seed": number, "adaptation.method": generator.choice(["none", "ndam_v1", "finetune"])}
        name = generator.choice(["a", "b", None])
        ids[write_run(tmp_path / str(number), settings, generator.uniform(9, 99), comparison_id=name)] = name or number
    comparisons = build_report(tmp_path).comparisons
    assert len(comparisons) == len(set(ids.values()))
    for comparison in comparisons:
        assert len({ids[run.path] for run in comparison.runs}) == 1
        assert all(row.baseline in (None, *comparison.rows) for row in comparison.rows)


def test_bleu_compares_only_on_the_same_references_and_signature(tmp_path):
    text = make_translations(0.3, sentence_count=8)
    cased = replace(text, options=text.options | {"lowercase": False})
    for seed, value in enumerate(
        [
            text,
            make_translations(0.2, sentence_count=8),
            make_translations(0.3, text_seed=1, sentence_count=8),
            cased,
            text,
        ]
    ):
        write_run(tmp_path / str(seed), {"seed": seed}, splits={"test": value}, comparison_id=str(seed))
    shutil.rmtree(tmp_path / "4" / "translations")
    tables = [table for table in build_report(tmp_path).comparisons if table.metric == "bleu"]
    assert [[run.path.name for run in table.runs] for table in tables] == [["0", "1"], ["2"], ["3"], ["4"]]


def test_runs_of_the_first_release_are_reported(tmp_path):
    for run in write_runs(
        tmp_path, {}, NDAM_V1, splits={"dev": make_translations(0.3), "test": make_translations(0.3)}
    ):
        shutil.rmtree(run / "translations")
        lines = (run / "config.yaml").read_text().splitlines(keepends=True)
        (run / "config.yaml").write_text("".join(line for line in lines if not line.startswith("self_normalization")))
    write_run(tmp_path / "new", {"seed": 2})
    report = build_report(tmp_path)
    perplexity, bleu = report.comparisons
    assert [len(row.runs) for row in perplexity.rows] == [2, 1]
    assert (bleu.rows[1].compute_difference("test"), bleu.rows[1].p_over_sentences) == (0, {})
    assert "stored no translations" in report.html()


def test_systems_of_joty_et_al_get_labels_and_baselines(tmp_path):
    news = {"data.out_domains": ["news"]}
    mml = {"selection.method": "mml"}
    systems = [
        {},
        NDAM_V1,
        mml,
        NDAM_V1 | mml,
        IN_DOMAIN_ONLY,
        news,
        news | NDAM_V1,
        news | {"data.use_in_domain": False},
    ]
    write_runs(
        tmp_path,
        *systems,
        IN_DOMAIN_ONLY | {"translation.out_domains": ["news"]},
        splits={"t": make_translations(0.3, sentence_count=5)},
    )
    perplexity, bleu = build_report(tmp_path).comparisons
    assert get_labels(bleu) == [
        *("in-domain only", "in-domain network on news", "out-of-domain only on news", "concatenation on news"),
        *("ndam_v1 on news", "concatenation on all", "ndam_v1 on all"),
        *("concatenation + mml on all", "ndam_v1 + mml on all"),
    ]
    assert get_labels(perplexity) == [label for label in get_labels(bleu) if "network" not in label]
    for label, baseline in get_baselines(bleu).items():
        assert baseline == f"concatenation on {'news' if 'news' in label else 'all'}"
    assert len(get_baselines(bleu)) == 7


def test_translators_without_a_network(tmp_path):
    grid = [{"translation.bilingual": b, "translation.target_lm": t} for b in ("in", "pooled") for t in ("in", "both")]
    write_runs(tmp_path, *grid, perplexity=None, splits={"dev": make_translations(0.3, sentence_count=5)})
    report = build_report(tmp_path, baseline=["translation.bilingual=in", "translation.target_lm=in"])
    (bleu,) = report.comparisons
    assert bleu.varying_keys == ["translation.bilingual", "translation.target_lm"]
    assert set(get_baselines(bleu).values()) == {"no network on all translation.bilingual=in translation.target_lm=in"}
    assert "NDAM weight" not in report.html()


def test_network_settings_are_ignored_against_rows_without_a_network(tmp_path):
    splits = {"dev": make_translations(0.3, sentence_count=5)}
    write_run(tmp_path / "a", {"recipe.batch_size": 512}, splits=splits)
    write_run(tmp_path / "b", perplexity=None, splits=splits)
    assert get_labels(build_report(tmp_path).comparisons[1]) == ["no network on all", "concatenation on all"]


def test_labels_are_short_and_unknown_settings_count(tmp_path):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", overrides=("recipe=paper",))
    write_run(tmp_path / "c", NDAM_V1 | {"recipe.epochs": 9}, overrides=("recipe=paper",))
    write_run(tmp_path / "d", {"adaptation.method": "novel", "novel.depth": [1, 2]}, overrides=("model=small",))
    (comparison,) = build_report(tmp_path).comparisons
    assert get_labels(comparison)[:2] == ["concatenation on all", "concatenation on all recipe=paper"]
    assert get_baselines(comparison) == {
        "concatenation on all recipe=paper": "concatenation on all",
        "ndam_v1 on all recipe=paper recipe.epochs=9": "concatenation on all recipe=paper",
        "novel on all model=small novel.depth=[1,2]": "concatenation on all",
    }


def test_the_baseline_can_be_chosen(tmp_path):
    runs = write_runs(tmp_path, {}, IN_DOMAIN_ONLY, NDAM_V1 | {"adaptation.lam": 0.3}, NDAM_V1)
    choices = {"in-domain only": 1, str(runs[1]): 1, "none": 1, "adaptation.lam=0.3": 3, "adaptation.lam=0.5": 4}
    choices |= {"adaptation=ndam_v1": 4}
    for term, number in choices.items():
        rows = build_report(tmp_path, baseline=term).comparisons[0].rows
        assert [row.baseline and row.baseline.number for row in rows] == [
            None if row.number == number else number for row in rows
        ]
    with pytest.raises(NdamError, match=r"no row matches the baseline 'cat'.*'concatenation'"):
        build_report(tmp_path, baseline="cat")


def override_json(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize(
    ("name", "damage", "reason"),
    [
        ("metrics.json", None, "unfinished"),
        ("metrics.json", lambda text: text[:40], "metrics.json is damaged"),
        ("metrics.json", lambda text: "[]", "metrics.json is damaged"),
        ("metrics.json", lambda text: "[" * 200_000, "nested too deeply"),
        ("metrics.json", override_json(dev_perplexity=float("nan")), "dev_perplexity"),
        ("metrics.json", override_json(learning_curve=[3]), "learning_curve"),
        ("config.yaml", None, "config.yaml"),
        ("config.yaml", lambda text: "a: [", "config.yaml is damaged"),
        ("config.yaml", lambda text: text.replace("lam: 0.5", "lam: high"), "adaptation.lam"),
        ("translations/dev.json", override_json(hypotheses=["one"]), "dev.json is damaged"),
        ("translations/dev.json", override_json(hypotheses=[1, 2]), "dev.json is damaged"),
        ("translations/dev.json", override_json(options=3), "dev.json is damaged"),
    ],
)
def test_damaged_run_is_logged_and_skipped(tmp_path, ndam, name, damage, reason):
    _, bad = write_runs(tmp_path, {}, NDAM_V1, splits={"dev": make_translations(0.3, sentence_count=2)})
    if damage:
        (bad / name).write_text(damage((bad / name).read_text()))
    else:
        (bad / name).unlink()
    result = ndam("report", tmp_path)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"Skipped {bad}: ")
    assert reason in line
    assert (result.returncode, "concatenation" in result.stdout, "ndam_v1" in result.stdout) == (0, True, False)


def test_unrelated_config_file_does_not_hide_runs_below_it(tmp_path):
    write_run(tmp_path / "outputs" / "run")
    (tmp_path / "config.yaml").write_text("theme: dark\n")
    assert len(build_report(tmp_path).comparisons) == 1
