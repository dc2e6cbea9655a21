"""BLEU's sufficient statistics, equal to sacreBLEU's, for many candidates of each sentence."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
lazy from sacrebleu.metrics.bleu import BLEU

from ndam_lightning.evaluation.sacrebleu_inputs import check_references, get_bleu_tokenizer_name
from ndam_lightning.support.arrays import Array, compute_offsets, concatenate_ranges
from ndam_lightning.support.kernels import kernel
from ndam_lightning.text.sentences import Sentences, WordIndex

ORDER = 4
# A row of statistics: the two lengths, then the matched n-grams by order, then all n-grams by order.
LENGTH, REFERENCE_LENGTH, MATCHES, TOTALS, WIDTH = 0, 1, 2, 2 + ORDER, 2 + 2 * ORDER


class References:
    """The references' n-grams, in a trie whose root `n` is sentence `n`."""

    def __init__(
        self, references: Sequence[Sequence[str]], lowercase: bool, tokenized: bool, target_language: str = ""
    ) -> None:
        """`references` has a list of lines per reference set. The other arguments are those of `corpus_scores`."""
        check_references(references)
        tokenizer_name = get_bleu_tokenizer_name(target_language, tokenized)
        tokenizer = BLEU(tokenize=tokenizer_name).tokenizer

        def tokenize(text: str) -> str:
            return str(tokenizer(text.lower() if lowercase else text))

        # No rule of 13a spans a space, so it runs once per distinct chunk. The other tokenizers run on whole lines.
        self._tokenize_line = str.rstrip if tokenizer_name == "13a" else lambda line: tokenize(line.rstrip())
        self._split = cache(lambda chunk: tokenize(chunk).split()) if tokenizer_name == "13a" else str.split
        self._index = WordIndex()
        reference_sets = [self._encode(lines) for lines in references]
        self._lengths = np.stack([sentences.lengths for sentences in reference_sets], axis=1)

        root_count = len(self)
        nodes: dict[tuple[int, int], int] = {}
        max_counts: Counter[int] = Counter()
        for sentences in reference_sets:
            counts: Counter[int] = Counter()
            for root, words in enumerate(np.split(sentences.ids, sentences.offsets[1:-1])):
                for start in range(len(words)):
                    node = root
                    for word in words[start : start + ORDER].tolist():
                        node = nodes.setdefault((node, word), root_count + len(nodes))
                        counts[node] += 1
            max_counts |= counts
        parents, words = np.array(list(nodes), np.int64).reshape(-1, 2).T
        order = np.lexsort((words, parents))
        edges = compute_offsets(np.bincount(parents, minlength=root_count + len(nodes)))
        self._trie = edges, words[order], order + root_count, np.array([max_counts[node] for node in range(len(edges))])

    def __len__(self) -> int:
        return len(self._lengths)

    def compute_statistics(self, texts: Sequence[str], sentences: Array) -> Array:
        """Return the [texts, WIDTH] statistics of `texts`. `sentences` holds the sentence index of each text."""
        encoded = self._encode(texts)
        lengths = encoded.lengths[:, None]
        reference_lengths = self._lengths[sentences]
        rows = np.zeros((len(texts), WIDTH), np.int32)
        rows[:, [LENGTH]] = lengths
        # The closest reference, and the shorter of two that are equally close.
        closest = (2 * abs(reference_lengths - lengths) + (reference_lengths > lengths)).argmin(1)
        rows[:, REFERENCE_LENGTH] = reference_lengths[np.arange(len(texts)), closest]
        rows[:, TOTALS:] = np.maximum(lengths - np.arange(ORDER), 0)
        scratch = np.full((2, len(self._trie[0])), -1)
        _count_matches(encoded.ids, encoded.offsets, sentences, *self._trie, scratch, rows)
        return rows

    def _encode(self, lines: Sequence[str]) -> Sentences:
        chunks = Sentences.from_lines(list(map(self._tokenize_line, lines)))
        pieces = Sentences.from_tokens(map(self._split, chunks.words))
        sizes = pieces.lengths[chunks.ids]
        ids = self._index.add(pieces.words)[pieces.ids][concatenate_ranges(pieces.offsets[chunks.ids], sizes)]
        return Sentences((), ids, compute_offsets(sizes)[chunks.offsets])


@kernel
def _count_matches(
    ids: Array, offsets: Array, sentences: Array, edges: Array, words: Array, children: Array, max_counts: Array,
    scratch: Array, rows: Array,
) -> None:  # fmt: skip
    last_text, remaining = scratch[0], scratch[1]
    for text in range(len(sentences)):
        for start in range(offsets[text], offsets[text + 1]):
            node = sentences[text]
            for order in range(min(ORDER, offsets[text + 1] - start)):
                low, high = edges[node], edges[node + 1]
                while high - low > 1:
                    middle = (low + high) >> 1
                    low, high = (middle, high) if words[middle] <= ids[start + order] else (low, middle)
                if low == high or words[low] != ids[start + order]:
                    break
                node = children[low]
                if last_text[node] != text:
                    last_text[node], remaining[node] = text, max_counts[node]
                rows[text, MATCHES + order] += remaining[node] > 0
                remaining[node] -= 1


@kernel
def compute_bleu(statistics: Array) -> float:
    """Return BLEU, from 0 to 100, for one row of summed `statistics`, with sacreBLEU's default smoothing."""
    if statistics[MATCHES] == 0 or statistics[TOTALS + ORDER - 1] == 0:
        return 0.0
    product = smoothed = 1.0
    for order in range(ORDER):
        matches = float(statistics[MATCHES + order])
        if matches == 0:
            matches = smoothed = smoothed / 2
        product *= matches / statistics[TOTALS + order]
    length_deficit = statistics[REFERENCE_LENGTH] / statistics[LENGTH] - 1
    return float(100 * np.sqrt(np.sqrt(product)) * (np.exp(-length_deficit) if length_deficit > 0 else 1.0))


@kernel
def compute_bleu_by_row(statistics: Array) -> Array:
    """Return the BLEU of each row of `statistics`."""
    scores = np.empty(len(statistics))
    for row in range(len(statistics)):
        scores[row] = compute_bleu(statistics[row])
    return scores
