"""The feed-forward context encoder of Devlin et al. 2014 and Joty et al. 2015."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ndam_lightning.models import arithmetic
from ndam_lightning.models.base import (
    NPLM_INIT_RANGE,
    ContextEncoder,
    Initialization,
    KeptUnits,
    NetworkSpec,
    SampleRequest,
    TrainingStep,
    create_parameter,
    create_table,
    select_units,
)
from ndam_lightning.models.projection import project_distinct
from ndam_lightning.settings import ModelSettings

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "rectifier": torch.relu_,
    "tanh": torch.tanh_,
    "hardtanh": functional.hardtanh,
    "identity": lambda values: values,
}
_EMBEDDING_INIT_RANGE = 0.17  # a standard deviation of 0.1
_MASK_OFFSET_COUNT = 1 << 16
_MIN_BLOCK_COUNT = 48


class BlockDropout(nn.Module):
    """Drops blocks of units for a whole batch, which saves their arithmetic, and single units for each example."""

    mask_buffer: Tensor

    def __init__(self, width: int, unit_rate: float, block_rate: float, seed: int) -> None:
        super().__init__()
        counts = range(min(_MIN_BLOCK_COUNT, width), width + 1)
        self.block_count = next(count for count in counts if width % count == 0)
        self._kept_block_count = max(round(self.block_count * (1 - block_rate)), 1)
        self._kept_width = width // self.block_count * self._kept_block_count
        # A mask is a slice of this buffer. Drawing a number for every unit would take longer than the output layer.
        generator = torch.Generator().manual_seed(seed)
        is_kept = torch.rand(_MASK_OFFSET_COUNT + self._kept_width, generator=generator) >= unit_rate
        self.register_buffer("mask_buffer", is_kept * (width / self._kept_width / (1 - unit_rate)), persistent=False)

    def draw_samples(self, request: SampleRequest) -> dict[str, Tensor]:
        options: dict[str, Any] = {"generator": request.generator, "device": request.generator.device}
        blocks = torch.rand(request.step_count, self.block_count, **options).argsort()[:, : self._kept_block_count]
        offsets = torch.randint(_MASK_OFFSET_COUNT, (request.step_count, request.global_batch_size), **options)
        return {"kept_blocks": blocks, "mask_offsets": offsets[:, request.local_slice]}

    def forward(self, step: TrainingStep) -> tuple[Tensor, KeptUnits]:
        """Return the scale of each kept unit for each example, [batch, kept units], and the kept units."""
        scales = self.mask_buffer.unfold(0, self._kept_width, 1).index_select(0, step.samples["mask_offsets"])
        return scales, KeptUnits(step.samples["kept_blocks"], self.block_count)


class FeedForwardEncoder(ContextEncoder):
    """One embedding table for all positions, followed by hidden layers: φ(x) of equation 2.

    `dropout` applies to the first hidden layer. With `domain_count`, that layer has a bias for each training corpus.
    """

    is_stateless = True

    def __init__(
        self,
        vocabulary_size: int,
        settings: ModelSettings,
        dropout: BlockDropout | None = None,
        domain_count: int = 0,
        init: Initialization = "scaled",
    ) -> None:
        super().__init__()
        self.settings = settings
        self.output_size = settings.hidden[-1]
        self.dropout = dropout

        def get_range(scaled_range: float) -> float | None:
            return {"scaled": scaled_range, "nplm": NPLM_INIT_RANGE, None: None}[init]

        width = settings.hidden[0]
        self.embeddings = create_table(vocabulary_size, settings.embedding, get_range(_EMBEDDING_INIT_RANGE))
        projection_range = get_range(math.sqrt(3 / (settings.context_size * settings.embedding)))
        self.projection = create_parameter(
            settings.context_size, width, settings.embedding, init_range=projection_range
        )
        self.projection_bias = create_parameter(width, init_range=get_range(NPLM_INIT_RANGE))
        # Flat, because the optimizer applies weight decay to matrices only.
        self.domain_biases = nn.Parameter(torch.zeros(domain_count * width)) if domain_count else None
        self.layers = nn.ModuleList()
        for input_size, output_size in pairwise(settings.hidden):
            layer = nn.Linear(input_size, output_size, device="meta")
            layer.weight = create_parameter(output_size, input_size, init_range=get_range(math.sqrt(3 / input_size)))
            layer.bias = create_parameter(output_size, init_range=get_range(NPLM_INIT_RANGE))
            self.layers.append(layer)

    @classmethod
    def from_spec(cls, spec: NetworkSpec, **options: Any) -> Self:
        settings, recipe = spec.settings.model, spec.settings.recipe
        dropout = None
        if spec.init and (recipe.dropout or recipe.batch_dropout):
            dropout = BlockDropout(settings.hidden[0], recipe.dropout, recipe.batch_dropout, spec.settings.seed)
        return cls(spec.input_vocabulary_size, settings, dropout, spec.domain_count, spec.init, **options)

    def describe(self) -> dict[str, Any]:
        return {"encoder": None} if type(self) is FeedForwardEncoder else super().describe()

    def draw_samples(self, request: SampleRequest) -> dict[str, Tensor]:
        return self.dropout.draw_samples(request) if self.dropout else {}

    def forward(self, context: Tensor) -> Tensor:
        return self.activate(self._project(context, None))

    def encode_step(self, step: TrainingStep) -> tuple[Tensor, KeptUnits | None]:
        scales, kept_units = self.dropout(step) if self.dropout else (None, None)
        if kept_units and arithmetic.needs_static_shapes(step.context):
            # On a GPU, computing all units is faster than selecting the kept ones.
            scales, kept_units = kept_units.expand(scales), None
        projected = self._project(step.context, kept_units)
        if self.domain_biases is not None and step.domains is not None:
            biases = select_units(self.domain_biases.view(-1, self.settings.hidden[0]), 1, kept_units)
            projected = projected + biases.index_select(0, step.domains)
        return self.activate(projected, scales, kept_units), None if len(self.layers) else kept_units

    def activate(self, projected: Tensor, scales: Tensor | None = None, kept_units: KeptUnits | None = None) -> Tensor:
        """Compute φ(x) from the summed projections of the context, which it overwrites."""
        activation = _ACTIVATIONS[self.settings.activation]
        hidden = activation(projected.add_(select_units(self.projection_bias, 0, kept_units)))
        if scales is not None:
            hidden = hidden * scales.to(hidden.dtype)
        for layer in self.layers:
            assert isinstance(layer, nn.Linear)
            hidden = activation(functional.linear(hidden, select_units(layer.weight, 1, kept_units), layer.bias))
            kept_units = None
        return hidden

    @torch.no_grad()
    def merge_training_parameters(self) -> ContextEncoder:
        """Add the bias of the first corpus, which is the in-domain one, to the shared bias."""
        if self.domain_biases is None:
            return self
        merged = type(self)(self.embeddings.num_embeddings, self.settings, init=None, **self.options or {})
        merged.options = self.options
        weights = self.state_dict()
        weights["projection_bias"] = self.projection_bias + weights.pop("domain_biases")[: self.settings.hidden[0]]
        merged.load_state_dict(weights, assign=True)
        return merged

    def _project(self, context: Tensor, kept_units: KeptUnits | None) -> Tensor:
        if not arithmetic.needs_static_shapes(context):
            return project_distinct(context, self.embeddings, select_units(self.projection, 1, kept_units))
        vectors = self.embeddings(context)
        return arithmetic.multiply_aligned(vectors.flatten(1), self.projection.transpose(0, 1).flatten(1))
