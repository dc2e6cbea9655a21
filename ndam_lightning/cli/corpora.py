"""The commands that need only a corpus: `ndam inspect`, `align` and `sample`."""

import argparse
import json
from collections.abc import Iterable, Iterator
from typing import Any

from ndam_lightning.cli.common import (
    Commands,
    add_command,
    add_languages_option,
    add_pair_arguments,
    add_tokenized_option,
    get_options,
    get_pair_sides,
    print_lines,
)
lazy from ndam_lightning import inspect_corpus
lazy from ndam_lightning.alignment.files import align_files
lazy from ndam_lightning.corpus.settings import SAMPLE
lazy from ndam_lightning.support.tables import escape_unprintable, format_table


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "inspect", _run_inspect, "show a corpus's domains, with their sizes and distances")
    parser.add_argument("root", metavar="DIR", help="a corpus directory, as for data.root")
    add_languages_option(parser, "default: from the names in DIR")
    parser.add_argument("--columns", nargs=2, metavar=("SRC", "TGT"), help="as data.columns")
    parser.add_argument("--in-domain", metavar="NAME", help="default: ted, or the only domain with dev or test text")
    add_tokenized_option(parser)
    parser.add_argument("--case", choices=["lower", "truecase", "keep"], help="as data.case")
    parser.add_argument("--max-length", type=int, metavar="N", help="as data.max_length")
    parser.add_argument("--cache-dir", metavar="DIR", help="where the tokens are cached, for later runs too")
    parser.add_argument("--json", action="store_true", help="print the statistics as JSON")

    parser = add_command(commands, "align", _run_align, "link the words of each sentence pair, in Pharaoh notation")
    add_pair_arguments(parser)
    add_languages_option(parser, "default: from the files' names")
    parser.add_argument("--save", metavar="A", help="save the aligner in this new directory")
    parser.add_argument("--load", metavar="A", help="skip training, and use a saved aligner, or a model's or a run's")
    parser.add_argument("--method", choices=("hmm", "fast_align"), help="the model to train (default: hmm)")
    add_tokenized_option(parser)

    add_command(commands, "sample", lambda _: print(SAMPLE), "print the path of the bundled, model-written corpora")


def _run_align(arguments: argparse.Namespace) -> None:
    options = get_options(arguments, "languages", "save", "load", "tokenized", "method")
    print_lines(align_files(*get_pair_sides(arguments), **options))


def _run_inspect(arguments: argparse.Namespace) -> None:
    names = "languages", "columns", "in_domain", "cache_dir", "tokenized", "case", "max_length"
    statistics = inspect_corpus(arguments.root, **get_options(arguments, *names))
    print_lines([json.dumps(statistics)] if arguments.json else _format_statistics(statistics))


def _format_statistics(statistics: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of a table of domains, a table of splits and a legend, for the result of `inspect_corpus`."""

    def list_headers(*titles: str) -> list[str]:
        return [f"{title} {language}" for title in titles for language in statistics["languages"]]

    rows = [["domain", "pairs", "empty", "too long", *list_headers("tokens", "unknown")]]
    rows[0] += ["distance", "repeats", "removed"]
    for name, domain in statistics["domains"].items():
        sizes = _format_values([domain["pairs"], domain["empty"], domain["too_long"], *domain["tokens"]], ",")
        rates = _format_values(domain["unknown_rate"], ".1%")
        overlap = _format_values([sum(domain["repeats"].values()), domain["removed"]], ",")
        rows.append([name, *sizes, *rates, *_format_values([domain["distance"]], ".3f"), *overlap])
    yield from format_table(rows)
    yield ""
    rows = [["split", "role", "pairs", "empty", *list_headers("tokens", "unknown", "unseen"), "repeats"]]
    for name, split in statistics["splits"].items():
        sizes = _format_values([split["pairs"], split["empty"], *split["tokens"]], ",")
        rates = _format_values(split["unknown_rate"] + split["unknown_rate_all_domains"], ".1%")
        repeat_count = sum(domain["repeats"][name] for domain in statistics["domains"].values())
        rows.append([name, split["role"], *sizes, *rates, f"{repeat_count:,}"])
    yield from format_table(rows, left_column_count=2)
    in_domain = escape_unprintable(statistics["in_domain"])
    yield ""
    yield f"empty, too long: skipped, for a side with no tokens or over {statistics['max_length']}"
    yield f"unknown: tokens that the training text of {in_domain} lacks; unseen: that every domain's lacks"
    yield f"distance: of word frequencies from those of {in_domain}, 0 to 1"
    yield "repeats: training pairs with a side that is also in a split; removed: all of those but stock phrases"


def _format_values(values: Iterable[float | None], format_spec: str) -> list[str]:
    return ["-" if value is None else format(value, format_spec) for value in values]
