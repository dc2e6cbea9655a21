"""Composing and validating a run's config."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_runs import get_error_line

from ndam_lightning import ModelSettings, Recipe, load_config

METHODS = {"nnjm_in": "none", "nnjm_cat": "none", "ndam_v1": "ndam_v1", "ndam_v2": "ndam_v2", "best": "finetune"}
EXPERIMENTS = [
    (f"{pair}_{name}", pair.split("_"), method)
    for pair in ("ar_en", "en_de", "en_fr")
    for name, method in METHODS.items()
]


@pytest.mark.parametrize(("name", "languages", "method"), EXPERIMENTS)
def test_experiment_sets_languages_and_method(name, languages, method):
    config = load_config(f"+experiment={name}", "adaptation.lam=0.3")
    assert (config.name, [config.data.source, config.data.target], config.adaptation.method) == (
        name,
        languages,
        method,
    )
    assert config.data.out_domains == (() if name.endswith("_in") else None)
    assert config.data.directory.is_dir()


def test_defaults_equal_those_of_settings_classes():
    config = load_config()
    assert (config.model, config.recipe) == (ModelSettings(), Recipe())


def test_teachers_inherit_student_settings():
    config = load_config("model=small", "recipe=paper", "noise=uniform", "teacher.recipe.epochs=3")
    teachers = config.training.for_teachers()
    assert (teachers.model, teachers.recipe) == (config.model, config.recipe.replace(epochs=3))
    assert teachers.noise == "unigram"


@settings(max_examples=20)
@given(st.text("a ü'ع,=[]()\\:*#\"", min_size=1, max_size=6))
def test_paths_need_no_quotes(name):
    assert load_config(f"data.root=/data/{name}").data.root == f"/data/{name}"


def test_tilde_numbers_and_lists_need_no_quotes(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    data = load_config("data.root=~/my corpora", "data.in_domain=2019", "data.out_domains=[عربي, web crawl]").data
    assert (data.root, data.in_domain, data.out_domains) == ("/home/me/my corpora", "2019", ("عربي", "web crawl"))
    assert load_config("translation.arpa=[~/modèle.arpa]").translation.arpa == ("/home/me/modèle.arpa",)
    assert load_config("data.out_domains=news").data.out_domains == ("news",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("adaptation.lam=2", "adaptation.lam=2: Input should be less than or equal to 1"),
        ("adaptation.lamda=0.3", "did you mean adaptation.lam?"),
        ("+adaptation.lamda=0.3", "adaptation.lamda is not a setting"),
        ("adaptation=ndam_v3", "ndam_v2"),
        ("noise=gaussian", "'unigram', 'uniform' or 'damped'"),
        ("adaptation=mixture ensemble.members=2", "ensemble.members must be 1"),
        ("recipe.tied=true output=soul", "recipe.tied needs"),
        ("model.source_words=4", "odd number"),
        ("teacher.recipe.epochs=0", "teacher.recipe.epochs=0"),
        ("selection.keep=1.5", "keep=1.5"),
        ("adaptation.lam=0.3,0.5", "add -m"),
        ("data.source=zh", "give data.root"),
        ("trainer.devices=0", "trainer.devices"),
        ("trainer.num_nodes=2", "torchrun"),
        ("+trainer.max_epoch=2", "max_epoch"),
        ("resume=nowhere", "not the directory of a run: there is no such directory"),
        ("lam=0.3", "did you mean adaptation.lam"),
        ("hydra/launcher=slurm", "hydra/launcher=slurm is not one of basic"),
        ("+sweep=joty_5 row=en_de_v3", "row=en_de_v3 is not one of ar_en_cat_all"),
        ("lam", "cannot read 'lam'"),
        ("-m adaptation.lam=0.5,2 noise=unigram,uniform", "adaptation.lam=2"),
    ],
)
def test_invalid_setting_fails_with_one_line_before_any_work(train, tmp_path, arguments, message):
    assert message in get_error_line(train(*arguments.split()))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_help_loads_no_heavy_library():
    code = "import sys, ndam_lightning.cli.main as m; m.build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "numba", "hydra", "pydantic"} & set(loaded)
