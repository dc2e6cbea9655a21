"""The commands that create, compare and clean up after runs: `ndam train`, `report` and `cache`."""

import argparse
import sys
import time
from contextlib import suppress

from ndam_lightning.cli.common import Commands, add_command
lazy from ndam_lightning import build_report
lazy from ndam_lightning.experiment.entry import main as run_hydra_application
lazy from ndam_lightning.support.cache import Cache


def add_commands(commands: Commands) -> None:
    # No argument starts with this option prefix, so the parser passes all of them on to Hydra.
    parser = commands.add_parser(
        "train", help="train a model from a corpus directory, with Hydra overrides", prefix_chars="\0", add_help=False
    )
    parser.add_argument("overrides", nargs="*")
    parser.set_defaults(run=lambda arguments: run_hydra_application(arguments.overrides))

    parser = add_command(commands, "report", _run_report, "compare runs and sweeps in tables and plots")
    parser.add_argument("directories", nargs="+", metavar="DIR", help="a run, or a directory with runs at any depth")
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="also write report.html, report.md and report.csv into this directory, or one file with such a suffix",
    )
    parser.add_argument(
        "--format", choices=["text", "markdown", "csv", "html"], default="text", help="what to print (default: text)"
    )
    parser.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="ROW",
        help="a method, domain set, KEY=VALUE or run directory; if repeated, all must match (default: concatenation)",
    )
    parser.add_argument(
        "--examples", type=int, default=3, metavar="N", help="better and worse translations per method (default: 3)"
    )

    parser = add_command(commands, "cache", _run_cache, "list or prune the cached tokens, links, teachers and scores")
    parser.add_argument("action", nargs="?", choices=["list", "prune"], default="list")
    parser.add_argument("--cache-dir", metavar="DIR", help="default: $NDAM_CACHE_DIR, or ~/.cache/ndam-lightning")
    group = parser.add_argument_group("prune", "Without these, only the unfinished entries of killed jobs are removed.")
    group.add_argument("--older-than", type=_parse_limit, metavar="DAYS", help="remove entries unused for DAYS days")
    group.add_argument("--max-gb", type=_parse_limit, metavar="GB", help="remove the least recently used beyond GB")
    group.add_argument("--all", action="store_true", help="remove every entry")


def _run_report(arguments: argparse.Namespace) -> None:
    report = build_report(arguments.directories, baseline=arguments.baseline, examples=arguments.examples)
    if arguments.output:
        report.save(arguments.output)
    sys.stdout.write(getattr(report, arguments.format)())


def _parse_limit(text: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"invalid value {text!r}: expected a non-negative number")


def _run_cache(arguments: argparse.Namespace) -> None:
    cache = Cache(arguments.cache_dir)
    is_pruning = arguments.action == "prune"
    if is_pruning:
        max_gigabytes = 0 if arguments.all else arguments.max_gb
        entries = cache.prune_entries(arguments.older_than, None if max_gigabytes is None else max_gigabytes * 1e9)
    else:
        entries = cache.list_entries()
    for entry in entries:
        last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
        print(f"{last_used} {entry.byte_count / 1e6:9.1f} MB  {entry.name:33} {entry.description}")
    megabytes = sum(entry.byte_count for entry in entries) / 1e6
    print(f"{'Removed' if is_pruning else 'Found'} {len(entries)} entries, {megabytes:.1f} MB, in {cache.root}")
