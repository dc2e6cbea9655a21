"""Race `ndam lm` against KenLM's lmplz and query, and measure the memory that a very large text takes.

    python benchmarks/language_model.py TRAIN DEV --kenlm KENLM/build/bin [--words 100000000]

TRAIN and DEV are raw text. They are tokenised once, and both tools get the result.
"""

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import describe_machine, measure_command

from ndam_lightning.text.formats.names import get_file_language
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.text.tokenizer import Tokenizer

NDAM = [sys.executable, "-m", "ndam_lightning.cli.main", "lm"]


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("dev", type=Path)
    parser.add_argument("--kenlm", type=Path, help="the directory that has lmplz and query")
    parser.add_argument("--lmplz-memory", default="500M")
    parser.add_argument("--order", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--words", type=int, help="also train on a made-up text of this many words")
    return parser.parse_args()


def write_text(path, blocks):
    with path.open("w", encoding="utf-8") as file:
        for block in blocks:
            file.writelines(" ".join(tokens) + "\n" for tokens in block.to_token_lists())


def generate_varied_copies(sentences, words):
    """The text again and again with 30% of its words redrawn, so that most long n-grams are distinct."""
    rng = np.random.default_rng(0)
    for _ in range(-(-words // len(sentences.ids))):
        ids = np.where(rng.random(len(sentences.ids)) < 0.3, rng.permutation(sentences.ids), sentences.ids)
        yield Sentences(sentences.words, ids, sentences.offsets)


def measure_fastest(command, arguments, output=None):
    runs = []
    for _ in range(arguments.repeats):
        if output:
            output.unlink(missing_ok=True)
        runs.append(measure_command(command, arguments.threads))
    return min(runs, key=lambda run: run.seconds)


def print_result(name, cost, arpa_path):
    print(f"| {name} | {cost.seconds:.2f} | {cost.cpu_seconds:.2f} | {cost.peak_mb:.0f} | {arpa_path} |", flush=True)


def compare_with_kenlm(arguments, train, dev, arpa_path):
    peer_arpa_path = arpa_path.with_name("lmplz.arpa")
    lmplz = [arguments.kenlm / "lmplz", "-o", arguments.order, "-S", arguments.lmplz_memory, "-T", arpa_path.parent]
    print_result(
        "lmplz", measure_fastest([*lmplz, "--text", train, "--arpa", peer_arpa_path], arguments, peer_arpa_path), ""
    )
    for model in peer_arpa_path, arpa_path:
        command = ["sh", "-c", '"$0" -v summary "$1" < "$2"', arguments.kenlm / "query", model, dev]
        cost = measure_fastest(command, arguments)
        print_result(f"query {model.name}", cost, re.search(r"including OOVs:\s+(\S+)", cost.stdout)[1])


def main():
    arguments = parse_arguments()
    tokenizer = Tokenizer(get_file_language(arguments.train, "en"))
    texts = [tokenizer.encode(list(read_lines(path))) for path in (arguments.train, arguments.dev)]
    print(describe_machine(), end="\n\n| Command | s | CPU-s | Peak MB | Result |\n" + "| --- " * 5 + "|\n")
    with tempfile.TemporaryDirectory() as scratch:
        train, dev, model = (Path(scratch, name) for name in ("train", "dev", "ndam.arpa"))
        write_text(train, texts[:1])
        write_text(dev, texts[1:])
        training = [*NDAM, "train", train, "--tokenized", "--order", arguments.order, "-o", model]
        cost = measure_fastest(training, arguments, model)
        print_result("ndam lm train", cost, f"{sum(json.loads(cost.stdout)['ngrams']):,} n-grams")
        cost = measure_fastest([*NDAM, "perplexity", model, dev, "--tokenized"], arguments)
        print_result("ndam lm perplexity", cost, json.loads(cost.stdout)["perplexity"])
        if arguments.kenlm:
            compare_with_kenlm(arguments, train, dev, model)
        if arguments.words:
            write_text(train, generate_varied_copies(texts[0], arguments.words))
            cost = measure_command(training, arguments.threads)
            print_result(
                f"ndam lm train, {arguments.words:,} words", cost, f"{json.loads(cost.stdout)['ngrams']} n-grams"
            )


if __name__ == "__main__":
    main()
