"""The options and the output functions that several commands use."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, get_args

from ndam_lightning.errors import ConfigError
from ndam_lightning.text.formats.names import Format
from ndam_lightning.text.formats.side import Side

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]

_FILE_METAVARS = ("FILE", "TEXT", "SRC", "TGT", "REF")


class _StoreAction(argparse.Action):
    """Replaces argparse's default action, under which a repeated option silently discards the earlier values."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        earlier_values = getattr(namespace, self.dest)
        if option_string and earlier_values is not self.default:
            if self.nargs in ("+", "*"):
                values = [*earlier_values, *values]
            elif self.metavar in _FILE_METAVARS and values != earlier_values:
                raise argparse.ArgumentError(self, f"takes one file, but got both {earlier_values} and {values}")
        setattr(namespace, self.dest, values)


def add_command(
    commands: Commands, name: str, run: Callable[[argparse.Namespace], None], summary: str
) -> argparse.ArgumentParser:
    """Add the command `name`, which calls `run` with its parsed arguments, and return its parser."""
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.register("action", None, _StoreAction)
    parser.set_defaults(run=run)
    return parser


def add_pair_arguments(parser: argparse.ArgumentParser) -> None:
    """Add SRC, TGT and their format options, which `get_pair_sides` reads."""
    parser.add_argument("source", metavar="SRC", help="source text, or one file with both languages; may be compressed")
    parser.add_argument("target", metavar="TGT", nargs="?", help="its translation, sentence for sentence")
    add_format_options(parser, pair=True)


def add_format_options(parser: argparse.ArgumentParser, pair: bool) -> None:
    """Add `--format`, and `--columns` if the command reads a `pair` of sides or else `--column`."""
    parser.add_argument(
        "--format", choices=get_args(Format.__value__), help="of the text (default: by its name); TMX is xml"
    )
    description = "if the file is ambiguous: a column's name or number, a JSON key or a language tag"
    if pair:
        parser.add_argument("--columns", nargs=2, metavar=("SRC", "TGT"), help=description)
    else:
        parser.add_argument("--column", default="", help=description)


def add_languages_option(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument("--languages", nargs=2, metavar=("SRC", "TGT"), help=description)


def add_tokenized_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tokenized", action="store_true", help="split the text at spaces and tabs only")


def get_options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the options `names` as keyword arguments. Those that are None are omitted, so defaults apply."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def get_pair_sides(arguments: argparse.Namespace, paths: Sequence[str | None] = ()) -> list[Side]:
    """Return `paths`, by default SRC and TGT, with the format options. Raise `ConfigError` for more than two."""
    files = [path for path in paths or (arguments.source, arguments.target) if path is not None]
    if len(files) > 2:
        raise ConfigError(f"{' '.join(files)}: parallel text is two files, or one that holds both languages")
    if arguments.columns:
        sides = zip((files[0], files[-1]), arguments.columns, strict=True)
        return [Side(path, column=column, format=arguments.format) for path, column in sides]
    return [Side(path, format=arguments.format) for path in files]


def get_side(arguments: argparse.Namespace, path: str, language: str | None = None) -> Side:
    """Return the text in `language` at `path`, with the format options."""
    return Side(path, language or "", column=arguments.column, format=arguments.format)


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)
