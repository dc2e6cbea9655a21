"""From Hydra overrides to a validated `RunConfig`."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.conf import HydraConf
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from ndam_lightning.errors import ConfigError
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.overrides import COMPONENT_KEYS, get_key, normalize_overrides
from ndam_lightning.experiment.provenance import Composition, Provenance
from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.seq2seq.settings import Seq2SeqSettings
from ndam_lightning.support.files import expand_path
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.support.settings import find_differences, flatten_mapping
lazy from ndam_lightning.experiment import components
lazy from ndam_lightning.experiment.stages import create_student

_PACKAGE = Path(__file__).parent.parent
# A wheel has the configs inside the package, and a checkout has them beside it.
CONFIG_DIRECTORY = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
CONFIG_NAME = "config"
HYDRA_VERSION_BASE = "1.3"
_PLUGIN_EXTRAS = ("optuna", "joblib", "submitit")


def load_config(*overrides: str) -> RunConfig:
    """Return the config that `ndam train` composes from `overrides`, such as `"model=small"`.

    Raises `ConfigError` for an unknown key, an invalid value, or a class that cannot be used.
    """
    register_schema(create_timestamp())
    with translate_hydra_errors(), hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base=HYDRA_VERSION_BASE):
        composed = compose(CONFIG_NAME, normalize_overrides(overrides))
    return create_config(composed, composed.hydra)[0]


def create_timestamp() -> str:
    """Return a directory name that sorts by time, with a random suffix."""
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(3).hex()}"


def build_schema() -> dict[str, Any]:
    """Return every key with its default. An unset component, which `to_dict` omits, is None."""
    values: dict[str, Any] = dict.fromkeys(RunConfig.model_fields) | RunConfig().to_dict()
    for group in "model", "recipe":
        values["teacher"][group] = dict.fromkeys(values[group])
    return values


def register_schema(timestamp: str) -> None:
    """Register the config `schema`, and the resolvers `${stamp:}`, which returns `timestamp`, and `${digest:TEXT}`."""
    ConfigStore.instance().store("schema", build_schema())
    ConfigStore.instance().store("seq2seq_schema", {"model": Seq2SeqSettings().to_dict()})
    OmegaConf.register_new_resolver("stamp", lambda: timestamp, replace=True)
    OmegaConf.register_new_resolver("digest", lambda text: compute_digest(text)[:6], replace=True)


def compose(config_name: str, overrides: Sequence[str]) -> DictConfig:
    """Return Hydra's composition of one job, with its `hydra` node."""
    try:
        return hydra.compose(config_name, list(overrides), return_hydra_config=True)
    except ValueError as error:
        # Hydra raises a plain ValueError if the option of a group is a number or null.
        raise ConfigError(str(error).splitlines()[0]) from None


def create_config(composed: DictConfig, job: HydraConf) -> tuple[RunConfig, Composition]:
    """Validate `composed`, import its classes, and return the typed config and the choices that Hydra made for `job`.

    With `resume`, the config is the stored one, changed only in the keys that the job's overrides name.
    Raises `ConfigError` for invalid settings, and `InputError` if the resumed run cannot be read.
    """
    keys = list(map(get_key, job.overrides.task))
    directories = [Path(source.path).absolute() for source in job.runtime.config_sources if source.schema == "file"]
    composition = Composition(
        choices={group: name for group, name in job.runtime.choices.items() if name and not group.startswith("hydra/")},
        config_directories=[str(directory) for directory in directories if directory != CONFIG_DIRECTORY],
    )
    values = _resolve_values(composed, keys, composition.choices)
    if values["resume"]:
        config, composition = _create_resumed_config(values, keys, composition)
    else:
        config = _parse_config(values)
    components.import_components(config, composition.config_directories)
    components.check_components(config)
    create_student(config).check_config()
    return config, composition


def _resolve_values(composed: DictConfig, keys: Sequence[str], choices: dict[str, str]) -> dict[str, Any]:
    with translate_hydra_errors():
        job_keys = [str(key) for key in composed if key != "hydra"]
        values: Any = OmegaConf.to_container(OmegaConf.masked_copy(composed, job_keys), resolve=True)
    for group in {"output", "logger"}.intersection(keys, choices):
        # Hydra applies an experiment after the groups, so its `output: soul` would defeat a typed `output=nce`.
        if isinstance(values[group], str) and (CONFIG_DIRECTORY / group / f"{choices[group]}.yaml").exists():
            values[group] = choices[group]
    data = values["data"]
    if "row" in choices and data["root"]:
        # The rows of a table differ in their languages, so `data.root` may hold a directory for each pair.
        pair_directory = expand_path(str(data["root"])) / f"{data['source']}-{data['target']}"
        if pair_directory.is_dir():
            data["root"] = str(pair_directory)
    return dict(values)


