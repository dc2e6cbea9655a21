"""SIGKILL a run of NDAM v2 at seeded random moments, and check that it always ends like an unbroken one.

Each trial starts from nothing, is killed at a random moment after start-up, and is then run again to its end.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUN = ["+experiment=en_de_ndam_v2", "model.embedding=16", "model.hidden=[32]", "recipe.epochs=3", "logger=none"]
STARTED = "bundled sample"


def start_job(directory):
    """Returns once the libraries are loaded and the first stage is about to begin."""
    overrides = [f"hydra.run.dir={directory / 'run'}", f"cache_dir={directory / 'cache'}", "checkpoint_minutes=0.001"]
    command = [sys.executable, "-m", "ndam_lightning.cli.main", "train", *RUN, *overrides]
    job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    next(line for line in job.stderr if STARTED in line)
    return job


def run_to_completion(directory):
    """The model's bytes, and the seconds until the run's last file was written."""
    job, started = start_job(directory), time.time()
    errors = job.communicate()[1]
    if job.returncode:
        raise SystemExit(errors)
    seconds = (directory / "run/metrics.json").stat().st_mtime - started
    return (directory / "run/model/weights.safetensors").read_bytes(), seconds


def get_last_stage(directory):
    stages = {
        "finished": "run/metrics.json",
        "evaluating": "run/model",
        "student": "run/teachers/out_domain",
        "teachers": "cache/teacher-*",
        "aligning": "cache/aligner-*",
    }
    return next((stage for stage, sign in stages.items() if any(directory.glob(sign))), "tokenising")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    generator = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        expected, duration = run_to_completion(Path(scratch, "unbroken"))
        for trial in range(options.kills):
            # One moment from each equal part of the run, so that no stage is missed.
            directory, moment = Path(scratch, str(trial)), duration * (trial + generator.random()) / options.kills
            job = start_job(directory)
            time.sleep(moment)
            job.kill()
            job.communicate()
            stage = get_last_stage(directory)
            model = directory / "run/model/weights.safetensors"
            same = (model.read_bytes() if stage == "finished" else run_to_completion(directory)[0]) == expected
            print(f"killed at {moment:.2f} s, {stage}: {'same model' if same else 'A DIFFERENT MODEL'}", flush=True)
            if not same:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
