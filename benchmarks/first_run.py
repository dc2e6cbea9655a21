"""What a new user waits for: the help, a run on the sample, a run on real corpora, and a second one's first step."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import describe_machine, measure_command

NDAM = [sys.executable, "-m", "ndam_lightning.cli.main"]
# Trains as `ndam train` does, but leaves at the start of the first step.
UNTIL_FIRST_STEP = (
    "import os, ndam_lightning as n; from ndam_lightning.cli.main import main; "
    "n.NDAMModule.training_step = lambda *_: os._exit(0); main()"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="an ar-en corpus directory")
    real = f"data.root={parser.parse_args().data}"
    print(describe_machine())
    print(f"ndam --help: {measure_command([*NDAM, '--help']).seconds:.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        train = ["train", "+experiment=ar_en_ndam_v1", f"cache_dir={scratch}/cache"]
        for name, options in ("sample", []), ("real", [real]):
            run = measure_command([*NDAM, *train, *options, f"hydra.run.dir={scratch}/{name}"])
            print(f"{name}: {run.seconds:.0f} s, {run.peak_mb:.0f} MB at the peak\n{run.stdout}", flush=True)
        started = time.perf_counter()
        again = [sys.executable, "-c", UNTIL_FIRST_STEP, *train, real, f"hydra.run.dir={scratch}/again"]
        subprocess.run(again, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        print(f"first step of a second run: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
