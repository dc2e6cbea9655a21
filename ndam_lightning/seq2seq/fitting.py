"""Fine-tuning with a Trainer of our own, and the search for a learning rate."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from ndam_lightning.adaptation.stage import STUDENT
from ndam_lightning.errors import TrainingError
from ndam_lightning.models.arithmetic import supports_fast_bfloat16
from ndam_lightning.seq2seq.data import Seq2SeqDataModule
from ndam_lightning.seq2seq.module import Seq2SeqModule, get_initial_rate
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.seq2seq.settings import FineTuningSettings
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import read_json, write_json
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.training.checkpoints import Checkpointer
from ndam_lightning.training.fitting import Runtime, create_trainer, run_trainer, suppress_lightning_output

log = logging.getLogger(__name__)

_RATE_RATIO = 3
_MAX_RATE_EXPONENT = 2
_MAX_TRIAL_STEPS = 100
_TRIAL_FILE_NAME = "perplexity.json"


class TokenMonitor(Callback):
    """Shows a progress bar, and records the dev perplexity and the training speed at each validation."""

    def __init__(self, label: str, shows_bar: bool) -> None:
        self._label = label
        self._shows_bar = shows_bar
        self._token_count = 0.0
        self._seconds = 0.0
        self.curve: list[dict[str, float]] = []
        """The target subwords (`ngrams`) and seconds of training so far, and the dev perplexity."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step_count = trainer.estimated_stepping_batches
        self._bar = create_progress_bar(
            f"Training the {self._label}", step_count, " steps", initial=trainer.global_step
        )
        if not self._shows_bar:
            self._bar.close()

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._clock_start = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        torch.get_device_module(pl_module.device).synchronize()
        self._seconds += time.perf_counter() - self._clock_start
        self._token_count += batch.token_count * trainer.world_size
        self._bar.update(trainer.global_step - self._bar.n)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        perplexity, token_count = cast(Seq2SeqModule, pl_module).dev_perplexity, round(self._token_count)
        # Lightning may repeat the last validation when it resumes.
        self.curve = [point for point in self.curve if point["ngrams"] < token_count]
        self.curve.append({"ngrams": token_count, "seconds": self._seconds, "perplexity": perplexity})
        self._bar.clear()
        log.info(
            "%s, epoch %d, step %d: dev perplexity %.3f, %.0f subwords/s",
            *(self._label, trainer.current_epoch + 1, trainer.global_step, perplexity, token_count / self._seconds),
        )

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._bar.close()

    def state_dict(self) -> dict[str, Any]:
        return {"tokens": self._token_count, "seconds": self._seconds, "curve": self.curve}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._token_count = state_dict["tokens"]
        self._seconds = state_dict["seconds"]
        self.curve = state_dict["curve"]


def fit_module(
    module: Seq2SeqModule, data: Seq2SeqDataModule, runtime: Runtime, stage_name: str = STUDENT
) -> list[dict[str, float]]:
    """Train `module`, from the checkpoint of `stage_name` if there is one, and return `TokenMonitor.curve`.

    Raises `ConfigError` for invalid Trainer options or a mismatched checkpoint, and `TrainingError` if the loss is
    not finite.
    """
    settings = module.settings
    monitor = TokenMonitor(stage_name.replace("_", " "), runtime.trainer_options.get("enable_progress_bar", True))
    callbacks: list[Callback] = [monitor]
    checkpoint_path = None
    if directory := runtime.checkpoint_directory:
        fingerprint = compute_digest([module.pretrained.digest, data.fingerprint, settings.lora_rank, settings.freeze])
        checkpointer = Checkpointer(
            directory, stage_name, settings, fingerprint, runtime.checkpoint_minutes, runtime.distributed
        )
        callbacks.append(checkpointer)
        checkpoint_path = checkpointer.find_resume_path()
    precision = "bf16-mixed" if supports_fast_bfloat16(runtime.device.type) else "32-true"
    with suppress_lightning_output(runtime.distributed.is_global_zero):
        trainer = create_trainer(runtime, stage_name, settings.epochs, callbacks, precision)
        run_trainer(trainer, module, data, len(data.train_loader), checkpoint_path)
    return monitor.curve


def choose_learning_rate(
    pretrained: Pretrained, data: Seq2SeqDataModule, settings: FineTuningSettings, runtime: Runtime, cache: Cache
) -> float:
    """Return `settings.learning_rate`, or for `auto` the rate whose short trial on `data` has the lowest dev loss.

    A trial is one epoch of at most 100 steps, and its result is cached.
    """
    if settings.learning_rate != "auto":
        return settings.learning_rate
    trial_data = data.truncate(_MAX_TRIAL_STEPS)
    trial_runtime = replace(runtime, checkpoint_directory=None, create_logger=lambda _: None)

    def run_trial(rate: float) -> float:
        trial_settings = settings.replace(learning_rate=rate, epochs=1)
        key = [pretrained.digest, trial_data.fingerprint, trial_settings.to_dict()]
        description = f"a trial of {pretrained.name} at the learning rate {rate:g}"
        with runtime.distributed.lock_entry(cache, "trial", key, description) as staging_directory:
            if staging_directory:
                module = Seq2SeqModule(pretrained, trial_settings, seed=data.seed)
                try:
                    fit_module(module, trial_data, trial_runtime, f"trial_at_rate_{rate:g}")
                except TrainingError:
                    log.info("The trial at the learning rate %g diverged.", rate)
                if runtime.distributed.is_global_zero:
                    perplexity = module.best.perplexity
                    write_json(staging_directory / _TRIAL_FILE_NAME, perplexity if math.isfinite(perplexity) else None)
        return read_json(cache.get_entry_path("trial", key) / _TRIAL_FILE_NAME) or math.inf

    rate = find_best_rate(get_initial_rate(pretrained, settings), run_trial)
    log.info("Chose the learning rate %g.", rate)
    return rate


def find_best_rate(initial_rate: float, compute_loss: Callable[[float], float]) -> float:
    """Multiply, or else divide, `initial_rate` by 3 while `compute_loss` falls, at most twice. Return the best rate."""
    compute_loss = cache(compute_loss)
    best_rate = initial_rate
    for direction in 1, -1:
        for exponent in range(1, _MAX_RATE_EXPONENT + 1):
            rate = float(f"{initial_rate * _RATE_RATIO ** (direction * exponent):.2g}")
            if compute_loss(best_rate) < compute_loss(rate) or math.isinf(compute_loss(rate)):
                break
            best_rate = rate
        if best_rate != initial_rate:
            break
    return best_rate
