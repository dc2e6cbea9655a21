"""A run's setup: its method, its domain set, and the other settings that affect a metric."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ndam_lightning.experiment.run_directory import EXECUTION_KEYS
from ndam_lightning.report.presets import add_defaults
from ndam_lightning.report.runs import ReportedConfig, Run
from ndam_lightning.settings import KEYS_BY_VARIANT, TrainingSettings
from ndam_lightning.text.tokenizer import Tokenizer

CONCATENATION = "concatenation"
_IN_DOMAIN_ONLY = "in-domain only"
_BASELINE_METHODS = ("no network", _IN_DOMAIN_ONLY, "in-domain network", "out-of-domain only", CONCATENATION)

# Each of these keys includes the keys nested in it.
LABEL_KEYS = (
    *("adaptation.method", "selection.method", "translation.method"),
    *("data.out_domains", "data.use_in_domain", "translation.out_domains"),
)
"""The settings that a row's method and domain set express."""
_IGNORED_KEYS = ("seed", "data.seed", "name", *EXECUTION_KEYS)
_NETWORK_KEYS = (
    *TrainingSettings.model_fields,
    *("trainer", "callbacks", "train_model", "data.max_out_pairs", "translation.neural"),
)

type Domains = tuple[str, ...] | None
"""The sorted names of out-of-domain corpora. None means all of them."""


@dataclass(frozen=True)
class Setup:
    """Runs with equal setups differ only in their random seeds."""

    method: str
    domains: Domains
    settings: frozenset[tuple[str, str]]

    @property
    def domain_sort_key(self) -> tuple[Any, ...]:
        return self.domains is None, len(self.domains or ()), self.domains or ()

    def get_method_sort_key(self, settings: Mapping[str, str]) -> tuple[Any, ...]:
        """Order as the papers' tables do, with the baselines first and data selection last, and then by `settings`."""
        base, selection, _ = self.method.partition(" + ")
        rank = _BASELINE_METHODS.index(base) if base in _BASELINE_METHODS else len(_BASELINE_METHODS)
        return selection, rank, self.method, [(key, _split_numbers(value)) for key, value in settings.items()]


def format_domains(domains: Domains) -> str:
    return "all" if domains is None else "+".join(domains) or "none"


def infer_all_domains(runs: Sequence[Run]) -> Domains:
    """Return the domains that `data.out_domains=null` selected, or None if `runs` do not show that or disagree."""
    domain_sets = {
        tuple(sorted(run.metrics.data.keys() - {run.config.in_domain}))
        for run in runs
        if run.config.out_domains is None and run.metrics.data
    }
    return domain_sets.pop() if len(domain_sets) == 1 else None


def describe_setup(run: Run, all_domains: Domains, is_translation: bool) -> Setup:
    """Return the setup of the run's network or, with `is_translation`, of its translator."""
    config = run.config
    settings = add_defaults(run.settings)
    network_domains = _resolve_domains(config.out_domains, all_domains)
    # With translation.out_domains, the translator has all pairs of those domains, and the in-domain pairs.
    has_separate_text = is_translation and config.translator_domains is not None
    domains = _resolve_domains(config.translator_domains, all_domains) if has_separate_text else network_domains
    has_network = not is_translation or (config.train_model and settings["translation.neural"] != "none")
    has_selection = config.selection != "none" and (has_network or not has_separate_text)
    selection = f" + {config.selection}" if has_selection else ""

    if has_network:
        method = _describe_training(config, network_domains) + selection
        if has_separate_text and (domains != network_domains or selection or not config.use_in_domain):
            qualified_method = f"{method} (network on {format_domains(network_domains)})"
            method = "in-domain network" if method == _IN_DOMAIN_ONLY else qualified_method
    else:
        has_stored_models = any(settings[f"translation.{role}_models"] != "[]" for role in ("search", "rescoring"))
        method = ("given networks" if has_stored_models else "no network") + selection
        if not (config.use_in_domain or has_separate_text):
            method += ", out-of-domain only"

    is_used = {
        "translation": is_translation,
        "selection": has_selection,
        "data.monolingual": settings["model.source_words"] == "0",
        "data.clitics": Tokenizer(config.source).is_arabic,
        "data.max_out_pairs": network_domains != (),
    }
    unused_keys = [*_IGNORED_KEYS, *_find_unread_keys(settings), *(key for key in is_used if not is_used[key])]
    # Two classes may have the same name, so the import path of a user's method remains a setting.
    unused_keys += [key for key in LABEL_KEYS if key != "adaptation.method" or "." not in config.adaptation]
    if not has_network:
        unused_keys += _NETWORK_KEYS
    prefixes = tuple(f"{key}." for key in unused_keys)
    used_settings = frozenset((key, value) for key, value in settings.items() if not f"{key}.".startswith(prefixes))
    return Setup(method, domains, used_settings)


def _describe_training(config: ReportedConfig, domains: Domains) -> str:
    """Return a label for the method and the weighting. A user's class is labelled without its module."""
    names = [name.rpartition(".")[2] for name in (config.adaptation, config.weighting) if name and name != "none"]
    if names:
        return " with ".join(names) + ("" if config.use_in_domain else ", out-of-domain only")
    if not config.use_in_domain:
        return "out-of-domain only"
    return _IN_DOMAIN_ONLY if domains == () else CONCATENATION


def _find_unread_keys(settings: Mapping[str, str]) -> Iterator[str]:
    """Yield the keys that only other methods or output layers read. A user's class may read any key."""
    for selector, keys_by_name in KEYS_BY_VARIANT.items():
        if settings[selector] in keys_by_name:
            read_keys = {*keys_by_name[settings[selector]], *(["teacher"] if "weighting" in settings else [])}
            yield from set().union(*keys_by_name.values()) - read_keys


def _resolve_domains(names: frozenset[str] | None, all_domains: Domains) -> Domains:
    domains = all_domains if names in (None, {"all"}) else tuple(sorted(names or ()))
    return None if domains and domains == all_domains else domains


def _split_numbers(value: str) -> list[Any]:
    """Return a natural sort key, under which 500 precedes 1000."""
    return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", value))]
