"""An output layer that scores a word by its cosine similarity to the hidden vector."""

from torch import Tensor, nn
from torch.nn import functional

import ndam_lightning as ndam


class CosineOutput(ndam.OutputLayer):
    def __init__(self, hidden_size: int, vocabulary_size: int, scale: float = 10.0) -> None:
        super().__init__()
        self.scale = scale
        self.words = nn.Linear(hidden_size, vocabulary_size)

    def compute_log_probs(self, hidden: Tensor, words: Tensor) -> Tensor:
        similarities = functional.normalize(hidden) @ functional.normalize(self.words.weight).T  # [batch, vocabulary]
        return -functional.cross_entropy(self.scale * similarities + self.words.bias, words, reduction="none")
