import math
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from doc_pages import DOCS, run_python_blocks
from hypothesis import given, settings
from hypothesis import strategies as st
from pytorch_lightning import Callback
from tiny_seq2seq import FAMILIES, generate_pairs
lazy import transformers

from ndam_lightning.adaptation.weighting import NDAMv1Weighting, NDAMv2Weighting
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.seq2seq.data import Seq2SeqDataModule, SubwordLoader, create_batch, encode_corpus, group_by_length
from ndam_lightning.seq2seq.evaluation import Seq2SeqScorer
from ndam_lightning.seq2seq.fitting import find_best_rate, fit_module
from ndam_lightning.seq2seq.module import Seq2SeqModule
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.seq2seq.scoring import score_pairs
from ndam_lightning.seq2seq.settings import FineTuningSettings
from ndam_lightning.seq2seq.teachers import attach_teacher_scores
from ndam_lightning.training.fitting import Runtime

SETTINGS = FineTuningSettings(learning_rate=0.003, epochs=2, batch_tokens=300)
OPTIONS = {"accelerator": "cpu", "precision": "32-true", "enable_progress_bar": False}


@pytest.fixture(scope="module")
def pretrained(get_model_directory):
    return Pretrained.open(get_model_directory("marian"), "en", "de")


@pytest.fixture
def corpora(pretrained, corpus_root):
    """The training corpus and the dev corpus."""
    paths = ([corpus_root / f"clinic/{split}.{language}" for language in ("en", "de")] for split in ("train", "dev"))
    return [encode_corpus(pretrained, *pair) for pair in paths]


def fit_model(pretrained, corpora, fine_tuning, checkpoint_directory=None, callbacks=()):
    module = Seq2SeqModule(pretrained, fine_tuning)
    runtime = Runtime(
        trainer_options=OPTIONS | {"callbacks": list(callbacks)}, checkpoint_directory=checkpoint_directory
    )
    return module, fit_module(module, Seq2SeqDataModule(corpora[:1], corpora[1:], fine_tuning), runtime)


def get_gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters() if parameter.grad is not None}


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients_equal_those_of_transformers_with_weights_of_one(get_model_directory, family):
    pretrained = Pretrained.open(get_model_directory(family), "en", "de")
    sources, targets = generate_pairs(6)
    reference = transformers.AutoModelForSeq2SeqLM.from_pretrained(pretrained.directory)
    if family == "marian":
        # These tables are not saved, so they must not be trained.
        for stack in reference.get_encoder(), reference.get_decoder():
            stack.embed_positions.requires_grad_(False)
    examples = [
        pretrained.tokenizer(pretrained.prompt + source, text_target=target)
        for source, target in zip(sources, targets, strict=True)
    ]
    expected_loss = reference(**transformers.DataCollatorForSeq2Seq(pretrained.tokenizer)(examples)).loss
    expected_loss.backward()

    module = Seq2SeqModule(pretrained, SETTINGS.replace(freeze="none"), NDAMv1Weighting(lam=1.0)).eval()
    labels = pretrained.encode_targets(targets)
    batch = create_batch(pretrained.encode_sources(sources), labels, [[np.full(len(ids), -2.0) for ids in labels]])
    loss = module.compute_loss(batch)
    loss.backward()
    torch.testing.assert_close(loss, expected_loss)
    torch.testing.assert_close(get_gradients(module.model), get_gradients(reference))


def test_each_label_is_weighted_by_its_own_teacher_scores(pretrained, corpora):
    other_scores = -np.random.default_rng(0).random(len(corpora[1].target.ids)).astype(np.float16)
    corpus = attach_teacher_scores(corpora[1], [pretrained])
    corpus = replace(corpus, teacher_scores=[other_scores, *corpus.teacher_scores])
    scores = np.concatenate(score_pairs(pretrained, pretrained.load_model(), *generate_pairs(10, seed=1)))
    weights = 0.5 + 0.5 * (np.exp(other_scores.astype(float)) - np.exp(scores))
    (batch,) = SubwordLoader([corpus], 256, 10_000)
    loss = Seq2SeqModule(pretrained, SETTINGS, NDAMv2Weighting(0.5)).eval().compute_loss(batch)
    assert loss.item() == pytest.approx(np.mean(-scores * weights), rel=1e-4)


def test_a_weighting_without_teacher_scores_is_rejected(pretrained, corpora):
    batch = next(iter(SubwordLoader(corpora, 256, 300)))
    with pytest.raises(ConfigError, match="needs 2 teachers"):
        Seq2SeqModule(pretrained, SETTINGS, NDAMv2Weighting()).compute_loss(batch)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 200), st.integers(1, 200)), min_size=1, max_size=80), st.integers(1, 600))
def test_batches_cover_every_pair_once_within_the_token_limit(pairs, batch_tokens):
    lengths = np.array(pairs)
    batches = group_by_length(*lengths.T, batch_tokens)
    assert sorted(np.concatenate(batches)) == list(range(len(pairs)))
    assert all(len(rows) == 1 or len(rows) * lengths[rows].max() <= batch_tokens for rows in batches)


