"""Fine-tuning: a general network, followed by a few epochs on in-domain text."""

from ndam_lightning.adaptation.method import AdaptationMethod, StageTrainer
from ndam_lightning.adaptation.stage import Stage
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.errors import ConfigError
from ndam_lightning.models.model import Model
from ndam_lightning.settings import Adaptation


class FineTuning(AdaptationMethod):
    is_fine_tuning = True

    @property
    def freezes_encoder(self) -> bool:
        return self.settings.adaptation.layers == "output"

    def create_weighting(self) -> None:
        if self.settings.weighting:
            raise ConfigError(f"weighting cannot be combined with adaptation={self.settings.adaptation.method}")

    def train_start_model(self, corpora: Corpora, stage_trainer: StageTrainer) -> Model | None:
        """Return the model to fine-tune, or None for `settings.start_from`."""
        if self.settings.start_from:
            return None
        general = Adaptation(method=self.settings.adaptation.general)
        settings = self.settings.without_adaptation().replace(adaptation=general)
        return stage_trainer.train_cached_model(corpora, settings, "general_model")

    def prepare_stage(self, corpora: Corpora, stage_trainer: StageTrainer) -> Stage:
        adaptation = self.settings.adaptation
        recipe = self.settings.recipe.replace(
            epochs=adaptation.epochs,
            learning_rate=adaptation.rate * self.settings.recipe.learning_rate,
            table_learning_rate=adaptation.rate * self.settings.recipe.table_learning_rate,
        )
        # An ensemble's member has a sample in `corpora`, but is fine-tuned on all in-domain text.
        in_domain = stage_trainer.corpora.with_training_text([stage_trainer.corpora.in_domain])
        start_model = self.train_start_model(corpora, stage_trainer)
        return Stage(in_domain, self.settings.replace(recipe=recipe), start_model=start_model)
