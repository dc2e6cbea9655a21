"""Measure the translator through its commands: building, BLEU, words per CPU-second, start-up and long lines.

    python benchmarks/translation.py DATA --source en --target de [--model RUN] [--system SYSTEM] [--keep DIR]

DATA is a corpus directory. A system is built from its in-domain text alone and tuned on its dev splits, with `--model`
in the search if one is given. `--system` measures a ready one instead. The float32 matrix product that is printed
first lets a peer's figure from another machine be scaled to this one.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from measure import describe_machine, measure_command

from ndam_lightning.corpus.discovery import CorpusDirectory
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.tuning.metrics import corpus_scores

TRANSLATE = [sys.executable, "-m", "ndam_lightning.cli.main", "translate"]
PRODUCT = """
import time, timeit, numpy as np
a, b = np.ones((1000, 1950), "f"), np.ones((1950, 750), "f")
print(2 * a.size * 750 / min(timeit.repeat(lambda: a @ b, timer=time.process_time, number=1, repeat=20)) / 1e9)
"""


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--source", default="en")
    parser.add_argument("--target", default="de")
    parser.add_argument("--in-domain", default="ted")
    parser.add_argument("--tests", nargs="+", default=["tst2010", "tst2011"])
    parser.add_argument("--model", action="append", default=[], help="a trained model for the search; may be repeated")
    parser.add_argument("--system", type=Path)
    parser.add_argument("--keep", type=Path, help="a new directory for the system that is built")
    parser.add_argument("--threads", type=int, default=1)
    return parser.parse_args()


def time_build(arguments, directory, scratch):
    """With the aligner already trained. The first build fills an empty cache, so the second only has to tune."""
    from ndam_lightning import DataSettings, TranslationSettings, build_system, prepare_corpora
    from ndam_lightning.support.cache import Cache

    languages = {"source": arguments.source, "target": arguments.target}
    corpora = prepare_corpora(
        DataSettings(root=arguments.data, in_domain=arguments.in_domain, out_domains=[], **languages)
    )
    corpora = replace(corpora, cache=Cache(scratch / "cache"))
    settings = TranslationSettings(search_models=arguments.model)
    for name, stage_settings, output_directory in (
        ("building", settings.replace(tuning_iterations=0), scratch / "untuned"),
        ("tuning", settings, directory),
    ):
        started = time.process_time()
        build_system(corpora, stage_settings, output_directory)
        print(f"{name}: {time.process_time() - started:.1f} CPU-s", flush=True)
    shutil.rmtree(scratch / "untuned")


def time_first_translation(system, line):
    started = time.perf_counter()
    with subprocess.Popen([*TRANSLATE, system], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(line, file=process.stdin, flush=True)
        process.stdout.readline()
        return time.perf_counter() - started


def measure_system(arguments, system, scratch):
    directory, tokenizers = (
        CorpusDirectory(arguments.data, arguments.source, arguments.target),
        TokenizerPair.load(system),
    )
    for split in arguments.tests:
        files = directory.find_split_files(arguments.in_domain, split)
        sources, references = (list(read_lines(path)) for path in files[:2])
        words = len(tokenizers.source.encode(sources).ids)
        run = measure_command([*TRANSLATE, system, files.source], arguments.threads)
        scores = corpus_scores(run.stdout.split("\n")[:-1], [references], lowercase=tokenizers.target.case == "lower")
        print(
            f"{split}: BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f}; {words / run.cpu_seconds:,.0f} words per "
            f"CPU-s with start-up, {run.seconds:.1f} s, {run.private_mb:.0f} MB of private memory",
            flush=True,
        )
    print(f"first translation after {min(time_first_translation(system, sources[0]) for _ in range(3)):.2f} s")
    for size in 2_000, 8_000:
        (scratch / "line").write_text(" ".join(" ".join(sources).split()[:size]), encoding="utf-8")
        run = measure_command([*TRANSLATE, system, scratch / "line"], arguments.threads)
        print(f"one line of {size:,} words: {run.cpu_seconds:.1f} CPU-s with start-up, {run.private_mb:.0f} MB")
    print(f"system: {sum(path.stat().st_size for path in system.rglob('*')) >> 20:,} MB on disk")


def main():
    arguments = parse_arguments()
    print(
        f"{describe_machine()}, "
        f"{float(measure_command([sys.executable, '-c', PRODUCT], 1).stdout):.0f} GFLOP/s on one thread"
    )
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        system = arguments.system or arguments.keep or scratch / "system"
        if not arguments.system:
            time_build(arguments, system, scratch)
        measure_system(arguments, system, scratch)


if __name__ == "__main__":
    main()
