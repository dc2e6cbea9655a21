"""Whole runs and sweeps in one process."""

import re
import shutil

import pytest
import torch
import yaml
from joblib.externals.loky import get_reusable_executor
from paths import SAMPLE
from small_runs import (
    NPLM,
    OVERRIDES,
    assert_success,
    get_error_line,
    load_weights,
    read_metrics,
)

from ndam_lightning import Model, evaluate
from ndam_lightning.experiment.run_metrics import RunMetrics


@pytest.fixture
def train(train):
    return lambda *arguments: train(*OVERRIDES, *arguments)


def test_train_writes_config_metrics_and_checkpoint(finished_run):
    metrics = read_metrics(finished_run)
    assert {"dev_perplexity", "test_perplexity", "bleu", "unknown_rate", "ngrams_per_second"} <= metrics.keys()
    assert list(metrics["test_perplexity"]) == ["test"]
    assert RunMetrics.load(finished_run / "metrics.json").model_extra == {}
    assert list(metrics["data"]) == list(metrics["ndam_weights"]) == ["ted", "health", "news", "un"]
    adaptation = yaml.safe_load((finished_run / "config.yaml").read_text())["adaptation"]
    assert (adaptation["method"], adaptation["lam"]) == ("ndam_v2", 0.5)
    assert sorted(path.name for path in (finished_run / "teachers").iterdir()) == ["in_domain", "out_domain"]
    (checkpoint,) = (finished_run / "checkpoints").iterdir()
    assert torch.load(checkpoint, weights_only=True)["global_step"] > 0


@pytest.mark.slow
def test_sweep_is_comparable_and_trains_each_teacher_once(train, tmp_path):
    sweep = ["adaptation.lam=0.3,0.7", "data.out_domains=[news],[news,un]", "cache_dir=cache", "recipe.epochs=1"]
    result = assert_success(train("+experiment=ar_en_ndam_v1", *sweep, "-m"))
    runs = [read_metrics(path.parent) for path in tmp_path.glob("multirun/*/*/metrics.json")]
    assert len({run["dev_perplexity"] for run in runs}) == 4
    assert len({run["comparison_id"] for run in runs}) == len(list(tmp_path.glob("cache/teacher-*"))) == 1
    assert result.stdout.count("uses the bundled sample") == 4


@pytest.mark.slow
def test_in_domain_model_has_lower_perplexity_than_out_of_domain_model(train, tmp_path):
    sizes = ["model.embedding=16", "model.hidden=[48]", "recipe.epochs=10", "recipe.batch_size=128"]
    for name in "true", "false":
        domains = [f"data.use_in_domain={name}", f"data.out_domains={'[]' if name == 'true' else 'null'}"]
        assert_success(train("+experiment=en_de_nnjm_cat", *sizes, *domains, f"hydra.run.dir={name}"))
    in_domain, out_of_domain = (read_metrics(tmp_path / name) for name in ("true", "false"))
    assert in_domain["comparison_id"] == out_of_domain["comparison_id"]
    assert in_domain["dev_perplexity"] < min(4, out_of_domain["dev_perplexity"] / 2)


