"""The English-German TED n-grams on which training and scoring are compared with NPLM."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

import torch

from ndam_lightning import DataSettings, prepare_corpora

HELD_OUT_PAIRS = 500


def create_parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--nplm", type=Path, required=True, help="the directory of trainNeuralNetwork")
    options.add_argument("--data", type=Path, required=True, help="an en-de corpus directory with the domain ted")
    return options


def prepare_ted_corpora(root):
    """TED alone, with its first pairs held out."""
    corpora = prepare_corpora(DataSettings(root=root, source="en", target="de", out_domains=[], test=[]))
    ted, rows = corpora.in_domain, corpora.in_domain.rows
    held_out, rest = ted.select_rows(rows[:HELD_OUT_PAIRS]), ted.select_rows(rows[HELD_OUT_PAIRS:])
    return replace(corpora, in_domain=rest, dev=[held_out], all_training_text=[ted.bitext])


def write_ngrams(path, ngrams):
    line = " ".join(["%d"] * ngrams.shape[1]) + "\n"
    with path.open("w") as file:
        for block in ngrams.split(100_000):
            file.writelines(line % tuple(row) for row in block.tolist())
    return path


def use_threads(threads):
    """For this process and for the peer. Returns the peer's environment."""
    torch.set_num_threads(threads)
    return os.environ | dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
