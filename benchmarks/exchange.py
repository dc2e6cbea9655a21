"""The gradient bytes of one DDP step at the paper's sizes, on real text."""

import argparse
from dataclasses import replace

import torch

from ndam_lightning import DataSettings, NDAMDataModule, NDAMModule, prepare_corpora


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="an en-de corpus directory")
    data = NDAMDataModule(prepare_corpora(DataSettings(root=parser.parse_args().data, source="en", target="de")))
    module = NDAMModule.for_data(data)
    inputs, outputs = module.network.encoder.embeddings.weight, module.network.output_layer.vectors.weight
    everything = sum(parameter.nbytes for parameter in module.parameters())
    noise = module.sampler.draw_samples(0, 0, torch.empty(1))["noise"]
    print(f"All gradients: {everything / 1e6:.0f} MB")
    print("| Global batch | MB per step |\n| --- | --- |")
    for size in 1024, 16384, 131072, 1048576:
        batch = next(iter(replace(data.train_dataloader(), batch_size=size, device=torch.device("cpu"))))
        output_rows = torch.cat([batch.ngrams[:, -1], noise.flatten()]).unique()
        rows = len(batch.ngrams[:, :-1].unique()) * inputs[0].nbytes + len(output_rows) * outputs[0].nbytes
        sent = everything - inputs.nbytes - outputs.nbytes + rows
        print(f"| {size:,} | {sent / 1e6:.0f} |")


if __name__ == "__main__":
    main()
