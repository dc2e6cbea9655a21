"""Noise-contrastive estimation (NCE), and the noise words that it shares with the sampled softmax."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ndam_lightning.errors import ConfigError
from ndam_lightning.models import arithmetic
from ndam_lightning.models.base import (
    ContextEncoder,
    Initialization,
    NetworkSpec,
    SampleRequest,
    TrainingData,
    TrainingStep,
    select_units,
)
from ndam_lightning.models.output.softmax import SoftmaxLayer, compute_unigram
from ndam_lightning.settings import TrainingSettings
lazy from ndam_lightning.models.output.products import compute_indexed_products

_NOISE_POWERS = {"unigram": 1.0, "damped": 0.6, "uniform": 0.0}


class NoiseLayer(SoftmaxLayer):
    """A softmax layer that trains on the true word and a few noise words, as `settings` specify.

    With `tied_embeddings`, an output vector also includes a learned linear map of that word's embedding.
    """

    supports_tying = True
    cumulative: Tensor
    log_expected: Tensor
    """log(samples · ψ) for every output word, where ψ is the noise distribution."""

    def __init__(
        self,
        hidden_size: int,
        vocabulary_size: int,
        settings: TrainingSettings | None = None,
        tied_embeddings: nn.Embedding | None = None,
        init: Initialization = "scaled",
    ) -> None:
        settings = settings or TrainingSettings()
        super().__init__(hidden_size, vocabulary_size, settings.self_normalization, init, sparse=True)
        self.settings = settings
        self.tie = nn.Parameter(torch.zeros(tied_embeddings.embedding_dim, hidden_size)) if tied_embeddings else None
        # In a list, because the table is a submodule of the encoder.
        self._tied_embeddings = [tied_embeddings] if tied_embeddings else []
        self.register_buffer("cumulative", torch.empty(vocabulary_size, dtype=torch.float64))
        self.register_buffer("log_expected", torch.empty(vocabulary_size))
        self.fit_noise(torch.ones(vocabulary_size))

    @classmethod
    def from_spec(cls, spec: NetworkSpec, encoder: ContextEncoder, **options: Any) -> Self:
        embeddings = getattr(encoder, "embeddings", None) if spec.settings.recipe.tied else None
        if spec.settings.recipe.tied and not isinstance(embeddings, nn.Embedding):
            raise ConfigError(f"recipe.tied needs an nn.Embedding named embeddings in {type(encoder).__name__}")
        return cls(encoder.output_size, spec.output_vocabulary_size, spec.settings, embeddings, spec.init, **options)

    def fit_statistics(self, data: TrainingData) -> None:
        super().fit_statistics(data)
        self.fit_noise(data.count_outputs())

    def fit_noise(self, counts: Tensor) -> None:
        """Set ψ from the counts of the output words."""
        noise = compute_unigram(counts, _NOISE_POWERS[self.settings.noise])
        self.cumulative.copy_(noise.cumsum(0))
        self.log_expected.copy_((self.settings.recipe.noise_samples * noise).log())

    def draw_samples(self, request: SampleRequest) -> dict[str, Tensor]:
        """Draw `noise`, [steps, groups, samples]. Example n of a batch belongs to group n % groups."""
        sample_count = self.settings.recipe.noise_samples
        group_count = self.settings.recipe.noise_groups
        device = request.generator.device
        # A group takes one word from each of `sample_count` equal slices of ψ, and the groups are evenly spaced within
        # a slice. That removes most of the variance that sharing the noise adds.
        shape = (request.step_count, 1, sample_count)
        shifts = torch.rand(shape, generator=request.generator, device=device, dtype=torch.float64)
        offsets = (shifts + torch.arange(group_count, device=device)[:, None] / group_count) % 1
        quantiles = (offsets + torch.arange(sample_count, device=device)) / sample_count
        return {"noise": torch.searchsorted(self.cumulative[:-1], quantiles)}

    def score_with_noise(self, hidden: Tensor, words: Tensor, step: TrainingStep) -> tuple[Tensor, Tensor]:
        """Return the scores of `words`, [batch, count], and the log odds of the noise, [batch, samples].

        A word's log odds are its score minus log(samples · ψ).
        """
        noise = step.samples["noise"]
        rows = torch.cat([words.flatten(), noise.flatten()])
        sizes = [words.numel(), noise.numel()]
        if words.shape[1] > 1 and not arithmetic.needs_static_shapes(words):
            distinct_rows, inverse = rows.unique(return_inverse=True)
            vectors = self._lookup_vectors(distinct_rows, step)
            word_indices, noise_indices = inverse.split(sizes)
            word_scores = compute_indexed_products(hidden, vectors, word_indices.view_as(words))
            noise_vectors = vectors.index_select(0, noise_indices)
        else:
            word_vectors, noise_vectors = self._lookup_vectors(rows, step).split(sizes)
            word_scores = (hidden[:, None] * word_vectors.unflatten(0, words.shape)).sum(2)
        word_bias, noise_bias = self.bias.index_select(0, rows).split(sizes)
        # Only batches from other data loaders can have a size that is not a multiple of the group count.
        padding = -len(hidden) % len(noise)
        grouped = (functional.pad(hidden, (0, 0, 0, padding)) if padding else hidden).unflatten(0, (-1, len(noise)))
        products = torch.einsum("ngh,gwh->ngw", grouped, noise_vectors.unflatten(0, noise.shape))
        log_odds = products.float() + noise_bias.view_as(noise) - self.log_expected[noise]
        return word_scores + word_bias.view_as(words), log_odds.flatten(0, 1)[: len(hidden)]

    def compute_output_vectors(self) -> Tensor:
        if self.tie is None:
            return self.vectors.weight
        return torch.addmm(self.vectors.weight, self._tied_embeddings[0].weight[: len(self.bias)], self.tie)

    def _lookup_vectors(self, rows: Tensor, step: TrainingStep) -> Tensor:
        vectors = select_units(self.vectors(rows), 1, step.kept_units)
        if self.tie is None:
            return vectors
        embedded: Tensor = self._tied_embeddings[0](rows)
        return vectors + embedded @ select_units(self.tie, 1, step.kept_units)


class NCELayer(NoiseLayer):
    """Trains a classifier between the true word and the noise words (equation 5), which keeps log Z near 0."""

    @classmethod
    def needs_normalization(cls, settings: TrainingSettings) -> bool:
        return False

    def compute_loss(self, hidden: Tensor, words: Tensor, step: TrainingStep) -> Tensor:
        scores, noise_log_odds = self.score_with_noise(hidden, words[:, None], step)
        true_log_odds = scores[:, 0] - self.log_expected[words]
        return -functional.logsigmoid(true_log_odds) - functional.logsigmoid(-noise_log_odds).sum(1)
