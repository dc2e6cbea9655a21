"""Perplexity from per-word scores, which needs neither logits nor a softmax in memory."""

import torch
from torch import Tensor
from torchmetrics import Metric


class Perplexity(Metric):
    """exp of the mean negative log-probability, summed in float64 over batches and ranks."""

    higher_is_better = False
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("total", "count"):
            self.add_state(name, torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, log_probabilities: Tensor, mask: Tensor | None = None) -> None:
        """`mask` is 1 for the n-grams that count and 0 for padding."""
        mask = torch.ones_like(log_probabilities) if mask is None else mask
        self.total += (log_probabilities * mask).sum(dtype=torch.float64)
        self.count += mask.sum(dtype=torch.float64)

    def compute(self) -> Tensor:
        return torch.exp(-self.total / self.count)
