"""`ndam select`."""

import argparse
import json
from collections.abc import Sequence

from ndam_lightning.cli.common import (
    Commands,
    add_command,
    add_format_options,
    add_languages_option,
    add_tokenized_option,
    get_options,
    get_pair_sides,
)
from ndam_lightning.selection.methods import METHODS
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.formats.side import Side
lazy from ndam_lightning.selection.files import select_files
lazy from ndam_lightning.text.inputs import group_corpus_files


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "select", _run_select, "keep the pairs of a pool that are closest to a domain")
    _add_text_options(parser, "in-domain", "text of the domain", required=True)
    parser.add_argument(
        "--pool",
        nargs="+",
        action="append",
        metavar="TEXT",
        required=True,
        help="the pairs to choose from: SRC TGT, or one file; repeat the option for more",
    )
    parser.add_argument("--method", choices=list(METHODS), default="mml", help="how to score (default: %(default)s)")
    parser.add_argument(
        "--keep", required=True, metavar="K", help="a fraction (0.2, 1.0), a count (5000), or auto to tune on --dev"
    )
    _add_text_options(parser, "dev", "held-out text of the domain, for --keep auto", required=False)
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a new directory for the results")
    add_languages_option(parser, "default: from the pool's names")
    add_format_options(parser, pair=True)
    add_tokenized_option(parser)
    parser.add_argument("--seed", type=int, default=0, help="for sampling the pool (default: %(default)s)")


def _add_text_options(parser: argparse.ArgumentParser, name: str, description: str, required: bool) -> None:
    group = parser.add_mutually_exclusive_group(required=required)
    group.add_argument(
        f"--{name}", nargs="+", action="append", metavar="TEXT", help=f"{description}: SRC TGT, or one file"
    )
    group.add_argument(f"--{name}-source", nargs="+", metavar="SRC", help="the same, in the source language only")
    group.add_argument(f"--{name}-target", nargs="+", metavar="TGT", help="the same, in the target language only")


def _run_select(arguments: argparse.Namespace) -> None:
    def describe_corpus(paths: Sequence[str | None]) -> Sequence[PathLike | None]:
        # The format options apply to single-file corpora. Only `--format text` applies to pairs of files too.
        if len(paths) == 1:
            return get_pair_sides(arguments, paths)
        return [path and Side(path, format="text") for path in paths] if arguments.format == "text" else paths

    def collect_corpora(option: str) -> list[Sequence[PathLike | None]]:
        corpora = [corpus for paths in getattr(arguments, option) or () for corpus in group_corpus_files(paths)]
        sources = [[path, None] for path in getattr(arguments, f"{option}_source", None) or ()]
        targets = [[None, path] for path in getattr(arguments, f"{option}_target", None) or ()]
        return list(map(describe_corpus, [*corpora, *sources, *targets]))

    summary = select_files(
        collect_corpora("in_domain"),
        collect_corpora("pool"),
        arguments.output,
        arguments.method,
        arguments.keep,
        collect_corpora("dev") or None,
        **get_options(arguments, "languages", "tokenized", "seed"),
    )
    print(json.dumps(summary))
