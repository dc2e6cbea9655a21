"""Feature weights, written as the `[weight]` section of a `moses.ini`."""

from collections.abc import Mapping

from ndam_lightning.errors import InputError
from ndam_lightning.interchange.nbest import parse_features
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.lines import read_blocks

type Weights = dict[str, list[float]]

_SECTION = "[weight]"
# The sections of a moses.ini from before release 2, and the labels that its n-best lists gave them.
_OLD_SECTIONS = {"[weight-d]": "d:", "[weight-l]": "lm:", "[weight-t]": "tm:", "[weight-w]": "w:"}


def format_weights(weights: Weights) -> list[str]:
    """The lines of a `[weight]` section, at full precision so that reranking reproduces the tuned ranking."""
    return [_SECTION, *(f"{name}= {' '.join(map(repr, values))}" for name, values in weights.items())]


def read_weights(path: PathLike) -> Weights:
    """Read lines such as `LM0= 0.5`, alone or in a whole `moses.ini`. Raises `InputError` for malformed ones."""
    weights: Weights = {}
    section = _SECTION
    for (lines,) in read_blocks(path):
        for index, raw_line in enumerate(lines.text):
            line = raw_line.strip()
            if line.startswith("["):
                section = line
            elif line and not line.startswith("#") and section in (_SECTION, *_OLD_SECTIONS):
                try:
                    line_weights = parse_features(f"{_OLD_SECTIONS.get(section, '')} {line.split(' #')[0]}")
                except ValueError:
                    raise InputError(
                        f"{lines.format_location(index)}: not a line of weights such as `LM0= 0.5`"
                    ) from None
                for name, values in line_weights.items():
                    if name in weights and section == _SECTION:
                        raise InputError(f"{lines.format_location(index)}: {name} has weights already")
                    weights.setdefault(name, []).extend(values)
    if not weights:
        raise InputError(f"{path} has no weights; it needs lines such as `LM0= 0.5`")
    return weights


def is_sparse(name: str) -> bool:
    """Moses names a sparse feature `Function_name`, and lists it only where it is not zero."""
    return "_" in name


def check_weights(weights: Weights, sizes: Mapping[str, int], complete: bool) -> None:
    """Raise `ValueError` unless the weights match the feature `sizes`. If `complete`, no dense one may be missing."""
    for name, size in sizes.items():
        weight_count = len(weights.get(name, ()))
        if weight_count != size and (name in weights or (complete and not is_sparse(name))):
            raise ValueError(f"the feature {name} has {size} value(s), but {weight_count} weight(s)")
    for name, values in weights.items():
        # Moses leaves the unknown-word penalty out of its lists.
        if name not in sizes and any(values) and not is_sparse(name) and not name.startswith("UnknownWordPenalty"):
            raise ValueError(f"there is a weight for {name} but no such feature; `ndam rescore` adds a model's")
