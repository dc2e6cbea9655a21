"""Measure Arabic clitic segmentation and transliteration: unknown words, agreement with a treebank, BLEU and chrF.

    python benchmarks/arabic.py DATA [--gold ar_pud-ud-test.conllu --without news wiki] [--keep DIR] [--no-bleu]

DATA is an Arabic-English corpus directory. The systems use all its domains and no network. The one that transliterates
borrows the tuned weights of the one that only segments, so the two differ in nothing else.
"""

import argparse
import re
import tempfile
from collections import Counter
from pathlib import Path

from ndam_lightning import DataSettings, System, TranslationSettings, build_system, prepare_corpora
from ndam_lightning.corpus.vocabulary import count_words
from ndam_lightning.experiment.translations import Translations
from ndam_lightning.text.clitics import create_segmenter, learn_stems
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.spelling import normalize_text
from ndam_lightning.translation.extraction.corpus_texts import CorpusTexts


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--gold", type=Path, help="the CoNLL-U file of UD Arabic PUD")
    parser.add_argument("--without", nargs="+", default=[], help="domains that hold the treebank's text")
    parser.add_argument("--keep", type=Path, help="a directory for the systems; those already in it are not rebuilt")
    parser.add_argument("--no-bleu", action="store_true")
    parser.add_argument("--cache-dir")
    return parser.parse_args()


def count_source_words(corpora):
    return count_words((corpus.bitext.source, corpus.mask) for corpus in corpora)


def report_unknown_words(name, corpora):
    known = count_source_words(corpora.train)
    print(f"{name}: {known.total():,} training tokens of {len(known):,} kinds")
    for corpus in [*corpora.dev, *corpora.test]:
        counts = count_source_words([corpus])
        unknown = sum(count for word, count in counts.items() if word not in known)
        print(f"  {corpus.name}: {unknown} unknown of {counts.total():,} tokens, {unknown / counts.total():.2%}")


def read_gold_words(path):
    """For the odd and the even sentences: each written Arabic word as the treebank's pieces, with its count."""
    halves, pieces, sentence = {"odd": Counter(), "even": Counter()}, [], 0
    for line in read_lines(path):
        sentence += line.startswith("# sent_id")
        fields = line.split("\t")
        if fields[0].isdigit():
            arabic = re.fullmatch("[ء-ي]+", normalize_text(fields[1], "ar"))
            pieces += [arabic[0]] if arabic else []
            if pieces and not (arabic and "SpaceAfter=No" in fields[9]):
                halves["odd" if sentence % 2 else "even"][tuple(pieces)] += 1
                pieces = []
    return halves


def has_same_segments(tokens, pieces):
    """The treebank does not restore stems, so only the clitics are compared."""
    pairs = zip(tokens, pieces, strict=False)
    return len(tokens) == len(pieces) and all(token.strip("+") == piece for token, piece in pairs if "+" in token)


def report_agreement(corpora, path, without):
    counts = count_source_words(corpus for corpus in corpora.train if corpus.name not in without)
    segment = create_segmenter(learn_stems(counts))
    for half, words in read_gold_words(path).items():
        unseen = Counter({pieces: count for pieces, count in words.items() if "".join(pieces) not in counts})
        for name, part in ("words", words), ("unseen words", unseen):
            right = sum(count for pieces, count in part.items() if has_same_segments(segment("".join(pieces)), pieces))
            whole = sum(count for pieces, count in part.items() if len(pieces) == 1)
            size = part.total()
            print(f"{half} sentences, {size:,} {name}: {right / size:.1%} cut right, {whole / size:.1%} with no cuts")


def load_or_build_system(directory, corpora, **settings):
    return (
        System.load(directory)
        if directory.exists()
        else build_system(corpora, TranslationSettings(**settings), directory)
    )


def report_scores(name, system, corpora):
    texts = CorpusTexts(corpora, TranslationSettings().table_settings)
    for corpus in [*corpora.dev, *corpora.test]:
        translations = Translations.from_system(system, texts.read_held_out_text([corpus.name]))
        scores = translations.compute_scores()
        left = sum(bool(re.search("[ء-ي]", line)) for line in translations.hypotheses)
        metrics = f"BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f}, {left} lines with Arabic left in them"
        print(f"{name}, {corpus.name}: {metrics}", flush=True)


def main():
    arguments = parse_arguments()
    whole, split = (
        prepare_corpora(DataSettings(root=arguments.data, clitics=clitics), arguments.cache_dir)
        for clitics in (False, True)
    )
    report_unknown_words("unsegmented", whole)
    report_unknown_words("segmented", split)
    if arguments.gold:
        report_agreement(whole, arguments.gold, arguments.without)
    if arguments.no_bleu:
        return
    with tempfile.TemporaryDirectory() as scratch:
        directory = arguments.keep or Path(scratch)
        report_scores("unsegmented", load_or_build_system(directory / "unsegmented", whole, transliterate=False), whole)
        copier = load_or_build_system(directory / "segmented", split, transliterate=False)
        report_scores("segmented", copier, split)
        system = load_or_build_system(directory / "transliterating", split, tuning_iterations=0)
        report_scores("segmented and transliterated", system.with_decoding(weights=copier.decoding.weights), split)


if __name__ == "__main__":
    main()
