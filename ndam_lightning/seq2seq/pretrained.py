"""A pretrained Hugging Face encoder-decoder, set up for one language pair."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

lazy import huggingface_hub
lazy import transformers
lazy from babel import Locale
lazy from huggingface_hub import errors as hub_errors
lazy from safetensors import SafetensorError
lazy from transformers.models.auto.modeling_auto import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.files import PathLike, expand_path, read_json, write_json
from ndam_lightning.support.hashing import compute_digest, compute_file_digest
from ndam_lightning.text.languages import get_likely_script, get_primary_language, identify_language

METADATA_FILE_NAME = "ndam.json"
_TOKENIZER_PATTERNS = ("*.json", "*.model", "*.spm", "merges.txt", "vocab.txt")
# In order of preference. transformers reads the second format with torch's safe loader.
_WEIGHT_PATTERNS = ("model*.safetensors", "pytorch_model*.bin")
_NLLB_CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")
_T5_MODEL_TYPES = ("t5", "mt5", "umt5", "longt5")


def get_default_model_name(source: str, target: str) -> str:
    """Return the Hub name of the OPUS-MT model for the languages `source` and `target`."""
    return f"Helsinki-NLP/opus-mt-{get_primary_language(source)}-{get_primary_language(target)}"


def find_seq2seq_directory(path: PathLike) -> Path | None:
    """Return the directory that `Pretrained.save` wrote, if `path` is one or is a run that has one."""
    candidates = (expand_path(path) / "model", expand_path(path))
    return next((directory for directory in candidates if (directory / METADATA_FILE_NAME).is_file()), None)


@dataclass(frozen=True, eq=False)
class Pretrained:
    """The files, tokenizer and prompt of a model. Create it with `open`; only `load_model` reads the weights."""

    name: str
    """The name on the Hugging Face Hub, or the absolute path of a directory."""
    directory: Path
    config: Any
    tokenizer: Any
    source: str
    target: str
    prompt: str
    """The text before each source sentence: T5's task, or the target's tag for a multilingual Marian model."""
    base_model: str
    """The `name` of the model that this one was adapted from, or else `name`."""

    @classmethod
    def open(
        cls, name: PathLike, source: str | None = None, target: str | None = None, prompt: str | None = None
    ) -> Self:
        """Read the configuration and the tokenizer, check them, and download the weights if necessary.

        Args:
            name: A name on the Hugging Face Hub, a model directory or a run directory.
            source: The source language. It is optional for a directory that `save` wrote, as is `target`.
            target: The target language.
            prompt: Replaces the prompt that the model's family and the languages imply.

        Raises:
            InputError: The model does not exist, cannot be downloaded or is damaged.
            ConfigError: It is not a text encoder-decoder, or does not translate `source` into `target`.
        """
        local_directory = find_seq2seq_directory(name) or expand_path(name)
        is_local = local_directory.is_dir()
        name = str(local_directory.absolute() if is_local else name)
        directory = Path(name) if is_local else _download_files(name, _TOKENIZER_PATTERNS)
        config = _load_config(name, directory)
        metadata = read_json(directory / METADATA_FILE_NAME) if (directory / METADATA_FILE_NAME).is_file() else {}
        source, target = source or metadata.get("source"), target or metadata.get("target")
        if not (source and target):
            raise ConfigError(f"{name} has no {METADATA_FILE_NAME}, so the source and target languages are required")
        if metadata:
            _check_language_pair(name, [(metadata["source"], metadata["target"])], source, target)
        with _wrap_load_errors(name):
            tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        # Without its files, transformers builds a tokenizer that has only the special tokens.
        if not any((directory / file_name).is_file() for file_name in tokenizer.vocab_files_names.values()):
            raise InputError(f"{name} has no tokenizer files")
        _set_language_tokens(name, tokenizer, source, target)
        if prompt is None:
            prompt = metadata["prompt"] if metadata else _choose_prompt(name, config, tokenizer, source, target)
        for pattern in _WEIGHT_PATTERNS:
            if any((directory if is_local else _download_files(name, [pattern])).glob(pattern)):
                return cls(name, directory, config, tokenizer, source, target, prompt, metadata.get("base_model", name))
        raise InputError(f"{name} has no weights: no file matches {' or '.join(_WEIGHT_PATTERNS)}")

    @cached_property
    def target_prefix(self) -> list[int]:
        """The ids that every translation starts with, after `decoder_start_id`: a language token, or none."""
        (labels,) = self.encode_targets([""])
        return labels[: labels.index(self.tokenizer.eos_token_id)]

    @cached_property
    def decoder_start_id(self) -> int:
        if self.config.model_type == "mbart":
            # mBART rotates the last label to the front: the language token in mBART-25, and `</s>` in mBART-50.
            return self.encode_targets([""])[0][-1]
        return int(self.config.decoder_start_token_id)

    @cached_property
    def tokenizer_digest(self) -> str:
        """A hash of all that determines the results of `encode_sources` and `encode_targets`."""
        return compute_digest([self._hash_files(_TOKENIZER_PATTERNS), self.source, self.target, self.prompt])

    @cached_property
    def digest(self) -> str:
        """A hash of the tokenizer, the configuration and the weights."""
        return compute_digest([self.tokenizer_digest, self._hash_files(_WEIGHT_PATTERNS)])

    def encode_sources(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the encoder's input ids for each line, with the prompt and the special tokens. Nothing is cut."""
        return list(self.tokenizer([self.prompt + line for line in lines], verbose=False).input_ids) if lines else []

    def encode_targets(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the labels for each line, with the special tokens. Nothing is cut."""
        return list(self.tokenizer(text_target=list(lines), verbose=False).input_ids) if lines else []

    def load_model(self) -> Any:
        """Return a new float32 `PreTrainedModel` in evaluation mode. Raise `InputError` if its weights are damaged."""
        with _wrap_load_errors(self.name):
            model, loading_info = transformers.AutoModelForSeq2SeqLM.from_pretrained(
                self.directory, dtype="float32", trust_remote_code=False, output_loading_info=True
            )
        if missing_keys := loading_info["missing_keys"]:
            raise InputError(f"{self.name} lacks {len(missing_keys)} weight tensors, such as {min(missing_keys)}")
        return model

    def save(self, model: Any, output_directory: PathLike) -> None:
        """Write `model` and the tokenizer as a standard Hugging Face directory, set up for this language pair."""
        model.generation_config.decoder_start_token_id = self.decoder_start_id
        if self.target_prefix:
            model.generation_config.forced_bos_token_id = self.target_prefix[0]
        with _hide_progress_bars():
            model.save_pretrained(output_directory)
        self.tokenizer.save_pretrained(output_directory)
        metadata = {"source": self.source, "target": self.target, "prompt": self.prompt, "base_model": self.base_model}
        write_json(Path(output_directory) / METADATA_FILE_NAME, metadata)

    def _hash_files(self, patterns: Sequence[str]) -> dict[str, str]:
        paths = sorted(path for pattern in patterns for path in self.directory.glob(pattern))
        return {path.name: compute_file_digest(path) for path in paths}


def _download_files(name: str, patterns: Sequence[str]) -> Path:
    """Return the snapshot directory in the Hub's cache, once it has the top-level files that match `patterns`."""
    try:
        with _hide_progress_bars():
            return Path(huggingface_hub.snapshot_download(name, allow_patterns=list(patterns), ignore_patterns="*/*"))
    except hub_errors.GatedRepoError:
        raise InputError(f"{name} is a gated model; request access on its Hub page and run `hf auth login`") from None
    except hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError:
        raise InputError(
            f"{name} is neither a directory nor a model on the Hugging Face Hub; set model.pretrained to one"
        ) from None
    except (hub_errors.LocalEntryNotFoundError, hub_errors.HfHubHTTPError) as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"cannot download {name} from the Hugging Face Hub ({cause}); "
            "check the name and the network, or set model.pretrained to a local directory"
        ) from None