def _parse_config(values: dict[str, Any]) -> RunConfig:
    leaves = flatten_mapping(values)
    callback_keys = {".".join(key.split(".")[:2]) for key in leaves if key.startswith("callbacks.")}
    for parent in *COMPONENT_KEYS, *sorted(callback_keys):
        arguments = [key for key in leaves if key.startswith(f"{parent}.")]
        if arguments and f"{parent}._target_" not in arguments:
            group = parent.partition(".")[0]
            raise ConfigError(f"{arguments[0]} needs a class: set {parent}._target_, or a {group}= option that has one")
    return RunConfig.parse(values)


def _create_resumed_config(
    values: dict[str, Any], keys: Sequence[str], composition: Composition
) -> tuple[RunConfig, Composition]:
    run = RunDirectory(RunConfig.parse({"resume": values["resume"]}).resume or "")
    stored_config = run.load_config()
    if "experiment" in keys and "name" not in keys and values["name"] != stored_config.name:
        raise ConfigError(f"{values['resume']} is a run of {stored_config.name}, and cannot become {values['name']}")
    changed_keys = [key for key in keys if key != "trainer"]
    if "model" in keys:
        changed_keys.append("train_model")
    if "trainer" in keys:
        # Moving a run to other devices must not reset its stored limits, such as trainer.max_epochs.
        differences = find_differences(build_schema()["trainer"], values["trainer"])
        changed_keys += [f"trainer.{name}" for name in ("accelerator", "devices", "strategy", *differences)]
    config = _parse_config(_copy_keys(changed_keys, values, stored_config.to_dict()))

    stored = Provenance.load(run.provenance_path).composition
    stored_targets = {component.target for component in components.list_components(stored_config)}
    directories = list(composition.config_directories)
    for component in components.list_components(config):
        if component.target in stored_targets:
            directories += components.resolve_stored_component(
                component, stored.config_directories, composition.config_directories
            )
    choices = stored.choices | {group: name for group, name in composition.choices.items() if group in keys}
    composition = Composition(choices=choices, config_directories=list(dict.fromkeys(directories)))
    return config.replace(resume=run.path), composition


def _copy_keys(keys: Sequence[str], source: dict[str, Any], destination: dict[str, Any]) -> dict[str, Any]:
    """Copy the dotted `keys` from `source` into `destination`, and return `destination`."""
    for key in keys:
        *parents, leaf = key.split(".")
        if key.partition(".")[0] not in source:
            continue
        source_node, destination_node = source, destination
        for parent in parents:
            if not isinstance(destination_node.get(parent), dict):
                destination_node[parent] = {}
            source_node, destination_node = source_node.get(parent) or {}, destination_node[parent]
        destination_node[leaf] = source_node.get(leaf)
    return destination


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Convert the exceptions of Hydra, OmegaConf and the YAML parser to a `ConfigError` of one line."""
    try:
        yield
    except OverrideParseException as error:
        raise ConfigError(f"cannot read {error.override!r} as key=value: {error.message.splitlines()[0]}") from None
    except MissingConfigException as error:
        raise ConfigError(_describe_missing_config(error)) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cause = error.__cause__
        if isinstance(cause, ConfigAttributeError | ConfigKeyError) and cause.full_key:
            raise ConfigError(_describe_unknown_key(cause.full_key)) from None
        raise ConfigError(" ".join((str(error) or str(cause)).split())) from None


def _describe_missing_config(error: MissingConfigException) -> str:
    group, _, option = (error.missing_cfg_file or "").rpartition("/")
    extra = option.partition("_")[0]
    if group.startswith("hydra/") and extra in _PLUGIN_EXTRAS and extra not in "".join(error.options or ()):
        return f"Hydra's {extra} plugin is missing; install ndam-lightning with its extra [{extra}]"
    if error.options:
        return f"{group}={option} is not one of {', '.join(error.options)}"
    return str(error).splitlines()[0]


def _describe_unknown_key(key: str) -> str:
    schema = build_schema()
    schema["model"] |= Seq2SeqSettings().to_dict()
    known_keys = [*schema, *flatten_mapping(schema)]
    matches = [known for known in known_keys if known.endswith(f".{key}")] or get_close_matches(key, known_keys, 1)
    return f"{key} is not a setting" + (f"; did you mean {matches[0]}?" if matches else "")
