"""The module and the data module under a stock Trainer."""

import math
from dataclasses import replace

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from small_runs import QUIET_TRAINER_OPTIONS, SETTINGS, compute_all_logits
from torch.utils._python_dispatch import TorchDispatchMode

from ndam_lightning import NDAMDataModule, NDAMModule, Recipe, fit, load_config
from ndam_lightning.errors import ConfigError, TrainingError
from ndam_lightning.models.evaluation import evaluate_corpora
from ndam_lightning.training.early_stopping import Schedule
from ndam_lightning.training.fitting import Runtime, create_trainer
from ndam_lightning.training.metrics import Perplexity
from ndam_lightning.training.monitor import Monitor


def replace_recipe(**changes):
    return SETTINGS.replace(recipe=SETTINGS.recipe.replace(**changes))


def fit_module(corpora, settings=SETTINGS, ckpt_path=None, **options):
    data = NDAMDataModule(corpora, settings)
    module = NDAMModule.for_data(data)
    trainer = Trainer(**{"accelerator": "cpu", "max_epochs": 2} | QUIET_TRAINER_OPTIONS | options)
    trainer.fit(module, data, ckpt_path=ckpt_path)
    return module, data, trainer


class ScriptedValidation(Callback):
    """Replaces the dev results, and remembers the weights that each one stood for."""

    def __init__(self, perplexities):
        self.perplexities, self.weights = iter(perplexities), []

    def on_validation_epoch_end(self, trainer, module):
        module.perplexity.reset()
        module.perplexity.update(torch.tensor([-math.log(next(self.perplexities))]))
        self.weights.append(module.network.encoder.projection.detach().clone())


def test_the_seed_alone_decides_the_result(corpora):
    def train_embeddings(seed):
        torch.seed()
        return fit_module(corpora, SETTINGS.replace(seed=seed), max_epochs=1)[0].network.encoder.embeddings.weight

    assert torch.equal(train_embeddings(0), train_embeddings(0))
    assert not torch.equal(train_embeddings(0), train_embeddings(1))


def test_validation_and_test_report_exact_perplexity(corpora):
    module, data, trainer = fit_module(corpora)
    model = data.to_model(module.network)
    assert module.best.perplexity == pytest.approx(evaluate_corpora(model, corpora.dev, "").perplexity, rel=1e-5)
    (tested,) = trainer.test(module, data, verbose=False)
    assert tested["test/perplexity"] == pytest.approx(evaluate_corpora(model, corpora.test, "").perplexity, rel=1e-5)


def test_fit_runs_after_validate(corpora):
    data = NDAMDataModule(corpora, SETTINGS)
    module = NDAMModule.for_data(data)
    trainer = Trainer(accelerator="cpu", max_steps=5, **QUIET_TRAINER_OPTIONS)
    (initial,) = trainer.validate(module, data, verbose=False)
    trainer.fit(module, data)
    assert module.best.perplexity < initial["dev/perplexity"]


def test_training_stops_early_and_keeps_the_best(corpora):
    script = ScriptedValidation([9, 5, 6, 7, 1, 1])
    options = {"callbacks": [script], "num_sanity_val_steps": 0, "max_epochs": 6, "limit_train_batches": 2}
    module, *_ = fit_module(corpora, replace_recipe(patience=2), **options)
    assert len(script.weights) == 4
    assert torch.equal(module.network.encoder.projection, script.weights[1])


def test_a_run_that_stopped_early_stays_stopped_when_resumed(corpora, tmp_path):
    options = {"num_sanity_val_steps": 0, "max_epochs": 6, "limit_train_batches": 2}
    *_, trainer = fit_module(corpora, replace_recipe(patience=1), callbacks=[ScriptedValidation([5, 6])], **options)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    assert fit_module(corpora, replace_recipe(patience=1), tmp_path / "last.ckpt", **options)[2].global_step == 4
    assert (
        fit_module(corpora, replace_recipe(patience=1), tmp_path / "last.ckpt", **options | {"max_epochs": 7})[
            2
        ].global_step
        > 4
    )


