"""Fine-tuning of a pretrained model: its speed beside `Seq2SeqTrainer`, and the BLEU of each adaptation method.

    python benchmarks/seq2seq_training.py speed DIR medical
    python benchmarks/seq2seq_training.py methods DIR medical --learning-rate 3e-4 --epochs 2

DIR is an English-German corpus directory. Set OMP_NUM_THREADS=1: times are CPU seconds.
"""

import argparse
import json
import logging
import tempfile
import time
from itertools import islice
from pathlib import Path

import transformers
from sacrebleu import corpus_bleu

import ndam_lightning as ndam
from ndam_lightning.experiment.selection_stage import select_corpora
from ndam_lightning.seq2seq.adaptation import Seq2SeqAdapter
from ndam_lightning.seq2seq.fitting import fit_module
from ndam_lightning.text.lines import read_lines
from ndam_lightning.training.fitting import Runtime

MODEL_NAME = "google-t5/t5-small"
SPEED_PAIR_COUNT = 160
SPEED_VARIANTS = {"defaults": {}, "freeze=encoder": {"freeze": "encoder"}, "lora_rank=16": {"lora_rank": 16}}
SELECTION = ["selection=mml", "selection.keep=500"]
METHODS = {
    "finetune": ["adaptation=finetune"],
    "concatenation": ["data.max_out_pairs=500"],
    "selection": SELECTION,
    "ndam_v1": [*SELECTION, "adaptation=ndam_v1"],
    "ndam_v2": [*SELECTION, "adaptation=ndam_v2"],
    "ndam_v2_joint": [*SELECTION, "adaptation=ndam_v2", "model.teachers=joint"],
}


def time_trainer(pretrained, sources, targets):
    """Return the CPU seconds of an epoch of `Seq2SeqTrainer`, with its defaults except that it saves nothing."""
    tokenizer = pretrained.tokenizer
    examples = [
        tokenizer(pretrained.prompt + source, text_target=target)
        for source, target in zip(sources, targets, strict=True)
    ]
    with tempfile.TemporaryDirectory() as directory:
        arguments = transformers.Seq2SeqTrainingArguments(
            directory, num_train_epochs=1, save_strategy="no", disable_tqdm=True
        )
        collator = transformers.DataCollatorForSeq2Seq(tokenizer)
        trainer = transformers.Seq2SeqTrainer(pretrained.load_model(), arguments, collator, examples)
        start = time.process_time()
        trainer.train()
        return time.process_time() - start


def compare_speed(arguments):
    """Print the target subwords per CPU second of both trainers, each on about 160 of the domain's pairs."""
    pretrained = ndam.Pretrained.open(MODEL_NAME, "en", "de")
    paths = [Path(arguments.root, arguments.domain, f"train.{language}") for language in ("en", "de")]
    sources, targets = (list(islice(read_lines(path), SPEED_PAIR_COUNT)) for path in paths)
    token_count = sum(map(len, pretrained.encode_targets(targets)))
    print(f"Seq2SeqTrainer: {token_count / time_trainer(pretrained, sources, targets):.0f} subwords/s", flush=True)
    corpus = ndam.encode_corpus(pretrained, *paths)
    runtime = Runtime(trainer_options={"accelerator": "cpu", "limit_val_batches": 0})
    for name in arguments.only or SPEED_VARIANTS:
        settings = ndam.FineTuningSettings(epochs=1, **SPEED_VARIANTS[name])
        data = ndam.Seq2SeqDataModule([corpus], [corpus], settings).truncate(10)
        token_count = sum(batch.token_count for batch in data.train_loader)
        module = ndam.Seq2SeqModule(pretrained, settings)
        start = time.process_time()
        fit_module(module, data, runtime)
        print(f"{name}: {token_count / (time.process_time() - start):.0f} subwords/s", flush=True)


def compute_bleu(pretrained, text):
    translator = ndam.Seq2SeqTranslator(pretrained)
    scores = {}
    for name, split in (text.dev | text.test).items():
        sources, references = (list(read_lines(path)) for path in split.files[:2])
        scores[f"{name}_bleu"] = round(corpus_bleu(translator.translate(sources), [references]).score, 2)
    return scores


def compare_methods(arguments):
    """Print each method's dev perplexities, BLEU and CPU seconds of training. A cached teacher costs no time."""
    for name in arguments.only or METHODS:
        config = ndam.load_config(
            *("model=seq2seq", f"model.pretrained={MODEL_NAME}", "data.source=en", "data.target=de"),
            *(f"data.root={arguments.root}", f"data.in_domain={arguments.domain}"),
            *(f"model.learning_rate={arguments.learning_rate}", f"model.epochs={arguments.epochs}", *METHODS[name]),
        )
        start = time.process_time()
        pretrained, runtime = ndam.Pretrained.open(MODEL_NAME, "en", "de"), Runtime()
        corpora = ndam.prepare_corpora(config.data)
        with tempfile.TemporaryDirectory() as directory:
            if config.selection.method != "none":
                corpora = select_corpora(corpora, config, runtime, Path(directory, "selection.png"))
            adapter = Seq2SeqAdapter(pretrained, corpora, config.seq2seq, config.training, runtime)
            model, curve = adapter.train_student()
            result = {"method": name, "cpu_seconds": round(time.process_time() - start)}
            result["dev_perplexity"] = [round(point["perplexity"], 3) for point in curve]
            pretrained.save(model, directory)
            result |= compute_bleu(ndam.Pretrained.open(directory), corpora.text)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["speed", "methods"])
    parser.add_argument("root", metavar="DIR")
    parser.add_argument("domain")
    parser.add_argument("--learning-rate", default="auto")
    parser.add_argument("--epochs", default="2")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the variants or methods to run")
    logging.basicConfig(level=logging.INFO)
    options = parser.parse_args()
    {"speed": compare_speed, "methods": compare_methods}[options.benchmark](options)
