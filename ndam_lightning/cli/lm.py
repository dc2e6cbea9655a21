"""`ndam lm train`, `perplexity` and `mix`."""

import argparse
import json
import sys
from collections.abc import Sequence

from ndam_lightning.cli.common import Commands, add_command, add_format_options, add_tokenized_option, get_side
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.text.formats.side import Side
lazy from ndam_lightning.ngram.arpa_writer import serialize_arpa, write_arpa
lazy from ndam_lightning.ngram.files import compute_file_perplexity, infer_case, mix_files, train_on_file
lazy from ndam_lightning.ngram.model import NgramModel
lazy from ndam_lightning.support.files import expand_path
lazy from ndam_lightning.text.inputs import resolve_side
lazy from ndam_lightning.text.tokenizer import Tokenizer

_TEXT_HELP = "a sentence per line, or one language of a corpus file; may be compressed"


def add_commands(commands: Commands) -> None:
    group = commands.add_parser("lm", help="train, evaluate and mix Kneser-Ney n-gram models")
    subcommands = group.add_subparsers(title="commands", metavar="COMMAND", required=True)

    train = add_command(subcommands, "train", _run_train, "estimate an interpolated modified Kneser-Ney model")
    train.add_argument("text", metavar="TEXT", help=_TEXT_HELP)
    train.add_argument("--order", type=int, default=5, metavar="N", help="the longest n-grams (default: %(default)s)")
    train.add_argument("--vocabulary", metavar="FILE", help="the only words to model; all others become <unk>")

    perplexity = add_command(subcommands, "perplexity", _run_perplexity, "print a text's perplexity, as JSON")
    perplexity.add_argument("model", metavar="ARPA", help="the model, plain or compressed")
    perplexity.add_argument("text", metavar="TEXT", help=_TEXT_HELP)

    mix = add_command(subcommands, "mix", _run_mix, "interpolate models linearly and merge them into one")
    mix.add_argument("models", nargs="+", metavar="ARPA", help="models of any orders and vocabularies")
    weighting = mix.add_mutually_exclusive_group(required=True)
    weighting.add_argument("--dev", metavar="TEXT", help="the text on which EM chooses the weights")
    weighting.add_argument("--weights", nargs="+", type=float, metavar="W", help="a weight for each model")

    for parser in train, mix:
        parser.add_argument(
            "-o", "--output", required=True, metavar="ARPA", help="the model to write; .gz, .bz2 and .xz compress it"
        )
    for parser in train, perplexity, mix:
        add_tokenized_option(parser)
        parser.add_argument(
            "--case",
            choices=["lower", "keep"],
            help="default: as the model's vocabulary; lower for train; keep with --tokenized",
        )
        parser.add_argument("--language", metavar="CODE", help="of the text (default: from the file's name, or en)")
        add_format_options(parser, pair=False)


def _run_train(arguments: argparse.Namespace) -> None:
    _check_output(arguments.output, [arguments.text, arguments.vocabulary])
    model = train_on_file(*_resolve_text(arguments, arguments.text), arguments.order, arguments.vocabulary)
    _write_model(model, arguments.output, {})


def _run_perplexity(arguments: argparse.Namespace) -> None:
    result = compute_file_perplexity(arguments.model, *_resolve_text(arguments, arguments.text, [arguments.model]))
    print(json.dumps(vars(result)))


def _run_mix(arguments: argparse.Namespace) -> None:
    _check_output(arguments.output, [*arguments.models, arguments.dev])
    dev, tokenizer = _resolve_text(arguments, arguments.dev or "", arguments.models if arguments.dev else [])
    model, weights = mix_files(arguments.models, arguments.dev and dev, tokenizer, arguments.weights)
    _write_model(model, arguments.output, {"weights": [round(weight, 6) for weight in weights]})


def _resolve_text(arguments: argparse.Namespace, path: str, models: Sequence[str] = ()) -> tuple[Side, Tokenizer]:
    """Return the text at `path` and its tokenizer, whose case follows that of the ARPA files `models` by default."""
    side = resolve_side(get_side(arguments, path, arguments.language))
    if arguments.tokenized:
        # Other tools will query the model with the user's tokens, so their escapes must stay unchanged.
        return side, Tokenizer("", arguments.case or "keep", tokenized=True, normalize=False, unescape=False)
    return side, Tokenizer(side.language or "en", arguments.case or infer_case(models))


def _check_output(output: str, inputs: list[str | None]) -> None:
    """Raise `NdamError` before training if `output` is not a regular file, or is one of `inputs`."""
    path = expand_path(output)
    if path.exists() and not path.is_file():
        raise InputError(f"{output} is not a regular file; name one, or - for standard output")
    if output != "-" and any(name and expand_path(name).resolve() == path.resolve() for name in inputs):
        raise ConfigError(f"{output} is also an input; write the model to another file")


def _write_model(model: NgramModel, output: str, summary: dict[str, object]) -> None:
    if output == "-":
        sys.stdout.buffer.writelines(serialize_arpa(model))
    else:
        write_arpa(model, output)
    print(json.dumps(summary | {"ngrams": model.ngram_counts}), file=sys.stderr if output == "-" else sys.stdout)
