"""The LightningModule."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self, cast

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torchmetrics import MeanMetric

from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.adaptation.weighting import InstanceWeighting, compute_weighted_loss
from ndam_lightning.data.loader import Batch, NgramLoader
from ndam_lightning.data.shuffling import derive_seed
from ndam_lightning.errors import ConfigError, TrainingError
from ndam_lightning.models.base import ContextEncoder, NetworkSpec, OutputLayer
from ndam_lightning.models.network import build_network
from ndam_lightning.settings import TrainingSettings
from ndam_lightning.support.migrations import CHECKPOINT_FORMAT, migrate_checkpoint, migrate_hyperparameters
from ndam_lightning.training import cuda_graphs
from ndam_lightning.training.datamodule import NDAMDataModule
from ndam_lightning.training.early_stopping import KeepBest, Schedule
from ndam_lightning.training.gradients import all_reduce_row_gradients, clip_gradients
from ndam_lightning.training.metrics import Perplexity
from ndam_lightning.training.optimizer import RowOptimizer, find_tables, group_parameters
from ndam_lightning.training.sampling import StepSampler

type BatchLike = Batch | Mapping[str, Tensor] | Sequence[Tensor] | Tensor

PRECISIONS = ("32-true", "bf16-mixed")
_DEFAULT_CHECK_INTERVAL = 100


class NDAMModule(LightningModule):
    """Trains one network. After `fit`, `network` holds the weights that were best on the dev set.

    `settings` specify every part that is not passed as an argument. `optimizer` is called with the parameters, and
    `scheduler` with the optimizer. `domain_count` is the number of training corpora, which `adaptation=tag` needs.
    Raises `ConfigError` if the parts do not fit together.
    """

    def __init__(
        self,
        settings: TrainingSettings | Mapping[str, Any],
        input_vocabulary_size: int,
        output_vocabulary_size: int,
        domain_count: int = 1,
        *,
        encoder: ContextEncoder | None = None,
        output_layer: OutputLayer | None = None,
        weighting: InstanceWeighting | None = None,
        optimizer: Callable[[list[nn.Parameter]], Optimizer] | None = None,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings = TrainingSettings.parse(settings)
        sizes = {"input_vocabulary_size": input_vocabulary_size, "output_vocabulary_size": output_vocabulary_size}
        # Only plain values, so that torch's safe loader opens the checkpoints.
        self.save_hyperparameters({"settings": settings.to_dict(), **sizes, "domain_count": domain_count})

        method = create_method(settings)
        tag_count = domain_count if method.uses_domain_tags else 0
        spec = NetworkSpec(settings, input_vocabulary_size, output_vocabulary_size, tag_count, settings.recipe.init)
        self.network = build_network(spec, encoder, output_layer)
        if method.freezes_encoder:
            for name, parameter in self.network.named_parameters():
                parameter.requires_grad_(name.startswith("output_layer.") and name != "output_layer.tie")
        self.weighting = weighting or method.create_weighting()
        self._create_optimizer = optimizer or (
            settings.optimizer and partial(settings.optimizer.instantiate, Optimizer)
        )
        self._create_scheduler = scheduler or (
            settings.scheduler and partial(settings.scheduler.instantiate, LRScheduler)
        )
        if self._create_optimizer:
            # Most torch optimizers reject sparse gradients.
            for table in find_tables(self.network):
                table.sparse = False
        self._ddp_params_and_buffers_to_ignore = list(self._list_tensors_outside_ddp())

        self.sampler = StepSampler(self.network, settings.seed)
        self.schedule = Schedule(settings.recipe)
        self.best = KeepBest(self.network, settings.recipe.patience)
        self.perplexity = Perplexity()
        self.log_z = MeanMetric(nan_strategy="ignore")
        self.dev_perplexity = self.dev_log_z = math.nan
        self._score_ngrams: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None
        self._graph_runner: cuda_graphs.GraphRunner | None = None
        self._peak_rates: list[float] = []
        self._recent_losses: list[Tensor] = []

    @classmethod
    def for_data(cls, data: NDAMDataModule, **parts: Any) -> Self:
        """Return a module for the vocabularies, statistics and starting model of `data`.

        `parts` are the constructor's keyword arguments, such as `encoder`.
        """
        stage = data.stage
        sizes = stage.vocabularies.input_size, stage.vocabularies.output_size, len(stage.sources)
        module = cls(stage.settings, *sizes, **parts)
        module.network.output_layer.fit_statistics(stage)
        if stage.start_model:
            module.network.load_state_dict(module.network.state_dict() | stage.start_model.network.state_dict())
        return module

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *arguments: Any, **options: Any) -> Self:
        """Load a checkpoint of any release. Parts that were passed to the constructor must be passed again."""
        saved = torch.load(checkpoint_path, "meta", weights_only=True)["hyper_parameters"]
        if hasattr(checkpoint_path, "seek"):
            checkpoint_path.seek(0)
        return super().load_from_checkpoint(checkpoint_path, *arguments, **migrate_hyperparameters(saved) | options)

    def forward(self, ngrams: Tensor) -> tuple[Tensor, Tensor]:
        """Return the exact log-probability of each n-gram's last word and log Z, in float32 and without gradients."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return (self._score_ngrams or self.network.merge_training_parameters())(ngrams)

    def compute_loss(self, batch: Batch, samples: Mapping[str, Tensor], world_size: int = 1) -> Tensor:
        """Return the weighted mean loss of `batch`, given what `sampler.draw_samples` returned for it."""
        losses = self.network.compute_losses(batch.ngrams, batch.domains, samples)
        weights = None
        if self.weighting:
            probabilities = (batch.p_in, batch.p_out)[: self.weighting.teacher_count]
            if any(values is None for values in probabilities):
                fields = " and ".join(("p_in", "p_out")[: len(probabilities)])
                raise ConfigError(f"{type(self.weighting).__name__} needs batches with {fields}")
            weights = self.weighting.compute_weights(*cast(Sequence[Tensor], probabilities))
        # A short last batch is divided by the full size, as in NPLM. DDP then averages over the ranks.
        batch_size = self.settings.recipe.batch_size
        return compute_weighted_loss(losses, weights, batch.mask, batch_size and batch_size / world_size)

    def training_step(self, batch: BatchLike, batch_index: int) -> Tensor:
        if self._graph_runner:
            return self._replay_steps(self._graph_runner, _convert_batch(batch), batch_index)
        batch = _convert_batch(batch)
        world_size = self.trainer.world_size
        samples = self.sampler.draw_samples(self.current_epoch, batch_index, batch.ngrams, self.global_rank, world_size)
        with self._seed_global_generator(batch_index):
            loss = self.compute_loss(batch, samples, world_size)
        self._recent_losses.append(loss.detach()[None])
        if self.is_logging_step(batch_index):
            # Lightning would read values for the progress bar from the GPU at every step.
            self.log_dict({"train/loss": self.check_loss(), "train/rate": self._get_rate_factor()})
        return loss

    def is_logging_step(self, batch_index: int) -> bool:
        """Whether the Trainer will pass this batch's values to its loggers."""
        is_update = (batch_index + 1) % self.trainer.accumulate_grad_batches == 0
        return is_update and (self.global_step + 1) % self._logging_interval == 0

    def check_loss(self) -> float:
        """Return the mean loss since the last call. Raise `TrainingError` if it is not finite."""
        if not self._recent_losses:
            return math.nan
        local_loss = torch.cat(self._recent_losses).mean() / self.trainer.world_size
        loss = float(self.trainer.strategy.reduce(local_loss, reduce_op="sum"))
        self._recent_losses.clear()
        self._require_finite("loss", loss)
        return loss

    def on_validation_epoch_start(self) -> None:
        self._score_ngrams = self.network.merge_training_parameters().forward
        # A reset at the end of `Trainer.validate` would leave inference tensors, which `fit` cannot update.
        self.perplexity.reset()
        self.log_z.reset()

    on_test_epoch_start = on_predict_epoch_start = on_validation_epoch_start

    def validation_step(self, batch: BatchLike, *_: int) -> None:
        batch = _convert_batch(batch)
        log_probs, log_z = self(batch.ngrams)
        self.perplexity.update(log_probs, batch.mask)
        self.log_z.update(log_z, 1.0 if batch.mask is None else batch.mask)

    test_step = validation_step

    def predict_step(self, batch: BatchLike, *_: int) -> Tensor:
        """Return the exact log-probability of each n-gram's last word, without the padding."""
        batch = _convert_batch(batch)
        log_probs: Tensor = self(batch.ngrams)[0]
        return log_probs if batch.mask is None else log_probs[batch.mask > 0]

    def on_validation_epoch_end(self) -> None:
        self.check_loss()
        self.dev_perplexity, self.dev_log_z = self._log_evaluation("dev")
        if self.trainer.state.fn == TrainerFn.FITTING and not self.trainer.sanity_checking:
            self._require_finite("dev perplexity", self.dev_perplexity)
            self.schedule.record_perplexity(self.dev_perplexity)
            self.best.record_validation(self.global_step, self.dev_perplexity, self.dev_log_z)
            self._update_learning_rates()
            if self._graph_runner and self._graph_runner.groups_steps:
                self.log_dict({"step": float(self.global_step - 1), "epoch": float(self.current_epoch)})

    def on_test_epoch_end(self) -> None:
        self._log_evaluation("test")

    def on_predict_epoch_end(self) -> None:
        self._score_ngrams = None

    def setup(self, stage: str) -> None:
        if self.trainer.precision not in PRECISIONS:
            raise ConfigError(f"trainer.precision={self.trainer.precision} is not one of {', '.join(PRECISIONS)}")

    def configure_callbacks(self) -> list[Callback]:
        return [] if self.best in cast(Any, self.trainer).callbacks else [self.best]

    def configure_optimizers(self) -> Any:
        if self._create_optimizer:
            optimizer = self._create_optimizer(
                [parameter for parameter in self.parameters() if parameter.requires_grad]
            )
        else:
            optimizer = RowOptimizer(self.network, self.settings.recipe)
        self._peak_rates = [group["lr"] for group in optimizer.param_groups]
        if not self._create_scheduler:
            return optimizer
        scheduler = self._create_scheduler(optimizer)
        interval = "epoch" if isinstance(scheduler, ReduceLROnPlateau) else "step"
        return [optimizer], [{"scheduler": scheduler, "interval": interval, "monitor": "dev/perplexity"}]

    def on_train_start(self) -> None:
        step_count = self.trainer.estimated_stepping_batches
        if step_count < 0 or math.isinf(step_count):
            if self.settings.recipe.schedule == "linear" and not self._create_scheduler:
                raise ConfigError("recipe.schedule=linear needs a Trainer with max_steps, or max_epochs and a length")
        else:
            self.schedule.step_count = int(step_count)
        self._update_learning_rates()
        # Lightning skips `teardown` after an exception, so an earlier fit may have left its runner.
        self._graph_runner = None
        if self._supports_cuda_graphs():
            ngram_count = self.schedule.step_count * self.settings.recipe.effective_batch_size
            self._graph_runner = cuda_graphs.GraphRunner(self.trainer, self.network, self.compute_loss, ngram_count)

    def on_train_batch_end(self, *_: Any) -> None:
        self._update_learning_rates()

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        if self.trainer.model is not self:
            tables = find_tables(self.network)
            all_reduce_row_gradients([table.weight for table in tables if table.sparse and table.weight.requires_grad])

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Apply the Trainer's clipping, whose default implementation fails on sparse gradients."""
        if gradient_clip_val:
            clip_gradients(self.parameters(), gradient_clip_val, by_value=gradient_clip_algorithm == "value")

    def on_train_end(self) -> None:
        self.check_loss()

    def teardown(self, stage: str) -> None:
        self._graph_runner = None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["schedule"] = self.schedule.state_dict()
        checkpoint["format"] = CHECKPOINT_FORMAT

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        parameter_names = [name for group in group_parameters(self.network) for name in group]
        migrate_checkpoint(checkpoint, self.network.state_dict().keys(), parameter_names)
        self.schedule.load_state_dict(checkpoint["schedule"])

    @property
    def _logging_interval(self) -> int:
        return cast(Any, self.trainer).log_every_n_steps or _DEFAULT_CHECK_INTERVAL

    @property
    def _has_stateless_layers(self) -> bool:
        return self.network.encoder.is_stateless and self.network.output_layer.is_stateless

    def _list_tensors_outside_ddp(self) -> Iterator[str]:
        """`all_reduce_row_gradients` averages sparse gradients, and stateless layers never change their buffers."""
        for name, module in self.named_modules():
            if isinstance(module, nn.Embedding) and module.sparse:
                yield f"{name}.weight"
        if self._has_stateless_layers:
            yield from dict(self.named_buffers())

    @contextmanager
    def _seed_global_generator(self, batch_index: int) -> Iterator[None]:
        """Make modules such as `nn.Dropout` depend only on the seed and the step, so that a resume is exact."""
        if self._has_stateless_layers:
            yield
            return
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(derive_seed(self.settings.seed, self.current_epoch, batch_index, self.global_rank, 1))
            yield

    def _supports_cuda_graphs(self) -> bool:
        return (
            self._has_stateless_layers
            and (not self.weighting or self.weighting.is_stateless)
            and not (self._create_optimizer or self._create_scheduler)
            and isinstance(self.trainer.train_dataloader, NgramLoader)
            and cuda_graphs.supports_cuda_graphs(self.trainer, NDAMModule)
        )

    def _replay_steps(self, runner: cuda_graphs.GraphRunner, batch: Batch, batch_index: int) -> Tensor:
        """Train on `batch`, and on the following batches too if no callback needs to see them."""
        first_step = self.global_step
        step_count, batches = runner.take_batches(batch)
        factors = [self.schedule.get_factor(first_step + offset) for offset in range(step_count)]
        rates = [[factor * peak for peak in self._peak_rates] for factor in factors]
        # A callback may have changed the rates of the first step.
        rates[0] = [group["lr"] for group in self.trainer.optimizers[0].param_groups]
        steps: Iterable[tuple[Batch, Mapping[str, Tensor]]] = (
            (batch, self.sampler.draw_samples(self.current_epoch, index, batch.ngrams))
            for index, batch in enumerate(batches, batch_index)
        )
        losses = runner.run_steps(steps, rates)

        # Lightning's logging interval counts iterations, so this logs what single steps would have logged.
        interval = self._logging_interval
        start = 0
        for stop in range(interval - first_step % interval, step_count + 1, interval):
            self._recent_losses.append(losses[start:stop])
            metrics = {"train/loss": self.check_loss(), "train/rate": factors[stop - 1]}
            self.log_dict(metrics, logger=False)
            for logger in self.loggers:
                logger.log_metrics(metrics | {"epoch": self.current_epoch}, first_step + stop - 1)
            start = stop
        if start < step_count:
            self._recent_losses.append(losses[start:])
        # The graphs have updated the weights. Lightning's backward pass and optimizer step find no gradient to apply.
        return losses[-1].clone().requires_grad_()

    def _update_learning_rates(self) -> None:
        if not self._create_scheduler:
            factor = self.schedule.get_factor(self.global_step)
            for group, peak in zip(self.trainer.optimizers[0].param_groups, self._peak_rates, strict=True):
                group["lr"] = factor * peak

    def _get_rate_factor(self) -> float:
        return float(self.trainer.optimizers[0].param_groups[0]["lr"] / self._peak_rates[0])

    def _log_evaluation(self, split: str) -> tuple[float, float]:
        perplexity = float(self.perplexity.compute())
        log_z = float(self.log_z.compute())
        self._score_ngrams = None
        metrics = {f"{split}/perplexity": perplexity, f"{split}/log_z": log_z}
        self.log_dict(metrics, prog_bar=True, sync_dist=True, reduce_fx="max")
        return perplexity, log_z

    def _require_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            raise TrainingError(
                f"the {name} is {value} at step {self.global_step}, so no model was saved; lower recipe.learning_rate"
            )


def _convert_batch(batch: BatchLike) -> Batch:
    if isinstance(batch, Batch):
        return batch
    if isinstance(batch, Mapping):
        return Batch(**batch)
    if isinstance(batch, Tensor):
        return Batch(batch)
    if len(batch) != 1:
        raise ConfigError(f"a batch of {len(batch)} tensors must be a Batch, or a dict with keys from {Batch._fields}")
    return Batch(batch[0])
