"""An adaptation method that trains on the out-of-domain text first, and then on all text."""

import ndam_lightning as ndam


class Curriculum(ndam.AdaptationMethod):
    def __init__(self, settings: ndam.TrainingSettings, pretraining_epochs: int = 1) -> None:
        super().__init__(settings)
        self.pretraining_epochs = pretraining_epochs

    def prepare_stage(self, corpora: ndam.Corpora, stage_trainer: ndam.StageTrainer) -> ndam.Stage:
        recipe = self.settings.recipe.replace(epochs=self.pretraining_epochs)
        settings = self.settings.without_adaptation().replace(recipe=recipe)
        out_of_domain = corpora.with_training_text(corpora.out_domains)
        pretrained = stage_trainer.train_cached_model(out_of_domain, settings, "pretrained_model")
        return ndam.Stage(corpora, self.settings, stage_trainer.teachers, start_model=pretrained)
