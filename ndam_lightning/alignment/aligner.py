"""The word aligner. Training and inference are imported lazily, so that loading a model does not import Numba."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from ndam_lightning.alignment.links import Links, TrainingCorpus
from ndam_lightning.alignment.parameters import DEFAULT_METHOD, MAX_LENGTH, METHODS, FastAlign, Hmm, Method
from ndam_lightning.alignment.storage import load_aligner_files, save_aligner_files
from ndam_lightning.alignment.vocabulary import StemVocabulary, Vocabulary
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_arrays, concatenate_ranges
from ndam_lightning.support.files import PathLike, expand_path
from ndam_lightning.support.parallel import map_in_threads
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import Bitext, Sentences
lazy from ndam_lightning.alignment.fast_align_inference import decode_symmetrized_links
lazy from ndam_lightning.alignment.fast_align_training import train_fast_align
lazy from ndam_lightning.alignment.hmm_inference import HmmProbabilities, WordFeatures, decode_posterior_links
lazy from ndam_lightning.alignment.hmm_training import train_hmm


@dataclass(frozen=True, eq=False)
class Aligner:
    """Two HMMs that are trained to agree, or fast_align's model in both directions, with their vocabularies."""

    source: Vocabulary
    target: Vocabulary
    model: Hmm | FastAlign

    @classmethod
    def train(
        cls,
        corpora: Sequence[Bitext],
        max_length: int = 80,
        links: Sequence[PathLike | None] | None = None,
        method: Method = DEFAULT_METHOD,
    ) -> Self:
        """Train on the pairs with 1 to `max_length` tokens per side. The result is independent of the thread count.

        `links` has a Pharaoh file or None for each corpus; a file's links are counted instead of the posteriors.
        Raise `ConfigError` for an unknown `method`, and `InputError` for invalid links or if no pair is usable.
        """
        if method not in METHODS:
            raise ConfigError(f"the alignment method {method!r} is not one of {', '.join(METHODS)}")
        max_length = min(max_length, MAX_LENGTH)
        masks = [corpus.compute_usable_mask(max_length) for corpus in corpora]
        if not any(mask.any() for mask in masks):
            raise InputError(f"no pair has 1 to {max_length} tokens on each side, so the aligner has nothing to learn")
        training_corpora = list(map(TrainingCorpus, corpora, masks, links or [None] * len(corpora), strict=True))
        vocabulary_type = StemVocabulary if method == "hmm" else Vocabulary
        source, source_counts = vocabulary_type.from_corpora([corpus.source for corpus in corpora], masks)
        target, target_counts = vocabulary_type.from_corpora([corpus.target for corpus in corpora], masks)
        train_model = train_hmm if method == "hmm" else train_fast_align
        return cls(source, target, train_model(training_corpora, (source, target), (source_counts, target_counts)))

    def align(self, bitext: Bitext) -> Links:
        """Return the links of `bitext`: none for a pair with an empty side, and the diagonal above 1,023 tokens."""
        block_links = [links for _, links in self.align_blocks(bitext)]
        return Links(
            concatenate_arrays((links.source for links in block_links), np.uint16),
            concatenate_arrays((links.target for links in block_links), np.uint16),
            compute_offsets(concatenate_arrays((np.diff(links.offsets) for links in block_links), np.int64)),
        )

    def align_blocks(self, bitext: Bitext) -> Iterator[tuple[Bitext, Links]]:
        """Yield consecutive blocks of `bitext`, each with its links. The blocks are aligned in parallel."""
        align_block = partial(_align_block, self._create_decoder(bitext))
        with create_progress_bar("Aligning", bitext.pair_count, " pairs") as progress_bar:
            for block, links in map_in_threads(align_block, (block for _, block in bitext.iterate_blocks())):
                yield block, links
                progress_bar.update(block.pair_count)

    def save(self, directory: PathLike) -> None:
        """Write the aligner to `directory`. Raise `InputError` unless `directory` is new or empty."""
        save_aligner_files(directory, self.source, self.target, self.model)

    @classmethod
    def load(cls, directory: PathLike) -> Self:
        """Read the aligner in `directory`. Raise `InputError` if a file is missing or damaged."""
        return cls(*load_aligner_files(expand_path(directory)))

    def _create_decoder(self, bitext: Bitext) -> Callable[[Bitext], Links]:
        """Return a function that aligns a block of `bitext` whose sentences have at most `MAX_LENGTH` tokens."""
        if isinstance(self.model, FastAlign):
            id_maps = self.source.lookup_ids(bitext.source.words), self.target.lookup_ids(bitext.target.words)
            return partial(decode_symmetrized_links, self.model, id_maps)
        features = WordFeatures.from_bitext(bitext, (self.source, self.target))
        return partial(decode_posterior_links, self._hmm_probabilities, features)

    @cached_property
    def _hmm_probabilities(self) -> HmmProbabilities:
        assert isinstance(self.model, Hmm)
        return HmmProbabilities.from_counts(self.model)


def _align_block(decode_links: Callable[[Bitext], Links], block: Bitext) -> tuple[Bitext, Links]:
    is_modelled = block.compute_usable_mask(MAX_LENGTH)
    links = decode_links(Bitext(*(_clear_unselected_sentences(side, is_modelled) for side in block)))
    return block, _add_diagonal_links(links, block, np.flatnonzero(block.compute_usable_mask() & ~is_modelled))


def _clear_unselected_sentences(sentences: Sentences, mask: Array) -> Sentences:
    lengths = sentences.lengths
    return Sentences(sentences.words, sentences.ids[np.repeat(mask, lengths)], compute_offsets(lengths * mask))


def _add_diagonal_links(links: Links, bitext: Bitext, rows: Array) -> Links:
    """Link each target token of `rows`, which have no links yet, to the source token at the same relative position."""
    if not len(rows):
        return links
    lengths = bitext.target.lengths[rows]
    target = concatenate_ranges(np.zeros_like(lengths), lengths)
    source = (2 * target + 1) * np.repeat(bitext.source.lengths[rows], lengths) // np.repeat(2 * lengths, lengths)
    indices = np.repeat(links.offsets[rows], lengths)
    link_counts = np.diff(links.offsets)
    link_counts[rows] = lengths
    offsets = compute_offsets(link_counts)
    return Links(np.insert(links.source, indices, source), np.insert(links.target, indices, target), offsets)
