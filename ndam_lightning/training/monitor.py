"""Progress, speed and dev results while a model trains."""

import logging
import sys
import time
from contextlib import nullcontext
from typing import Any, NoReturn, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.training.module import NDAMModule

log = logging.getLogger(__name__)


class Monitor(Callback):
    """Shows progress bars and logs the speed, which includes data loading and excludes validation."""

    def __init__(self, label: str, ngram_count: int, batch_size: int, shows_bar: bool = True) -> None:
        self._label = label
        self._epoch_ngram_count = ngram_count
        self._batch_size = batch_size
        self._shows_bar = shows_bar
        self._ngram_count = 0
        self._seconds = 0.0
        self._clock_start = 0.0
        self._bars: list[tqdm[NoReturn]] = []
        self.curve: list[dict[str, float]] = []
        """The n-grams and seconds of training so far, and the dev perplexity, at each validation."""

    @property
    def ngrams_per_second(self) -> float:
        return self._ngram_count / self._seconds if self._seconds else 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open_bar(f"Training the {self._label}", trainer.estimated_stepping_batches, initial=trainer.global_step)
        self._clock_start = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if cast(NDAMModule, pl_module).is_logging_step(batch_idx):
            pl_module.log("train/ngrams_per_second", self.ngrams_per_second)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *step: Any, **_: Any) -> None:
        # On a GPU, one iteration may cover several batches.
        first_ngram = step[-1] * self._batch_size
        stop_ngram = (trainer.fit_loop.epoch_loop.batch_idx + 1) * self._batch_size
        self._ngram_count += min(stop_ngram, self._epoch_ngram_count) - first_ngram
        self._advance_clock()
        self._bars[0].update(trainer.global_step - self._bars[0].n)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking and trainer.state.fn == "fit":
            # The clock must include the steps that are still queued on a GPU.
            torch.get_device_module(pl_module.device).synchronize()
            self._advance_clock()
        self._open_bar("Validating", sum(trainer.num_val_batches), leave=False)

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._bars[-1].update()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.log("train/ngrams_per_second", self.ngrams_per_second, sync_dist=True, reduce_fx="max")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bars.pop().close()
        if trainer.sanity_checking:
            return
        module = cast(NDAMModule, pl_module)
        # Lightning may repeat the last validation when it resumes.
        self.curve = [point for point in self.curve if point["ngrams"] < self._ngram_count]
        self.curve.append({"ngrams": self._ngram_count, "seconds": self._seconds, "perplexity": module.dev_perplexity})
        with tqdm.external_write_mode(sys.stderr) if sys.stderr.isatty() else nullcontext():
            log.info(
                "%s, epoch %d, step %d: dev perplexity %.2f, log Z %+.3f, %s n-grams/s",
                *(self._label, trainer.current_epoch + 1, trainer.global_step),
                *(module.dev_perplexity, module.dev_log_z),
                f"{self.ngrams_per_second:,.0f}",
            )
        self._clock_start = time.perf_counter()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        while self._bars:
            self._bars.pop().close()

    on_exception = on_train_end

    def state_dict(self) -> dict[str, Any]:
        return {"ngrams": self._ngram_count, "seconds": self._seconds, "curve": self.curve}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._ngram_count = state_dict["ngrams"]
        self._seconds = state_dict["seconds"]
        self.curve = state_dict.get("curve", [])

    def _advance_clock(self) -> None:
        now = time.perf_counter()
        self._seconds += now - self._clock_start
        self._clock_start = now

    def _open_bar(self, description: str, steps: float, **options: Any) -> None:
        bar = create_progress_bar(description, steps, " steps", smoothing=0, **options)
        if not self._shows_bar:
            bar.close()
        self._bars.append(bar)