def test_between_logging_steps_the_trainer_reads_no_tensor(corpora, use_static_shapes):
    """On a GPU, each such read would stall the queue."""
    steps = set()

    class HostReadRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            if trainer.training and any(name in str(operation) for name in ("_local_scalar_dense", "nonzero")):
                steps.add(trainer.fit_loop.epoch_loop.batch_progress.total.ready)
            return operation(*arguments, **options or {})

    use_static_shapes()
    data, options = NDAMDataModule(corpora, SETTINGS), {"max_steps": 25, "log_every_n_steps": 10}
    callbacks = [Monitor("test", data.stage.ngram_count, 512)]
    trainer = create_trainer(Runtime(trainer_options=options | {"accelerator": "cpu"}), callbacks=callbacks)
    with HostReadRecorder():
        trainer.fit(NDAMModule.for_data(data), data)
    assert steps - {0, 25} == {10, 20}


def test_the_last_steps_before_max_steps_are_validated(corpora):
    assert fit_module(corpora, max_steps=5)[0].best.perplexity < math.inf


def test_the_paper_halves_its_rate_when_dev_worsens():
    schedule, factors = Schedule(Recipe(schedule="halving")), []
    for perplexity in 10, 8, 9, 8.5, 8.6:
        schedule.record_perplexity(perplexity)
        factors.append(schedule.get_factor(0))
    assert factors == [1, 1, 0.5, 0.5, 0.25]


def test_batches_grow_with_the_corpus_and_rates_only_so_far():
    recipes = [Recipe().resolve_batch_size(ngrams) for ngrams in (10, 1_400_000, 16_000_000, 17_000_000, 135_000_000)]
    assert [recipe.effective_batch_size for recipe in recipes] == [256, 1024, 1024, 2048, 16384]
    assert (recipes[0].peak_rates, recipes[-1].peak_rates) == ((0.001, 0.015), (0.002, 0.06))


def test_the_fast_rate_rises_then_falls_without_reaching_zero():
    schedule = Schedule(Recipe(warmup=0.2), step_count=10)
    assert [schedule.get_factor(step) for step in (0, 2, 6, 9)] == pytest.approx([1 / 3, 1, 1 / 2, 1 / 8])


def test_rate_is_not_negative_after_resume_with_shorter_epochs(corpora, tmp_path):
    *_, trainer = fit_module(corpora, max_epochs=1, limit_train_batches=6)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    *_, trainer = fit_module(
        corpora, ckpt_path=tmp_path / "last.ckpt", limit_train_batches=6, accumulate_grad_batches=2
    )
    assert trainer.global_step == 9
    assert [group["lr"] for group in trainer.optimizers[0].param_groups] == [0, 0]


@pytest.mark.parametrize("step", [7, 33, 40])
def test_lightnings_own_checkpoints_load_safely_and_resume(corpora, tmp_path, step):
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=step, save_top_k=-1)
    unbroken, data, _ = fit_module(corpora, callbacks=[saver], enable_checkpointing=True)
    assert len(data.train_dataloader()) == 33
    path = tmp_path / f"step={step}.ckpt"
    assert NDAMModule.load_from_checkpoint(path, weights_only=True).settings == unbroken.settings
    resumed, *_ = fit_module(corpora, ckpt_path=path)
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), atol=0, rtol=0)


def test_a_diverging_run_stops(corpora):
    with pytest.raises(TrainingError, match=r"loss is (nan|inf) at step \d+"):
        fit_module(corpora, replace_recipe(optimizer="sgd", learning_rate=1e20, clip=None))


def test_float16_is_refused_at_the_start(corpora):
    with pytest.raises(ConfigError, match="precision"):
        fit_module(corpora, precision="16-true")


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_words_that_a_run_never_sees_get_little_probability(corpora, recipe):
    settings = SETTINGS.replace(recipe=load_config(f"recipe={recipe}", "recipe.epochs=3").recipe)
    data = NDAMDataModule(replace(corpora, out_domains=[]), settings)
    unseen, model = data.stage.count_outputs() == 0, fit(data)
    ngrams = model.create_reader(corpora.dev[0]).read_windows(corpora.dev[0].rows).gather_ngrams(settings.model)
    logits = compute_all_logits(model.network, ngrams[:, :-1]).detach()
    assert logits.softmax(1)[:, unseen].sum(1).mean() < 0.05 < 0.2 < unseen.float().mean()
    assert logits.logsumexp(1).mean() == pytest.approx(0, abs=1e-3)


def test_perplexity_survives_tiny_probabilities_and_ignores_padding():
    metric = Perplexity()
    metric.update(torch.tensor([-200.0, -1.0]))
    metric.update(torch.tensor([-3.0, -50.0]), torch.tensor([1.0, 0.0]))
    assert metric.compute() == pytest.approx(math.exp(68))
