"""The Hydra application behind `train.py` and `ndam train`."""

import argparse
import gc
import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig

from ndam_lightning.errors import ConfigError, NdamError, format_error
from ndam_lightning.experiment.composition import (
    CONFIG_DIRECTORY,
    CONFIG_NAME,
    HYDRA_VERSION_BASE,
    compose,
    create_config,
    create_timestamp,
    register_schema,
    translate_hydra_errors,
)
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.overrides import get_key, normalize_overrides
from ndam_lightning.experiment.provenance import Composition
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.run_metrics import RunMetrics
from ndam_lightning.experiment.summary import format_summary
from ndam_lightning.support.cluster import detect_launch
from ndam_lightning.support.console import log_to_stderr
from ndam_lightning.support.files import expand_path
from ndam_lightning.support.signals import exit_on_sigterm
lazy from ndam_lightning.adaptation.registry import create_method
lazy from ndam_lightning.experiment.job import train
lazy from ndam_lightning.support.distributed import init_distributed

log = logging.getLogger(__name__)

_VOCABULARY_KEYS = {"model", "model.target_vocabulary", "model.min_count"}


class _JobAborted(BaseException):
    """Carries an error through Hydra, which prints all overrides above an `Exception` and continues a sweep."""


def main(arguments: Sequence[str]) -> None:
    """Execute Hydra's command line `arguments`. Raise `NdamError` for bad settings or input."""
    # `hydra.main` is not used, because it reads only `sys.argv`, and prints tracebacks instead of raising errors.
    parser = get_args_parser()
    options = parser.parse_intermixed_args(arguments)
    if options.multirun and (options.cfg or options.info or options.run):
        raise ConfigError("--cfg, --info and --run are for a single job; leave out -m, and give one value for each key")
    if options.experimental_rerun:
        raise ConfigError("--experimental-rerun is not supported; use resume=RUN")
    options.overrides = overrides = normalize_overrides(options.overrides, options.multirun)
    config_name = options.config_name or CONFIG_NAME
    with translate_hydra_errors(), _initialize_hydra(options) as application:
        if options.help:
            application.app_help(config_name, parser, options)
        elif options.hydra_help:
            application.hydra_help(config_name, parser, options)
        elif options.shell_completion:
            application.shell_completion(config_name, overrides)
        elif options.cfg:
            application.show_cfg(config_name, overrides, options.cfg, options.package, options.resolve)
        elif options.info:
            application.show_info(options.info, config_name, overrides)
        else:
            _run_jobs(application, config_name, overrides, options.multirun)


@contextmanager
def _initialize_hydra(options: argparse.Namespace) -> Iterator[Hydra]:
    search_path = create_config_search_path(str(expand_path(options.config_path or CONFIG_DIRECTORY).absolute()))
    if options.config_dir:
        directory = expand_path(options.config_dir).resolve()
        if not directory.is_dir():
            raise ConfigError(f"--config-dir {options.config_dir}: there is no such directory")
        search_path.prepend("command-line", f"file://{directory}", anchor="schema")
    timestamp = create_timestamp()
    if detect_launch().world_size > 1:
        # Under torchrun or srun every rank runs Hydra, and all must name the same directory.
        timestamp = init_distributed().broadcast_object(timestamp)
    register_schema(timestamp)
    version.setbase(HYDRA_VERSION_BASE)
    try:
        yield Hydra.create_main_hydra2("train", search_path)
    finally:
        GlobalHydra.instance().clear()


def _run_jobs(application: Hydra, config_name: str, overrides: list[str], is_sweep: bool) -> None:
    parser = OverridesParser.create(application.config_loader)
    parsed = parser.parse_overrides(overrides)
    swept = [override for override in parsed if override.is_sweep_override()]
    fixed = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
    settings = compose(config_name, [value for override in parsed for value in _list_values(override)[:1]]).hydra
    try:
        if is_sweep or settings.mode == RunMode.MULTIRUN:
            parameters = settings.sweeper.get("params") or {}
            defaults = parser.parse_overrides([f"{key}={value}" for key, value in parameters.items()])
            _check_sweep(config_name, defaults + parsed)
            job = partial(_run_job, fixed_keys=set(map(get_key, fixed)))
            application.multirun(config_name, job, [*overrides, "hydra.mode=MULTIRUN"])
        elif swept:
            raise ConfigError(f"{swept[0].input_line} has several values: add -m to sweep, or write a list as [a,b]")
        else:
            application.run(config_name, _run_job, overrides)
    except _JobAborted as failure:
        raise failure.args[0] from None


