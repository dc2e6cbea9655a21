"""BLEU and chrF of a whole text, from sacreBLEU."""

from collections.abc import Sequence
from typing import Any

lazy from sacrebleu.metrics.bleu import BLEU
lazy from sacrebleu.metrics.chrf import CHRF

from ndam_lightning.evaluation.sacrebleu_inputs import check_references, get_bleu_tokenizer_name


def corpus_scores(
    hypotheses: Sequence[str],
    references: Sequence[Sequence[str]],
    *,
    lowercase: bool = False,
    target_language: str = "",
    tokenized: bool = False,
) -> dict[str, Any]:
    """`bleu`, `chrf`, `bleu_signature` and `chrf_signature`. `references` has one list per reference set.

    The text should be detokenised. If it is not, pass `tokenized`, and BLEU's signature will say `tok:none`.
    """
    check_references(references, len(hypotheses))
    tokenizer = get_bleu_tokenizer_name(target_language, tokenized)
    metrics = {"bleu": BLEU(lowercase, force=tokenized, tokenize=tokenizer), "chrf": CHRF(lowercase=lowercase)}
    scores: dict[str, Any] = {}
    for name, metric in metrics.items():
        scores[name] = metric.corpus_score(list(hypotheses), list(map(list, references))).score
        scores[f"{name}_signature"] = metric.get_signature().format()
    return scores
