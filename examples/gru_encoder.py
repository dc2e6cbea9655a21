"""A joint model whose context encoder is a GRU."""

from torch import Tensor, nn

import ndam_lightning as ndam


class GRUEncoder(ndam.ContextEncoder):
    """Reads the source window and then the target history, and returns the GRU's last state."""

    def __init__(self, vocabulary_size: int, context_size: int, size: int = 64, dropout: float = 0.1) -> None:
        super().__init__()
        self.output_size = size
        self.embeddings = nn.Embedding(vocabulary_size, size)
        self.dropout = nn.Dropout(dropout)
        self.gru = nn.GRU(size, size, batch_first=True)

    def forward(self, context: Tensor) -> Tensor:
        states, _ = self.gru(self.dropout(self.embeddings(context)))  # [batch, context size, size]
        return states[:, -1]


if __name__ == "__main__":
    settings = ndam.TrainingSettings(
        encoder={"_target_": "gru_encoder.GRUEncoder", "size": 16},
        recipe=ndam.Recipe(epochs=2),
    )
    corpora = ndam.prepare_corpora(ndam.DataSettings(source="en", target="de"))
    ndam.adapt(corpora, settings).save("gru-model")

    model = ndam.Model.load("gru-model")
    print(model.score(["This is my work."], ["Das ist meine Arbeit."]))
