"""Preparing and streaming generated corpora of growing size: time, private memory, the store and the loader."""

import argparse
import json
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from alignment import generate
from measure import describe_machine, measure_command

IN_DOMAIN_PAIRS, DEV_PAIRS = 20_000, 200


def write_corpora(root, pairs):
    """One generated text, cut into dev, in-domain and out-of-domain parts."""
    generate(root, pairs + DEV_PAIRS)
    for side, language in ("source", "en"), ("target", "de"):
        with (root / side).open("rb") as lines:
            for name, count in ("ted/dev", DEV_PAIRS), ("ted/train", IN_DOMAIN_PAIRS), ("web/train", None):
                (root / name).parent.mkdir(exist_ok=True)
                with (root / f"{name}.{language}").open("wb") as file:
                    file.writelines(islice(lines, count))
        (root / side).unlink()


def measure_streaming(root):
    """Runs in a process of its own, so that its memory can be watched. Prints its figures as JSON."""
    import torch

    from ndam_lightning import NDAMDataModule, load_config, prepare_corpora, prepare_teachers

    # A tiny teacher, trained briefly: what is measured is that its scores are made and streamed in bounded memory.
    tiny = ["embedding=8", "hidden=[16]", "target_vocabulary=64", "source_vocabulary=2000"]
    overrides = [f"data.root={root}", "teacher.recipe.epochs=1", *(f"teacher.model.{size}" for size in tiny)]
    config = load_config("+experiment=en_de_ndam_v1", *overrides)
    marks = [time.perf_counter()]
    corpora = prepare_corpora(config.data, root / ".cache")
    marks.append(time.perf_counter())
    data = NDAMDataModule(
        corpora, config.training.replace(recipe={"batch_size": 1000}), prepare_teachers(corpora, config.training)
    )
    marks.append(time.perf_counter())
    torch.set_num_threads(1)
    # CPU time, so that the prefetching thread counts as if it shared the one core.
    started = time.process_time()
    batches = sum(1 for _ in data.train_dataloader())
    seconds = time.process_time() - started
    assert batches == -(-data.stage.ngram_count // 1000)
    store = [path for kind in ("tokens", "links", "scores") for path in root.glob(f".cache/{kind}-*/*")]
    metrics = {
        "N-grams": data.stage.ngram_count,
        "Target words": len(corpora.out_domains[0].bitext.target.words),
        "Tokenise and align, s": marks[1] - marks[0],
        "Teacher, s": marks[2] - marks[1],
        "Loader, n-grams per CPU-s": data.stage.ngram_count / seconds,
        "Store, bytes per n-gram": sum(path.stat().st_size for path in store) / data.stage.ngram_count,
    }
    print(json.dumps(metrics))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, nargs="+", default=[450_000, 4_500_000])
    parser.add_argument("--stream", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stream:
        measure_streaming(options.stream)
        return
    print(describe_machine())
    for pairs in options.pairs:
        with tempfile.TemporaryDirectory() as scratch:
            write_corpora(Path(scratch), pairs)
            run = measure_command([sys.executable, __file__, "--stream", scratch])
        metrics = json.loads(run.stdout) | {"All, CPU-s": run.cpu_seconds, "Private memory, MB": run.private_mb}
        print(f"{pairs:,} pairs", *(f"  {name}: {value:,.1f}" for name, value in metrics.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
