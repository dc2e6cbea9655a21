import json
import math
import shutil

import numpy as np
import pytest
import sacrebleu
import torch
from safetensors.torch import load_file
from tiny_seq2seq import LEXICON

from ndam_lightning import Pretrained, load_config, prepare_corpora, train
from ndam_lightning.adaptation.teachers import train_teachers
from ndam_lightning.errors import ConfigError, NdamError
from ndam_lightning.experiment import seq2seq_student
from ndam_lightning.models.model import Model
from ndam_lightning.seq2seq.adaptation import Seq2SeqAdapter
from ndam_lightning.seq2seq.scoring import score_pairs
from ndam_lightning.training.fitting import Runtime


@pytest.fixture(scope="module")
def overrides(get_model_directory, corpus_root):
    return [
        *(f"model.pretrained={get_model_directory('marian')}", "model.epochs=2", "model.batch_tokens=300"),
        *(f"data.root={corpus_root}", "data.source=en", "data.target=de", "data.in_domain=clinic"),
        *("logger=none", "trainer.accelerator=cpu", "trainer.precision=32"),
    ]


@pytest.fixture(scope="module")
def finished_run(ndam, overrides, tmp_path_factory):
    """The directory of a finished run, and what the command printed."""
    directory = tmp_path_factory.mktemp("seq2seq") / "run"
    recipe = ["model.learning_rate=0.007", "model.freeze=none"]
    result = ndam("train", "+experiment=seq2seq", *overrides, *recipe, f"hydra.run.dir={directory}")
    assert result.returncode == 0, result.stderr
    return directory, result.stdout + result.stderr


def create_adapter(overrides, *changes):
    config = load_config("model=seq2seq", *overrides, "model.learning_rate=0.003", *changes)
    pretrained = Pretrained.open(config.seq2seq.pretrained, "en", "de")
    runtime = Runtime(trainer_options={"accelerator": "cpu", "precision": "32-true"})
    return Seq2SeqAdapter(pretrained, prepare_corpora(config.data), config.seq2seq, config.training, runtime)


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def test_metrics_are_those_of_the_commands(ndam, finished_run, corpus_root):
    directory, output = finished_run
    metrics = read_metrics(directory)
    paths = [corpus_root / f"clinic/test.{language}" for language in ("en", "de")]
    hypotheses = ndam("translate", directory, paths[0]).stdout.splitlines()
    references = [paths[1].read_text().splitlines()]
    assert metrics["bleu"]["test"] == pytest.approx(sacrebleu.corpus_bleu(hypotheses, references).score)
    assert metrics["chrf"]["test"] == pytest.approx(sacrebleu.corpus_chrf(hypotheses, references).score)
    assert metrics["is_fine_tuned"]
    assert metrics["reranking"]["is_used"] == (directory / "reranker").exists()
    assert list(metrics["data"]) == ["clinic"]
    assert "BLEU before" in output

    evaluation = json.loads(ndam("evaluate", directory, *paths).stdout)
    assert evaluation["perplexity"] == pytest.approx(metrics["test_perplexity"]["test"])
    subword_scores = list(map(float, ndam("score", directory, *paths, "--per-word").stdout.split()))
    assert math.exp(-np.mean(subword_scores)) == pytest.approx(evaluation["perplexity"], rel=1e-4)
    sentence_scores = list(map(float, ndam("score", directory, *paths).stdout.splitlines()))
    assert (len(sentence_scores), sum(sentence_scores)) == (10, pytest.approx(sum(subword_scores)))
    assert "--unnormalized does not apply" in ndam("score", directory, *paths, "--unnormalized").stderr


def test_a_report_shows_the_scores_before_and_after(ndam, finished_run):
    directory, _ = finished_run
    result = ndam("report", directory)
    assert result.returncode == 0, result.stderr
    before, after = (read_metrics(directory)[key]["test"] for key in ("baseline_chrf", "chrf"))
    assert f"{before:.2f} ({after - before:+.2f})" in result.stdout


def test_a_run_that_stopped_after_training_resumes_to_the_same_metrics(ndam, finished_run, tmp_path):
    directory = shutil.copytree(finished_run[0], tmp_path / "run")
    (directory / "metrics.json").unlink()
    result = ndam("train", f"resume={directory}", "model.epochs=2")
    assert result.returncode == 0, result.stderr
    assert read_metrics(directory) == read_metrics(finished_run[0])


@pytest.mark.parametrize("is_improvement", [True, False])
def test_the_weights_with_the_higher_dev_bleu_are_delivered(
    overrides, get_model_directory, tmp_path, monkeypatch, is_improvement
):
    def is_unadapted(directory):
        weights = (load_file(path / "model.safetensors") for path in (directory, get_model_directory("marian")))
        return torch.equal(*(tensors["model.decoder.layers.0.fc1.weight"] for tensors in weights))

    class ScriptedTranslator:
        """Returns the references with the better model, and the sources with the other."""

        def __init__(self, model, **options):
            self.is_better = is_unadapted(model.directory) != is_improvement

        def translate(self, lines):
            return [" ".join(map(LEXICON.get, line.split())) if self.is_better else line for line in lines]

    monkeypatch.setattr(seq2seq_student, "Seq2SeqTranslator", ScriptedTranslator)
    changes = ["model.learning_rate=0.01", f"cache_dir={tmp_path / 'cache'}"]
    metrics = train(load_config("model=seq2seq", *overrides, *changes), tmp_path / "run")
    assert list(metrics["data"]) == ["clinic", "pool"]
    assert metrics["is_fine_tuned"] == is_improvement != is_unadapted(tmp_path / "run/model")
    assert [metrics["dev_bleu"], metrics["bleu"]["test"], metrics["general"]["bleu"]] == pytest.approx([100] * 3)
    baselines = [metrics["dev_baseline_bleu"], metrics["baseline_bleu"]["test"], metrics["general"]["baseline_bleu"]]
    assert baselines == pytest.approx([0 if is_improvement else 100] * 3)
    for key in "bleu_p_value", "chrf_p_value":
        assert metrics[key]["test"] == pytest.approx(1 / 1001 if is_improvement else 1)