def _load_config(name: str, directory: Path) -> Any:
    if not (directory / "config.json").is_file():
        raise InputError(f"{name} is not a Hugging Face model: it has no config.json")
    with _wrap_load_errors(name):
        config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
    if not config.is_encoder_decoder or config.model_type not in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        raise ConfigError(
            f"{name} is a {config.model_type} model, which is not a text encoder-decoder; "
            "use a model such as Marian (OPUS-MT), T5, M2M100, NLLB or mBART"
        )
    return config


@contextmanager
def _wrap_load_errors(name: str) -> Iterator[None]:
    try:
        with _hide_progress_bars():
            yield
    except (OSError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise ConfigError(f"{name} needs code from its repository, which is never run") from None
        raise InputError(f"cannot load {name}: {str(error).strip().partition('\n')[0]}") from None


@contextmanager
def _hide_progress_bars() -> Iterator[None]:
    """Hide the bars that transformers and the Hub client draw for every load, save and cache lookup."""
    was_enabled = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        yield
    finally:
        if was_enabled:
            transformers.logging.enable_progress_bar()  # type: ignore[no-untyped-call]


def _set_language_tokens(name: str, tokenizer: Any, source: str, target: str) -> None:
    """Make the tokenizer of an M2M100, NLLB or mBART model add the tokens of `source` and `target`."""
    if not hasattr(tokenizer, "src_lang"):
        return
    codes = list(getattr(tokenizer, "lang_code_to_id", ())) or list(filter(_NLLB_CODE.fullmatch, tokenizer.get_vocab()))
    for attribute, language in ("src_lang", source), ("tgt_lang", target):
        code = _find_language_code(language, codes)
        if not code:
            raise ConfigError(f"{name} has no language token for {language}; set model.pretrained to another model")
        setattr(tokenizer, attribute, code)


def _find_language_code(language: str, codes: Sequence[str]) -> str | None:
    """Return the model's code for `language`. Among several, prefer the same spelling and then the same script."""
    primary_language = get_primary_language(language)
    # mBART's regions, as in `en_XX` and `ar_AR`, carry no information.
    matches = [code for code in sorted(codes) if get_primary_language(code.partition("_")[0]) == primary_language]
    return max(
        matches,
        key=lambda code: (
            code.casefold() == language.casefold().replace("-", "_"),
            get_likely_script(code) == get_likely_script(language),
        ),
        default=None,
    )


def _choose_prompt(name: str, config: Any, tokenizer: Any, source: str, target: str) -> str:
    """Return the prompt of the model's family. Raise `ConfigError` if the model states other languages."""
    if hasattr(tokenizer, "supported_language_codes"):
        return _choose_marian_prompt(name, tokenizer, source, target)
    tasks = getattr(config, "task_specific_params", None) or {}
    prompts = {
        (match[1], match[2]): parameters.get("prefix") or ""
        for task, parameters in tasks.items()
        if (match := _T5_TASK.fullmatch(task))
    }
    if prompts:
        return prompts[_check_language_pair(name, list(prompts), source, target)]
    if config.model_type in _T5_MODEL_TYPES:
        names = [Locale("en").languages.get(get_primary_language(code), code) for code in (source, target)]
        return f"translate {names[0]} to {names[1]}: "
    return ""


def _choose_marian_prompt(name: str, tokenizer: Any, source: str, target: str) -> str:
    tags = [token.strip("<>") for token in tokenizer.supported_language_codes]
    tag = _find_language_code(target, tags)
    # A side that names a group of languages, such as `ROMANCE` or `mul`, cannot be checked.
    stated_source, stated_target = (
        code if code and identify_language(code) not in ("", "mul") else None
        for code in (tokenizer.source_lang, tokenizer.target_lang)
    )
    stated_targets = [target] if tag else [stated_target] if stated_target else tags or [target]
    _check_language_pair(name, [(stated_source or source, code) for code in stated_targets], source, target)
    return f">>{tag}<< " if tag else ""


def _check_language_pair(name: str, pairs: Sequence[tuple[str, str]], source: str, target: str) -> tuple[str, str]:
    """Return the one of the model's `pairs` that matches `source` and `target`, or raise `ConfigError`."""
    for pair in pairs:
        if list(map(get_primary_language, pair)) == [get_primary_language(source), get_primary_language(target)]:
            return pair
    raise ConfigError(
        f"{name} translates {', '.join(map(' to '.join, pairs))}, but the languages are {source} to {target}; "
        "set model.pretrained to a model for them"
    )
