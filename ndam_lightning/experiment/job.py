"""Running one config to completion, on the number of processes that it specifies."""

import logging
import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch

from ndam_lightning.errors import ConfigError
from ndam_lightning.experiment.components import create_trainer_options, import_components, trust_components
from ndam_lightning.experiment.config import RunConfig, TrainerSettings
from ndam_lightning.experiment.launch import run_ranks
from ndam_lightning.experiment.provenance import Composition
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.stages import create_student, run_stages
from ndam_lightning.experiment.summary import SAMPLE_NOTICE
from ndam_lightning.support.distributed import DistributedContext, init_distributed
from ndam_lightning.support.files import PathLike, read_json
from ndam_lightning.training.fitting import Runtime, create_trainer, suppress_lightning_output

log = logging.getLogger(__name__)


def train(
    config: RunConfig, directory: PathLike, label: str = "", composition: Composition | None = None
) -> dict[str, Any]:
    """Go from raw text to a saved and evaluated model in `directory`, and return the contents of `metrics.json`.

    The W&B run is named `config.name` and `label`, which defaults to the directory's name. `composition` is recorded
    with the run. Raises `NdamError` for bad settings or input, or if the directory holds results of another config.
    """
    distributed = init_distributed()
    is_global_zero = distributed.is_global_zero
    run = RunDirectory(distributed.broadcast_object(RunDirectory(directory).path))
    composition = composition or Composition()
    import_components(config, composition.config_directories)
    trust_components(config, composition.config_directories)
    with suppress_lightning_output(is_global_zero):
        process_count = _get_process_count(config.trainer, distributed)
        # This Trainer is discarded. It rejects an invalid option before the long stages.
        create_trainer(Runtime(trainer_options=create_trainer_options(config, run) | {"devices": 1}))
        with run.reserve(config, composition) if is_global_zero else nullcontext(), _log_resume_hint(run):
            if config.data.is_sample:
                _log_sample_notice()
            if distributed.broadcast_object(run.metrics_path.exists()):
                log.info("%s had finished already.", run.path)
            elif process_count > distributed.local_world_size:
                # Before the ranks start, preparation can use all cores.
                create_student(config).prepare_corpora()
                run_ranks(process_count, run, label)
            else:
                run_stages(config, run, distributed, label)
    metrics: dict[str, Any] = distributed.broadcast_object(read_json(run.metrics_path) if is_global_zero else {})
    return metrics


@contextmanager
def _log_resume_hint(run: RunDirectory) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt, SystemExit:
        log.info("Stopped. Continue with resume=%s", shlex.quote(str(run.path)))
        raise


@cache
def _log_sample_notice() -> None:
    """Log the notice once per process, so that a sweep does not repeat it before every job."""
    log.info(SAMPLE_NOTICE)


def _get_process_count(trainer: TrainerSettings, distributed: DistributedContext) -> int:
    """Return how many ranks this node should have. Raise `ConfigError` if the GPUs or the launcher disagree."""
    gpu_count = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count()
    if trainer.accelerator in ("gpu", "cuda") and not gpu_count:
        raise ConfigError(f"trainer.accelerator={trainer.accelerator}, but PyTorch sees no GPU")
    if distributed.world_size > 1 and torch.cuda.device_count() == 1 and not isinstance(trainer.devices, list):
        # Each rank counts as a node (see `init_distributed`), so only the product of the two counts matters.
        factors = [count for count in (trainer.devices, trainer.num_nodes) if isinstance(count, int) and count > 0]
        if math.prod(factors) == distributed.world_size or (
            len(factors) < 2 and distributed.world_size % math.prod(factors) == 0
        ):
            return 1
    if isinstance(trainer.devices, list):
        process_count, required_gpus = len(trainer.devices), max(trainer.devices) + 1
    elif trainer.devices in ("auto", -1):
        # One GPU replays CUDA graphs, which for a joint model is faster than DDP, so `auto` alone takes one.
        uses_all_gpus = gpu_count > 1 and (trainer.devices == -1 or trainer.strategy == "ddp")
        is_launched = distributed.world_size > 1
        process_count = required_gpus = gpu_count if uses_all_gpus and not is_launched else distributed.local_world_size
    else:
        process_count = required_gpus = int(trainer.devices)
    if gpu_count and required_gpus > gpu_count:
        raise ConfigError(f"trainer.devices={trainer.devices} needs {required_gpus} GPUs, but PyTorch sees {gpu_count}")
    if distributed.world_size > 1 and process_count != distributed.local_world_size:
        raise ConfigError(
            f"trainer.devices={trainer.devices}, but the launcher started {distributed.local_world_size} per node"
        )
    node_count = distributed.world_size // distributed.local_world_size
    if trainer.num_nodes not in (None, node_count):
        raise ConfigError(f"trainer.num_nodes={trainer.num_nodes}, but the job has {node_count}; use torchrun or srun")
    return process_count