def test_blank_and_long_pairs_are_skipped_and_keep_their_rows(pretrained, tmp_path):
    (tmp_path / "text.en").write_text(f"the cat\n\nthe mouse\n{'cat ' * 300}\nthe dose\n")
    (tmp_path / "text.de").write_text("die Katze\nleer\n \nKatze\ndie Dosis\n")
    corpus = encode_corpus(pretrained, tmp_path / "text.en", tmp_path / "text.de")
    assert corpus.find_usable_rows(256).tolist() == [0, 4]
    (column,) = attach_teacher_scores(corpus, [pretrained]).teacher_scores
    (expected,) = score_pairs(pretrained, pretrained.load_model(), ["the dose"], ["die Dosis"])
    np.testing.assert_allclose(column[corpus.target.get_span(4)], expected, rtol=1e-3)
    with pytest.raises(InputError, match="at most max_tokens=1 subwords"):
        SubwordLoader([corpus], 1, None)
    with pytest.raises(InputError, match=r"text\.en.*4: the line has"):
        list(Seq2SeqScorer(pretrained).score_files(tmp_path / "text.en", tmp_path / "text.de"))


def test_the_mean_gradient_of_ranks_equals_that_of_one_even_if_a_rank_has_no_pair(pretrained, corpora):
    gradients = []
    for world_size in 1, 12:
        module = Seq2SeqModule(pretrained, SETTINGS).eval()
        for rank in range(world_size):
            loader = SubwordLoader(corpora[1:], 256, 10_000)
            loader.rank, loader.world_size = rank, world_size
            (module.compute_loss(next(iter(loader))) / world_size).backward()
        gradients.append(get_gradients(module))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("changes", [{}, {"freeze": "encoder"}, {"lora_rank": 8, "learning_rate": 0.02}])
def test_training_lowers_dev_perplexity_and_the_saved_model_has_it(pretrained, corpora, tmp_path, changes):
    module, curve = fit_model(pretrained, corpora, SETTINGS.replace(**changes))
    pretrained.save(module.export_model(), tmp_path)
    saved = Pretrained.open(tmp_path)
    before, after = (
        Seq2SeqScorer(model).evaluate_files([corpora[1].paths]).perplexity for model in (pretrained, saved)
    )
    assert after == pytest.approx(min(point["perplexity"] for point in curve), rel=1e-4)
    assert after < 0.99 * before
    assert curve[-1]["ngrams"] == 2 * len(corpora[0].target.ids)
    original_model, saved_model = pretrained.load_model(), saved.load_model()
    assert torch.equal(original_model.lm_head.weight, saved_model.lm_head.weight)
    encoder_weights = (model.get_encoder().layers[0].fc1.weight for model in (original_model, saved_model))
    assert torch.equal(*encoder_weights) == ("freeze" in changes)


@pytest.mark.parametrize("changes", [{"dropout": True}, {"lora_rank": 2}])
def test_a_resumed_run_equals_an_unbroken_one(pretrained, corpora, tmp_path, changes):
    class Interrupt(Callback):
        def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
            if (trainer.current_epoch, batch_idx) == (1, 0):
                signal.raise_signal(signal.SIGINT)

    fine_tuning = SETTINGS.replace(epochs=3, batch_tokens=150, **changes)
    unbroken, expected_curve = fit_model(pretrained, corpora, fine_tuning)
    with pytest.raises(SystemExit):
        fit_model(pretrained, corpora, fine_tuning, tmp_path, [Interrupt()])
    with pytest.raises(ConfigError, match="batch_tokens is 150 in the checkpoint and 200 in the config"):
        fit_model(pretrained, corpora, fine_tuning.replace(batch_tokens=200), tmp_path)
    resumed, curve = fit_model(pretrained, corpora, fine_tuning, tmp_path)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    assert [point["perplexity"] for point in curve] == [point["perplexity"] for point in expected_curve]


@pytest.mark.parametrize(
    ("optimum", "expected"), [(3e-4, 3e-4), (1e-3, 9e-4), (1.0, 2.7e-3), (1e-4, 1e-4), (1e-9, 3.3e-5)]
)
def test_the_rate_search_finds_the_nearest_candidate(optimum, expected):
    assert find_best_rate(3e-4, lambda rate: abs(math.log(rate / optimum))) == expected


def test_the_rate_search_avoids_rates_that_diverge():
    assert find_best_rate(3e-4, lambda rate: math.inf if rate > 2e-4 else -rate) == 1e-4


def test_the_documented_script_saves_an_adapted_model(get_model_directory, corpus_root, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(corpus_root / "clinic", tmp_path / "clinic"))
    # A directory takes precedence over the Hub's model of the same name.
    shutil.copytree(get_model_directory("t5"), "google-t5/t5-small")
    namespace = run_python_blocks(DOCS / "seq2seq.md")
    before, after = (
        Seq2SeqScorer(model).evaluate_files([("dev.en", "dev.de")]).perplexity
        for model in (namespace["pretrained"], Pretrained.open("adapted"))
    )
    assert after < before
