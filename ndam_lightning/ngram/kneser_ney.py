"""Interpolated modified Kneser-Ney estimation (Chen and Goodman 1998), with the conventions of KenLM's lmplz."""

import logging
from collections.abc import Iterable, Sequence
from itertools import chain, compress

import numpy as np

from ndam_lightning.corpus.vocabulary import END, START
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.ngram.counting import RUN_BITS, Counts, count_ngrams, split_at_group_boundaries
from ndam_lightning.ngram.model import Level, NgramModel, WordIds, prepend_markers
from ndam_lightning.support.arrays import Array, partition_rows
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import BLOCK_TOKENS, Sentences

log = logging.getLogger(__name__)

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
MAX_TOKENS = 2**31 - 1


def estimate(
    text: Sentences | Sequence[Sentences], order: int, vocabulary: Iterable[str] | None = None, *, quiet: bool = False
) -> NgramModel:
    """A model of one text, or of several pooled. Empty sentences are left out.

    With a `vocabulary`, other words count as `<unk>`, and its words get some probability even if they never occur.
    `quiet` drops the warning about fallback discounts, for internal models.

    Raises `ConfigError` for an `order` below 1, and `InputError` for an empty text or one over `MAX_TOKENS`.
    """
    check_order(order)
    corpora = [text] if isinstance(text, Sentences) else text
    if vocabulary is None:
        vocabulary = chain.from_iterable(compress(corpus.words, corpus.count_words().tolist()) for corpus in corpora)
    words = prepend_markers(vocabulary)
    orders = count_ngrams(_concatenate_sentences(corpora, WordIds(words)), len(words), order)

    levels: list[Level] = []
    fallback_orders = []
    # Unigrams are interpolated with the uniform distribution over all that can be predicted, which <s> cannot.
    lower_probs = np.full(1, 1 / (len(words) - 1), np.float32)
    with create_progress_bar("Estimating n-grams", order, " orders") as bar:
        current: Counts | None = next(orders)
        while current is not None:
            next_order = next(orders, None)
            if next_order is not None:
                _adjust_counts(current.counts, next_order.suffixes)
            discounts = _estimate_discounts(current.counts)
            if discounts is None:
                fallback_orders.append(len(levels) + 1)
            probs, backoffs = _interpolate_probs(current, discounts or FALLBACK_DISCOUNTS, lower_probs)
            if levels:
                levels[-1] = levels[-1]._replace(backoffs=backoffs)
            levels.append(Level(current.contexts, current.words, probs, np.empty(0, np.float32)))
            current, lower_probs = next_order, probs
            bar.update()
    for level in levels:
        np.log(level.log_probs, out=level.log_probs)
        np.log(level.backoffs, out=level.backoffs)
    levels[0].log_probs[START] = 0

    if fallback_orders and not quiet:
        log.warning(
            "The text is too small or too repetitive to give Kneser-Ney discounts for order %s; using %s, %s and %s.",
            ", ".join(map(str, fallback_orders)),
            *FALLBACK_DISCOUNTS,
        )
    return NgramModel(words, levels)


def estimate_units(units: Array, offsets: Array, unit_count: int, order: int, *, quiet: bool = False) -> NgramModel:
    """A model of integers in `range(unit_count)`. Unit `u` is spelled `str(u)` and has the id `FIRST_WORD + u`."""
    if len(units) and not 0 <= units.min() <= units.max() < unit_count:
        raise InputError(f"units must lie between 0 and {unit_count - 1}, but span {units.min()} to {units.max()}")
    names = list(map(str, range(unit_count)))
    return estimate(Sentences(names, units, offsets), order, names, quiet=quiet)


def check_order(order: int) -> None:
    if order < 1:
        raise ConfigError(f"the order of an n-gram model must be at least 1, not {order}")


def _concatenate_sentences(corpora: Sequence[Sentences], word_ids: WordIds) -> Array:
    """The model's ids of all sentences, concatenated, each between `START` and `END`."""
    size = sum(len(corpus.ids) + 2 * np.count_nonzero(corpus.lengths) for corpus in corpora)
    if not size:
        raise InputError("there are no words to estimate an n-gram model from")
    if size > MAX_TOKENS:
        raise InputError(f"an n-gram model takes at most {MAX_TOKENS:,} tokens; train on parts and mix the models")
    text = np.empty(size, np.int32)
    filled = 0
    for corpus in corpora:
        table = word_ids(corpus.words)
        for span in partition_rows(corpus.offsets, BLOCK_TOKENS):
            block = corpus.take(span)
            lengths = block.lengths[block.lengths > 0] + 2
            stops = np.cumsum(lengths)
            part = text[filled : filled + lengths.sum()]
            is_word = np.ones(len(part), bool)
            for positions, marker in (stops - lengths, START), (stops - 1, END):
                part[positions] = marker
                is_word[positions] = False
            part[is_word] = table.take(block.ids)
            filled += len(part)
    return text


def _adjust_counts(counts: Array, longer_suffixes: Array) -> None:
    """Replace each count by the number of distinct words seen before the n-gram. Those that open with <s> have none."""
    predecessors = np.zeros_like(counts)
    for block in _split_into_blocks(longer_suffixes):
        np.add.at(predecessors, block.astype(np.intp), np.int32(1))
    np.copyto(counts, predecessors, where=predecessors > 0)


def _estimate_discounts(counts: Array) -> tuple[float, ...] | None:
    """D1, D2 and D3+ of Chen and Goodman's equation 26, or None where they are undefined or out of range."""
    count_of_counts = [
        sum(int(np.count_nonzero(block == count)) for block in _split_into_blocks(counts)) for count in range(5)
    ]
    if not all(count_of_counts[1:4]):
        return None
    y = count_of_counts[1] / (count_of_counts[1] + 2 * count_of_counts[2])
    discounts = tuple(
        count - (count + 1) * y * count_of_counts[count + 1] / count_of_counts[count] for count in (1, 2, 3)
    )
    return discounts if min(discounts) > 0 else None


def _interpolate_probs(level: Counts, discounts: Sequence[float], lower_probs: Array) -> tuple[Array, Array]:
    """p(word | context) of each n-gram, written over its count, and each context's back-off weight."""
    discount_by_count = np.array([0, *discounts])
    probs = level.counts.view(np.float32)
    backoffs = np.ones_like(lower_probs)
    for run in split_at_group_boundaries(level.contexts):
        first = int(level.contexts[run.start])
        contexts = (level.contexts[run] - first).astype(np.intp)
        counts = level.counts[run].astype(np.float64)
        discounted = discount_by_count.take(level.counts[run], mode="clip")
        totals = np.bincount(contexts, counts)
        backoff_mass = np.bincount(contexts, discounted)
        lower_order_mass = backoff_mass.take(contexts) * lower_probs.take(level.suffixes[run])
        probs[run] = (counts - discounted + lower_order_mass) / totals.take(contexts)
        np.divide(backoff_mass, totals, out=backoffs[first : first + len(totals)], where=totals > 0)
    return probs, backoffs


def _split_into_blocks(values: Array) -> list[Array]:
    return np.array_split(values, (len(values) >> RUN_BITS) + 1)
