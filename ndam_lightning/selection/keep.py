"""The `keep` setting. This module imports no numerical library, so that configs can be validated quickly."""

from contextlib import suppress
from typing import Literal

from ndam_lightning.errors import ConfigError

type Keep = int | float | Literal["auto"]  # an int is a number of pairs, and a float is a fraction of the pool


def parse_keep(value: object) -> Keep:
    """Parse `value`, where `1` means one pair and `1.0` all pairs. Raise `ConfigError` if it is invalid."""
    if value == "auto":
        return "auto"
    number = value
    if isinstance(value, str):
        with suppress(ValueError):
            number = float(value)
            number = int(value)
    if isinstance(number, int) and not isinstance(number, bool) and number > 0:
        return number
    if isinstance(number, float) and 0 < number <= 1:
        return number
    raise ConfigError(f"keep={value} is not a fraction (above 0, up to 1.0), a whole number of pairs, or auto")


def require_dev_for_auto(keep: Keep, has_dev: bool) -> None:
    """Raise `ConfigError` if `keep` is "auto" and there is no dev text."""
    if keep == "auto" and not has_dev:
        raise ConfigError("keep=auto chooses the cut-off on in-domain dev text, and none was given")
