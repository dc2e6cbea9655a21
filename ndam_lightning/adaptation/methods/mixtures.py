"""Interpolations of several networks: one for each domain, or an ensemble trained on random samples."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ndam_lightning.adaptation.method import AdaptationMethod, StageTrainer
from ndam_lightning.adaptation.weighting import InstanceWeighting
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import ConfigError
from ndam_lightning.models.model import Model
from ndam_lightning.models.network import Mixture
from ndam_lightning.ngram.mixture import fit_interpolation_weights
from ndam_lightning.settings import Ensemble


class DomainMixture(AdaptationMethod):
    is_mixture = True

    def create_weighting(self) -> None:
        if self.settings.weighting:
            raise ConfigError("weighting cannot be combined with adaptation=mixture")

    def train_model(self, corpora: Corpora, stage_trainer: StageTrainer) -> Model:
        settings = self.settings.without_adaptation()
        domains = [corpus for corpus in corpora.train if corpus.ngram_count]
        models = {
            corpus.name: stage_trainer.train_cached_model(
                corpora.with_training_text([corpus]), settings, f"domain_model_{number}"
            )
            for number, corpus in enumerate(domains, 1)
        }
        return interpolate_models(models, stage_trainer)


class EnsembleMethod(AdaptationMethod):
    """Runs `member_method` on `ensemble.members` random samples of the corpora."""

    is_mixture = True

    def __init__(self, member_method: AdaptationMethod) -> None:
        if member_method.is_mixture:
            raise ConfigError("adaptation=mixture has a member for each domain, so ensemble.members must be 1")
        super().__init__(member_method.settings)
        self.member_method = member_method
        self.is_fine_tuning = member_method.is_fine_tuning

    def create_weighting(self) -> InstanceWeighting | None:
        return self.member_method.create_weighting()

    def check_corpora(self, corpora: Corpora) -> None:
        self.member_method.check_corpora(corpora)

    def train_model(self, corpora: Corpora, stage_trainer: StageTrainer) -> Model:
        numbers = range(1, self.settings.ensemble.members + 1)
        models = {f"member {number}": self._train_member(number, corpora, stage_trainer) for number in numbers}
        return interpolate_models(models, stage_trainer)

    def _train_member(self, number: int, corpora: Corpora, stage_trainer: StageTrainer) -> Model:
        generator = np.random.default_rng([self.settings.seed, number])

        def sample_corpus(corpus: AlignedCorpus) -> AlignedCorpus:
            size = int(np.ceil(self.settings.ensemble.share * len(corpus.rows)))
            return corpus.select_rows(generator.permutation(corpus.rows)[:size])

        out_domains = list(map(sample_corpus, corpora.out_domains))
        sample = replace(corpora, in_domain=sample_corpus(corpora.in_domain), out_domains=out_domains)
        method = copy.copy(self.member_method)
        method.settings = self.settings.replace(ensemble=Ensemble(), seed=int(generator.integers(2**32)))
        name = f"member_{number}"
        if type(method) is AdaptationMethod and not method.teacher_count:
            text = sample.with_training_text(sample.train)
            return stage_trainer.train_cached_model(text, method.settings.without_adaptation(), name)
        return method.train_model(sample, stage_trainer.for_member(name))


def interpolate_models(named_models: Mapping[str, Model], stage_trainer: StageTrainer) -> Model:
    """Return the mixture of `named_models` whose weights maximize the likelihood of the dev set."""
    models = [model.to(stage_trainer.backend.device) for model in named_models.values()]
    scores = [np.concatenate([model.score_corpus(dev) for dev in stage_trainer.corpora.dev]) for model in models]
    weights = fit_interpolation_weights(np.exp(np.array(scores, float))).tolist()
    method_settings = stage_trainer.method.settings.model_dump(include={"adaptation", "ensemble"})
    info = {
        "settings": models[0].info["settings"] | method_settings,
        "ngrams_per_second": float(np.mean([model.info["ngrams_per_second"] for model in models])),
        "mixture_weights": dict(zip(named_models, weights, strict=True)),
    }
    return replace(models[0], network=Mixture([model.networks[0] for model in models], weights), info=info)
