"""Hide in-domain pairs in an out-of-domain pool, and race `ndam select` against OpusFilter at finding them.

    python benchmarks/selection.py --data DIR --opusfilter VENV/bin/opusfilter

DIR holds `<domain>/train.<lang>.gz`. All text is lower-cased first, or case alone could give the hidden pairs away.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import describe_machine, measure_command

from ndam_lightning.text.lines import read_lines

# VariKN's settings: OpusFilter's defaults, and two that train much faster.
OPUSFILTER_MODELS = {
    "default": {},
    "characters-5": {"norder": 5},
    "words-2": {"norder": 2, "segmentation": {"type": "none"}, "wb": "", "include_unks": True},
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--languages", nargs=2, default=["en", "de"])
    parser.add_argument("--in-domain", default="ted")
    parser.add_argument("--hidden", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--methods", nargs="*", default=["mml", "perplexity"])
    parser.add_argument("--opusfilter", type=Path, help="its command, installed together with varikn")
    parser.add_argument("--opusfilter-models", nargs="+", default=list(OPUSFILTER_MODELS), choices=OPUSFILTER_MODELS)
    parser.add_argument("--large", nargs="*", type=int, default=[], help="also time mml on pools of these sizes")
    return parser.parse_args()


def read_pairs(domain, languages):
    sides = (map(str.lower, read_lines(domain / f"train.{language}.gz")) for language in languages)
    return list(zip(*sides, strict=True))


def write_pairs(stem, pairs, languages):
    paths = [stem.with_suffix(f".{language}") for language in languages]
    # As a stream, because a child's peak memory starts from this process's own.
    with paths[0].open("w", encoding="utf-8") as sources, paths[1].open("w", encoding="utf-8") as targets:
        for source, target in pairs:
            sources.write(f"{source}\n")
            targets.write(f"{target}\n")
    return paths


def make_task(arguments, rng):
    """The in-domain pairs, the pool, and a mask of the hidden pairs in it."""
    inside = read_pairs(arguments.data / arguments.in_domain, arguments.languages)
    rng.shuffle(inside)
    marked = [(pair, True) for pair in inside[: arguments.hidden]]
    for domain in sorted(arguments.data.iterdir()):
        if domain.name != arguments.in_domain:
            marked += [(pair, False) for pair in read_pairs(domain, arguments.languages)]
    rng.shuffle(marked)
    pool, hidden = zip(*marked, strict=True)
    return inside[arguments.hidden :], pool, np.array(hidden)


def splice_pairs(pool, size, rng):
    """A pool of new pairs, each the first half of one pair and the second half of another."""
    for _ in range(size):
        halves = zip(map(str.split, rng.choice(pool)), map(str.split, rng.choice(pool)), strict=True)
        yield [" ".join(first[: len(first) // 2] + second[len(second) // 2 :]) for first, second in halves]


def run_ndam(method, inside, pool, output, threads):
    command = [sys.executable, "-m", "ndam_lightning.cli.main", "select", "--in-domain", *inside, "--pool", *pool]
    cost = measure_command([*command, "--method", method, "--keep", "0.2", "-o", output], threads)
    return cost, np.loadtxt(output / "scores.txt")


def run_opusfilter(program, settings, texts, output, threads):
    """`texts` has the in-domain text, the pool's sample and the pool."""
    steps, models = [], {"id_lm_params": [], "nd_lm_params": []}
    for (role, chosen), paths in zip(models.items(), texts[:2], strict=True):
        for path in paths:
            name = f"{role}{path.suffix}.arpa"
            steps.append({"type": "train_ngram", "parameters": {"data": path, "model": name, "parameters": settings}})
            chosen.append({"filename": name} | {key: value for key, value in settings.items() if key != "norder"})
    filters = [{"CrossEntropyDifferenceFilter": models}]
    scoring = {"inputs": texts[2], "output": "scores.jsonl", "filters": filters, "n_jobs": threads or 1}
    steps.append({"type": "score", "parameters": scoring})
    output.mkdir()
    config = output / "config.yaml"
    config.write_text(json.dumps({"common": {"output_directory": output}, "steps": steps}, default=str))
    cost = measure_command([program, config], threads)
    rows = map(json.loads, read_lines(output / "scores.jsonl"))
    return cost, np.array([-sum(row["CrossEntropyDifferenceFilter"]) for row in rows])


def print_result(name, cost, scores, hidden=None):
    recalls = ["", ""]
    if hidden is not None:
        ranked = hidden[np.argsort(-scores, kind="stable")]
        recalls = [f"{ranked[: times * hidden.sum()].sum() / hidden.sum():.1%}" for times in (1, 2)]
    costs = [f"{cost.seconds:.1f}", f"{cost.cpu_seconds:.1f}", f"{cost.peak_mb:.0f}", f"{cost.private_mb:.0f}"]
    print("|", " | ".join([name, str(len(scores)), *costs, *recalls]), "|", flush=True)


def main():
    arguments = parse_arguments()
    rng = random.Random(arguments.seed)
    inside, pool, hidden = make_task(arguments, rng)
    print(describe_machine(), end="\n\n")
    print(f"| Tool | Pairs | s | CPU-s | Peak MB | Private MB | Top {hidden.sum()} | Top {2 * hidden.sum()} |")
    print("| --- " * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        scratch = Path(scratch)
        # As Moore and Lewis do, OpusFilter's general models get a sample as large as the in-domain text.
        parts = {"inside": inside, "sample": pool[: len(inside)], "pool": pool}
        texts = [write_pairs(scratch / name, pairs, arguments.languages) for name, pairs in parts.items()]
        for method in arguments.methods:
            print_result(
                f"ndam {method}", *run_ndam(method, texts[0], texts[2], scratch / method, arguments.threads), hidden
            )
        for name in arguments.opusfilter_models if arguments.opusfilter else []:
            ranking = run_opusfilter(
                arguments.opusfilter, OPUSFILTER_MODELS[name], texts, scratch / name, arguments.threads
            )
            print_result(f"OpusFilter {name}", *ranking, hidden)
        for size in arguments.large:
            large = write_pairs(scratch / "large", splice_pairs(pool, size, rng), arguments.languages)
            print_result("ndam mml", *run_ndam("mml", texts[0], large, scratch / str(size), arguments.threads))


if __name__ == "__main__":
    main()
