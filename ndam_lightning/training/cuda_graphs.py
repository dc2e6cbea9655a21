"""Training steps replayed as CUDA graphs.

At batch size 1024, the arithmetic of a step takes less time than launching its kernels, and less than one iteration
of Lightning's loop. So whole steps are captured in CUDA graphs, and one iteration replays many of them.
"""

import gc
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import batched, chain, islice
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningDataModule, Trainer
from pytorch_lightning.callbacks import Timer
from torch import Tensor, nn

from ndam_lightning.data.loader import Batch
from ndam_lightning.training.optimizer import RowOptimizer, find_tables, update_dense, update_table

log = logging.getLogger(__name__)

type StepInputs = Mapping[str, Tensor]
type LossFunction = Callable[[Batch, StepInputs], Tensor]

# Compiling takes longer than it saves in shorter runs.
MIN_NGRAMS_TO_COMPILE = 100_000_000
_MAX_STEPS_PER_ITERATION = 256
_STEPS_PER_GRAPH = 16
_WARM_UP_STEPS = 2
_GRADIENT_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step", "on_before_zero_grad")
_BATCH_HOOKS = ("on_train_batch_start", "on_train_batch_end")
_TRANSFER_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")
_OPTIMIZER_HOOKS = ("configure_optimizers", "configure_gradient_clipping", "optimizer_step", "optimizer_zero_grad")
_STEP_HOOKS = ("training_step", "compute_loss", "backward", *_OPTIMIZER_HOOKS, *_GRADIENT_HOOKS, *_BATCH_HOOKS)


class StepGraphs:
    """Runs `step`, a function from tensors to a scalar loss that updates the weights, through CUDA graphs.

    `step` must have fixed shapes and must not synchronize with the host. Its first calls run eagerly.
    """

    def __init__(self, step: Callable[[StepInputs], Tensor], device: torch.device) -> None:
        self._step = step
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: dict[int, torch.cuda.CUDAGraph | None] = {}
        self._inputs: dict[str, Tensor] = {}
        self._losses = torch.zeros(_STEPS_PER_GRAPH, device=device)
        self._warm_up_count = 0

    def run_steps(self, steps: Iterable[StepInputs]) -> Tensor:
        """Run one step for each item of `steps`, and return their losses without waiting for the GPU."""
        losses = []
        for group in batched(steps, _STEPS_PER_GRAPH, strict=False):
            is_whole = len(group) == _STEPS_PER_GRAPH and self._warm_up_count >= _WARM_UP_STEPS
            for part in [group] if is_whole else batched(group, 1, strict=True):
                self._copy_inputs(part)
                self._launch_steps(len(part))
                losses.append(self._losses[: len(part)].clone())
        return torch.cat(losses)

    def _copy_inputs(self, steps: Sequence[StepInputs]) -> None:
        if not self._inputs:
            self._inputs = {name: value.new_empty(_STEPS_PER_GRAPH, *value.shape) for name, value in steps[0].items()}
        for name, buffer in self._inputs.items():
            torch.stack([step[name] for step in steps], out=buffer[: len(steps)])

    def _launch_steps(self, step_count: int) -> None:
        if self._warm_up_count >= _WARM_UP_STEPS and step_count not in self._graphs:
            self._graphs[step_count] = self._capture_graph(step_count)
        if graph := self._graphs.get(step_count):
            graph.replay()
            return
        self._warm_up_count += 1
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._call_steps(step_count)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture_graph(self, step_count: int) -> torch.cuda.CUDAGraph | None:
        """Return None if the capture fails. A capture runs no kernel, so the steps can then run eagerly."""
        # Collecting an earlier network's graph during the capture would invalidate it.
        gc.collect()
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the current stream even if ending the capture fails. `thread_local` lets
            # the loader's thread copy its next buffer to the GPU meanwhile.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                self._call_steps(step_count)
        except RuntimeError as error:
            log.info("Training without a CUDA graph, whose capture failed: %s", str(error).splitlines()[0])
            return None
        return graph

    def _call_steps(self, step_count: int) -> None:
        for index in range(step_count):
            self._losses[index] = self._step({name: buffer[index] for name, buffer in self._inputs.items()})


