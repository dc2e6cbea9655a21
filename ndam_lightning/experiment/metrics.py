"""Computing the joint model's part of `metrics.json`."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ndam_lightning.adaptation.stage import Teacher
from ndam_lightning.adaptation.weighting import InstanceWeighting
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.loader import BUFFER_NGRAM_COUNT
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.models.evaluation import evaluate_corpora
from ndam_lightning.models.model import Model
from ndam_lightning.support.arrays import Array, concatenate_ranges, partition_rows
from ndam_lightning.support.hashing import compute_digest


def compute_data_metrics(corpora: Sequence[AlignedCorpus], max_length: int) -> dict[str, dict[str, int]]:
    """Return, by domain, the pairs and n-grams in use, and the pairs skipped as empty or longer than `max_length`."""
    metrics = {}
    for corpus in corpora:
        bitext = corpus.bitext
        nonempty_count = int(bitext.compute_usable_mask().sum())
        metrics[corpus.name] = {
            "lines": bitext.pair_count,
            "empty": bitext.pair_count - nonempty_count,
            "too_long": nonempty_count - int(bitext.compute_usable_mask(max_length).sum()),
            "pairs": len(corpus.rows),
            "ngrams": corpus.ngram_count,
        }
    return metrics


def summarize_weights(
    weighting: InstanceWeighting, columns: Sequence[Array], index_blocks: Iterable[Array]
) -> dict[str, float]:
    """Return the mean weight, the fraction of weights at 0, and each teacher's mean probability.

    `columns` holds each teacher's log-probabilities, of which `index_blocks` selects the examples in use.
    """
    totals, example_count = torch.zeros(2 + len(columns), dtype=torch.float64), 0
    for indices in index_blocks:
        probabilities = [torch.from_numpy(column[indices]).float().exp() for column in columns]
        weights = weighting.compute_weights(*probabilities)
        totals += torch.stack([weights, weights == 0, *probabilities]).sum(1, dtype=torch.float64)
        example_count += len(indices)
    return dict(zip(("mean", "clamped", "p_in", "p_out"), (totals / example_count).tolist(), strict=False))


def compute_weight_metrics(
    corpora: Corpora, teachers: Sequence[Teacher], weighting: InstanceWeighting | None
) -> dict[str, dict[str, float]]:
    """Return `summarize_weights` by domain."""
    metrics = {}
    for corpus in corpora.train:
        columns = [teacher.scores[corpus.name] for teacher in teachers]
        if not weighting or not corpus.ngram_count:
            continue
        spans = partition_rows(corpus.ngram_offsets, BUFFER_NGRAM_COUNT)
        row_blocks = (span.start + corpus.mask[span].nonzero()[0] for span in spans)
        blocks = (concatenate_ranges(corpus.ngram_offsets[rows], corpus.count_ngrams(rows)) for rows in row_blocks)
        metrics[corpus.name] = summarize_weights(weighting, columns, blocks)
    return metrics


def compute_model_metrics(model: Model, corpora: Corpora) -> dict[str, Any]:
    """Return the perplexities of `model` on the dev and test splits of `corpora`, and its training statistics."""
    dev = evaluate_corpora(model, corpora.dev, "dev")
    tests = {corpus.name: evaluate_corpora(model, [corpus], corpus.name) for corpus in corpora.test}
    text_keys = [corpus.key for corpus in corpora.dev]
    if not model.network.model_settings.source_words:
        # A language model's perplexity is not comparable with a joint model's.
        text_keys.append("no source")
    return {
        "dev_perplexity": dev.perplexity,
        "test_perplexity": {name: test.perplexity for name, test in tests.items()},
        "dev_open_vocabulary_perplexity": dev.open_vocabulary_perplexity,
        "test_open_vocabulary_perplexity": {name: test.open_vocabulary_perplexity for name, test in tests.items()},
        "bleu": {},
        "unknown_rate": dev.unknown_rate,
        "ngrams_per_second": model.info["ngrams_per_second"],
        "learning_curve": model.info.get("learning_curve", []),
        "mixture_weights": model.info.get("mixture_weights", {}),
        # The dev corpora's keys cover their text and the aligner that linked it.
        "comparison_id": compute_digest(
            [model.vocabularies.target.list_spellings(), corpora.tokenizers.to_dict(), text_keys]
        ),
    }
