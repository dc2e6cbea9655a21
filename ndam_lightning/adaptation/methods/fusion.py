"""Fusion (Durrani et al. 2016): two trained networks side by side under one output layer, then fine-tuned."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ndam_lightning.adaptation.method import StageTrainer
from ndam_lightning.adaptation.methods.fine_tuning import FineTuning
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.errors import ConfigError
from ndam_lightning.models.base import NetworkSpec
from ndam_lightning.models.model import Model
from ndam_lightning.models.network import build_network, export_weights, get_output_class, import_weights
from ndam_lightning.models.output.softmax import TableLayer
from ndam_lightning.settings import TrainingSettings


class Fusion(FineTuning):
    def check_corpora(self, corpora: Corpora) -> None:
        if not any(corpus.ngram_count for corpus in corpora.out_domains):
            raise ConfigError("adaptation=fusion needs an out-of-domain corpus")
        if self.settings.encoder or not issubclass(get_output_class(self.settings), TableLayer):
            raise ConfigError("adaptation=fusion needs the feed-forward encoder and a built-in output layer")

    def train_start_model(self, corpora: Corpora, stage_trainer: StageTrainer) -> Model:
        run_corpora = stage_trainer.corpora
        settings = self.settings.without_adaptation()
        texts = {"in_domain_model": [run_corpora.in_domain], "out_of_domain_model": corpora.out_domains}
        models = [
            stage_trainer.train_cached_model(run_corpora.with_training_text(text), settings, name)
            for name, text in texts.items()
        ]
        return fuse_models(models)


def fuse_models(models: Sequence[Model]) -> Model:
    """Return one network whose scores are the mean of the models'. They must have the same sizes, words and tree."""
    first = models[0]
    settings = TrainingSettings(**first.networks[0].describe())
    hidden = [width * len(models) for width in settings.model.hidden]
    sizes = settings.model.replace(embedding=settings.model.embedding * len(models), hidden=hidden)
    spec = NetworkSpec(settings.replace(model=sizes), first.vocabularies.input_size, first.vocabularies.output_size)
    network = build_network(spec)
    weights = [export_weights(model.network) for model in models]
    import_weights(network, {name: _join_weights(name, [part[name] for part in weights]) for name in weights[0]})
    return replace(first, network=network)


def _join_weights(name: str, parts: list[Tensor]) -> Tensor:
    if name == "slots":
        return parts[0]
    if name == "output_bias":
        return torch.stack(parts).mean(0)
    if name == "output_weight":
        return torch.cat(parts, 1) / len(parts)
    if name == "projection":
        return torch.stack([torch.block_diag(*position) for position in zip(*parts, strict=True)])
    return torch.block_diag(*parts) if name.endswith(".weight") else torch.cat(parts, -1)
