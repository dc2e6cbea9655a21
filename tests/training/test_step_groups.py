"""Several steps in one iteration of the Trainer, with CUDA graphs replaced by eager calls or by recorded operators."""

import csv
import gc
import weakref
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger
from small_runs import QUIET_TRAINER_OPTIONS, SETTINGS
from torch.utils._python_dispatch import TorchDispatchMode

from ndam_lightning import NDAMDataModule, NDAMModule
from ndam_lightning.training import cuda_graphs


class EagerSteps:
    def __init__(self, step, device):
        self.step = step

    def run_steps(self, steps):
        return torch.stack([self.step(inputs) for inputs in steps])


@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 2},
        {"max_steps": 45, "val_check_interval": 14},
        {"max_epochs": 3, "limit_train_batches": 9, "val_check_interval": 12, "check_val_every_n_epoch": None},
    ],
)
def test_grouped_steps_equal_single_steps(corpora, tmp_path, use_graph_runner, options):
    def run_training(name):
        data = NDAMDataModule(corpora, SETTINGS)
        module = NDAMModule.for_data(data)
        logger = CSVLogger(tmp_path, name, version=0)
        trainer = Trainer(
            accelerator="cpu", log_every_n_steps=4, **QUIET_TRAINER_OPTIONS | options | {"logger": logger}
        )
        trainer.fit(module, data)
        with (tmp_path / name / "version_0/metrics.csv").open() as file:
            rows = [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]
        # Lightning logs once more when a run stops.
        rows = [row for row in rows if row["step"] % 4 == 3 or "dev/perplexity" in row]
        progress = trainer.fit_loop.epoch_loop.batch_progress.state_dict()
        return module.network.state_dict(), rows, progress, trainer.global_step

    expected = run_training("single")
    use_graph_runner()
    torch.testing.assert_close(run_training("grouped"), expected, atol=1e-3, rtol=1e-3)


class RecordedGraph(TorchDispatchMode):
    """Like a CUDA graph, it mutates no tensor during the capture, and replays operators on the captured memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator._schema.is_mutable:
            self.calls.append((operator, arguments, options or {}, None))
            return arguments[0]
        assert operator is not torch.ops.aten._local_scalar_dense.default
        result = operator(*arguments, **options or {})
        if not operator.is_view:
            self.calls.append((operator, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, arguments, options, captured_result in self.calls:
            result = operator(*arguments, **options)
            if captured_result is not None:
                captured_result.copy_(result)


@pytest.fixture
def use_recorded_graphs(monkeypatch):
    for name in "Stream", "current_stream", "graph_pool_handle":
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *options: graph)


def test_replayed_steps_read_their_inputs_in_order(use_recorded_graphs):
    total = torch.zeros(())
    graphs = cuda_graphs.StepGraphs(lambda inputs: total.add_(inputs["value"]).clone(), torch.device("cpu"))
    values = torch.arange(60.0)
    totals = [graphs.run_steps({"value": value} for value in part) for part in values.split([1, 37, 22])]
    torch.testing.assert_close(torch.cat(totals), values.cumsum(0))


def test_unreachable_graphs_are_destroyed_before_capture(use_recorded_graphs):
    earlier_graph = RecordedGraph()
    earlier_graph.calls.append(earlier_graph)
    reference = weakref.ref(earlier_graph)
    # In the oldest generation, the cycle survives automatic collections.
    gc.collect()
    del earlier_graph
    is_destroyed = []

    def run_step(inputs):
        is_destroyed.append(reference() is None)
        return inputs["value"]

    cuda_graphs.StepGraphs(run_step, torch.device("cpu")).run_steps([{"value": torch.ones(())}] * 3)
    assert is_destroyed[-1]


@pytest.fixture
def use_graph_runner(monkeypatch):
    """Return a function that makes a CPU use `GraphRunner`, and that returns the mock of `StepGraphs`."""

    def enable_runner():
        monkeypatch.setattr(cuda_graphs, "supports_cuda_graphs", lambda *arguments: True)
        monkeypatch.setattr(cuda_graphs, "StepGraphs", Mock(side_effect=EagerSteps))
        return cuda_graphs.StepGraphs

    return enable_runner


def fit_module(module, data, **options):
    Trainer(accelerator="cpu", max_steps=6, **QUIET_TRAINER_OPTIONS, **options).fit(module, data)
    return module.network.state_dict()


def test_callback_changes_rates_and_freezes_parameters(corpora, use_graph_runner):
    class Freezer(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_index):
            trainer.optimizers[0].param_groups[1]["lr"] = 0.5
            module.network.encoder.projection.requires_grad_(batch_index < 3)

    data = NDAMDataModule(corpora, SETTINGS)
    expected = fit_module(NDAMModule.for_data(data), data, callbacks=[Freezer()])
    graphs_class = use_graph_runner()
    actual = fit_module(NDAMModule.for_data(data), data, callbacks=[Freezer()])
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
    assert graphs_class.call_count == 2


def test_fit_discards_runner_of_failed_fit(corpora, use_graph_runner, monkeypatch):
    data = NDAMDataModule(corpora, SETTINGS)
    module = NDAMModule.for_data(data)
    use_graph_runner().side_effect = RuntimeError("out of memory")
    with pytest.raises(RuntimeError, match="out of memory"):
        fit_module(module, data)
    monkeypatch.setattr(cuda_graphs, "supports_cuda_graphs", lambda *arguments: False)
    torch.testing.assert_close(fit_module(module, data), fit_module(NDAMModule.for_data(data), data))


@pytest.mark.parametrize(
    ("base", "hook"),
    [
        (NDAMModule, "optimizer_step"),
        (NDAMModule, "backward"),
        (NDAMModule, "configure_gradient_clipping"),
        (NDAMModule, "on_after_batch_transfer"),
        (NDAMDataModule, "on_before_batch_transfer"),
    ],
)
def test_overridden_hook_disables_graphs(corpora, base, hook):
    data = NDAMDataModule(corpora, SETTINGS)
    module = NDAMModule.for_data(data)
    trainer = SimpleNamespace(
        strategy=SimpleNamespace(root_device=torch.device("cuda")),
        model=module,
        lightning_module=module,
        datamodule=data,
        accumulate_grad_batches=1,
        gradient_clip_val=None,
        callbacks=[],
    )
    assert cuda_graphs.supports_cuda_graphs(trainer, NDAMModule)
    instance = module if base is NDAMModule else data
    instance.__class__ = type("Subclass", (base,), {hook: lambda *arguments: None})
    assert not cuda_graphs.supports_cuda_graphs(trainer, NDAMModule)