def test_finished_run_is_never_overwritten(train, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert "never overwritten" in get_error_line(train("hydra.run.dir=run"))
    assert "never overwritten" in get_error_line(train("resume=run", "hydra.run.dir=run", "recipe.epochs=9"))
    assert {path: path.read_bytes() for path in before} == before


def test_non_finite_loss_saves_no_model(train, tmp_path):
    result = train("recipe=paper", "recipe.learning_rate=1e20", "recipe.clip=null", "hydra.run.dir=run")
    assert "no model was saved" in get_error_line(result)
    assert not list(tmp_path.glob("run/model*")) + list(tmp_path.glob("run/checkpoints/*"))


@pytest.mark.parametrize("method", ["mml", "nnjm", "perplexity"])
def test_ndam_trains_on_selected_pairs(train, tmp_path, method):
    root = shutil.copytree(SAMPLE / "en-de", tmp_path / "corpora")
    (root / "talks").mkdir()
    for language in "en", "de":
        lines = (root / "ted" / f"train.{language}").read_text().splitlines(keepends=True)
        (root / "ted" / f"train.{language}").write_text("".join(lines[50:]))
        (root / "talks" / f"train.{language}").write_text("".join(lines[:50]))
    choice = [f"selection={method}", "selection.keep=0.05", "data.root=corpora"]
    assert_success(train("+experiment=en_de_ndam_v2", *choice, "hydra.run.dir=run"))
    pairs = {domain: counts["pairs"] for domain, counts in read_metrics(tmp_path / "run")["data"].items()}
    assert pairs.pop("ted") == 550
    assert pairs["talks"] > 20  # Chance would give 2 or 3.
    assert sum(pairs.values()) == 50
    assert (tmp_path / "run" / "selection.png").stat().st_size


def test_imported_model_is_teacher_and_start_model(ndam, train, tmp_path):
    vocabularies = ["--source-vocab", NPLM / "vocab.source", "--target-vocab", NPLM / "vocab.target"]
    assert_success(ndam("import", NPLM / "two_layer.nplm", *vocabularies, "-o", "old"))
    data = ["data.source=de", "data.target=en", "adaptation=ndam_v2"]
    assert_success(
        train(*data, "teacher.in_domain=old", "start_from=old", "recipe.learning_rate=1e-9", "hydra.run.dir=run")
    )
    old, new, other_teacher = (Model.load(tmp_path / path) for path in ("old", "run", "run/teachers/out_domain"))
    assert new.vocabularies == old.vocabularies == other_teacher.vocabularies
    torch.testing.assert_close(new.network.encoder.projection, old.network.encoder.projection)
    assert not torch.equal(load_weights(tmp_path / "run")["embeddings"], old.network.encoder.embeddings.weight)


@pytest.mark.slow
def test_parallel_jobs_share_cache_and_import_user_classes(train, config_directory, tmp_path):
    sweep = [
        "-m",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "adaptation.lam=0.3,0.7",
        "hydra.sweep.dir=sweep",
    ]
    options = ["--config-dir", config_directory, "+experiment=en_fr_ndam_v1", "encoder=mean", "cache_dir=cache"]
    try:
        assert_success(train(*options, *sweep))
    finally:
        get_reusable_executor(reuse=True).shutdown()
    assert len({read_metrics(tmp_path / "sweep" / job)["dev_perplexity"] for job in "01"}) == 2
    assert len(list(tmp_path.glob("cache/teacher-*"))) == 1


@pytest.mark.slow
def test_optuna_minimises_dev_perplexity(train, tmp_path):
    assert_success(
        train("+experiment=ar_en_ndam_v1", "+sweep=optuna", "hydra.sweeper.n_trials=2", "hydra.sweep.dir=sweep")
    )
    best = yaml.safe_load((tmp_path / "sweep" / "optimization_results.yaml").read_text())["best_value"]
    assert best == min(read_metrics(tmp_path / "sweep" / job)["dev_perplexity"] for job in "01")


def test_optuna_search_over_vocabulary_minimises_open_vocabulary_perplexity(train, tmp_path):
    search = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "model.target_vocabulary=50,60"]
    assert_success(train(*search, "recipe.epochs=1", "hydra.sweep.dir=sweep"))
    best = yaml.safe_load((tmp_path / "sweep" / "optimization_results.yaml").read_text())["best_value"]
    assert best == read_metrics(tmp_path / "sweep" / "0")["dev_open_vocabulary_perplexity"]


@pytest.mark.parametrize("option", ["val_check_interval=1000", "limit_train_batches=0.001"])
def test_trainer_limit_that_exceeds_data_is_named(train, option):
    assert option.partition("=")[0] in get_error_line(train(f"trainer.{option}"))


def test_invalid_translator_is_refused_before_training(train, monkeypatch):
    assert "self_normalization" in get_error_line(train("translation=ncode", "output=softmax"))
    arabic_target = ["translation=ncode", "data.source=en", "data.target=ar", "data.tokenizer_version=1"]
    assert "normalize=false" in get_error_line(train(*arabic_target))
    monkeypatch.setattr("ndam_lightning.experiment.translation_stage._BUILD_BYTES_PER_SOURCE_WORD", 10**12)
    result = train("translation=ncode")
    assert "GB to build" in get_error_line(result)
    assert "epoch" not in result.stderr


def test_run_that_cannot_start_names_cause_and_leaves_no_directory(train, tmp_path):
    result = train(f"data.root={SAMPLE / 'en-de'}", "selection.keep=0.2", "translation.beam=5", "adaptation.lam=0.3")
    assert "there is 'train.de', 'train.en', and data.source" in get_error_line(result)
    assert re.findall(r"(\S+) has no effect", result.stderr) == ["selection.keep", "translation.beam", "adaptation.lam"]
    assert not list(tmp_path.glob("outputs/*"))


def test_cfg_option_is_refused_for_sweep(train):
    assert "leave out -m" in get_error_line(train("-m", "seed=1,2", "--cfg", "job"))


def test_run_directory_is_accepted_as_model_and_aligner(ndam, finished_run):
    files = [f"{assert_success(ndam('sample')).stdout.strip()}/en-de/ted/dev.{language}" for language in ("en", "de")]
    assert evaluate(finished_run, *files).perplexity == pytest.approx(read_metrics(finished_run)["dev_perplexity"])
    run_result, model_result = (
        ndam("align", *files, "--load", path) for path in (finished_run, finished_run / "model")
    )
    assert assert_success(run_result).stdout == assert_success(model_result).stdout
