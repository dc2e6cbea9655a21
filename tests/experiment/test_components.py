"""Hydra groups, and classes that a config names with `_target_`."""

import csv
import json
import shutil
import sys

import pytest
import torch
import yaml
from small_runs import OVERRIDES, assert_success, get_error_line, load_weights, read_metrics

from ndam_lightning import load_config
from ndam_lightning.experiment.run_directory import RunDirectory


def unload_user_module(config_directory):
    """Restore the state of a new process."""
    del sys.modules["user_classes"]
    sys.path.remove(str(config_directory))


def read_log_columns(run, stage_name):
    with (run / "logs" / stage_name / "version_0/metrics.csv").open() as file:
        return next(csv.reader(file))


@pytest.mark.slow
def test_user_classes_train_and_resume(train, config_directory, tmp_path):
    groups = ["encoder=mean", "output=linear", "weighting=custom", "adaptation=custom", "logger=custom"]
    groups += ["callbacks=[recorder,learning_rate_monitor]", "optimizer=adamw", "scheduler=reduce_on_plateau"]
    options = ["--config-dir", config_directory, *OVERRIDES, *groups, "trainer.log_every_n_steps=5"]
    assert_success(train(*options, "optimizer.lr=0.01", "trainer.max_epochs=1", "hydra.run.dir=run"))
    run = tmp_path / "run"
    assert sys.modules["user_classes"].events == ["method", ("AdamW", 0.01)]
    assert sorted(tensor.shape[-1] for tensor in load_weights(run).values())[:2] == [6, 6]
    assert read_metrics(run)["ndam_weights"]["ted"].keys() == {"mean", "clamped", "p_in", "p_out"}
    assert "lr-AdamW" in " ".join(read_log_columns(run, "student"))
    assert "test_perplexity/test" in read_log_columns(run, "results")
    choices = RunDirectory(run).read_choices()
    assert (choices["encoder"], choices["optimizer"], choices["model"]) == ("mean", "adamw", "paper")

    unload_user_module(config_directory)
    result = assert_success(train("resume=run", "trainer=cpu", "trainer.max_epochs=2", "hydra.run.dir=longer"))
    assert "epoch 1" not in result.stderr
    assert read_metrics(tmp_path / "longer")["dev_perplexity"] < read_metrics(run)["dev_perplexity"]
    assert RunDirectory(tmp_path / "longer").read_choices() == choices | {"trainer": "cpu"}


def test_resume_imports_only_trusted_modules(train, finished_run, config_directory, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["logger"] = {"_target_": "user_classes.Logger"}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    provenance = json.loads((run / "provenance.json").read_text())
    provenance["composition"]["config_directories"] = [str(config_directory)]
    (run / "provenance.json").write_text(json.dumps(provenance))
    assert "if you trust it, add --config-dir" in get_error_line(train("resume=run"))
    assert "user_classes" not in sys.modules
    assert_success(train("resume=run", "logger=none"))
    assert "user_classes" not in sys.modules
    assert_success(train("resume=run", "--config-dir", config_directory))
    assert "user_classes" in sys.modules


def test_trainer_obeys_callbacks_logger_and_plugins(train, config_directory, tmp_path):
    options = ["+trainer.callbacks=[{_target_:user_classes.Recorder}]", "+trainer.enable_checkpointing=true"]
    options += ["+trainer.logger={_target_:user_classes.Logger,save_dir:logs,name:custom}"]
    options += ["+trainer.plugins={io:{_target_:user_classes.CheckpointIO}}"]
    assert_success(train("--config-dir", config_directory, *OVERRIDES, *options, "recipe.epochs=1"))
    events = sys.modules["user_classes"].events
    assert events[0][0] == "RowOptimizer"
    assert "saved" in events
    assert "dev/perplexity" in read_log_columns(tmp_path, "custom")
    assert len(list(tmp_path.glob("logs/custom/version_0/checkpoints/*.ckpt"))) == 1


def test_bundled_callbacks_stop_early_and_checkpoint_inside_run(train, tmp_path):
    options = ["callbacks=[early_stopping,model_checkpoint]", "callbacks.early_stopping.min_delta=1000"]
    options += ["callbacks.early_stopping.patience=1", "recipe.epochs=5", "adaptation=ndam_v1", "logger=csv"]
    assert_success(train(*OVERRIDES, *options, "teacher.recipe.epochs=1", "cache_dir=cache", "hydra.run.dir=run"))
    run = tmp_path / "run"
    assert len(read_metrics(run)["learning_curve"]) == 2
    (checkpoint_path,) = run.glob("lightning/checkpoints/*.ckpt")
    assert torch.load(checkpoint_path)["epoch"] == 1
    assert sorted(path.name for path in (run / "logs").iterdir()) == ["in_domain_teacher", "results", "student"]


def test_groups_set_their_keys():
    config = load_config("experiment=en_de_best", "output=softmax", "recipe=fast", "logger=null", "trainer=ddp_cpu")
    assert (config.output, config.logger, config.callbacks) == ("softmax", "none", {})
    assert (config.trainer.accelerator, config.trainer.devices) == ("cpu", 2)
    assert not {"encoder", "weighting", "optimizer", "scheduler"} & config.to_dict().keys()
    config = load_config("optimizer._target_=torch.optim.SGD", "+optimizer.momentum=0.9")
    assert config.to_dict()["optimizer"] == {"_target_": "torch.optim.SGD", "momentum": 0.9}


def test_typed_group_overrides_key_of_user_experiment(config_directory):
    config = load_config(f"hydra.searchpath=['file://{config_directory}']", "+experiment=inline", "output=nce")
    assert (config.output, config.logger) == ("nce", "csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("output=tree", "output=tree is not one of linear, nce, sampled, softmax, soul"),
        ("output=3", "must be a string"),
        ("encoder._target_=user_classes.Missing", "cannot import _target_=user_classes.Missing"),
        ("encoder._target_=user_classes.Recorder", "is not a subclass of ContextEncoder"),
        ("callbacks.exit._target_=os.getcwd", "callbacks.exit: _target_=os.getcwd is not a subclass of Callback"),
        ("callbacks.early_stopping.patience=1", "needs a class: set callbacks.early_stopping._target_"),
        ("callbacks=learning_rate_monitor logger=none", "needs a logger"),
        ("optimizer.lr=0.1", "optimizer.lr needs a class"),
        ("optimizer=adamw optimizer.rate=0.1", "unexpected keyword argument 'rate'"),
        ("scheduler=reduce_on_plateau scheduler.factor=2", "Factor should be"),
        ("logger=custom logger.color=red", "unexpected keyword argument 'color'"),
        ("+experiment=damaged", "damaged.yaml"),
        ("--config-dir missing", "--config-dir missing: there is no such directory"),
    ],
)
def test_invalid_component_fails_before_any_work(train, config_directory, tmp_path, arguments, message):
    assert message in get_error_line(train("--config-dir", config_directory, *arguments.split()))
    assert not list(tmp_path.glob("outputs/*"))
