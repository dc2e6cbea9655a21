"""Scoring beside NPLM on one core, with a trained en-de model that NPLM reads from our export."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import describe_machine, measure_command
from ted import create_parser, prepare_ted_corpora, use_threads, write_ngrams

from ndam_lightning import Model, export_model
from ndam_lightning.models.scoring import create_scorer

FAST_NGRAMS, EXACT_NGRAMS = 500_000, 8000


def run_nplm(options, directory, ngrams, *flags):
    """The scores that it printed, and its seconds for loading, pre-multiplying and scoring."""
    # The export puts <null> at id 1.
    text = write_ngrams(directory / "ngrams", ngrams + (ngrams > 0))
    command = [
        options.nplm / "testNeuralNetwork",
        "--model_file",
        directory / "model.nplm",
        "--test_file",
        text,
        *flags,
    ]
    started = time.perf_counter()
    with subprocess.Popen(
        [*command, "--num_threads", "1"], stderr=subprocess.PIPE, text=True, env=use_threads(1)
    ) as run:
        lines = [(line, time.perf_counter()) for line in run.stderr]

    def find_first(*beginnings):
        return next(index for index, (line, _) in enumerate(lines) if line.startswith(beginnings))

    marks = [
        find_first("Premultiplying", "Reading"),
        find_first("Reading"),
        find_first("Number of test minibatches"),
        find_first("Test log"),
    ]
    loaded, multiplied, scoring, done = (lines[mark][1] for mark in marks)
    scores = np.array([line for line, _ in lines[marks[2] + 1 : marks[3]]], float)
    return scores, loaded - started, multiplied - loaded, done - scoring


def time_call(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def print_row(work, peer, result):
    print(f"| {work} | {peer:.3f} | {result:.3f} | {peer / result:.2f} |", flush=True)


def main():
    arguments = create_parser(__doc__)
    arguments.add_argument("--model", type=Path, required=True, help="a model of the paper's sizes")
    options = arguments.parse_args()
    use_threads(1)
    model, loading = time_call(Model.load, options.model)
    corpus = prepare_ted_corpora(options.data).in_domain
    ngrams = (
        model.create_reader(corpus).read_windows(corpus.rows).gather_ngrams(model.network.model_settings)[:FAST_NGRAMS]
    )
    few = ngrams[:EXACT_NGRAMS]
    print(describe_machine(), "\n| Work | NPLM, s | Ours, s | Ratio |\n" + "| --- " * 4 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch, "export")
        export_model(model, directory)
        _, peer_loading, multiplying, scoring = run_nplm(options, directory, ngrams, "--premultiply", "--unnormalized")
        scorer = create_scorer(model.network, "none")
        (raw, cold), (_, warm) = time_call(scorer, ngrams), time_call(scorer, ngrams)
        print_row("Loading the model", peer_loading, loading)
        print_row(f"{len(ngrams):,} n-grams, hidden layer already pre-computed", scoring, warm)
        print_row("The same, pre-computing included", multiplying + scoring, cold)
        peer_exact, _, _, peer_seconds = run_nplm(options, directory, few, "--debug", "1", "--minibatch_size", "1000")
        exact, seconds = time_call(create_scorer(model.network), few)
        print_row(f"{len(few):,} n-grams, exact softmax", peer_seconds, seconds)
        peer_raw = run_nplm(options, directory, few, "--debug", "1", "--unnormalized")[0]
    for name, result, peer_result in ("exact", exact, peer_exact), ("unnormalised", raw[: len(few)], peer_raw):
        print(f"Largest difference from NPLM's {name} scores: {abs(result.numpy() - peer_result).max():.1e}")

    sampled, seconds = time_call(create_scorer(model.network, "sampled"), ngrams[:100_000])
    error = (sampled[: len(few)].exp() - exact.exp()).abs().mean()
    print(f"As a teacher: {len(sampled) / seconds:,.0f} n-grams/s, probabilities off by {error:.4f} on average")
    files = sorted((options.data / "ted").glob("train.[de][en]*"), reverse=True)
    run = measure_command(
        [sys.executable, "-m", "ndam_lightning.cli.main", "score", options.model, *files, "--unnormalized"], 1
    )
    print(f"ndam score --unnormalized on all of TED, from raw text: {run.seconds:.1f} s, {run.peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
