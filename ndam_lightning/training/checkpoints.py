"""Checkpoints on a timer and on stop signals."""

import io
import logging
import pickle
import time
import zipfile
from pathlib import Path
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.adaptation.stage import STUDENT, Stage
from ndam_lightning.errors import ConfigError, DataMismatchError, InputError
from ndam_lightning.models.network import get_output_class
from ndam_lightning.support.components import Component
from ndam_lightning.support.distributed import DistributedContext
from ndam_lightning.support.files import expand_path, wrap_read_errors, write_file_atomically
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.support.settings import Settings, describe_differences, find_differences, is_nested_key
from ndam_lightning.support.signals import INTERRUPTED, DeferredSignals
from ndam_lightning.training.module import NDAMModule

log = logging.getLogger(__name__)

_STEPS_BETWEEN_POLLS = 16
# Ranks agree on the largest of their requests, which is one of these or a signal number.
_NO_REQUEST, _SAVE_REQUEST = 0, 1
_FINGERPRINT_KEYS = (
    *("model", "noise", "output", "soul", "start_from", "adaptation.method", "adaptation.layers"),
    *("encoder", "optimizer", "scheduler"),
    *("recipe.optimizer", "recipe.batch_size", "recipe.noise_samples", "recipe.tied", "recipe.candidates"),
    *("lora_rank", "freeze", "batch_tokens", "max_tokens"),
)


class SafeCheckpointIO(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all, and checks it before loading it with torch's safe loader."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # Through memory, because torch's own writer reports a full disk as an internal error.
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        with write_file_atomically(path) as partial:
            partial.write_bytes(buffer.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        try:
            with wrap_read_errors(path, zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError):
                with zipfile.ZipFile(path) as archive:
                    if member := archive.testzip():
                        raise ValueError(f"wrong checksum in {member}")
                return dict(torch.load(expand_path(path), map_location="cpu", weights_only=True))
        except InputError as error:
            raise InputError(f"{error}; delete it to train this stage from its start") from None


def compute_fingerprint(stage: Stage) -> str:
    """Hash all that a checkpoint's contents depend on. Checkpoints store this hash, so its inputs must not change."""
    settings, recipe = stage.settings, stage.settings.recipe
    method = create_method(settings)
    layer_parts = get_output_class(settings).get_fingerprint_parts(settings)
    start_model = stage.start_model if method.is_fine_tuning else None
    components = (settings.encoder, settings.output, settings.optimizer, settings.scheduler)
    parts = [
        recipe.tied and "tie",
        method.uses_domain_tags and "tags",
        layer_parts.pop("candidates", None),
        method.freezes_encoder and "frozen",
        *layer_parts.values(),
        start_model and compute_digest(start_model.info.get("settings")),
        *(component.to_dict() for component in components if isinstance(component, Component)),
    ]
    noise = [settings.noise, recipe.noise_samples]
    return compute_digest(
        [stage.fingerprint, recipe.optimizer, recipe.effective_batch_size, noise, *filter(None, parts)]
    )


class Checkpointer(Callback):
    """Keeps one stage's checkpoint up to date."""

    def __init__(
        self,
        directory: Path,
        name: str,
        settings: Settings,
        fingerprint: str,
        minutes: float,
        distributed: DistributedContext,
    ) -> None:
        self._settings_class = type(settings)
        self._settings = settings.to_dict()
        self._fingerprint = fingerprint
        if name != STUDENT:
            # A teacher is cached under its settings, so a checkpoint with other settings must not be continued.
            name = f"{name}-{compute_digest([self._fingerprint, self._settings])[:8]}"
        self._path = directory / f"{name}.ckpt"
        self._seconds = 60 * minutes
        self._distributed = distributed
        self._changed_at: int | None = None
        self._saved_at = time.monotonic()
        self._signals = DeferredSignals()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # This replaces Lightning's SIGTERM handler, which runs a collective in mid-step.
        self._signals.start()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        every = trainer.accumulate_grad_batches * (_STEPS_BETWEEN_POLLS if self._distributed.world_size > 1 else 1)
        # Lightning takes a checkpoint made at an epoch's last batch for one made after it.
        if batch_idx % every == 0 and not trainer.is_last_batch:
            is_due = time.monotonic() - self._saved_at >= self._seconds
            self._serve_requests(trainer, _SAVE_REQUEST if is_due else _NO_REQUEST)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step != self._changed_at:
            self._serve_requests(trainer, _SAVE_REQUEST)
        self._signals.stop()
        # A signal may have arrived while the last checkpoint was written.
        self._serve_requests(trainer, _NO_REQUEST)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["fingerprint"] = self._fingerprint

    def find_resume_path(self) -> Path | None:
        """Return the checkpoint to continue from, if there is one. Raise `ConfigError` if it does not fit the stage."""
        if not self._distributed.broadcast_object(self._path.exists()):
            return None
        checkpoint = SafeCheckpointIO().load_checkpoint(self._path)
        saved_settings = self._settings_class.parse(checkpoint["hyper_parameters"]["settings"]).to_dict()
        differences = find_differences(saved_settings, self._settings)
        if checkpoint.get("fingerprint") != self._fingerprint:
            if causes := {key: values for key, values in differences.items() if is_nested_key(key, _FINGERPRINT_KEYS)}:
                description = describe_differences(causes, "the checkpoint", "the config")
                raise ConfigError(f"cannot resume from {self._path}: {description}")
            raise DataMismatchError(f"cannot resume from {self._path}: it was trained on other data")
        if differences:
            self._changed_at = checkpoint["global_step"]
        return self._path

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == self._changed_at:
            raise ConfigError(
                "the resumed run has no steps left, so the new settings would change nothing; "
                "raise trainer.max_epochs, or begin a new run with start_from=RUN"
            )

    def _serve_requests(self, trainer: Trainer, request: int) -> None:
        """Save if any rank requests it or has a pending signal, and then deliver that signal on all ranks."""
        while request := self._distributed.all_reduce_max(self._signals.get_pending() or request):
            cast(NDAMModule, trainer.lightning_module).check_loss()
            trainer.save_checkpoint(self._path)
            self._saved_at = time.monotonic()
            if request == _SAVE_REQUEST:
                return
            log.info("Saved a checkpoint at step %d.", trainer.global_step)
            self._deliver_signal(request)
            request = _NO_REQUEST

    def _deliver_signal(self, signal_number: int) -> None:
        """Exit on all ranks if the handler exits on any. submitit's exits on rank 0 alone."""
        try:
            self._signals.deliver(signal_number)
        except BaseException as stop:
            self._distributed.all_reduce_max(1)
            if isinstance(stop, KeyboardInterrupt):
                # Lightning would turn it into exit status 1.
                raise SystemExit(INTERRUPTED) from None
            raise
        if self._distributed.all_reduce_max(0):
            raise SystemExit(128 + signal_number)
