"""The defaults of the settings, and the presets: options of Hydra groups, such as `recipe=paper`, that set many."""

from collections.abc import Mapping
from functools import cache

import yaml

from ndam_lightning.experiment.composition import CONFIG_DIRECTORY, build_schema
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.report.runs import format_settings
from ndam_lightning.seq2seq.settings import Seq2SeqSettings

PRESET_GROUPS = ("model", "recipe")


@cache
def _get_defaults() -> dict[str, str]:
    """Return the default of each setting of this release. An optional class, such as `encoder`, has none."""
    schema = build_schema()
    return format_settings({key: schema[key] for key in RunConfig().to_dict()})


@cache
def get_known_keys() -> set[str]:
    """Return the keys that have a default, under at least one preset."""
    return set(_get_defaults()).union(*(preset for group in PRESET_GROUPS for preset in _load_presets(group).values()))


def add_defaults(settings: Mapping[str, str]) -> dict[str, str]:
    """Return a run's `settings` with defaults for the keys that its release did not have."""
    known_keys = get_known_keys()
    return _get_defaults() | {key: value for key, value in settings.items() if value != "null" or key in known_keys}


def find_closest_preset(group: str, settings: Mapping[str, str]) -> str:
    """Return the preset of `group` that differs from `settings` in the fewest keys, for runs with no choices."""
    presets = _load_presets(group)
    keys = set().union(*presets.values())
    return min(presets, key=lambda name: sum(settings.get(key) != presets[name].get(key) for key in keys))


def find_overrides(settings: Mapping[str, str]) -> dict[str, str]:
    """Return the presets in `settings` that are not the default, and the settings that the presets do not imply."""
    implied = dict(_get_defaults())
    for group in settings.keys() & PRESET_GROUPS:
        presets = _load_presets(group)
        implied |= {group: next(iter(presets))} | presets.get(settings[group], {})
    return {key: value for key, value in settings.items() if value != implied.get(key)}


@cache
def get_experiment_adaptations() -> dict[str, str]:
    """Return the adaptation method of each bundled experiment that sets one, by the experiment's name."""
    return {
        file.stem: method
        for file in (CONFIG_DIRECTORY / "experiment").glob("*.yaml")
        for entry in yaml.safe_load(file.read_bytes()).get("defaults", [])
        if isinstance(entry, dict) and (method := entry.get("override /adaptation"))
    }


@cache
def _load_presets(group: str) -> dict[str, dict[str, str]]:
    """Return all settings of `group` under each bundled preset. The default preset, which sets none, is first."""
    changes = {}
    for file in sorted((CONFIG_DIRECTORY / group).glob("*.yaml")):
        text = file.read_text(encoding="utf-8")
        config = yaml.safe_load(text) if text.startswith("# @package _global_") else {group: yaml.safe_load(text)}
        # A file that sets no key of its group, such as model/none.yaml, is not a preset.
        if group in config:
            schema = Seq2SeqSettings().to_dict() if "/seq2seq_schema" in config.get("defaults", []) else {}
            changes[file.stem] = format_settings({group: schema | config[group]})
    defaults = {key: value for key, value in _get_defaults().items() if key.startswith(f"{group}.")}
    return {name: defaults | changes[name] for name in sorted(changes, key=lambda name: len(changes[name]))}
