"""Translating overrides as users type them into Hydra's grammar."""

import re
from collections.abc import Iterable
from pathlib import Path

from ndam_lightning.seq2seq.settings import Seq2SeqSettings

COMPONENT_KEYS = ("encoder", "weighting", "optimizer", "scheduler", "output", "logger", "adaptation.method")
"""The settings that may hold a `_target_` and its arguments."""

_PATH_KEYS = (
    *("data.root", "teacher.in_domain", "teacher.out_domain", "start_from", "cache_dir", "resume"),
    *("model.pretrained", "hydra.run.dir", "hydra.sweep.dir"),
)
_NAME_KEYS = (
    *("data.in_domain", "data.out_domains", "data.dev", "data.test", "data.columns", "name"),
    *("translation.out_domains", "translation.arpa", "translation.search_models", "translation.rescoring_models"),
)
# Users choose the keys under these, so the schema cannot list them.
_OPEN_PREFIXES = tuple(f"{key}." for key in (*COMPONENT_KEYS, "callbacks", "data.files"))
# Only `model=seq2seq` defines these, and a resumed run does not repeat that choice.
_SEQ2SEQ_KEYS = tuple(f"model.{name}" for name in Seq2SeqSettings.model_fields)
_LIST_ITEM = re.compile(r"""\s*(?:'[^']*'|"[^"]*")(?=\s*(?:[\],]|$))|[^\[\],]+""")


def get_key(override: str) -> str:
    """Return the dotted key or the group that `override` sets."""
    return override.partition("=")[0].lstrip("+~")


def normalize_overrides(overrides: Iterable[str], is_sweep: bool = False) -> list[str]:
    """Return `overrides` with Hydra's plus prefixes and quotes. With `is_sweep`, commas separate several paths."""
    normalized = [_normalize_override(override, is_sweep) for override in overrides]
    values = {get_key(override): override.partition("=")[2] for override in normalized}
    if "hydra.run.dir" in values and "hydra.sweep.dir" not in values:
        # Hydra's sweeps ignore hydra.run.dir, and would write to a directory that the user did not name.
        normalized.append(f"hydra.sweep.dir={values['hydra.run.dir']}")
    return normalized


def _normalize_override(override: str, is_sweep: bool) -> str:
    key, separator, value = override.partition("=")
    if not separator:
        return override
    if key in ("logger", "callbacks") and value.lower() in ("null", "false"):
        return f"{key}=none"
    if key in ("experiment", "sweep"):
        key = f"+{key}"
    elif key in ("data.files", *_SEQ2SEQ_KEYS) or key.startswith(_OPEN_PREFIXES):
        key = f"++{key}"
    return f"{key}={_quote_value(key.lstrip('+'), value, is_sweep)}"


def _quote_value(key: str, value: str, is_sweep: bool) -> str:
    """Quote paths and names, which Hydra's grammar would reject or parse as numbers."""
    is_file = key.startswith("data.files.") and not value.startswith("{")
    if not (is_file or key in _PATH_KEYS + _NAME_KEYS) or _needs_no_quotes(value) or "${" in value:
        return value
    if key in _NAME_KEYS or (is_file and value.startswith("[")):
        return _LIST_ITEM.sub(lambda item: _quote_text(item[0].strip()), value)
    has_several_paths = is_sweep and not key.startswith("hydra.") and not Path(value).expanduser().exists()
    paths = value.split(",") if has_several_paths else [value]
    # `Path` would drop a leading "./", which distinguishes a directory from a name on the Hugging Face Hub.
    return ",".join(_quote_text(path if path.startswith("./") else str(Path(path).expanduser())) for path in paths)


def _needs_no_quotes(text: str) -> bool:
    return text in ("", "null") or text[0] in "'\""


def _quote_text(text: str) -> str:
    if _needs_no_quotes(text):
        return text
    # Hydra reads backslashes literally, except before a quote.
    return "'" + re.sub(r"(\\*)('|$)", lambda match: 2 * match[1] + (match[2] and "\\'"), text) + "'"
