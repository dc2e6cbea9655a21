"""`ndam align` beside fast_align: time, alignment error rate, and growth with the corpus.

python benchmarks/alignment.py speed --fast-align BUILD --data DATA
python benchmarks/alignment.py quality --fast-align BUILD --data DATA
python benchmarks/alignment.py scale --pairs 450000 4500000

BUILD holds `fast_align` and `atools`. DATA holds corpus directorys such as `en-de/ted`, and `gold-alignments`.
"""

import argparse
import re
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from measure import describe_machine, measure_command

from ndam_lightning.support.arrays import compute_offsets
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.tokenizer import Tokenizer

NDAM_ALIGN = [sys.executable, "-m", "ndam_lightning.cli.main", "align", "--tokenized"]
# A gold set's name and languages, and the directory of the text that is aligned together with it.
GOLD_SETS = [("rwth-europarl", "de", "en", "en-de/europarl"), ("hansards", "en", "fr", "en-fr/europarl")]
EXTRA_PAIRS = 20_000
# The aligner's constants were chosen within these first pairs of the RWTH set.
RWTH_DEV_PAIRS = 150


def read_pairs(directory, languages, limit=None):
    """Moses-tokenised, lower-cased training pairs, without those that have an empty side."""
    sides = [
        Tokenizer(language).encode(list(islice(read_lines(directory / f"train.{language}.gz"), limit))).to_token_lists()
        for language in languages
    ]
    return [pair for pair in zip(*sides, strict=True) if all(pair)]


def write_pairs(scratch, pairs):
    lines = [(" ".join(source), " ".join(target)) for source, target in pairs]
    for name, layout in {"source": "{0}\n", "target": "{1}\n", "both": "{0} ||| {1}\n"}.items():
        (scratch / name).write_text("".join(layout.format(*pair) for pair in lines), encoding="utf-8")


def run_ndam(scratch, threads, *options, environment=None):
    command = [*NDAM_ALIGN, scratch / "source", scratch / "target", *options]
    return measure_command(command, threads, scratch / "links", environment)


def run_fast_align(scratch, threads, build, *options):
    """Both directions, then grow-diag-final-and."""
    command = [build / "fast_align", "-d", "-o", "-v", "-i", scratch / "both", *options]
    join = [build / "atools", "-c", "grow-diag-final-and", "-i", scratch / "forward", "-j", scratch / "reverse"]
    return [
        measure_command(command, threads, scratch / "forward"),
        measure_command([*command, "-r"], threads, scratch / "reverse"),
        measure_command(join, threads, scratch / "links"),
    ]


def measure_speed(options, scratch):
    pairs = [pair for pair in read_pairs(options.data / "en-de/ted", ["en", "de"]) if max(map(len, pair)) <= 80]
    write_pairs(scratch, pairs)
    print(f"{len(pairs)} pairs\n\n| Threads | Aligner | Seconds | CPU seconds | Peak MB | Speed-up |")
    print("| --- " * 6 + "|")
    for threads in options.threads:
        compiled = {"NUMBA_CACHE_DIR": str(scratch / f"compiled-{threads}")}
        runs = {
            "fast_align": run_fast_align(scratch, threads, options.fast_align),
            "ndam, compiling on first use": [run_ndam(scratch, threads, environment=compiled)],
            "ndam": [run_ndam(scratch, threads, environment=compiled)],
            "ndam --method fast_align": [run_ndam(scratch, threads, "--method", "fast_align")],
        }
        for name, steps in runs.items():
            seconds, cpu = sum(step.seconds for step in steps), sum(step.cpu_seconds for step in steps)
            ratio = sum(step.seconds for step in runs["fast_align"]) / seconds
            peak = max(step.peak_mb for step in steps)
            print(f"| {threads} | {name} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} | {ratio:.1f}x |", flush=True)


def compute_error_rate(gold_lines, lines):
    """Och and Ney's AER in percent. Gold links count from 1; `i-j` is sure and `ipj` possible."""
    hits = total = 0
    for gold_line, line in zip(gold_lines, lines, strict=False):
        gold = [(f"{int(i) - 1}-{int(j) - 1}", kind) for i, kind, j in re.findall(r"(\d+)([-p])(\d+)", gold_line)]
        sure, predicted = {link for link, kind in gold if kind == "-"}, set(line.split())
        hits += len(predicted & sure) + len(predicted & {link for link, _ in gold})
        total += len(predicted) + len(sure)
    return 100 * (1 - hits / total)


