"""Training speed and dev perplexity on one GPU, through the real Trainer, at the paper's sizes.

The speed leaves out the first epoch, whose extra time is reported as set-up.
"""

import argparse
import math

import torch

from ndam_lightning import DataSettings, NDAMDataModule, Recipe, TrainingSettings, fit, prepare_corpora
from ndam_lightning.training import cuda_graphs
from ndam_lightning.training.fitting import Runtime

MODES = {
    "eager": {"gradient_clip_val": math.inf, "gradient_clip_algorithm": "value"},
    "graph": {},
    "compiled": {},
    "float32": {"precision": "32-true"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a corpus directory with the domain ted")
    parser.add_argument("--languages", nargs=2, default=["en", "de"])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1024, 16384])
    parser.add_argument("--modes", choices=MODES, nargs="+", default=["graph", "compiled"])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch sees no GPU")
    source, target = options.languages
    corpora = prepare_corpora(DataSettings(root=options.data, source=source, target=target))
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    print("| Batch | Mode | N-grams/s | Set-up, s | Dev perplexity |\n" + "| --- " * 5 + "|")
    for batch_size in options.batch_sizes:
        settings = TrainingSettings(recipe=Recipe(batch_size=batch_size, epochs=options.epochs, patience=None))
        for mode in options.modes:
            cuda_graphs.MIN_NGRAMS_TO_COMPILE = 0 if mode == "compiled" else math.inf
            curve = fit(NDAMDataModule(corpora, settings), Runtime(trainer_options=MODES[mode])).info["learning_curve"]
            speed = (curve[-1]["ngrams"] - curve[0]["ngrams"]) / (curve[-1]["seconds"] - curve[0]["seconds"])
            setup_seconds = curve[0]["seconds"] - curve[0]["ngrams"] / speed
            perplexity = min(point["perplexity"] for point in curve)
            print(f"| {batch_size:,} | {mode} | {speed:,.0f} | {setup_seconds:.1f} | {perplexity:.3f} |", flush=True)


if __name__ == "__main__":
    main()
