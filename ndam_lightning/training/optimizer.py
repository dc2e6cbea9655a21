"""The optimizer of all recipes, for sparse and dense gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adam import adam

from ndam_lightning.models import arithmetic
from ndam_lightning.settings import Recipe
from ndam_lightning.training.gradients import coalesce_gradient

_BETA1, _BETA2 = 0.9, 0.99
_EPSILON = 1e-8


def find_tables(network: nn.Module) -> list[nn.Embedding]:
    return [module for module in network.modules() if isinstance(module, nn.Embedding)]


def group_parameters(network: nn.Module) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the trainable parameters by name: those outside embedding tables, and the tables."""
    table_weights = {table.weight for table in find_tables(network)}
    trainable = [(name, parameter) for name, parameter in network.named_parameters() if parameter.requires_grad]
    dense: dict[str, Tensor] = {name: parameter for name, parameter in trainable if parameter not in table_weights}
    return dense, {name: parameter for name, parameter in trainable if name not in dense}


class RowOptimizer(torch.optim.Optimizer):
    """Clips gradient values, then applies SGD, or Adam with row-wise RMSprop for the embedding tables.

    A table row whose gradient is zero is not changed, so sparse and dense gradients give the same result.
    """

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        groups = zip(group_parameters(network), recipe.peak_rates, strict=True)
        # `fused` makes `load_state_dict` keep Adam's step counts on the parameters' device.
        super().__init__([{"params": list(group.values()), "lr": rate} for group, rate in groups], {"fused": True})
        self._recipe = recipe
        self._accumulators: dict[Tensor, Tensor] = {}
        self.update_dense: Callable[..., Any] = update_dense
        self.update_table: Callable[..., Any] = update_table

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        self.apply_gradients(*(group["lr"] for group in self.param_groups))
        return loss

    @torch.no_grad()
    def apply_gradients(self, dense_rate: float | Tensor, table_rate: float | Tensor) -> None:
        """Update the parameters that have a gradient. Inside a CUDA graph, the rates must be tensors."""
        dense, tables = ([p for p in group["params"] if p.grad is not None] for group in self.param_groups)
        uses_adam = self._recipe.optimizer == "adam"
        for parameter in dense:
            if uses_adam and not self.state[parameter]:
                moments = {name: torch.zeros_like(parameter) for name in ("first", "second")}
                self.state[parameter] = moments | {"step": parameter.new_zeros(())}
        if dense:
            gradients = [parameter.grad for parameter in dense]
            states = [self.state[parameter] for parameter in dense] if uses_adam else None
            self.update_dense(dense, gradients, states, dense_rate, self._recipe.weight_decay, self._recipe.clip)
        for table in tables:
            if uses_adam and not self.state[table]:
                self.state[table]["averages"] = table.new_zeros(len(table), 2)
            rate = table_rate if isinstance(table_rate, Tensor) else table.new_full((), table_rate)
            # All rows are read before any is written, which repeated rows require and fused kernels may not ensure.
            with (
                self._sum_repeated_rows(table) as (rows, gradient),
                _edit_rows(table, rows) as weights,
                _edit_rows(self.state[table]["averages"], rows) if uses_adam else nullcontext() as means,
            ):
                self.update_table(weights, gradient, means, rate, self._recipe.weight_decay, self._recipe.clip)

    @contextmanager
    def _sum_repeated_rows(self, table: Tensor) -> Iterator[tuple[Tensor | None, Tensor]]:
        """Yield rows (None for all) and their summed gradients. Every copy of a repeated row has the whole sum."""
        assert table.grad is not None
        # The result of `coalesce` has a variable size, for which the host would have to wait.
        if not (table.grad.is_sparse and arithmetic.needs_static_shapes(table)):
            yield coalesce_gradient(table)
            return
        if table not in self._accumulators:
            self._accumulators[table] = torch.zeros_like(table)
        rows = table.grad._indices()[0]
        accumulator = self._accumulators[table].index_add_(0, rows, table.grad._values())
        has_few_rows = len(rows) < len(table)
        try:
            yield (rows, accumulator.index_select(0, rows)) if has_few_rows else (None, accumulator)
        finally:
            accumulator.index_fill_(0, rows, 0) if has_few_rows else accumulator.zero_()


def update_dense(
    parameters: list[Tensor],
    gradients: list[Tensor],
    states: list[dict[str, Tensor]] | None,
    rate: Any,
    weight_decay: float,
    clip: float | None,
) -> None:
    """Apply AdamW, which decays matrices only, or SGD if `states` is None."""
    gradients = [_clip_values(gradient, clip) for gradient in gradients]
    if states is None:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.addcmul_(gradient, torch.as_tensor(-rate))
        return
    for parameter in parameters:
        if weight_decay and parameter.dim() > 1:
            parameter.mul_(1 - rate * weight_decay)
    first, second, steps = ([state[name] for state in states] for name in ("first", "second", "step"))
    # A compiler fuses the single-tensor implementation into one kernel that fills a GPU.
    is_compiling = torch.compiler.is_compiling()
    implementation: dict[str, Any] = {"fused": not is_compiling, "capturable": is_compiling, "foreach": False}
    constants: dict[str, Any] = {"beta1": _BETA1, "beta2": _BETA2, "eps": _EPSILON, "weight_decay": 0.0}
    options: dict[str, Any] = implementation | constants | {"amsgrad": False, "maximize": False}
    adam(parameters, gradients, first, second, [], steps, lr=rate, **options)


def update_table(
    weights: Tensor, gradient: Tensor, means: Tensor | None, rate: Tensor, weight_decay: float, clip: float | None
) -> None:
    """Apply row-wise RMSprop, or SGD if `means` is None.

    `means` is [rows, 2]: running means of the squared gradient and of 1, whose ratio is unbiased.
    """
    gradient = _clip_values(gradient, clip)
    if means is None:
        weights.addcmul_(gradient, -rate)
        return
    squares = torch.linalg.vector_norm(gradient, dim=1, keepdim=True).square() / gradient.shape[1]
    is_used = squares > 0
    means.lerp_(functional.pad(squares, (0, 1), value=1.0), (1 - _BETA2) * is_used)
    scales = (means[:, :1] / (means[:, 1:] + _EPSILON)).sqrt() + _EPSILON
    weights.mul_(1 - rate * weight_decay * is_used).addcmul_(gradient, -rate / scales)


def _clip_values(gradient: Tensor, clip: float | None) -> Tensor:
    if not clip:
        return gradient
    # In compiled code, a mutated argument would cost one more write to memory.
    return gradient.clamp(-clip, clip) if torch.compiler.is_compiling() else gradient.clamp_(-clip, clip)


@contextmanager
def _edit_rows(tensor: Tensor, rows: Tensor | None) -> Iterator[Tensor]:
    """Yield a copy of `rows`, or the whole tensor if `rows` is None, and write the changes back."""
    selected = tensor if rows is None else tensor.index_select(0, rows)
    yield selected
    if rows is not None:
        tensor.index_copy_(0, rows, selected)
