"""The commands that produce or rank translations: `ndam translate`, `tune` and `rerank`."""

import argparse
import sys

from ndam_lightning.cli.common import (
    Commands,
    add_command,
    add_format_options,
    add_tokenized_option,
    get_options,
    get_side,
    print_lines,
)
from ndam_lightning.errors import ConfigError
lazy from ndam_lightning import Seq2SeqTranslator, System, rerank, translate_file, tune_nbest
lazy from ndam_lightning.seq2seq.pretrained import find_seq2seq_directory
lazy from ndam_lightning.tuning.weights import format_weights

_SEARCH_LIMITS = {
    "beam": "hypotheses kept at each step of the search",
    "expansions": "hypotheses scored for each number of covered words",
    "distortion_limit": "how far the search may jump without a reordering rule",
}


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "translate", _run_translate, "translate text, line for line")
    parser.add_argument("system", metavar="SYSTEM", help="a run with model=seq2seq or translation=ncode")
    parser.add_argument("source", metavar="SRC", nargs="?", default="-", help="default: standard input")
    add_format_options(parser, pair=False)
    parser.add_argument("--tokenized", action="store_true", help="read and write tokens between spaces")
    parser.add_argument("--nbest", metavar="N", type=int, help="print up to N translations a line, in Moses' format")
    for name, description in _SEARCH_LIMITS.items():
        option = f"--{name.replace('_', '-')}"
        parser.add_argument(option, metavar="N", type=int, help=f"{description} (default: as built)")

    parser = add_command(commands, "tune", _run_tune, "print feature weights that raise a Moses n-best list's BLEU")
    parser.add_argument("--nbest", metavar="FILE", required=True)
    parser.add_argument("--reference", metavar="REF", nargs="+", required=True, help="files with a line per sentence")
    parser.add_argument("--language", metavar="CODE", help="of the references (default: by their name or script)")
    add_format_options(parser, pair=False)
    parser.add_argument("--weights", metavar="FILE", help="start at these, or a moses.ini's (default: from the totals)")
    parser.add_argument("--method", choices=("mira", "mert"), default="mira", help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=8, help="optimiser runs to average (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lowercase", action="store_true", help="ignore case in BLEU")
    add_tokenized_option(parser)

    parser = add_command(commands, "rerank", _run_rerank, "print the best translations in a Moses n-best list")
    parser.add_argument("--nbest", metavar="FILE", required=True)
    parser.add_argument("--weights", metavar="FILE", required=True, help="what `ndam tune` printed, or a moses.ini")


def _run_translate(arguments: argparse.Namespace) -> None:
    def write_lines(lines: list[str]) -> None:
        print_lines(lines)
        sys.stdout.flush()

    source = get_side(arguments, arguments.source)
    if find_seq2seq_directory(arguments.system):
        for name in "nbest", "tokenized", "expansions", "distortion_limit":
            if (value := getattr(arguments, name)) is not None and value is not False:
                raise ConfigError(f"--{name.replace('_', '-')} does not apply to {arguments.system}, a seq2seq model")
        Seq2SeqTranslator.load(arguments.system, beam_size=arguments.beam).translate_file(source, write_lines)
        return
    system = System.load(arguments.system).with_decoding(**get_options(arguments, *_SEARCH_LIMITS))
    translate_file(system, source, write_lines, nbest=arguments.nbest, tokenized=arguments.tokenized)


def _run_tune(arguments: argparse.Namespace) -> None:
    options = get_options(arguments, "method", "runs", "seed", "lowercase", "tokenized")
    references = [get_side(arguments, path, arguments.language) for path in arguments.reference]
    tuned = tune_nbest(arguments.nbest, references, start=arguments.weights, **options)
    print_lines([f"# BLEU {tuned.bleu:.2f}, from {tuned.start_bleu:.2f}", *format_weights(tuned.weights)])


def _run_rerank(arguments: argparse.Namespace) -> None:
    print_lines(rerank(arguments.nbest, arguments.weights))
