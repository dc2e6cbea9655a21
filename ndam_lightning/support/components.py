"""Classes that a config names with Hydra's `_target_` key."""

import pkgutil
import sys
from typing import Any

from pydantic import ConfigDict, Field

from ndam_lightning.errors import ConfigError
from ndam_lightning.support.settings import Settings


class Component(Settings):
    """The import path of a class under `_target_`, and its keyword arguments under the other keys."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True, validate_by_name=True)

    target: str = Field(alias="_target_", pattern=r"^\w+(\.\w+)+$")

    @classmethod
    def from_instance(cls, instance: object, options: dict[str, Any]) -> Component:
        return cls.parse({"_target_": f"{type(instance).__module__}.{type(instance).__qualname__}", **options})

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in (self.model_extra or {}).items() if name != "_partial_"}

    def import_class(self) -> None:
        """Import the target's module. Raise `ConfigError` if the target does not exist."""
        try:
            pkgutil.resolve_name(self.target)
        except (ImportError, AttributeError) as error:
            raise ConfigError(f"cannot import _target_={self.target}: {error}") from None

    def get_class(self, base: type | tuple[type, ...]) -> Any:
        """Return the target, or raise `ConfigError` unless it is an imported subclass of `base`.

        This never imports, so a stored model or checkpoint cannot cause code to run.
        """
        module_name, _, class_name = self.target.rpartition(".")
        if module_name not in sys.modules:
            raise ConfigError(
                f"the class {self.target} is not imported; if you trust it, import {module_name} first, "
                f"or run ndam --import {module_name} COMMAND"
            )
        target = getattr(sys.modules[module_name], class_name, None)
        if not (isinstance(target, type) and issubclass(target, base)):
            names = " or ".join(cls.__name__ for cls in (base if isinstance(base, tuple) else [base]))
            raise ConfigError(f"_target_={self.target} is not a subclass of {names}")
        return target

    def instantiate(self, base: type | tuple[type, ...], *arguments: Any) -> Any:
        """Call `get_class(base)` with `arguments` and the options. Raise `ConfigError` if they do not fit it."""
        try:
            return self.get_class(base)(*arguments, **self.options)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"cannot instantiate {self.target}: {error}") from None
