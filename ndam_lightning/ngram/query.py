"""Querying n-gram models from Python, and keeping them on disk ready to be mapped."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ndam_lightning.corpus.vocabulary import UNKNOWN
from ndam_lightning.errors import InputError
from ndam_lightning.ngram.automaton import ARC, STATE, Automaton, build_automaton, score_words
from ndam_lightning.ngram.model import NgramModel, WordIds
from ndam_lightning.support.arrays import Array, map_array, partition_rows
from ndam_lightning.support.files import (
    PathLike,
    expand_path,
    read_json,
    wrap_read_errors,
    write_directory_atomically,
    write_json,
)
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import BLOCK_TOKENS, Sentences

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Perplexity:
    """Sentence ends count as tokens, and empty sentences are left out."""

    perplexity: float
    perplexity_of_known: float
    """Without the unknown words, as SRILM reports it."""
    tokens: int
    unknown: int


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """A model that answers queries. Kernels take its `automaton`, and word ids from `ids_of`."""

    words: Sequence[str]
    order: int
    automaton: Automaton

    @cached_property
    def ids_of(self) -> WordIds:
        """Call it on words to get the model's int32 ids, with `UNKNOWN` for those it lacks."""
        return WordIds(self.words)

    def word_log_probs(self, sentences: Sentences) -> Array:
        """ln p of every word, each sentence's words being followed by ln p of its end."""
        return np.concatenate([np.empty(0), *(log_probs for _, _, log_probs in self._score_blocks(sentences))])

    def sentence_log_probs(self, sentences: Sentences, chosen: Array | None = None) -> Array:
        """ln p of every sentence, its end included. With a mask `chosen`, the sentences that it leaves out get 0."""
        totals = np.zeros(len(sentences))
        for rows, block, log_probs in self._score_blocks(sentences, chosen):
            totals[rows] = np.add.reduceat(log_probs, block.offsets[:-1] + np.arange(len(block)))
        return totals

    def perplexity(self, sentences: Sentences) -> Perplexity:
        """The perplexity on `sentences`. Raises `InputError` if they have no words."""
        total = known_total = 0.0
        token_count = unknown_count = 0
        for _, block, log_probs in self._score_blocks(sentences):
            is_scored = get_scored_token_mask(block)
            is_known = is_scored & np.insert(block.ids != UNKNOWN, block.offsets[1:], True)
            total += log_probs[is_scored].sum()
            known_total += log_probs[is_known].sum()
            token_count += int(is_scored.sum())
            unknown_count += int(is_scored.sum() - is_known.sum())
        if not token_count:
            raise InputError("there are no words to measure perplexity on")
        return Perplexity(
            math.exp(-total / token_count),
            math.exp(-known_total / (token_count - unknown_count)),
            token_count,
            unknown_count,
        )

    def _score_blocks(
        self, sentences: Sentences, chosen: Array | None = None
    ) -> Iterator[tuple[slice | Array, Sentences, Array]]:
        """For each block of sentences: its rows, itself in the model's ids, and its words' log-probabilities."""
        table = self.ids_of(sentences.words)
        with create_progress_bar("Scoring with n-grams", len(sentences), " lines") as bar:
            for span in partition_rows(sentences.offsets, BLOCK_TOKENS):
                rows = span if chosen is None else span.start + np.flatnonzero(chosen[span])
                block = sentences.take(rows)
                block = Sentences(self.words, table.take(block.ids), block.offsets)
                log_probs = np.empty(len(block.ids) + len(block))
                score_words(self.automaton, block.ids, block.offsets, log_probs)
                yield rows, block, log_probs
                bar.update(span.stop - span.start)

    def save(self, folder: PathLike) -> None:
        """Write the new directory `folder`, which `load` memory-maps."""
        arcs, states, _ = self.automaton
        with write_directory_atomically(folder) as staging_directory:
            (staging_directory / "arcs").write_bytes(arcs.view(np.uint8).data)
            (staging_directory / "states").write_bytes(states.view(np.uint8).data)
            header = {"format_version": FORMAT_VERSION, "order": self.order, "arcs": len(arcs), "states": len(states)}
            write_json(staging_directory / "ngrams.json", header | {"words": list(self.words)}, indent=None)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Memory-map a directory that `save` wrote. Raises `InputError` if it is damaged or of another version."""
        folder = expand_path(folder)
        header = read_json(folder / "ngrams.json")
        with wrap_read_errors(folder, KeyError, TypeError):
            if (version := header["format_version"]) != FORMAT_VERSION:
                raise InputError(f"{folder} has format version {version}, and this release reads {FORMAT_VERSION}")
            arcs = map_array(folder / "arcs", ARC)
            states = map_array(folder / "states", STATE)
            words = header["words"]
            if (len(arcs), len(states)) != (header["arcs"], header["states"]) or len(words) >= len(arcs):
                raise ValueError("its files have the wrong sizes")
            return cls(words, header["order"], Automaton(arcs, states, len(words)))


def compile_model(model: NgramModel) -> CompiledModel:
    """Index `model` for queries."""
    return CompiledModel(model.words, model.order, build_automaton(model))


def get_scored_token_mask(sentences: Sentences) -> Array:
    """A mask over `word_log_probs` that drops the ends of empty sentences."""
    return np.repeat(sentences.lengths > 0, sentences.lengths + 1)
