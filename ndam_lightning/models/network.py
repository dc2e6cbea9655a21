"""A network is a context encoder and an output layer. A mixture interpolates several networks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ndam_lightning.errors import ConfigError
from ndam_lightning.models.base import NEEDS_INSTANCE, ContextEncoder, Layer, NetworkSpec, OutputLayer, TrainingStep
from ndam_lightning.models.feed_forward import FeedForwardEncoder
from ndam_lightning.models.output.nce import NCELayer
from ndam_lightning.models.output.sampled_softmax import SampledSoftmaxLayer
from ndam_lightning.models.output.softmax import SoftmaxLayer
from ndam_lightning.models.output.soul import SoulLayer
from ndam_lightning.settings import ModelSettings, TrainingSettings
from ndam_lightning.support.components import Component
from ndam_lightning.support.migrations import from_stored_names, to_stored_names

OUTPUT_LAYERS: dict[str, type[OutputLayer]] = {
    "nce": NCELayer,
    "sampled": SampledSoftmaxLayer,
    "softmax": SoftmaxLayer,
    "soul": SoulLayer,
}


class Network(nn.Module):
    """Predicts the last word of an n-gram, whose windows `model_settings` describes."""

    def __init__(self, model_settings: ModelSettings, encoder: ContextEncoder, output_layer: OutputLayer) -> None:
        super().__init__()
        self.model_settings = model_settings
        self.encoder = encoder
        self.output_layer = output_layer

    @property
    def supports_decoder_scoring(self) -> bool:
        """Whether this is a feed-forward network that scores a word with one dot product, as NPLM's are."""
        return type(self.encoder) is FeedForwardEncoder and isinstance(self.output_layer, SoftmaxLayer)

    def forward(self, ngrams: Tensor) -> tuple[Tensor, Tensor]:
        """Return the exact log-probability of each n-gram's last word, and log Z: [batch] twice"""
        return self.output_layer.evaluate_words(self.encoder(ngrams[:, :-1]), ngrams[:, -1])

    def compute_losses(self, ngrams: Tensor, domains: Tensor | None, samples: Mapping[str, Tensor]) -> Tensor:
        """Return the training loss of each n-gram: [batch, context size + 1] -> [batch]"""
        step = TrainingStep(ngrams[:, :-1], domains, samples)
        hidden, kept_units = self.encoder.encode_step(step)
        if kept_units and not self.output_layer.supports_kept_units:
            hidden, kept_units = kept_units.expand(hidden), None
        return self.output_layer.compute_loss(hidden, ngrams[:, -1], step._replace(kept_units=kept_units))

    def merge_training_parameters(self) -> Network:
        """Return a network for inference, which scores in-domain text as this one does and may share its tensors."""
        layers = self.encoder.merge_training_parameters(), self.output_layer.merge_training_parameters()
        return Network(self.model_settings, *layers)

    def describe(self) -> dict[str, Any]:
        """Return the fields of `TrainingSettings` that rebuild this network for inference."""
        return {"model": self.model_settings} | self.encoder.describe() | self.output_layer.describe()


class Mixture(nn.Module):
    """p(y | x) = Σ weight · p(y | x, member), for networks with the same vocabularies and windows."""

    weights: Tensor
    supports_decoder_scoring = False

    def __init__(self, members: Sequence[Network], weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.members = list(members)
        self.model_settings = members[0].model_settings
        self.networks = nn.ModuleList(members)
        self.register_buffer("weights", torch.tensor(weights or [1 / len(members)] * len(members), dtype=torch.float32))


def get_output_class(settings: TrainingSettings) -> type[OutputLayer]:
    """Return the class that `settings.output` names. Raise `ConfigError` if it does not suit the other settings."""
    output = settings.output
    layer_class: type[OutputLayer] = (
        output.get_class(OutputLayer) if isinstance(output, Component) else OUTPUT_LAYERS[output]
    )
    if settings.recipe.tied and not layer_class.supports_tying:
        names = " or ".join(name for name, candidate in OUTPUT_LAYERS.items() if candidate.supports_tying)
        raise ConfigError(f"recipe.tied needs output={names}, not {getattr(output, 'target', output)}")
    return layer_class


def build_network(
    spec: NetworkSpec, encoder: ContextEncoder | None = None, output_layer: OutputLayer | None = None
) -> Network:
    """Build the layers that are not passed. Their initial weights depend only on the seed, so all ranks agree."""
    settings = spec.settings
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        if encoder is None:
            encoder_class = settings.encoder.get_class(ContextEncoder) if settings.encoder else FeedForwardEncoder
            encoder = _build_layer(encoder_class.from_spec, settings.encoder, spec)
        if output_layer is None:
            output_layer = _build_layer(get_output_class(settings).from_spec, settings.output, spec, encoder)
    if spec.domain_count and getattr(encoder, "domain_biases", None) is None:
        raise ConfigError(f"domain tags need an encoder with domain_biases, and {type(encoder).__name__} has none")
    model_settings = encoder.settings if isinstance(encoder, FeedForwardEncoder) else settings.model
    return Network(model_settings, encoder, output_layer)


def export_weights(network: Network | Mixture) -> dict[str, Tensor]:
    """Return the weights under their names in `weights.safetensors`, which the decoder and NPLM export also use."""
    return to_stored_names(network.state_dict())


def import_weights(network: Network | Mixture, weights: Mapping[str, Tensor]) -> None:
    """Assign what `export_weights` returned, without copying. Raise `RuntimeError` if a name or shape differs."""
    network.load_state_dict(from_stored_names(weights), assign=True)


def _build_layer[Built: Layer](factory: Callable[..., Built], component: object, *arguments: Any) -> Built:
    if not isinstance(component, Component):
        return factory(*arguments)
    if NEEDS_INSTANCE in component.options:
        raise ConfigError(
            f"this model's {component.target} was passed as an instance, so its arguments are unknown; "
            "pass an equal instance to Model.load as encoder or output_layer"
        )
    try:
        layer = factory(*arguments, **component.options)
    except TypeError as error:
        raise ConfigError(f"cannot instantiate {component.target}: {error}") from None
    layer.options = component.options
    return layer
