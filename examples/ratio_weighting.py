"""An instance weighting by the ratio of the two teachers' probabilities."""

from dataclasses import dataclass

from torch import Tensor

import ndam_lightning as ndam


@dataclass(frozen=True)
class RatioWeighting(ndam.InstanceWeighting):
    """Weights an n-gram by p(θi) / p(θo), limited to the range from `floor` to 1."""

    floor: float = 0.2
    teacher_count = 2

    def compute_weights(self, *probabilities: Tensor) -> Tensor:
        p_in, p_out = probabilities
        return (p_in / p_out.clamp(min=1e-12)).clamp(self.floor, 1)


if __name__ == "__main__":
    settings = ndam.TrainingSettings(
        weighting={"_target_": "ratio_weighting.RatioWeighting", "floor": 0.5},
        model=ndam.ModelSettings(embedding=16, hidden=[32]),
        recipe=ndam.Recipe(epochs=2),
    )
    corpora = ndam.prepare_corpora(ndam.DataSettings(source="en", target="de"))
    ndam.adapt(corpora, settings).save("ratio-model")
