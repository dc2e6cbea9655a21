"""Training two HMMs to agree (Liang et al., 2006): the expected count of a link is the product of its posteriors."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ndam_lightning.alignment.fast_align_training import DirectedCorpora, train_direction
from ndam_lightning.alignment.hmm_inference import HmmProbabilities, WordFeatures, compute_posteriors, partition_pairs
from ndam_lightning.alignment.links import TrainingCorpus
from ndam_lightning.alignment.parameters import JUMP_COUNT, MAX_JUMP, CellCounts, CountAccumulator, Hmm
from ndam_lightning.alignment.vocabulary import Vocabulary
from ndam_lightning.support.arrays import Array, compute_row_indices
from ndam_lightning.support.parallel import map_in_threads
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import Bitext

FAST_ALIGN_ITERATIONS, HMM_ITERATIONS = 2, 3
MAX_ENTRIES = 8_000_000
MIN_COUNT = 0.002
# The jump distributions have few parameters, so they are estimated from about this many pairs per task.
JUMP_SAMPLE_SIZE = 500
_INITIAL_JUMPS = np.tile(1 / np.sqrt(1 + abs(np.arange(JUMP_COUNT) - MAX_JUMP - 1)), (2, 1))


class _TaskCounts(NamedTuple):
    links: CellCounts
    jumps: Array
    token_count: int = 0


def train_hmm(corpora: Sequence[TrainingCorpus], stems: Sequence[Vocabulary], frequencies: Sequence[Array]) -> Hmm:
    """Train both HMMs by EM. `stems` and `frequencies` hold the source's value and then the target's."""
    encoded_corpora = [(corpus, WordFeatures.from_bitext(corpus.bitext, stems)) for corpus in corpora]
    unlinked = [(corpus, features) for corpus, features in encoded_corpora if corpus.links_path is None]

    def sum_counts(tasks: Iterable[_TaskCounts]) -> Hmm:
        # The tasks depend only on the text and are summed in order, so the thread count does not affect the result.
        accumulator = CountAccumulator(MAX_ENTRIES)
        jumps = _INITIAL_JUMPS / _INITIAL_JUMPS.sum()
        for counts in tasks:
            accumulator.add_counts(counts.links)
            jumps += counts.jumps
            progress_bar.update(counts.token_count)
        return Hmm(accumulator.build_table(len(stems[0])), frequencies[0], frequencies[1], jumps)

    def run_e_step(probabilities: HmmProbabilities) -> Iterator[_TaskCounts]:
        table = supervised_model.table
        cells = compute_row_indices(table.offsets) << 32 | table.columns
        yield _TaskCounts(CellCounts(cells, table.values), supervised_model.jumps)
        for corpus, features in unlinked:
            count_links = partial(_count_expected_links, probabilities, features, corpus)
            yield from map_in_threads(count_links, partition_pairs(corpus.bitext, corpus.mask))

    unlinked_token_count = sum(int(corpus.bitext.source.lengths[corpus.mask].sum()) for corpus, _ in unlinked)
    total = FAST_ALIGN_ITERATIONS * int(frequencies[0].sum()) + HMM_ITERATIONS * unlinked_token_count
    with create_progress_bar("Training the aligner", total if unlinked_token_count else 0, " words") as progress_bar:
        supervised_model = sum_counts(*_count_supplied_links(corpus, features) for corpus, features in encoded_corpora)
        if not unlinked_token_count:
            return supervised_model
        # EM finds a poor local optimum from uniform parameters, so it starts at the counts of fast_align's model.
        directed_corpora = DirectedCorpora(corpora, stems, generated_side=0)
        table = train_direction(directed_corpora, frequencies[0], progress_bar.update, FAST_ALIGN_ITERATIONS).table
        table.values[:] *= frequencies[1][table.columns]
        model = supervised_model._replace(table=table, jumps=_INITIAL_JUMPS)
        for _ in range(HMM_ITERATIONS):
            model = sum_counts(run_e_step(HmmProbabilities.from_counts(model)))
    return model


def _count_expected_links(
    probabilities: HmmProbabilities, features: WordFeatures, corpus: TrainingCorpus, span: slice
) -> _TaskCounts:
    block = corpus.bitext.take(span.start + np.flatnonzero(corpus.mask[span]))
    stride = 1 + block.pair_count // JUMP_SAMPLE_SIZE
    posteriors = compute_posteriors(probabilities, features, block, 2 * np.sqrt(MIN_COUNT), stride)
    weights = posteriors.forward * posteriors.reverse
    indices = np.flatnonzero(weights > MIN_COUNT)
    counts = _sum_by_stems(features, block, posteriors.source[indices], posteriors.target[indices], weights[indices])
    return _TaskCounts(counts, posteriors.jumps * stride, len(block.source.ids))


def _count_supplied_links(corpus: TrainingCorpus, features: WordFeatures) -> Iterator[_TaskCounts]:
    """Count the links of `corpus.links_path`. In each direction, the links of a token have a total weight of 1."""
    for block, _, rows, (source_positions, target_positions) in corpus.read_usable_links():
        source = block.source.offsets[rows] + source_positions
        target = block.target.offsets[rows] + target_positions
        weights = 1 / (np.bincount(source)[source] * np.bincount(target)[target])
        jumps = np.zeros((2, JUMP_COUNT))
        for counts, conditioning, generated in zip(jumps, (source, target), (target, source), strict=True):
            order = np.argsort(generated, kind="stable")
            is_jump = (np.diff(rows) == 0) & (np.diff(generated[order]) > 0)
            counts += np.bincount(MAX_JUMP + np.diff(conditioning[order])[is_jump], minlength=JUMP_COUNT)
        yield _TaskCounts(_sum_by_stems(features, block, source, target, weights), jumps)


def _sum_by_stems(features: WordFeatures, block: Bitext, source: Array, target: Array, weights: Array) -> CellCounts:
    rows = features.stem_ids[0][block.source.ids[source]]
    columns = features.stem_ids[1][block.target.ids[target]]
    return CellCounts(rows.astype(np.int64) << 32 | columns, weights).sum_duplicates()
