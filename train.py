"""Train a model: `python train.py +experiment=ar_en_ndam_v1`. The installed `ndam train` does the same."""

import sys

from ndam_lightning.cli.main import run_and_exit

if __name__ == "__main__":
    run_and_exit(["train", *sys.argv[1:]])
