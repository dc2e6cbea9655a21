"""Instance weightings, and a weighted loss that works on any model's per-token losses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor


class InstanceWeighting(ABC):
    """Computes the weight of each training example from the probabilities that frozen teachers give it."""

    teacher_count: ClassVar[int]
    """1 for the in-domain teacher θi alone, or 2 for θi and the out-of-domain teacher θo."""
    is_stateless: ClassVar[bool] = False
    """Set this if `compute_weights` is deterministic and reads no tensor's value on the host, as CUDA graphs need."""

    @abstractmethod
    def compute_weights(self, *probabilities: Tensor) -> Tensor:
        """Return non-negative weights, given `teacher_count` tensors of probabilities. All have the same shape."""


@dataclass(frozen=True)
class NDAMv1Weighting(InstanceWeighting):
    """λ + (1 - λ) p(θi), from equation 9 of Joty et al."""

    lam: float = 0.5
    """λ, from 0 to 1. With 1, every weight is 1."""
    teacher_count = 1
    is_stateless = True

    def compute_weights(self, *probabilities: Tensor) -> Tensor:
        (p_in,) = probabilities
        return self.lam + (1 - self.lam) * p_in


@dataclass(frozen=True)
class NDAMv2Weighting(InstanceWeighting):
    """λ + (1 - λ) (p(θi) - p(θo)), from equation 12 of Joty et al.

    For λ < 0.5 that can be negative, and the loss would have no minimum, so the weight is clamped at 0.
    """

    lam: float = 0.5
    """λ, from 0 to 1. With 1, every weight is 1."""
    teacher_count = 2
    is_stateless = True

    def compute_weights(self, *probabilities: Tensor) -> Tensor:
        p_in, p_out = probabilities
        return (self.lam + (1 - self.lam) * (p_in - p_out)).clamp(min=0)


def compute_weighted_loss(
    losses: Tensor, weights: Tensor | None, mask: Tensor | None = None, token_count: float | None = None
) -> Tensor:
    """Return the mean of `losses` times `weights`. No gradient flows into the weights.

    The three tensors have the same shape, such as [batch] or [batch, length]. `mask` is 0 or False for padding.
    The sum is divided by `token_count`, which defaults to the number of tokens that are not padding.
    """
    weighted = losses if weights is None else losses * weights.detach()
    if mask is None:
        return weighted.sum() * (1 / (token_count or weighted.numel()))
    total = (weighted * mask).sum()
    return total * (1 / token_count) if token_count else total / mask.sum().clamp(min=1)
