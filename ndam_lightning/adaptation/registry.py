"""The adaptation methods by name."""

from ndam_lightning.adaptation.method import AdaptationMethod
from ndam_lightning.adaptation.methods.fine_tuning import FineTuning
from ndam_lightning.adaptation.methods.fusion import Fusion
from ndam_lightning.adaptation.methods.mixtures import DomainMixture, EnsembleMethod
from ndam_lightning.adaptation.methods.ndam import NDAMv1, NDAMv2
from ndam_lightning.adaptation.methods.tags import DomainTags
from ndam_lightning.settings import TrainingSettings
from ndam_lightning.support.components import Component

METHODS: dict[str, type[AdaptationMethod]] = {
    "none": AdaptationMethod,
    "ndam_v1": NDAMv1,
    "ndam_v2": NDAMv2,
    "tag": DomainTags,
    "finetune": FineTuning,
    "fusion": Fusion,
    "mixture": DomainMixture,
}


def create_method(settings: TrainingSettings) -> AdaptationMethod:
    """Return the method that `settings` specify. Raise `ConfigError` if it cannot be combined with an ensemble."""
    name = settings.adaptation.method
    method = name.instantiate(AdaptationMethod, settings) if isinstance(name, Component) else METHODS[name](settings)
    return EnsembleMethod(method) if settings.ensemble.members > 1 else method
