"""`provenance.json`: the config and the input files that a run's checkpoints, model and system were made from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from ndam_lightning.errors import InputError
from ndam_lightning.support.files import read_json, wrap_read_errors, write_json

type Stage = Literal["model", "system"]


class InputFile(BaseModel):
    path: str
    digest: str


class SettingChange(BaseModel):
    key: str
    old: Any
    new: Any


class Composition(BaseModel):
    """How Hydra composed a run's config."""

    choices: dict[str, str] = {}
    """The option of each config group, such as `{"model": "small"}`."""
    config_directories: list[str] = []
    """The user's config directories, from which the modules of their classes are imported."""


class Provenance(BaseModel):
    composition: Composition = Field(default_factory=Composition)
    config: dict[str, Any] = Field(default_factory=dict)
    """A copy of `config.yaml`, which shows whether that file was edited."""
    inputs: dict[Stage, dict[str, InputFile]] = Field(default_factory=dict)
    """By stage and then by role, such as `train/ted/source`. A file may move if its contents stay the same."""
    setting_changes: list[SettingChange] = Field(default_factory=list)
    """In order, the overrides that were applied to a checkpoint which had been trained without them."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read `path`, or return an empty record if it does not exist. Raise `InputError` if it is damaged."""
        with wrap_read_errors(path):
            return cls.model_validate(read_json(path)) if path.exists() else cls()

    def save(self, path: Path) -> None:
        write_json(path, self.model_dump())

    def check_inputs(self, stage: Stage, inputs: Mapping[str, InputFile]) -> None:
        """Raise `InputError`, naming the files, if `inputs` differ from those recorded for `stage`."""
        recorded = self.inputs.get(stage, inputs)
        problems = [f"{file.path} is no longer an input" for role, file in recorded.items() if role not in inputs]
        for role, file in inputs.items():
            if role not in recorded:
                problems.append(f"{file.path} is a new input")
            elif file.digest != recorded[role].digest:
                moved = file.path != recorded[role].path
                problems.append(f"{file.path} " + (f"differs from {recorded[role].path}" if moved else "has changed"))
        if problems:
            raise InputError(
                f"cannot resume, because the run's results were made from other input: "
                f"{'; '.join(dict.fromkeys(problems))}. Restore the input, or start a new run without resume="
            )
