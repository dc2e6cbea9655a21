"""Time every command but `train` on a small and on a large input, start-up included.

    python benchmarks/commands.py --data DATA --run RUN [--only lm score]

RUN is an English-German NDAM run with translation=ncode. DATA holds en-de, and Moses' lists in nbest.
"""

import argparse
import shlex
import shutil
import sys
import tempfile
from itertools import islice, takewhile
from pathlib import Path

from measure import describe_machine, measure_command

from ndam_lightning.corpus.settings import SAMPLE
from ndam_lightning.text.lines import read_lines

NDAM = [sys.executable, "-m", "ndam_lightning.cli.main"]
# Later commands read what earlier ones leave in {kept}. {new} is a path that does not exist yet.
COMMANDS = {
    "inspect": "inspect {corpora} --languages en de --cache-dir {new}",
    "inspect, cached": "inspect {corpora} --languages en de --cache-dir {kept}/cache",
    "align": "align {text}.en {text}.de",
    "lm train": "lm train {text}.de -o {kept}/a.arpa",
    "lm perplexity": "lm perplexity {kept}/a.arpa {dev}.de.gz",
    "lm mix": "lm mix {kept}/a.arpa {kept}/b.arpa --dev {dev}.de.gz -o {new}",
    "select": "select --in-domain {talks}.en {talks}.de --pool {text}.en {text}.de --keep 0.2 -o {new}",
    "evaluate": "evaluate {run} {part}.en {part}.de",
    "score": "score {run} {part}.en {part}.de",
    "score --unnormalized": "score {run} {text}.en {text}.de --unnormalized",
    "weights": "weights {run} {text}.en {text}.de",
    "translate": "translate {run} {part}.en",
    "rescore": "rescore {run} --source {lists}.en --nbest {lists}.nbest --tokenized",
    "tune": "tune --nbest {lists}.nbest --reference {lists}.de --tokenized",
    "rerank": "rerank --nbest {lists}.nbest --weights {kept}/tune.out",
    "report": "report {runs} -o {new}",
    "export": "export {run} {new}",
    "import": "import {kept}/nplm/model.nplm --source-vocab {kept}/nplm/vocab.source "
    "--target-vocab {kept}/nplm/vocab.target -o {new}",
    "cache": "cache --cache-dir {kept}/cache",
}
# In pairs, and in sentences of the n-best list. The slowest work gets only a part of the text.
SIZES = {"small": {"text": 200, "part": 20, "lists": 20}, "large": {"text": 100_000, "part": 5000}}


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def prepare_commands(arguments, size, kept):
    """Cut the inputs, and give the values of the commands' fields."""
    corpora, limits, lists = arguments.data / "en-de", SIZES[size], arguments.data / "nbest/tst2010"
    others = sorted(path for path in corpora.iterdir() if path.name != "ted")
    for side in "en", "de":
        pool = (line for domain in others for line in read_lines(domain / f"train.{side}.gz"))
        write_lines(kept / f"text.{side}", islice(pool, limits["text"]))
        write_lines(kept / f"part.{side}", islice(read_lines(corpora / f"news/train.{side}.gz"), limits["part"]))
        write_lines(kept / f"talks.{side}", islice(read_lines(corpora / f"ted/train.{side}.gz"), limits["text"]))
        write_lines(kept / f"lists.{side}", islice(read_lines(f"{lists}.{side}.gz"), limits.get("lists")))
    last = limits.get("lists", sys.maxsize)
    write_lines(
        kept / "lists.nbest", takewhile(lambda line: int(line.split()[0]) < last, read_lines(f"{lists}.nbest.gz"))
    )
    measure_command([*NDAM, "lm", "train", kept / "talks.de", "-o", kept / "b.arpa"])
    measure_command([*NDAM, "export", arguments.run, kept / "nplm"])
    fields = {name: kept / name for name in ("text", "part", "talks", "lists", "new")}
    fields |= {"kept": kept, "run": arguments.run, "dev": corpora / "ted/dev2010"}
    if size == "small":
        return fields | {"corpora": SAMPLE / "en-de", "runs": arguments.run}
    return fields | {"corpora": corpora, "runs": arguments.run.parent}


def time_command(name, fields, arguments):
    command = [part.format(**fields) for part in shlex.split(COMMANDS[name])]
    cost = measure_command([*NDAM, *command], arguments.threads, fields["kept"] / f"{name}.out")
    if fields["new"].is_dir():
        shutil.rmtree(fields["new"])
    fields["new"].unlink(missing_ok=True)
    return cost


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--run", type=Path, required=True, help="the large report covers the directory that it is in")
    parser.add_argument("--only", nargs="+", default=[""], help="the commands that start with one of these")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    print(describe_machine(), end="\n\n| Command | Small, s | Large, s | Large, CPU-s | Large, private MB |\n")
    print("| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as small_directory, tempfile.TemporaryDirectory() as large_directory:
        small, large = (
            prepare_commands(arguments, "small", Path(small_directory)),
            prepare_commands(arguments, "large", Path(large_directory)),
        )
        for name in (name for name in COMMANDS if name.startswith(tuple(arguments.only))):
            # An untimed run compiles the kernels, or fills the cache.
            for fields in [small, large][: 1 + name.endswith("cached")]:
                time_command(name, fields, arguments)
            quick, slow = time_command(name, small, arguments), time_command(name, large, arguments)
            metrics = f"{quick.seconds:.1f} | {slow.seconds:.1f} | {slow.cpu_seconds:.1f} | {slow.private_mb:.0f}"
            print(f"| `{name}` | {metrics} |", flush=True)


if __name__ == "__main__":
    main()