@pytest.mark.slow
def test_a_frozen_model_is_reranked_with_a_joint_model_and_ncode(overrides, tmp_path):
    changes = ["model.fine_tune=false", "model.rerank_joint_model=true", "recipe.epochs=1", "translation=ncode"]
    metrics = train(load_config("+experiment=seq2seq", *overrides, *changes), tmp_path)
    # The random model and the memory matches give a BLEU near 1, so a high score needs the n-code candidates.
    assert metrics["reranking"]["is_used"]
    assert metrics["baseline_bleu"]["test"] < 1 < 50 < metrics["bleu"]["test"]
    assert not metrics["is_fine_tuned"]


@pytest.mark.slow
def test_two_ranks_equal_one(overrides, tmp_path):
    changes = ["adaptation=ndam_v2", "model.learning_rate=0.003", "model.lora_rank=2", "data.test=[]"]
    single, double = (
        train(
            load_config(
                "model=seq2seq", *overrides, *changes, f"trainer.devices={count}", f"cache_dir={tmp_path}/cache{count}"
            ),
            tmp_path / f"run{count}",
        )
        for count in (1, 2)
    )
    for key in "ngrams", "perplexity":
        expected = [point[key] for point in single["learning_curve"]]
        assert [point[key] for point in double["learning_curve"]] == pytest.approx(expected, rel=1e-5)
    assert double["ndam_weights"]["pool"] == pytest.approx(single["ndam_weights"]["pool"], rel=1e-3)


def test_default_teachers_are_the_fine_tuned_and_the_pretrained_model(overrides):
    fine_tuned_model, _ = create_adapter(overrides, "adaptation=finetune").train_student()
    adapter = create_adapter(overrides, "adaptation=ndam_v2", "data.max_out_pairs=7")
    pool = adapter.train["pool"]
    sources, targets = (path.read_text().splitlines() for path in pool.paths)
    assert len(sources) == 7
    for column, model in zip(pool.teacher_scores, (fine_tuned_model, adapter.pretrained.load_model()), strict=True):
        expected = np.concatenate(score_pairs(adapter.pretrained, model, sources, targets))
        np.testing.assert_allclose(column, expected, rtol=2e-3)
    p_in, p_out = (np.exp(column.astype(float)) for column in pool.teacher_scores)
    metrics = seq2seq_student.compute_subword_weight_metrics(adapter)
    assert metrics["pool"]["mean"] == pytest.approx(np.mean(0.5 + 0.5 * (p_in - p_out)))


def test_a_joint_teacher_gives_each_subword_the_score_of_its_word(overrides):
    changes = ["adaptation=ndam_v1", "model.teachers=joint", "teacher.exact=true", "recipe.epochs=1"]
    adapter = create_adapter(overrides, *changes, "data.max_out_pairs=7")
    pool = adapter.train["pool"]
    (teacher,) = train_teachers(adapter.corpora, adapter.training, 1, adapter.runtime)
    sources, targets = (path.read_text().splitlines() for path in pool.paths)
    expected = []
    for target, scores in zip(
        targets, Model.load(teacher.directory).score_words(sources, targets, share_unk=False), strict=True
    ):
        piece_counts = [len(ids) - 1 for ids in adapter.pretrained.encode_targets(target.split())]
        expected += np.repeat(scores, [*piece_counts, 1]).tolist()
    np.testing.assert_allclose(pool.teacher_scores[0], expected, rtol=5e-3)


def test_the_automatic_rate_comes_from_cached_trials(overrides, monkeypatch):
    rate = create_adapter(overrides, "model.learning_rate=auto").fine_tuning.learning_rate
    # A random model needs a far higher rate than a pretrained one, so the search ends at its upper limit.
    assert rate == 2.7e-4
    monkeypatch.setattr("ndam_lightning.seq2seq.fitting.fit_module", None)
    assert create_adapter(overrides, "model.learning_rate=auto").fine_tuning.learning_rate == rate


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("adaptation=mixture", "adaptation=mixture works only with the joint model"),
        ("translation=ncode", "add model.rerank=true"),
        ("optimizer=adamw", "optimizer works only with the joint model"),
        ("data.tokenized=true", "reads raw text"),
        ("data.target=fr", "translates en to de, but the languages are en to fr"),
        ("model.learning_rate=fast", "model.learning_rate: fast is not a positive number or auto"),
        ("model.pretrained=./models/typo", r"\./models/typo is neither a directory nor a model"),
        ("model.epochs=0", "model.epochs=0"),
        ("model.epoch=2", "did you mean model.epochs"),
    ],
)
def test_invalid_settings_are_rejected_before_any_work(overrides, change, message):
    with pytest.raises(NdamError, match=message):
        load_config("model=seq2seq", *overrides, change)


def test_a_teacher_with_another_vocabulary_is_rejected(overrides, get_model_directory):
    with pytest.raises(ConfigError, match="must have the same vocabulary"):
        load_config("model=seq2seq", *overrides, "adaptation=ndam_v1", f"teacher.in_domain={get_model_directory('t5')}")
