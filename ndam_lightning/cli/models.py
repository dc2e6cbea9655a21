"""The commands that use or convert a model: `ndam evaluate`, `score`, `weights`, `rescore`, `export` and `import`."""

import argparse
import json
from collections.abc import Iterable
from dataclasses import asdict

from ndam_lightning.cli.common import (
    Commands,
    add_command,
    add_format_options,
    add_languages_option,
    add_pair_arguments,
    add_tokenized_option,
    get_options,
    get_pair_sides,
    get_side,
    print_lines,
)
from ndam_lightning.errors import ConfigError
lazy from ndam_lightning import (
    Model,
    Pretrained,
    Seq2SeqScorer,
    data_weights,
    evaluate,
    export_model,
    import_model,
    rescore,
    score_files,
)
lazy from ndam_lightning.seq2seq.pretrained import find_seq2seq_directory
lazy from ndam_lightning.support.files import require_empty_directory

_MODEL_HELP = "a run directory or its model/"


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", _run_evaluate, "print a model's perplexity on parallel text, as JSON")
    _add_model_arguments(parser)
    add_pair_arguments(parser)

    parser = add_command(commands, "score", _run_score, "print the natural-log probability of each sentence pair")
    _add_model_arguments(parser)
    add_pair_arguments(parser)
    parser.add_argument("--per-word", action="store_true", help="a value for each target token, and one for </s>")
    parser.add_argument("--unnormalized", action="store_true", help="skip the softmax, as decoders do: far faster")
    parser.add_argument("--whole-unk", action="store_true", help="give each unknown word all of <unk>, as NPLM does")

    parser = add_command(commands, "weights", _run_weights, "print NDAM's weights, for Marian's --data-weighting")
    _add_model_arguments(parser, needs_run=True)
    add_pair_arguments(parser)
    parser.add_argument("--per-word", action="store_true", help="a weight for each word of TGT, and for </s>")
    parser.add_argument("--pieces", metavar="FILE", help="TGT in subwords: a weight for each piece, and for </s>")
    parser.add_argument("--lam", type=float, help="replaces the run's λ")

    parser = add_command(commands, "rescore", _run_rescore, "add a model's score to a Moses or Marian n-best list")
    _add_model_arguments(parser, links=False)
    parser.add_argument("--source", metavar="SRC", required=True, help="the text that was translated")
    add_format_options(parser, pair=False)
    parser.add_argument("--nbest", metavar="FILE", required=True)
    parser.add_argument("--name", default="NDAM0", help="the feature's name (default: %(default)s)")
    parser.add_argument("--normalized", action="store_true", help="use the exact softmax, which Moses does not")
    parser.add_argument("--score-end", action="store_true", help="also score </s>, which Moses does not")

    parser = add_command(commands, "export", _run_export, "write a model for Moses' BilingualNPLM feature")
    parser.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    parser.add_argument("directory", metavar="DIR", help="a new directory")
    parser.add_argument("--no-escape", action="store_true", help="for text tokenised with Moses' -no-escape")
    parser.add_argument("--allow-unnormalized", action="store_true", help="accept a model that needs its softmax")
    parser.add_argument("--patched-nplm", action="store_true", help="Moses' NPLM is patched to use two hidden layers")

    parser = add_command(commands, "import", _run_import, "convert a bilingual NPLM model")
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--source-vocab", metavar="FILE", required=True)
    parser.add_argument("--target-vocab", metavar="FILE", required=True)
    parser.add_argument("-o", "--output", metavar="MODEL", required=True, help="a new directory")
    parser.add_argument("--order", type=int, help="`order` of moses.ini; needed unless the model has 14 words")
    add_languages_option(parser, "codes such as de en, for raw text")
    parser.add_argument("--normalize", action="store_true", help="its text was normalised, as by data.normalize")
    parser.add_argument(
        "--corpus",
        nargs="+",
        action="append",
        metavar="TEXT",
        help="SRC TGT, or one file, to train the aligner on; repeatable",
    )
    add_format_options(parser, pair=True)
    parser.add_argument("--align", action="append", metavar="FILE", help="Pharaoh links of each tokenised --corpus")
    add_tokenized_option(parser)


def _add_model_arguments(parser: argparse.ArgumentParser, needs_run: bool = False, links: bool = True) -> None:
    if needs_run:
        parser.add_argument("model", metavar="RUN", help="a run directory")
    else:
        parser.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    add_tokenized_option(parser)
    if links:
        parser.add_argument("--align", dest="links", metavar="FILE", help="Pharaoh links of the tokenised text")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")


def _load_model(arguments: argparse.Namespace) -> Model:
    return Model.load(arguments.model).to(arguments.device)


def _print_numbers(rows: Iterable[list[float]]) -> None:
    print_lines(" ".join([f"{value:.6f}" for value in row]) for row in rows)


def _load_seq2seq_scorer(arguments: argparse.Namespace) -> Seq2SeqScorer:
    flags = {
        "tokenized": "--tokenized",
        "links": "--align",
        "unnormalized": "--unnormalized",
        "whole_unk": "--whole-unk",
    }
    for name, flag in flags.items():
        if getattr(arguments, name, None):
            raise ConfigError(f"{flag} does not apply to {arguments.model}, a seq2seq model")
    return Seq2SeqScorer(Pretrained.open(arguments.model), arguments.device)


def _run_evaluate(arguments: argparse.Namespace) -> None:
    if find_seq2seq_directory(arguments.model):
        print(json.dumps(asdict(_load_seq2seq_scorer(arguments).evaluate_files([get_pair_sides(arguments)]))))
        return
    options = get_options(arguments, "tokenized", "links")
    print(json.dumps(asdict(evaluate(_load_model(arguments), *get_pair_sides(arguments), **options))))


def _run_score(arguments: argparse.Namespace) -> None:
    if find_seq2seq_directory(arguments.model):
        scorer = _load_seq2seq_scorer(arguments)
        _print_numbers(scorer.score_files(*get_pair_sides(arguments), per_subword=arguments.per_word))
        return
    options = get_options(arguments, "per_word", "tokenized", "links")
    options |= {"normalized": not arguments.unnormalized, "share_unk": not arguments.whole_unk}
    _print_numbers(score_files(_load_model(arguments), *get_pair_sides(arguments), **options))


def _run_weights(arguments: argparse.Namespace) -> None:
    options = get_options(arguments, "per_word", "pieces", "lam", "tokenized", "links", "device")
    _print_numbers(data_weights(arguments.model, *get_pair_sides(arguments), **options))


def _run_rescore(arguments: argparse.Namespace) -> None:
    options = get_options(arguments, "name", "normalized", "score_end", "tokenized")
    print_lines(rescore(_load_model(arguments), get_side(arguments, arguments.source), arguments.nbest, **options))


def _run_export(arguments: argparse.Namespace) -> None:
    options = get_options(arguments, "allow_unnormalized", "patched_nplm")
    print(export_model(arguments.model, arguments.directory, escape=not arguments.no_escape, **options), end="")


def _run_import(arguments: argparse.Namespace) -> None:
    require_empty_directory(arguments.output)
    options = get_options(arguments, "order", "languages", "normalize", "tokenized")
    options["corpus"] = [get_pair_sides(arguments, paths) for paths in arguments.corpus or ()]
    options["links"] = arguments.align
    model = import_model(arguments.file, arguments.source_vocab, arguments.target_vocab, **options)
    model.save(arguments.output)
