"""NDAM's weights on a LightningModule that does not derive from NDAMModule."""

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

import ndam_lightning as ndam


class BagOfWordsModule(pl.LightningModule):
    def __init__(self, input_vocabulary_size: int, output_vocabulary_size: int, lam: float = 0.5) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.EmbeddingBag(input_vocabulary_size, 32), nn.Linear(32, output_vocabulary_size))
        self.weighting = ndam.NDAMv2Weighting(lam)

    def training_step(self, batch: ndam.Batch) -> Tensor:
        logits = self.network(batch.ngrams[:, :-1])
        losses = nn.functional.cross_entropy(logits, batch.ngrams[:, -1], reduction="none")
        weights = self.weighting.compute_weights(batch.p_in, batch.p_out)
        return ndam.compute_weighted_loss(losses, weights, batch.mask)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


if __name__ == "__main__":
    settings = ndam.TrainingSettings(
        adaptation=ndam.Adaptation(method="ndam_v2"),
        model=ndam.ModelSettings(embedding=16, hidden=[32]),
        recipe=ndam.Recipe(epochs=2),
    )
    corpora = ndam.prepare_corpora(ndam.DataSettings(source="en", target="de"))
    data = ndam.prepare_student(corpora, settings)  # Trains the teachers, whose probabilities are in each batch.
    module = BagOfWordsModule(data.vocabularies.input_size, data.vocabularies.output_size)
    pl.Trainer(max_epochs=1, limit_val_batches=0).fit(module, data)