class GraphRunner:
    """Runs the steps of `trainer`, whose optimizer is a `RowOptimizer`, through `StepGraphs`."""

    def __init__(self, trainer: Trainer, network: nn.Module, compute_loss: LossFunction, ngram_count: int) -> None:
        self._trainer = trainer
        self._network = network
        self._device = trainer.strategy.root_device
        self._optimizer = cast(RowOptimizer, trainer.optimizers[0])
        self._backpropagate: LossFunction = partial(self._compute_gradients, compute_loss)
        self._captured_parameters: list[tuple[int, bool]] = []
        # This package's callbacks and `Timer` do not need to see every batch.
        self.groups_steps = not any(
            _overrides_hooks(callback, Callback, _BATCH_HOOKS)
            for callback in cast(Any, trainer).callbacks
            if not (isinstance(callback, Timer) or type(callback).__module__.startswith("ndam_lightning."))
        )
        if ngram_count >= MIN_NGRAMS_TO_COMPILE:
            self._compile_step(compute_loss)

    def take_batches(self, first: Batch) -> tuple[int, Iterator[Batch]]:
        """Return the number of batches that this iteration trains on, and those batches.

        A group ends at the next validation, at the end of the epoch and at `max_steps`. The trainer's progress counters
        advance by the whole group, so a checkpoint has the same counts as on a CPU and resumes on either device.
        """
        trainer = self._trainer
        loop = trainer.fit_loop.epoch_loop
        remaining_in_epoch = int(trainer.num_training_batches) - loop.batch_idx
        limits = [_MAX_STEPS_PER_ITERATION if self.groups_steps else 1, remaining_in_epoch]
        if trainer.max_steps > 0:
            limits.append(trainer.max_steps - trainer.global_step)
        if isinstance(trainer.val_check_batch, int):
            position = loop.batch_idx if trainer.check_val_every_n_epoch else loop.total_batch_idx
            limits.append(trainer.val_check_batch - position % trainer.val_check_batch)
        size = min(limits)
        loop.batch_progress.increment_by(size - 1, is_last_batch=size == remaining_in_epoch)
        loop.automatic_optimization.optim_progress.optimizer.step.increment_by(size - 1)
        return size, chain([first], islice(cast(Any, trainer.train_dataloader).iterator, size - 1))

    def run_steps(self, steps: Iterable[tuple[Batch, StepInputs]], rates: list[list[float]]) -> Tensor:
        """Train on each batch with its samples and its two learning rates, and return the losses."""
        # A graph holds addresses and a fixed backward pass, and a callback may have moved or frozen a parameter.
        parameters = [(parameter.data_ptr(), parameter.requires_grad) for parameter in self._network.parameters()]
        if parameters != self._captured_parameters:
            self._captured_parameters = parameters
            self._graphs = StepGraphs(self._run_step, self._device)
        device_rates = torch.tensor(rates).to(self._device, non_blocking=True)
        return self._graphs.run_steps(
            {name: value for name, value in batch._asdict().items() if value is not None} | {**samples, "rates": pair}
            for (batch, samples), pair in zip(steps, device_rates, strict=True)
        )

    def _run_step(self, inputs: StepInputs) -> Tensor:
        with torch.autocast(self._device.type, enabled=False):
            loss = self._backpropagate(Batch._make(map(inputs.get, Batch._fields)), inputs)
            self._optimizer.apply_gradients(*inputs["rates"])
        self._network.zero_grad()
        return loss

    def _compute_gradients(self, compute_loss: LossFunction, batch: Batch, samples: StepInputs) -> Tensor:
        self._network.zero_grad()
        uses_bfloat16 = self._trainer.precision == "bf16-mixed"
        with torch.autocast(self._device.type, torch.bfloat16, uses_bfloat16, cache_enabled=False):
            loss = compute_loss(batch, samples)
        loss.backward()
        return loss.detach()

    def _compile_step(self, compute_loss: LossFunction) -> None:
        # Each model of a sweep compiles the same functions again, and torch allows only a few versions of one.
        torch.compiler.reset()
        compiled_loss = torch.compile(compute_loss, dynamic=False)
        # The compiler does not support sparse gradients, so the lookups stay outside its graphs.
        lookups = {table: torch.compiler.disable(table.forward) for table in find_tables(self._network)}

        def backpropagate(batch: Batch, samples: StepInputs) -> Tensor:
            for table, lookup in lookups.items():
                vars(table)["forward"] = lookup
            try:
                return self._compute_gradients(compiled_loss, batch, samples)
            finally:
                for table in lookups:
                    del vars(table)["forward"]

        self._backpropagate = _add_fallback(backpropagate, self._backpropagate)
        self._optimizer.update_dense = _add_fallback(torch.compile(update_dense, dynamic=False), update_dense)
        self._optimizer.update_table = _add_fallback(torch.compile(update_table, dynamic=False), update_table)


def _add_fallback[Result](compiled: Callable[..., Result], eager: Callable[..., Result]) -> Callable[..., Result]:
    """Switch to `eager` once `compiled` fails. Compiling needs Triton, a GPU that Triton supports, and a C compiler."""
    has_failed = False

    def call_function(*arguments: Any) -> Result:
        nonlocal has_failed
        if not has_failed:
            try:
                return compiled(*arguments)
            except RuntimeError as error:
                log.info("Training without torch.compile, which failed: %s", str(error).splitlines()[0])
                has_failed = True
        return eager(*arguments)

    return call_function


def supports_cuda_graphs(trainer: Trainer, module_class: type) -> bool:
    """Whether `trainer` runs on one GPU, and no callback, data module or subclass of `module_class` acts in a step."""
    datamodule = cast(Any, trainer).datamodule
    return (
        trainer.strategy.root_device.type == "cuda"
        and trainer.model is trainer.lightning_module
        and trainer.accumulate_grad_batches == 1
        and not trainer.gradient_clip_val
        and not torch.are_deterministic_algorithms_enabled()
        and not torch.is_anomaly_enabled()
        and not _overrides_hooks(trainer.lightning_module, module_class, _STEP_HOOKS + _TRANSFER_HOOKS)
        and not (datamodule and _overrides_hooks(datamodule, LightningDataModule, _TRANSFER_HOOKS))
        and not any(_overrides_hooks(callback, Callback, _GRADIENT_HOOKS) for callback in cast(Any, trainer).callbacks)
    )


def _overrides_hooks(instance: object, base: type, hooks: Sequence[str]) -> bool:
    return any(getattr(type(instance), hook) is not getattr(base, hook) for hook in hooks)
