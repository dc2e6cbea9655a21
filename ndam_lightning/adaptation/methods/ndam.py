"""The neural domain adaptation model (NDAM) of Joty et al. 2015: concatenation with instance weights."""

from collections.abc import Callable
from typing import ClassVar

from ndam_lightning.adaptation.method import AdaptationMethod
from ndam_lightning.adaptation.weighting import InstanceWeighting, NDAMv1Weighting, NDAMv2Weighting
from ndam_lightning.errors import ConfigError


class NDAMv1(AdaptationMethod):
    """The weight multiplies an example's whole loss. On the true word's term alone, it would move log Z away from 0."""

    weighting_class: ClassVar[Callable[[float], InstanceWeighting]] = NDAMv1Weighting

    def create_weighting(self) -> InstanceWeighting:
        if self.settings.weighting:
            raise ConfigError(
                f"adaptation={self.settings.adaptation.method} has its own weighting; "
                f"use weighting={self.settings.weighting.target} with adaptation=none"
            )
        return type(self).weighting_class(self.settings.adaptation.lam)


class NDAMv2(NDAMv1):
    weighting_class = NDAMv2Weighting