def measure_quality(options, scratch):
    aligners = {
        "fast_align": lambda: run_fast_align(scratch, 1, options.fast_align),
        "fast_align -a 0.1 (our Dirichlet prior)": lambda: run_fast_align(scratch, 1, options.fast_align, "-a", "0.1"),
        "ndam --method fast_align": lambda: [run_ndam(scratch, 1, "--method", "fast_align")],
        "ndam": lambda: [run_ndam(scratch, 1)],
    }
    print("| Gold set | Aligner | AER | AER on pairs that chose no setting | CPU seconds |\n" + "| --- " * 5 + "|")
    for name, *languages, extra in GOLD_SETS:
        stem = options.data / "gold-alignments" / f"{name}.{'-'.join(languages)}"
        sides = [[line.lower().split() for line in read_lines(f"{stem}.{language}")] for language in languages]
        write_pairs(scratch, [*zip(*sides, strict=True), *read_pairs(options.data / extra, languages, EXTRA_PAIRS)])
        gold, dev = list(read_lines(f"{stem}.align")), RWTH_DEV_PAIRS if name == "rwth-europarl" else 0
        for aligner, run in aligners.items():
            cpu = sum(step.cpu_seconds for step in run())
            lines = list(read_lines(scratch / "links"))
            rates = compute_error_rate(gold, lines), compute_error_rate(gold[dev:], lines[dev:])
            print(f"| {name} | {aligner} | {rates[0]:.1f} | {rates[1]:.1f} | {cpu:.1f} |", flush=True)


def draw_zipf_ranks(random, size):
    """Frequency falls as 1/rank for 8,000 words and then as rank^-1.7, so the vocabulary never stops growing."""
    core, tail = np.log(8000), 1 / 0.7
    mass = random.random(size) * (core + tail)
    ranks = np.where(mass < core, np.exp(mass), 8000 * (1 - np.maximum(mass - core, 0) / tail) ** -tail)
    return np.minimum(ranks, 26**6 - 1).astype(np.int32)


def format_ranks(ranks, offsets):
    """Lines of words, each being its rank in base 26."""
    cells = np.full((len(ranks), 7), ord(" "), np.uint8)
    for digit in range(6):
        cells[:, digit] = (ranks % 26 + ord("a")) * (ranks > 0)
        ranks = ranks // 26
    cells[offsets[1:] - 1, 6] = ord("\n")
    return cells[cells > 0].tobytes()


def generate(scratch, pairs):
    """Write pairs of 30 words on average. A target repeats its source, locally reordered, with a fifth redrawn.

    Returns the true links of the first pairs, as gold lines.
    """
    random, gold = np.random.default_rng(1), []
    with (scratch / "source").open("wb") as source_file, (scratch / "target").open("wb") as target_file:
        for done in range(0, pairs, 20_000):
            lengths = np.clip(random.gamma(4, 7.7, min(20_000, pairs - done)).astype(int), 1, 80)
            offsets = compute_offsets(lengths)
            size = offsets[-1]
            order = np.argsort(np.arange(size) + np.repeat(offsets[:-1], lengths) * 100 + random.normal(0, 2, size))
            source, faithful = draw_zipf_ranks(random, size), random.random(size) < 0.8
            source_file.write(format_ranks(source, offsets))
            target_file.write(format_ranks(np.where(faithful, source[order], draw_zipf_ranks(random, size)), offsets))
            gold = gold or [
                " ".join(f"{order[start + j] - start + 1}-{j + 1}" for j in range(length) if faithful[start + j])
                for start, length in zip(offsets[:2000], lengths, strict=False)
            ]
    return gold


def measure_scale(options, scratch):
    from ndam_lightning.alignment.aligner import Aligner

    print("| Pairs | Source units | Seconds | CPU µs per pair | Private MB | Saved MB | AER |\n" + "| --- " * 7 + "|")
    for pairs in options.pairs:
        gold, saved = generate(scratch, pairs), scratch / f"saved-{pairs}"
        run = run_ndam(scratch, options.threads, "--method", options.method, "--save", saved)
        size = sum(path.stat().st_size for path in saved.rglob("*.*")) / 2**20
        print(
            f"| {pairs} | {len(Aligner.load(saved / 'aligner').source.words)} | {run.seconds:.0f} "
            f"| {run.cpu_seconds / pairs * 1e6:.0f} | {run.private_mb:.0f} | {size:.0f} "
            f"| {compute_error_rate(gold, read_lines(scratch / 'links')):.1f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {
        run: commands.add_parser(run.__name__.removeprefix("measure_"))
        for run in (measure_speed, measure_quality, measure_scale)
    }
    for run, command in parsers.items():
        command.set_defaults(run=run)
        if run is not measure_scale:
            command.add_argument("--fast-align", type=Path, required=True, metavar="BUILD")
            command.add_argument("--data", type=Path, required=True)
    parsers[measure_speed].add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parsers[measure_scale].add_argument("--method", default="hmm")
    parsers[measure_scale].add_argument("--threads", type=int)
    parsers[measure_scale].add_argument("--pairs", type=int, nargs="+", default=[450_000, 4_500_000])
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        options.run(options, Path(scratch))


if __name__ == "__main__":
    main()
