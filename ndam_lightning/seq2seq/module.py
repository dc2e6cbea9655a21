"""The LightningModule that fine-tunes a pretrained encoder-decoder."""

import math
from typing import Any, cast

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor, nn
lazy import peft

from ndam_lightning.adaptation.weighting import InstanceWeighting, compute_weighted_loss
from ndam_lightning.errors import ConfigError, TrainingError
from ndam_lightning.seq2seq.data import IGNORED_LABEL, Seq2SeqBatch
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.seq2seq.scoring import compute_token_losses
from ndam_lightning.seq2seq.settings import FineTuningSettings
from ndam_lightning.settings import Recipe
from ndam_lightning.training.early_stopping import KeepBest, Schedule

_LORA_RATE_FACTOR = 3


def get_initial_rate(pretrained: Pretrained, settings: FineTuningSettings) -> float:
    """Return `settings.learning_rate`, or for `auto` the rate that the search starts from."""
    if settings.learning_rate != "auto":
        return settings.learning_rate
    # T5 was trained with Adafactor and has much larger weights than the other families.
    rate = 3e-4 if "t5" in pretrained.config.model_type else 3e-5
    return rate * _LORA_RATE_FACTOR if settings.lora_rank else rate


class Seq2SeqModule(LightningModule):
    """Fine-tunes a new copy of `pretrained`. After `Trainer.fit`, it has the weights that were best on dev.

    `weighting` weights each label's loss by the batch's teacher probabilities. `seed` determines the dropout and the
    initial LoRA adapters. The module does not search for a learning rate: see `get_initial_rate`.
    """

    def __init__(
        self,
        pretrained: Pretrained,
        settings: FineTuningSettings | None = None,
        weighting: InstanceWeighting | None = None,
        seed: int = 1,
    ) -> None:
        super().__init__()
        self.pretrained = pretrained
        self.settings = settings or FineTuningSettings()
        self.weighting = weighting
        self.seed = seed
        self.save_hyperparameters({"settings": self.settings.to_dict()}, logger=False)
        torch.manual_seed(seed)
        self.model = _select_trainable_parameters(pretrained.load_model(), self.settings).train()
        trainable = nn.ParameterList(parameter for parameter in self.parameters() if parameter.requires_grad)
        self.best = KeepBest(trainable, self.settings.patience)
        self.dev_perplexity = math.nan
        # Checkpoints omit the frozen weights, which `pretrained` provides.
        self.strict_loading = False
        self._schedule = Schedule(Recipe(warmup=self.settings.warmup))
        self._recent_losses: list[Tensor] = []
        self._dev_totals = torch.zeros(2, dtype=torch.float64)

    def compute_loss(self, batch: Seq2SeqBatch) -> Tensor:
        """Return the weighted mean cross-entropy. Raise `ConfigError` if `batch` lacks a teacher of the weighting."""
        weights = None
        if self.weighting:
            if len(batch.teacher_probabilities) != self.weighting.teacher_count:
                raise ConfigError(
                    f"the weighting needs {self.weighting.teacher_count} teachers, but the corpora have the scores of "
                    f"{len(batch.teacher_probabilities)}; use attach_teacher_scores"
                )
            mask = batch.labels != IGNORED_LABEL
            weights = self.weighting.compute_weights(*(column[mask] for column in batch.teacher_probabilities))
        losses = compute_token_losses(self.pretrained, self.model, batch)
        return compute_weighted_loss(losses, weights, token_count=batch.token_count)

    def export_model(self) -> Any:
        """Return the `PreTrainedModel` in evaluation mode. LoRA adapters are merged into it, which ends training."""
        return (self.model.merge_and_unload() if self.settings.lora_rank else self.model).eval()

    def on_train_start(self) -> None:
        self._schedule.step_count = int(self.trainer.estimated_stepping_batches)

    def training_step(self, batch: Seq2SeqBatch, batch_idx: int) -> Tensor:
        self.model.train(self.settings.dropout)
        # Dropout depends only on the position in the run, so that a resumed run equals an unbroken one.
        entropy = [self.seed, self.current_epoch, batch_idx, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        loss = self.compute_loss(batch)
        self._recent_losses.append(loss.detach())
        if (self.global_step + 1) % cast(Any, self.trainer).log_every_n_steps == 0:
            self.log("train/loss", self.check_loss())
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        rate = get_initial_rate(self.pretrained, self.settings) * self._schedule.get_factor(self.global_step)
        for group in optimizer.param_groups:
            group["lr"] = rate
        self.log("train/learning_rate", rate)
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.parameters(), self.settings.clip)

    def check_loss(self) -> float:
        """Return the mean loss since the last call. Raise `TrainingError` if it is not finite."""
        if not self._recent_losses:
            return math.nan
        loss = float(self.trainer.strategy.reduce(torch.stack(self._recent_losses).mean()))
        self._recent_losses.clear()
        if not math.isfinite(loss):
            raise TrainingError(f"the loss is {loss} at step {self.global_step}; lower model.learning_rate")
        return loss

    def on_validation_epoch_start(self) -> None:
        self._dev_totals = torch.zeros(2, dtype=torch.float64, device=self.device)

    def validation_step(self, batch: Seq2SeqBatch, batch_idx: int) -> None:
        losses = compute_token_losses(self.pretrained, self.model, batch)
        self._dev_totals[0] += losses.sum(dtype=torch.float64)
        self._dev_totals[1] += len(losses)

    def on_validation_epoch_end(self) -> None:
        self.check_loss()
        loss_sum, token_count = self.trainer.strategy.reduce(self._dev_totals, reduce_op="sum")
        self.dev_perplexity = float((loss_sum / token_count).exp())
        self.log("dev/perplexity", self.dev_perplexity, sync_dist=True)
        if self.trainer.state.fn == TrainerFn.FITTING and not self.trainer.sanity_checking:
            self.best.record_validation(self.global_step, self.dev_perplexity, 0.0)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        names = [name for name, parameter in self.named_parameters() if parameter.requires_grad]
        checkpoint["state_dict"] = {name: checkpoint["state_dict"][name] for name in names}

    def configure_callbacks(self) -> list[Callback]:
        return [self.best]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.AdamW(parameters, weight_decay=self.settings.weight_decay, fused=True)


def _select_trainable_parameters(model: Any, settings: FineTuningSettings) -> Any:
    """Return `model` with the parameters frozen that `settings` do not train, or wrapped in LoRA adapters."""
    if settings.lora_rank:
        config = peft.LoraConfig(r=settings.lora_rank, lora_alpha=2 * settings.lora_rank, target_modules="all-linear")
        return peft.get_peft_model(model, config)
    for name, module in model.named_modules():
        # Marian loads its sinusoidal position tables as trainable parameters, but does not save them.
        if "Sinusoidal" in type(module).__name__ or (
            settings.freeze != "none" and name.endswith(("shared", "embed_tokens"))
        ):
            module.requires_grad_(False)
    if settings.freeze != "none":
        model.get_output_embeddings().requires_grad_(False)
    if settings.freeze == "encoder":
        model.get_encoder().requires_grad_(False)
    return model
