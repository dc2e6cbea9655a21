"""SOUL beside the full softmax with 500,000 output words: training steps and exact scoring, on Zipfian words."""

import argparse
import time
from types import SimpleNamespace

import numpy as np
import torch
from measure import describe_machine

from ndam_lightning import NDAMModule, load_config
from ndam_lightning.data.loader import Batch
from ndam_lightning.models.base import NetworkSpec
from ndam_lightning.models.scoring import create_scorer
from ndam_lightning.training.optimizer import RowOptimizer

BATCH = 1024


def measure_rate(work, ngrams):
    """N-grams per CPU second. The first batch only warms up."""
    work(ngrams[0])
    start = time.process_time()
    for batch in ngrams[1:]:
        work(batch)
    return ngrams[1:, :, 0].numel() / (time.process_time() - start)


def measure_output_layer(output, words, batches):
    settings = load_config("model=lm", f"output={output}", f"recipe.batch_size={BATCH}").training
    module, counts = NDAMModule(settings, words, words), 1e9 / torch.arange(1, words + 1)
    network, optimizer = module.network, RowOptimizer(module.network, settings.recipe)
    layer = network.output_layer
    layer.fit_statistics(SimpleNamespace(count_outputs=lambda: counts, word_order=None))
    shape = batches + 1, BATCH, settings.model.context_size + 1
    ngrams = torch.from_numpy(np.random.default_rng(0).choice(words, shape, p=counts.double() / counts.double().sum()))
    if output == "soul":
        start = time.process_time()
        tables = [network.encoder.embeddings.weight, network.encoder.embeddings.weight @ torch.randn(64, 256)]
        layer.assign_leaves(layer.compute_word_order(NetworkSpec(settings, words, words), lambda: tables))
        print(f"Clustering took {time.process_time() - start:.1f} CPU seconds; the fanouts are {layer.tree.fanouts}.")

    def run_step(batch):
        optimizer.zero_grad()
        module.compute_loss(Batch(batch), module.sampler.draw_samples(0, 0, batch)).backward()
        optimizer.step()

    training = measure_rate(run_step, ngrams)
    return training, measure_rate(create_scorer(network), ngrams)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=500_000)
    words = parser.parse_args().words
    torch.set_num_threads(1)
    print(describe_machine())
    soul, softmax = measure_output_layer("soul", words, 50), measure_output_layer("softmax", words, 2)
    print("| N-grams per CPU second | SOUL | Softmax | Ratio |\n" + "| --- " * 4 + "|")
    for name, result, full in zip(("Training", "Exact scoring"), soul, softmax, strict=True):
        print(f"| {name} | {result:,.0f} | {full:,.0f} | {result / full:.0f} |")


if __name__ == "__main__":
    main()
