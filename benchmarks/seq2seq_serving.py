"""Translation with an encoder-decoder on one core: its speed beside `generate`, and the gain from reranking."""

import argparse
import os
import tempfile
import time
from itertools import batched
from pathlib import Path

import sacrebleu
import torch
from measure import describe_machine

from ndam_lightning import DataSettings, Pretrained, Seq2SeqTranslator, TranslationSettings, prepare_corpora
from ndam_lightning.evaluation.significance import (
    compute_p_over_sentences,
    compute_resampled_bleu,
    compute_sentence_statistics,
)
from ndam_lightning.serving.building import build_reranker
from ndam_lightning.text.lines import read_lines

BATCH_SIZE = 32


def measure_call(function, *arguments, **options):
    """Return the function's result and its CPU seconds."""
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def translate_with_generate(pretrained, model, lines, beam_size):
    """The baseline: float32 `generate` on batches of similar length."""
    sources, translations = pretrained.encode_sources(lines), {}
    for rows in batched(sorted(range(len(lines)), key=lambda row: len(sources[row])), BATCH_SIZE, strict=False):
        inputs = pretrained.tokenizer.pad({"input_ids": [sources[row] for row in rows]}, return_tensors="pt")
        max_length = 3 * inputs["input_ids"].shape[1] + 16
        output = model.generate(**inputs, num_beams=beam_size, early_stopping=True, max_length=max_length)
        translations.update(zip(rows, pretrained.tokenizer.batch_decode(output, skip_special_tokens=True), strict=True))
    return [translations[row] for row in range(len(lines))]


def translate_raw_lines(translator, lines):
    """CTranslate2's search alone, without sentence splitting or span protection."""
    pretrained = translator.generator.pretrained
    results = translator.generator.search.find_hypotheses(pretrained.encode_sources(lines), translator.beam_size)
    return pretrained.tokenizer.batch_decode([hypotheses[0].ids for hypotheses in results], skip_special_tokens=True)


def print_scores(name, translations, seconds, sources, references):
    bleu = sacrebleu.corpus_bleu(translations, [references]).score
    chrf = sacrebleu.corpus_chrf(translations, [references]).score
    word_count = sum(len(line.split()) for line in sources)
    print(f"{name}: BLEU {bleu:.2f}, chrF {chrf:.2f}, {word_count / seconds:.0f} words per CPU second", flush=True)


def compare_speed(translator, sources, references):
    pretrained = translator.generator.pretrained
    model = pretrained.load_model()
    translator.translate(["A first call compiles the tokenizer's 2 patterns."])
    for name, function, arguments in [
        ("ndam translate", translator.translate, [sources]),
        ("the search alone", translate_raw_lines, [translator, sources]),
        ("generate", translate_with_generate, [pretrained, model, sources, translator.beam_size]),
    ]:
        print_scores(name, *measure_call(function, *arguments), sources, references)


def compare_reranking(translator, sources, references, corpora, joint_model=None, use_ncode=False):
    translator.reranker = None
    before, seconds = measure_call(translator.translate, sources)
    print_scores("the model alone", before, seconds, sources, references)
    options = {"joint_model": joint_model, "ncode": TranslationSettings() if use_ncode else None}
    with tempfile.TemporaryDirectory() as directory:
        result, seconds = measure_call(build_reranker, translator, corpora, Path(directory, "reranker"), **options)
        print(
            f"dev BLEU {result.model_bleu:.2f} alone, {result.tuned_bleu:.2f} tuned, "
            f"{result.cross_validated_bleu:.2f} cross-validated; used: {result.is_used}; {seconds:.0f} CPU seconds"
        )
        after, seconds = measure_call(translator.translate, sources)
    print_scores("reranked", after, seconds, sources, references)
    resampled = compute_resampled_bleu(compute_sentence_statistics([before, after], [references]))
    print(f"p = {compute_p_over_sentences(resampled[1:], resampled[:1]):.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["speed", "reranking"])
    parser.add_argument("domain", type=Path, help="a directory with {train,dev,test}.{en,de}")
    parser.add_argument("--model", default="google-t5/t5-small", help="a name, a directory or a run")
    parser.add_argument("--beam", type=int, default=4)
    parser.add_argument("--joint-model", help="a joint model's directory, as a feature")
    parser.add_argument("--ncode", action="store_true", help="build an n-code system, as a candidate and a feature")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    print(describe_machine())
    translator = Seq2SeqTranslator(Pretrained.open(options.model, "en", "de"), beam_size=options.beam)
    sources, references = (list(read_lines(options.domain / f"test.{language}")) for language in ("en", "de"))
    if options.task == "speed":
        compare_speed(translator, sources, references)
        return
    data = DataSettings(source="en", target="de", root=options.domain.parent, in_domain=options.domain.name)
    compare_reranking(translator, sources, references, prepare_corpora(data), options.joint_model, options.ncode)


if __name__ == "__main__":
    main()
