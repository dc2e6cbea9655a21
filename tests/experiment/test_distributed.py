"""Runs on two ranks, under each kind of launcher, compared with runs in one process."""

import socket

import pytest
import torch
from small_runs import (
    OVERRIDES,
    assert_success,
    get_error_line,
    load_weights,
    read_metrics,
    start_training,
    wait_for_process,
)
from torch import distributed
from wandb_files import read_offline_runs

from ndam_lightning.training.gradients import all_reduce_row_gradients

# The batch size is odd, so that the ranks' shards are padded.
RUN = ["+experiment=ar_en_ndam_v2", *OVERRIDES, "recipe.batch_size=501"]
METHOD_EXPERIMENTS = {
    "tagged": "{defaults: [en_de_best, _self_], adaptation: {method: tag}}",
    "fused_soul": "{output: soul, soul: {short_list: 40, classes: 9}, adaptation: {method: fusion, layers: output}}",
}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture(scope="module")
def reference_run(ndam, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    assert_success(ndam("train", *RUN, f"hydra.run.dir={directory}"))
    return directory


def assert_same_model(run, expected_run):
    torch.testing.assert_close(load_weights(run), load_weights(expected_run), atol=2e-3, rtol=0)
    assert read_metrics(run)["dev_perplexity"] == pytest.approx(read_metrics(expected_run)["dev_perplexity"], rel=1e-4)


@pytest.mark.slow
def test_sweep_starts_ranks_for_each_job(train, reference_run, config_directory, wandb_session, tmp_path):
    sweep = ["-m", "adaptation.lam=0.7,0.5", "hydra.sweep.dir=sweep", "cache_dir=cache", "logger=wandb"]
    # The ranks must import the user's callback, and LearningRateMonitor requires a logger on rank 1 too.
    callbacks = ["--config-dir", config_directory, "callbacks=[recorder,learning_rate_monitor]"]
    assert assert_success(train(*RUN, "trainer=ddp_cpu", *sweep, *callbacks)).stdout.count("Finished") == 2
    assert sorted(path.name for path in (tmp_path / "sweep").iterdir()) == ["0", "1", "multirun.yaml"]
    assert_same_model(tmp_path / "sweep" / "1", reference_run)
    (first,), (second,) = (read_offline_runs(tmp_path / "sweep" / job) for job in "01")
    assert first.id != second.id
    perplexities = [row["dev/perplexity"] for row in second.rows if "dev/perplexity" in row]
    assert min(perplexities) == pytest.approx(read_metrics(reference_run)["dev_perplexity"], rel=1e-4)


@pytest.mark.slow
def test_torchrun_sweep_over_methods_matches_one_process(train, config_directory, tmp_path):
    for name, text in METHOD_EXPERIMENTS.items():
        (config_directory / "experiment" / f"{name}.yaml").write_text(f"# @package _global_\n{text}")
    sweep = ["-m", "--config-dir", config_directory, f"+experiment={','.join(METHOD_EXPERIMENTS)}", *OVERRIDES]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launcher = [*torchrun, f"--master-port={find_free_port()}"]
    result = assert_success(wait_for_process(start_training(*sweep, cwd=tmp_path, launcher=launcher)))
    assert result.stdout.count("Finished") == 2
    (sweep_directory,) = (tmp_path / "multirun").iterdir()
    assert_success(train(*sweep, "hydra.sweep.dir=expected"))
    for job in "01":
        assert_same_model(sweep_directory / job, tmp_path / "expected" / job)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "rank_variable", "variables"),
    [
        ("trainer.devices=2", "RANK", {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}),
        (
            "trainer.num_nodes=2",
            "SLURM_PROCID",
            {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2", "SLURM_LOCALID": "0", "SLURM_NTASKS": "2"}
            | {"SLURM_STEP_NODELIST": "127.0.0.1"},
        ),
    ],
    ids=["no-local-rank", "two-slurm-nodes"],
)
def test_external_ranks_match_one_process(reference_run, tmp_path, override, rank_variable, variables):
    variables = variables | {"MASTER_PORT": find_free_port()}
    processes = [start_training(*RUN, override, cwd=tmp_path, **{rank_variable: rank}, **variables) for rank in "01"]
    assert ["Finished" in assert_success(wait_for_process(process)).stdout for process in processes] == [True, False]
    (run,) = (tmp_path / "outputs").iterdir()
    assert_same_model(run, reference_run)


@pytest.mark.slow
def test_error_in_ranks_is_one_line(train, capfd):
    diverging = ["recipe=paper", "recipe.learning_rate=1e20", "recipe.clip=null", "output=softmax"]
    assert "no model was saved" in get_error_line(train(*OVERRIDES, *diverging, "trainer.devices=2"))
    assert "Traceback" not in capfd.readouterr().err


def test_all_reduce_sends_only_used_rows_as_dense_tensors(monkeypatch):
    table = torch.zeros(1000, 3, requires_grad=True)
    sent = []
    torch.nn.functional.embedding(torch.tensor([7, 2, 7]), table, sparse=True).sum().backward()

    def add_second_rank(tensor, operation=None):
        sent.append((tensor.layout, tensor.nbytes))
        if operation is None:
            tensor += 5
        else:
            tensor[500] = 1

    monkeypatch.setattr(distributed, "all_reduce", add_second_rank)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    all_reduce_row_gradients([table])
    assert sent == [(torch.strided, 1000), (torch.strided, 36)]
    expected = torch.zeros(1000, 3)
    expected[[2, 7, 500]] = torch.tensor([5.5, 6, 5])[:, None]
    assert torch.equal(table.grad.to_dense(), expected)
