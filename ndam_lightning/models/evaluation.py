"""Scoring files of any size, and perplexity."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ndam_lightning.alignment.links import parse_links
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import InputError
from ndam_lightning.models.model import Model
from ndam_lightning.support.arrays import sum_rows
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.formats.side import TARGET
from ndam_lightning.text.inputs import resolve_side, resolve_side_pair
from ndam_lightning.text.lines import Lines, read_blocks
from ndam_lightning.text.sentences import Bitext

_BLOCK_LINES = 5000


@dataclass(frozen=True)
class Evaluation:
    perplexity: float
    ngrams: int
    unknown_rate: float
    """The fraction of target words outside the model's vocabulary. In `perplexity` each counts as all of `<unk>`."""
    open_vocabulary_perplexity: float
    """With each unknown word given only its share of `<unk>`. It can compare different texts and vocabularies."""


def read_aligned(
    model: Model,
    source: PathLike,
    target: PathLike | None,
    tokenized: bool = False,
    links: PathLike | None = None,
    extra_file: PathLike | None = None,
) -> Iterator[tuple[AlignedCorpus, Lines]]:
    """Yield aligned blocks of the files, each with the same lines of `extra_file`, or else of the target.

    Without `target`, `source` holds both of the model's languages, or only the target for a language model.
    """
    # Links count tokens, so their text is tokenised.
    tokenizers = model.tokenizers.for_tokenized_text(tokenized or links is not None)
    if target is None and links is None and not model.network.model_settings.source_words:
        side = resolve_side(source, tokenizers.target.language, TARGET)
        for block in read_blocks(side, *filter(None, [extra_file]), block_size=_BLOCK_LINES, progress_label="Scoring"):
            text = tokenizers.target.encode(block[0])
            yield model.align(Bitext(text, text)), block[-1]
        return
    sides = resolve_side_pair(source, target, [tokenizers.source.language, tokenizers.target.language])
    paths = [*sides, *(path for path in (extra_file, links) if path is not None)]
    for block in read_blocks(*paths, block_size=_BLOCK_LINES, progress_label="Scoring"):
        bitext = tokenizers.encode(*block[:2])
        corpus = model.align(bitext, None if links is None else parse_links(block[-1], bitext))
        yield corpus, block[1 if extra_file is None else 2]


def score_files(
    model: Model | PathLike,
    source: PathLike,
    target: PathLike | None = None,
    *,
    per_word: bool = False,
    normalized: bool = True,
    tokenized: bool = False,
    links: PathLike | None = None,
    share_unk: bool = True,
) -> Iterator[list[float]]:
    """Yield the log-probability of every line, or with `per_word` that of each token and of `</s>`.

    An unknown word gets its share of the probability of `<unk>`, or with `share_unk=False` all of it. Without `target`,
    `source` holds both languages. `normalized=False` skips the softmax, and `links` is a file of Pharaoh links for
    tokenized text. Raises `InputError` for unreadable or mismatched files.
    """
    model = Model.resolve(model)
    for corpus, _ in read_aligned(model, source, target, tokenized, links):
        scores = model.score_corpus(corpus, "exact" if normalized else "none")
        if share_unk:
            scores += model.compute_unk_log_shares(corpus)
        if per_word:
            values = scores.tolist()
            yield from (values[start:stop] for start, stop in pairwise(corpus.ngram_offsets.tolist()))
        else:
            yield from sum_rows(scores, corpus.ngram_offsets)[:, None].tolist()


def evaluate(
    model: Model | PathLike,
    source: PathLike,
    target: PathLike | None = None,
    *,
    tokenized: bool = False,
    links: PathLike | None = None,
) -> Evaluation:
    """Return the perplexity under the exact softmax, without the pairs that have an empty side.

    The arguments and errors are those of `score_files`.
    """
    model = Model.resolve(model)
    blocks = read_aligned(model, source, target, tokenized, links)
    usable = (replace(block, mask=block.bitext.compute_usable_mask()) for block, _ in blocks)
    return evaluate_corpora(model, usable, str(target or source))


def evaluate_corpora(model: Model, corpora: Iterable[AlignedCorpus], name: str) -> Evaluation:
    log_probability = unk_log_share = 0.0
    ngram_count = word_count = unknown_count = 0
    vocabulary = model.vocabularies.target
    for corpus in corpora:
        scores = model.score_corpus(corpus, "exact")
        log_probability += float(scores.sum(dtype=np.float64))
        ngram_count += len(scores)
        counts = corpus.bitext.target.count_words(corpus.mask)
        ids = vocabulary.lookup_ids(corpus.bitext.target.words)
        word_count += int(counts.sum())
        unknown_count += int(counts[vocabulary.is_unknown(ids)].sum())
        unk_log_share += float(counts @ vocabulary.compute_unk_log_shares(ids))
    if not ngram_count:
        raise InputError(f"{name}: no pair has words on both sides, so there is nothing to evaluate")
    return Evaluation(
        perplexity=math.exp(-log_probability / ngram_count),
        ngrams=ngram_count,
        unknown_rate=unknown_count / word_count,
        open_vocabulary_perplexity=math.exp(-(log_probability + unk_log_share) / ngram_count),
    )
