"""Decisions from dev perplexity: the learning rate schedule, early stopping and the best weights."""

import math
from dataclasses import dataclass
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor, nn

from ndam_lightning.models.network import Network
from ndam_lightning.settings import Recipe


@dataclass
class Schedule:
    """The recipe's learning rate as a function of the step.

    A torch scheduler would store the next rate in a checkpoint, which is stale after a halving or a new `max_epochs`.
    """

    recipe: Recipe
    step_count: int = 1
    halvings: int = 0
    last_perplexity: float = math.inf

    def get_factor(self, step: int) -> float:
        """Return the fraction of the peak learning rate for `step`, counted from 0."""
        if self.recipe.schedule == "halving":
            return 0.5**self.halvings
        warmup = self.recipe.warmup * self.step_count
        # A resume with fewer steps per epoch can pass `step_count`.
        remaining_steps = max(self.step_count - step, 0)
        return min((step + 1) / (warmup + 1), remaining_steps / (self.step_count - warmup))

    def record_perplexity(self, perplexity: float) -> None:
        """As in NPLM, a validation is compared with the previous one, not with the best."""
        self.halvings += perplexity > self.last_perplexity
        self.last_perplexity = perplexity

    def state_dict(self) -> dict[str, float]:
        return {"halvings": self.halvings, "last_perplexity": self.last_perplexity}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.halvings = int(state["halvings"])
        self.last_perplexity = state["last_perplexity"]


class KeepBest(Callback):
    """Stops after `patience` validations without a lower dev perplexity, and then restores the best weights.

    Unlike Lightning's `EarlyStopping`, it does not count a validation twice when a resume repeats it.
    """

    def __init__(self, network: nn.Module, patience: int | None) -> None:
        self._network = network
        self._patience = patience
        self.perplexity = math.inf
        self._log_z = 0.0
        self._wait_count = 0
        self._last_step = -1
        self._planned_steps: float = 0
        self._weights: dict[str, Tensor] = {}

    def record_validation(self, step: int, perplexity: float, log_z: float) -> None:
        self._wait_count += step != self._last_step
        self._last_step = step
        if perplexity < self.perplexity:
            self.perplexity = perplexity
            self._log_z = log_z
            self._wait_count = 0
            for name, value in self._network.state_dict().items():
                self._weights.setdefault(name, value.new_empty(value.shape, device="cpu")).copy_(value)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The checkpoint may be that of a run that stopped early. It continues only if more steps are planned now.
        if trainer.estimated_stepping_batches > self._planned_steps:
            self._planned_steps = trainer.estimated_stepping_batches
            self._wait_count = 0
        self._check_patience(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Lightning validates before a requested stop, but not when it reaches `max_steps` within an epoch.
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == TrainerFn.FITTING and not trainer.sanity_checking:
            self._check_patience(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._weights:
            self._network.load_state_dict(self._weights)
        if self._weights and isinstance(self._network, Network):
            # Dropout leaves log Z a little below 0. This centres it for decoders, which skip the softmax.
            self._network.output_layer.shift_scores(-self._log_z)

    def state_dict(self) -> dict[str, Any]:
        counts = {"misses": self._wait_count, "step": self._last_step, "planned": self._planned_steps}
        return {"perplexity": self.perplexity, "log_z": self._log_z, "weights": self._weights, **counts}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.perplexity = state_dict["perplexity"]
        self._log_z = state_dict["log_z"]
        self._weights = state_dict["weights"]
        self._wait_count = state_dict["misses"]
        self._last_step = state_dict["step"]
        self._planned_steps = state_dict["planned"]

    def _check_patience(self, trainer: Trainer) -> None:
        if self._patience and self._wait_count >= self._patience:
            trainer.should_stop = True
