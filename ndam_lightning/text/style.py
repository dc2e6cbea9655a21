"""How a target corpus is written, and the file that stores it."""

from dataclasses import dataclass

from ndam_lightning.support.files import PathLike, expand_path, read_json, wrap_read_errors, write_json
from ndam_lightning.text.recasing import Recaser
from ndam_lightning.text.typography import Typography

FILE_NAME = "style.json"


@dataclass(frozen=True)
class TargetStyle:
    """What tokenization removes from target text, learned so that output can have it again."""

    recaser: Recaser
    typography: Typography

    def save(self, directory: PathLike) -> None:
        fields = {"recaser": vars(self.recaser), "typography": vars(self.typography)}
        write_json(expand_path(directory) / FILE_NAME, fields, indent=None)

    @classmethod
    def load(cls, directory: PathLike) -> TargetStyle:
        """Read what `save` wrote. Raises `InputError` if the file is missing or damaged."""
        fields = read_json(path := expand_path(directory) / FILE_NAME)
        with wrap_read_errors(path, KeyError, TypeError):
            return cls(Recaser(**fields["recaser"]), Typography(**fields["typography"]))