def _list_values(override: Override) -> list[str]:
    """Return an override for each value of `override`, or none if it is a continuous interval."""
    if override.is_discrete_sweep():
        return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
    return [] if override.is_sweep_override() else [str(override.input_line)]


def _check_sweep(config_name: str, overrides: Sequence[Override]) -> None:
    """Validate each value of a sweep, combined with the first value of every other key, before any job starts."""
    values_by_key = {override.get_key_element(): _list_values(override) for override in overrides}
    first_job = {key: values[0] for key, values in values_by_key.items() if values}
    other_jobs = [first_job | {key: value} for key, values in values_by_key.items() for value in values[1:]]
    for job in first_job, *other_jobs:
        composed = compose(config_name, list(job.values()))
        create_config(composed, composed.hydra)


def _run_job(composed: DictConfig, fixed_keys: Collection[str] = ()) -> float:
    """Run one job, and return the objective that a sweeper minimizes. A sweep does not vary `fixed_keys`."""
    job = HydraConfig.get()
    directory = Path(job.runtime.output_dir)
    is_sweep = job.mode == RunMode.MULTIRUN
    with log_to_stderr(), exit_on_sigterm():
        try:
            config, composition = create_config(composed, job)
            if not is_sweep:
                _warn_of_unused_settings(config, job.overrides.task)
                is_named = "hydra.run.dir" in map(get_key, job.overrides.hydra)
                return _train(config, composition, directory if is_named else _choose_directory(config, directory))
            config = config.replace(wandb=config.wandb.replace(group=config.wandb.group or Path(job.sweep.dir).name))
            if RunDirectory(directory).has_config(config):
                # A repeated sweep keeps its finished jobs, and continues the others.
                config = config.replace(resume=directory)
            swept = [override for override in job.overrides.task if get_key(override) not in fixed_keys]
            return _train(config, composition, directory, swept)
        except (NdamError, OSError) as error:
            # The other ranks may not have raised the error, and would wait for this rank during the next job.
            if not is_sweep or detect_launch().world_size > 1:
                raise _JobAborted(error) from None
            # Hydra runs the other jobs, and then raises only the first error.
            log.error("Job %s failed: %s", job.job.num, format_error(error))
            raise
        finally:
            with suppress(OSError):
                directory.rmdir()
            if is_sweep:
                # A Trainer and its module form a reference cycle, and would accumulate from job to job.
                gc.collect()


def _train(config: RunConfig, composition: Composition, directory: Path, swept: Sequence[str] = ()) -> float:
    """Train and print the summary. Return the dev perplexity or, if there is none, the negated dev BLEU."""
    is_global_zero = init_distributed().is_global_zero
    label = " ".join(override.removeprefix("++") for override in swept)
    if is_global_zero:
        log.info("Run directory: %s%s", directory, label and f" ({label})")
    metrics = RunMetrics.model_validate(train(config, directory, label, composition))
    if is_global_zero:
        print(format_summary(metrics, RunDirectory(directory)), flush=True)
    if metrics.dev_open_vocabulary_perplexity and _VOCABULARY_KEYS.intersection(map(get_key, swept)):
        # Plain perplexity favors the smallest vocabulary, in which most words are <unk>.
        return metrics.dev_open_vocabulary_perplexity
    return metrics.dev_perplexity or -(metrics.dev_bleu or 0.0)


def _choose_directory(config: RunConfig, new_directory: Path) -> Path:
    """Return the resumed run's directory, unless it has final results and `config` changes its settings."""
    run = RunDirectory(config.resume) if config.resume else None
    return run.path if run and (not run.has_final_results() or run.has_config(config)) else new_directory


def _warn_of_unused_settings(config: RunConfig, overrides: Sequence[str]) -> None:
    """Warn of each override that configures a stage which this run does not have."""
    requirements = {
        "translation.": (config.translation.method != "none", "translation=ncode"),
        "selection.": (config.selection.method != "none", "selection=mml, nnjm or perplexity"),
        "adaptation.lam": (create_method(config).teacher_count, "adaptation=ndam_v1 or ndam_v2"),
    }
    if config.seq2seq:
        joint_keys = ("adaptation.epochs", "adaptation.rate", "adaptation.layers", "adaptation.general")
        requirements |= dict.fromkeys(
            joint_keys, (False, "a joint model as the student; see model.epochs and model.learning_rate")
        )
        requirements["recipe."] = (
            config.seq2seq.teachers == "joint" or config.seq2seq.rerank_joint_model,
            "a joint model; see model.epochs and model.learning_rate",
        )
    for key in map(get_key, overrides):
        for prefix, (is_used, requirement) in requirements.items():
            if key.startswith(prefix) and not key.endswith(".method") and not is_used:
                log.warning("%s has no effect without %s.", key, requirement)
