"""Converting a Hugging Face model to CTranslate2's format, once, in the cache."""

from functools import partial
from pathlib import Path
from typing import Any

lazy import ctranslate2
lazy import torch
lazy from ctranslate2.converters import transformers as loaders

from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.support.cache import Cache

# Marian's own loader assumes a zero embedding for the start token, which fine-tuning does not preserve.
_LOADER_NAMES = {
    "t5": "T5Loader",
    "mt5": "MT5Loader",
    "umt5": "UMT5Loader",
    "marian": "BartLoader",
    "m2m_100": "M2M100Loader",
    "mbart": "MBartLoader",
}
# Fixed properties of the architectures, which `BartLoader` reads from the configuration and transformers does not.
_ARCHITECTURE_FLAGS = {
    "marian": {"normalize_before": False, "normalize_embedding": False},
    "mbart": {"normalize_before": True, "normalize_embedding": True},
}


def is_convertible(pretrained: Pretrained) -> bool:
    """Return whether `convert_model` supports the architecture of `pretrained`."""
    return pretrained.config.model_type in _LOADER_NAMES


def convert_model(pretrained: Pretrained, quantization: str, cache: Cache) -> Path:
    """Return the directory of the converted model, in which the token with the id `n` is spelled `str(n)`.

    `quantization` is CTranslate2's name for the type of the weights. Raises `InputError` for damaged weights.
    """
    key = [pretrained.digest, quantization, ctranslate2.__version__]
    description = f"{pretrained.name} for CTranslate2"
    return cache.get_or_build("ctranslate", key, description, partial(_write_model, pretrained, quantization))


def _write_model(pretrained: Pretrained, quantization: str, output_directory: Path) -> None:
    model, model_type = pretrained.load_model(), pretrained.config.model_type
    model.config.update(_ARCHITECTURE_FLAGS.get(model_type, {}))
    with torch.no_grad():
        spec: Any = getattr(loaders, _LOADER_NAMES[model_type])().get_model_spec(model)
    # Ids as tokens need none of the converter's per-family repairs of the vocabulary.
    spec.register_source_vocabulary(list(map(str, range(len(model.get_encoder().embed_tokens.weight)))))
    spec.register_target_vocabulary(list(map(str, range(len(model.lm_head.weight)))))
    spec.config.bos_token = spec.config.decoder_start_token = str(pretrained.decoder_start_id)
    spec.config.eos_token = str(pretrained.tokenizer.eos_token_id)
    spec.config.unk_token = str(pretrained.tokenizer.unk_token_id)
    spec.config.layer_norm_epsilon = getattr(model.config, "layer_norm_epsilon", None)
    spec.validate()
    spec.optimize(quantization=quantization)
    spec.save(str(output_directory))
