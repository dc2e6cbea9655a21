"""The summary that a finished run prints."""

import shlex
from collections.abc import Iterator, Mapping

from ndam_lightning.experiment.run_directory import RunDirectory
from ndam_lightning.experiment.run_metrics import RunMetrics
from ndam_lightning.support.tables import format_table

SAMPLE_NOTICE = (
    "This run uses the bundled sample: a little model-written text, whose scores mean nothing. To train on real "
    "corpora, add data.root=DIR, with files named DIR/<domain>/<split>.<language>."
)


def format_summary(metrics: RunMetrics, run: RunDirectory) -> str:
    """Return the data counts and scores in `metrics`, and the paths of the results in `run`."""
    lines = [f"Finished {metrics.name}.", *_format_domains(metrics), *_format_leakage(metrics)]
    lines += _format_scores("Mixture weights", None, metrics.mixture_weights)
    lines += _format_scores("Perplexity", metrics.dev_perplexity, metrics.test_perplexity)
    if metrics.unknown_rate is not None:
        lines.append(f"Unknown target words on dev: {metrics.unknown_rate:.1%}")
    if metrics.ngrams_per_second is not None:
        lines.append(f"Training speed: {metrics.ngrams_per_second:,.0f} n-grams/s")
    if run.model_directory.exists():
        lines.append(f"Model: {run.model_directory}")
    if metrics.dev_baseline_bleu is None:
        lines += _format_scores("BLEU", metrics.dev_bleu, metrics.bleu)
        lines += _format_scores("Cased BLEU", metrics.dev_cased_bleu, metrics.cased_bleu)
    else:
        lines += _format_adaptation(metrics)
    if metrics.dev_bleu is not None:
        lines.append(f"Translate with: ndam translate {shlex.quote(str(run.path))} < TEXT")
    if metrics.sample:
        lines.append(SAMPLE_NOTICE)
    return "\n".join(lines)


def _format_domains(metrics: RunMetrics) -> list[str]:
    weights = metrics.ndam_weights
    unit = "n-grams" if metrics.dev_baseline_bleu is None else "tokens"
    rows = [["domain", "pairs", unit, "empty", "too long", *(["mean weight"] if weights else [])]]
    for domain, counts in metrics.data.items():
        rows.append([domain, *(f"{count:,}" for count in (counts.pairs, counts.ngrams, counts.empty, counts.too_long))])
        if weights:
            rows[-1].append(f"{weights[domain].mean:.3f}" if domain in weights else "")
    return [f"  {line}" for line in format_table(rows)]


def _format_adaptation(metrics: RunMetrics) -> Iterator[str]:
    """Yield the table of a pretrained model's scores before and after adaptation."""
    if metrics.is_fine_tuned:
        yield f"Learning rate: {metrics.learning_rate:g}"
    elif metrics.fine_tuned_dev_bleu is not None:
        yield f"Fine-tuning lowered dev BLEU to {metrics.fine_tuned_dev_bleu:.2f}, so the weights are unadapted."
    if reranking := metrics.reranking:
        yield (
            f"The reranker is {'used' if reranking['is_used'] else 'not used'}: it changes dev BLEU from "
            f"{reranking['model_bleu']:.2f} to {reranking['cross_validated_bleu']:.2f} in cross-validation."
        )
    formats = {
        "baseline_bleu": ".2f",
        "bleu": ".2f",
        "bleu_p_value": ".3f",
        "baseline_chrf": ".2f",
        "chrf": ".2f",
        "chrf_p_value": ".3f",
    }
    scores_by_split = [
        ("dev", {key: getattr(metrics, f"dev_{key}", None) for key in formats}),
        *((split, {key: getattr(metrics, key)[split] for key in formats}) for split in metrics.bleu),
        *([("general", metrics.general)] if metrics.general else []),
    ]
    rows = [["split", "BLEU before", "after", "p", "chrF before", "after", "p"]]
    for split, scores in scores_by_split:
        rows.append(
            [split, *("" if scores[key] is None else format(scores[key], spec) for key, spec in formats.items())]
        )
    yield from (f"  {line}" for line in format_table(rows))


def _format_leakage(metrics: RunMetrics) -> Iterator[str]:
    counts_by_title = {
        "In-domain pairs held out": {"dev": metrics.held_out_pairs, "test": metrics.held_out_test_pairs},
        "Pairs removed for repeating dev or test lines": metrics.removed_pairs,
        "Monolingual lines removed for repeating dev or test lines": metrics.removed_monolingual_lines,
    }
    for title, counts in counts_by_title.items():
        if any(counts.values()):
            yield f"{title}: {', '.join(f'{name} {count:,}' for name, count in counts.items() if count)}"


def _format_scores(title: str, dev_score: float | None, scores: Mapping[str, float]) -> Iterator[str]:
    """Yield one line, or none if there is no score."""
    if dev_score is not None:
        scores = {"dev": dev_score, **scores}
    if scores:
        yield f"{title}: {', '.join(f'{name} {score:.2f}' for name, score in scores.items())}"
