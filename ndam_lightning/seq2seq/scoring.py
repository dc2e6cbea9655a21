"""The log-probability that an encoder-decoder gives each target subword."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ndam_lightning.seq2seq.data import (
    EVALUATION_BATCH_TOKENS,
    IGNORED_LABEL,
    Seq2SeqBatch,
    create_batch,
    group_by_length,
)
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.support.arrays import Array


def compute_token_losses(pretrained: Pretrained, model: Any, batch: Seq2SeqBatch) -> Tensor:
    """Return the float32 cross-entropy of each label of `batch` that is not padding, as one vector in row order."""
    mask = batch.labels != IGNORED_LABEL
    decoder_input_ids = batch.labels.roll(1, 1)
    decoder_input_ids[:, 0] = pretrained.decoder_start_id
    decoder_input_ids.masked_fill_(decoder_input_ids == IGNORED_LABEL, pretrained.tokenizer.pad_token_id)
    input_ids = batch.input_ids.masked_fill(~batch.attention_mask, pretrained.tokenizer.pad_token_id)
    # The output layer is the model's largest matrix product, so it is applied only to positions that have a label.
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0][mask][None]):
        output = model(
            input_ids=input_ids,
            attention_mask=batch.attention_mask,
            decoder_input_ids=decoder_input_ids,
            use_cache=False,
        )
    return functional.cross_entropy(output.logits.squeeze(0).float(), batch.labels[mask], reduction="none")


@torch.inference_mode()
def score_ids(
    pretrained: Pretrained,
    model: Any,
    sources: Sequence[Sequence[int] | Array],
    targets: Sequence[Sequence[int] | Array],
) -> list[Array]:
    """Return the natural log-probability of each label of each pair. `model` must be in evaluation mode."""
    source_lengths, target_lengths = (np.array(list(map(len, side)), int) for side in (sources, targets))
    scores: dict[int, Array] = {}
    for rows in group_by_length(source_lengths, target_lengths, EVALUATION_BATCH_TOKENS):
        batch = create_batch([sources[row] for row in rows], [targets[row] for row in rows])
        batch = Seq2SeqBatch(
            batch.input_ids.to(model.device), batch.attention_mask.to(model.device), batch.labels.to(model.device)
        )
        log_probabilities = -compute_token_losses(pretrained, model, batch).cpu().numpy()
        scores.update(
            zip(rows.tolist(), np.split(log_probabilities, np.cumsum(target_lengths[rows])[:-1]), strict=True)
        )
    return [scores[row] for row in range(len(targets))]


def score_pairs(pretrained: Pretrained, model: Any, sources: Sequence[str], targets: Sequence[str]) -> list[Array]:
    """`score_ids` for raw text. Each result has an element for each id of `pretrained.encode_targets`."""
    return score_ids(pretrained, model, pretrained.encode_sources(sources), pretrained.encode_targets(targets))
