"""The base of all typed settings."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from ndam_lightning.errors import ConfigError
from ndam_lightning.support.files import expand_path


def _make_absolute(path: Any) -> Any:
    if path == "":
        raise ValueError("the path is empty")
    return str(expand_path(str(path)).absolute()) if isinstance(path, str | int | os.PathLike) else path


PathText = Annotated[str, BeforeValidator(_make_absolute)]
"""A path, kept as absolute text so that a saved config means the same from any working directory."""


class Settings(BaseModel):
    """Immutable settings that are validated on creation and reject unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Any) -> Self:
        """Validate `values` and return the settings. Raise one `ConfigError` that names each invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise ConfigError("; ".join(map(_format_error, error.errors()))) from None

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        return self.parse(dict(self) | changes)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values, for cache keys, checkpoints and files."""
        return self.model_dump(mode="json")


def flatten_mapping(values: Mapping[Any, Any], separator: str = ".", prefix: str = "") -> dict[str, Any]:
    """Return the leaves of nested mappings, each under its keys joined by `separator`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flatten_mapping(value, separator, name + separator) if isinstance(value, Mapping) else {name: value}
    return flat


def find_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each dotted key that differs. A missing key counts as None."""
    old, new = flatten_mapping(old), flatten_mapping(new)
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def is_nested_key(key: str, parents: Iterable[str]) -> bool:
    """Return whether the dotted `key` is one of `parents`, or nested in one."""
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def describe_differences(differences: Mapping[str, tuple[Any, Any]], old_name: str, new_name: str) -> str:
    """Format the result of `find_differences` as "seed is 1 in `old_name` and 2 in `new_name`"."""
    to_json = partial(json.dumps, ensure_ascii=False)
    return "; ".join(
        f"{key} is {to_json(old)} in {old_name} and {to_json(new)} in {new_name}"
        for key, (old, new) in differences.items()
    )


def _format_error(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"{key} is not a setting"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}".removeprefix(": ")
    return f"{key}={error['input']}: {error['msg']}"
