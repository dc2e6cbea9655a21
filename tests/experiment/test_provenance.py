"""A run's config, metrics, model and system stay consistent, whatever changes between a kill and a resume."""

import shutil

import pytest
import yaml
from paths import GOLDEN, SAMPLE
from small_runs import OVERRIDES, assert_success, get_error_line, read_metrics

TRANSLATOR = ["model=none", "translation=ncode", "translation.tuning_iterations=0", "logger=none"]
CORPUS = ["data.root=corpora", "data.source=en", "data.target=de", "hydra.run.dir=run"]


@pytest.fixture
def train(train):
    shutil.copytree(SAMPLE / "en-de", "corpora", ignore=shutil.ignore_patterns("un", "health"))
    return train


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_edit_is_refused(train, path, run, edit=lambda contents: b"edited " + contents):
    contents = path.read_bytes()
    run_files = read_files(run)
    path.write_bytes(edit(contents))
    assert f"{path} has changed" in get_error_line(train("resume=run"))
    assert read_files(run) == run_files
    path.write_bytes(contents)


@pytest.mark.parametrize("has_model", [True, False], ids=["model", "checkpoint"])
def test_resume_refuses_edited_corpus(train, tmp_path, has_model):
    run = tmp_path / "run"
    assert_success(train(*OVERRIDES, *CORPUS))
    expected = read_metrics(run)["dev_perplexity"]
    (run / "metrics.json").unlink()
    if not has_model:
        shutil.rmtree(run / "model")
    for name in "news/train.de", "ted/test.en":
        assert_edit_is_refused(train, tmp_path / "corpora" / name, run)
    (tmp_path / "corpora/news").rename("news")
    assert "news/train.en is no longer an input" in get_error_line(train("resume=run"))
    (tmp_path / "news").rename("corpora/news")
    (tmp_path / "corpora").rename("moved")
    assert_success(train("resume=run", "data.root=moved", "hydra.run.dir=copy"))
    assert read_metrics(tmp_path / "copy")["dev_perplexity"] == expected


@pytest.mark.parametrize("key", ["teacher.in_domain", "start_from"])
def test_resume_refuses_replaced_model(train, finished_run, tmp_path, key):
    shutil.copytree(finished_run / "teachers/in_domain", "input")
    assert_success(train(*OVERRIDES, *CORPUS, "adaptation=ndam_v1", f"{key}=input"))
    (tmp_path / "run/metrics.json").unlink()
    shutil.copytree(finished_run / "teachers/out_domain", "input", dirs_exist_ok=True)
    assert f"{tmp_path / 'input'} has changed" in get_error_line(train("resume=run"))


def test_stored_model_is_evaluated_with_stored_teachers(train, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "metrics.json").unlink()
    assert "epoch" not in assert_success(train("resume=run", "cache_dir=empty")).stderr
    assert read_metrics(run)["ndam_weights"] == read_metrics(finished_run)["ndam_weights"]


def test_resume_refuses_edited_config(train, finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    (run / "metrics.json").unlink()
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("lam: 0.5", "lam: 0.9"))
    message = get_error_line(train("resume=run"))
    assert "config.yaml was edited" in message
    assert "adaptation.lam is 0.5 in that run and 0.9" in message


@pytest.mark.slow
def test_system_fixes_settings_and_inputs(train, tmp_path):
    run = tmp_path / "run"
    arpa = shutil.copyfile(GOLDEN / "moses/lm.arpa", tmp_path / "lm.arpa")
    monolingual = shutil.copyfile(tmp_path / "corpora/news/train.de", tmp_path / "corpora/ted/mono.de")
    assert_success(train(*TRANSLATOR, *CORPUS, f"translation.arpa={arpa}"))
    run_files = read_files(run)
    assert_success(train("resume=run", "translation.beam=5"))
    assert read_files(run) == run_files
    (fork,) = (tmp_path / "outputs").iterdir()
    assert yaml.safe_load((fork / "config.yaml").read_text())["translation"]["beam"] == 5

    (run / "metrics.json").unlink()
    assert "translation.beam is 50" in get_error_line(train("resume=run", "translation.beam=5", "hydra.run.dir=run"))
    assert_edit_is_refused(train, arpa, run, lambda contents: contents.replace(b"-1.", b"-2."))
    assert_edit_is_refused(train, monolingual, run)
    assert_success(train("resume=run"))
    assert (run / "metrics.json").exists()
