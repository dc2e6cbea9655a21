"""The typed settings of a pretrained model's fine-tuning."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from ndam_lightning.support.files import expand_path
from ndam_lightning.support.settings import Settings


class FineTuningSettings(Settings):
    """How a pretrained encoder-decoder is optimized."""

    learning_rate: PositiveFloat | Literal["auto"] = "auto"
    """The peak learning rate of AdamW. `auto` compares a few rates in short trials, by dev loss."""
    epochs: PositiveInt = 3
    """The maximum number of epochs. The learning rate decays linearly to 0 over them."""
    warmup: float = Field(0.1, ge=0, lt=1)
    """The fraction of the steps over which the learning rate rises."""
    patience: PositiveInt | None = 1
    """Training stops after this many validations without a lower dev loss."""
    weight_decay: NonNegativeFloat = 0.0
    """As in AdamW."""
    clip: PositiveFloat | None = 1.0
    """The limit on the norm of the gradient."""
    batch_tokens: PositiveInt | None = None
    """Subwords per step on the longer side, with padding, summed over all devices. The default follows the text."""
    max_tokens: PositiveInt = 256
    """Pairs with more subwords on a side are skipped in training and in the dev loss."""
    lora_rank: NonNegativeInt = 0
    """The rank of LoRA adapters on all linear layers, which are merged into the saved model. 0 trains the weights."""
    freeze: Literal["none", "embeddings", "encoder"] = "embeddings"
    """Without LoRA, what stays fixed. `embeddings` includes the output layer, and `encoder` includes `embeddings`."""
    dropout: bool = False
    """Whether to apply the dropout of the model's configuration."""

    @field_validator("learning_rate", mode="wrap")
    @classmethod
    def _validate_learning_rate(cls, rate: Any, validate: Any) -> Any:
        """Report one error, instead of one for each member of the union."""
        try:
            return validate(rate)
        except ValueError:
            raise ValueError(f"{rate} is not a positive number or auto") from None


class Seq2SeqSettings(FineTuningSettings):
    """The keys that `model=seq2seq` adds to `model`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    pretrained: str | None = Field(None, min_length=1)
    """A name on the Hugging Face Hub, or a directory. The default is `Helsinki-NLP/opus-mt-<source>-<target>`."""
    prompt: str | None = None
    """The text before each source sentence. By default it follows from the model and the languages."""
    teachers: Literal["pretrained", "joint"] = "pretrained"
    """With `pretrained`, θo is the pretrained model and θi its in-domain fine-tune. `joint` uses joint models."""
    fine_tune: bool = True
    """Whether to train the pretrained model. With false, the run stores its weights unchanged."""
    rerank: bool = False
    """Whether to tune a reranker with in-domain features and memory matches. It is kept if it raises BLEU on dev."""
    rerank_joint_model: bool = False
    """Whether to train a joint model on the in-domain text as a further feature of the reranker."""
    general_domain: str | None = None
    """The domain whose test splits measure forgetting. The default is the domain `general`, if there is one."""

    @field_validator("pretrained")
    @classmethod
    def _make_directory_absolute(cls, name: str | None) -> str | None:
        """A stored config must name the same model from any working directory."""
        return str(expand_path(name).absolute()) if name and expand_path(name).is_dir() else name

    @property
    def fine_tuning(self) -> FineTuningSettings:
        return FineTuningSettings(**{name: getattr(self, name) for name in FineTuningSettings.model_fields})
