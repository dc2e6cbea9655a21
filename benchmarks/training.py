"""Training beside NPLM, on the same n-grams at the paper's sizes with batches of 1000.

`speed` gives n-grams per second. `convergence` gives the time to the perplexity that NPLM has after two epochs.
"""

import re
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import torch
from measure import describe_machine
from ted import create_parser, prepare_ted_corpora, use_threads, write_ngrams

from ndam_lightning import NDAMDataModule, fit, load_config
from ndam_lightning.models.evaluation import evaluate_corpora
from ndam_lightning.training.fitting import Runtime, suppress_lightning_output

BATCH = 1000
BUDGETS = (100, 150, 200, 300, 400, 600, 900, 1400)


def read_all_ngrams(data, corpus):
    return data.stage.create_reader(corpus).read_windows(corpus.rows).gather_ngrams(data.settings.model)


def run_nplm(options, data, train, epochs, threads, *extra):
    """Its log, and the wall and CPU seconds of its epochs alone: no reading, set-up or validation."""
    shape = data.settings.model
    settings = {
        "train_file": train,
        "input_vocab_size": data.vocabularies.input_size,
        "output_vocab_size": data.vocabularies.output_size,
        "input_embedding_dimension": shape.embedding,
        "num_hidden": 0,
        "output_embedding_dimension": shape.hidden[0],
        "num_epochs": epochs,
        "minibatch_size": BATCH,
        "num_noise_samples": 100,
        "learning_rate": 1,
        "num_threads": threads,
    }
    command = [options.nplm / "trainNeuralNetwork", *(f"--{key} {value}" for key, value in settings.items()), *extra]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=use_threads(threads))
    log, wall, cpu = "", 0.0, 0.0
    for line in process.stderr:
        log += line
        sign = line.startswith("Training minibatches") - line.startswith("Epoch")
        if sign:
            wall, cpu = wall + sign * time.perf_counter(), cpu + sign * sum(process.cpu_times()[:2])
    if process.wait():
        raise SystemExit(log)
    return log, wall, cpu


def run_ndam(corpora, recipe, **trainer):
    """The model, and the wall and CPU seconds of the whole fit, set-up included and validation left out."""
    wall, cpu = time.perf_counter(), time.process_time()
    data = NDAMDataModule(corpora, load_config(f"recipe={recipe}", f"recipe.batch_size={BATCH}").training)
    with suppress_lightning_output():
        options = {"accelerator": "cpu", "limit_val_batches": 0, "enable_progress_bar": False}
        model = fit(data, Runtime(trainer_options=options | trainer))
    return model, time.perf_counter() - wall, time.process_time() - cpu


def measure_speed(options, corpora, data, ngrams, scratch):
    # NPLM's speed does not change as it trains. Ours does, so the fast recipe runs a whole epoch.
    sample = write_ngrams(scratch / "sample", ngrams[torch.randperm(len(ngrams))[: options.batches * BATCH]])
    print("| Threads | Trainer | n-grams/s | Times NPLM |\n" + "| --- " * 4 + "|")
    for threads in options.threads:
        peer = options.batches * BATCH / run_nplm(options, data, sample, 1, threads)[1]
        print(f"| {threads} | NPLM | {peer:,.0f} | |")
        for recipe, limit in ("fast", {"max_epochs": 1}), ("paper", {"max_steps": options.batches}):
            result = run_ndam(corpora, recipe, **limit)[0].info["ngrams_per_second"]
            print(f"| {threads} | recipe={recipe} | {result:,.0f} | {result / peer:.2f} |", flush=True)


def measure_convergence(options, corpora, data, ngrams, scratch):
    train = write_ngrams(scratch / "train", ngrams)
    dev = write_ngrams(scratch / "dev", read_all_ngrams(data, corpora.dev[0]))
    print("| Threads | Trainer | Steps | Seconds | CPU seconds | Perplexity |\n" + "| --- " * 6 + "|")
    for threads in options.threads:
        log, wall, cpu = run_nplm(options, data, train, 2, threads, f"--validation_file {dev}")
        goal = float(re.findall(r"perplexity:\s+(\S+)", log)[-1])
        print(
            f"| {threads} | NPLM | {2 * -(-len(ngrams) // BATCH)} | {wall:.0f} | {cpu:.0f} | {goal:.1f} |", flush=True
        )
        # Each budget is a run of its own, since the rate falls to 0 at its end.
        for steps in BUDGETS:
            model, wall, cpu = run_ndam(corpora, "fast", max_steps=steps)
            perplexity = evaluate_corpora(model, corpora.dev, "dev").perplexity
            print(f"| {threads} | recipe=fast | {steps} | {wall:.1f} | {cpu:.1f} | {perplexity:.1f} |", flush=True)
            if perplexity <= goal:
                break


def main():
    arguments = create_parser(__doc__)
    arguments.add_argument("part", choices=["speed", "convergence"])
    arguments.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    arguments.add_argument("--batches", type=int, default=150, help="the length of the steady-speed runs")
    options = arguments.parse_args()
    corpora = prepare_ted_corpora(options.data)
    data = NDAMDataModule(corpora)
    ngrams = read_all_ngrams(data, corpora.in_domain)
    print(f"{describe_machine()}; {len(ngrams):,} n-grams, {data.vocabularies.output_size:,} output words")
    # Loads Lightning and the compiled loops, which happens once in a process.
    run_ndam(corpora, "fast", max_steps=30)
    with tempfile.TemporaryDirectory() as scratch:
        {"speed": measure_speed, "convergence": measure_convergence}[options.part](
            options, corpora, data, ngrams, Path(scratch)
        )


if __name__ == "__main__":
    main()
