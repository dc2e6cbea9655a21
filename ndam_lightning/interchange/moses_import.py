"""Importing a bilingual NPLM model, as Moses' scripts train it."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.corpus.store import open_temporary_corpus
from ndam_lightning.corpus.vocabulary import MARKERS, Vocabulary
from ndam_lightning.data.windows import Vocabularies
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.interchange.moses_export import NULL_MARKER, NULL_WORD
from ndam_lightning.interchange.nplm import NplmFile, read_nplm
from ndam_lightning.models.base import NetworkSpec
from ndam_lightning.models.model import Model
from ndam_lightning.models.network import Network, build_network, export_weights, import_weights
from ndam_lightning.settings import ModelSettings, TrainingSettings
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import PathLike, expand_path, wrap_read_errors
from ndam_lightning.text.inputs import resolve_listed_sides
from ndam_lightning.text.languages import standardize_language
from ndam_lightning.text.lines import read_lines
from ndam_lightning.text.pair import FILE_NAME as TOKENIZERS_FILE
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.sentences import Bitext
from ndam_lightning.text.spelling import unescape_moses_token
from ndam_lightning.text.tokenizer import LEGACY_VERSION, Case, Tokenizer

log = logging.getLogger(__name__)

_MOSES_NGRAM_SIZE = 14
_MOSES_ORDER = 5


def import_model(
    path: PathLike,
    source_vocab: PathLike,
    target_vocab: PathLike,
    *,
    order: int | None = None,
    languages: Sequence[str] | None = None,
    normalize: bool = False,
    corpus: Sequence[PathLike] | Sequence[Sequence[PathLike]] | None = None,
    tokenized: bool = False,
    links: PathLike | Sequence[PathLike] | None = None,
) -> Model:
    """Convert the NPLM file at `path`, with Moses' two vocabulary files, into a `Model`.

    `order` is the value in moses.ini. `languages` (source and target) and `normalize` configure the tokenizers,
    unless `export_model` stored those with the files. The aligner is trained on `corpus`, one file or two, which may be
    `tokenized` and have Pharaoh `links`. For several corpora, pass a list of each.

    Raises `InputError` for malformed or mismatched files, and `ConfigError` for a missing or impossible `order`.
    """
    corpus_paths: Sequence[Any] = [corpus] if corpus and isinstance(corpus[0], str | os.PathLike) else corpus or []
    link_paths = [links] if isinstance(links, str | os.PathLike) else links
    if link_paths and len(link_paths) != len(corpus_paths):
        raise ConfigError(f"got {len(link_paths)} --align and {len(corpus_paths)} --corpus; give one for each")
    corpora = [resolve_listed_sides(paths, languages) for paths in corpus_paths]
    source = _read_vocabulary(source_vocab)
    target = _read_vocabulary(target_vocab)
    if NULL_MARKER in source and NULL_MARKER not in target:
        raise InputError(f"{source_vocab} has {NULL_MARKER} and {target_vocab} has not; are the two swapped?")
    nplm = read_nplm(path)
    with wrap_read_errors(path, KeyError, RuntimeError):
        settings = _parse_model_settings(nplm, order)
        (target_rows, target_words), (source_rows, source_words) = _match_vocabularies(nplm, source, target, path)
        vocabularies = Vocabularies(source_words, target_words)
        settings = settings.replace(
            source_vocabulary=max(len(source_words), 5), target_vocabulary=max(len(target_words), 5)
        )
        input_rows = np.concatenate([target_rows, source_rows + len(target)])
        network = _build_network(nplm, settings, input_rows, target_rows)

    languages = languages or ([side.language for side in corpora[0]] if corpora else ["", ""])
    tokenizers = _load_exported_tokenizers(target_vocab) or _infer_tokenizers(vocabularies, languages, normalize)
    log.info("Read a model with source_words=%d and history=%d.", settings.source_words, settings.history)
    aligner = None
    if corpora:
        pair = tokenizers.for_tokenized_text(tokenized or bool(link_paths))
        with ExitStack() as stack:
            encoded = [
                stack.enter_context(open_temporary_corpus(sides, [pair.source, pair.target])) for sides in corpora
            ]
            aligner = Aligner.train([Bitext(*sides) for sides in encoded], links=link_paths or [None] * len(corpora))
    return Model(network, vocabularies, tokenizers, aligner, {"imported": "NPLM"})


def _load_exported_tokenizers(vocabulary_path: PathLike) -> TokenizerPair | None:
    """The tokenizers that `export_model` stored beside the vocabulary, unless they state no language."""
    directory = expand_path(vocabulary_path).parent
    if not all((directory / name).is_file() for name in (TOKENIZERS_FILE, "moses.ini")):
        return None
    tokenizers = TokenizerPair.load(directory)
    return tokenizers if tokenizers.target.language else None


def _infer_tokenizers(vocabularies: Vocabularies, languages: Sequence[str], normalize: bool) -> TokenizerPair:
    """Tokenizers with Moses' rules, which lower-case text if the vocabularies have no capitals."""
    is_lower_cased = all(word == word.lower() for vocabulary in vocabularies for word in vocabulary.words)
    case: Case = "lower" if is_lower_cased else "keep"
    log.info("Text is tokenised with Moses' rules and case=%s.", case)
    codes = map(standardize_language, languages)
    return TokenizerPair(*(Tokenizer(code, case, normalize=normalize, version=LEGACY_VERSION) for code in codes))


def _read_vocabulary(path: PathLike) -> list[str]:
    words: list[str] = []
    for line_number, line in enumerate(read_lines(path), 1):
        word = line.strip(" \t\r")
        if " " in word or "\t" in word:
            raise InputError(f"{path}, line {line_number}: a vocabulary has one word on each line")
        # Moses reads these files word by word, so an empty line takes no id.
        if word:
            words.append(word)
    for marker in MARKERS[1:]:
        if marker not in words[1:]:
            raise InputError(f"{path} has no {marker} after its first line, so it is not a Moses vocabulary")
    return words


def _parse_model_settings(nplm: NplmFile, order: int | None) -> ModelSettings:
    ngram_size = int(nplm.config["ngram_size"])
    first_hidden_size = int(nplm.config["num_hidden"])
    if order is None and ngram_size != _MOSES_NGRAM_SIZE:
        raise ConfigError(f"ngram_size={ngram_size} does not determine the source window and the history; give --order")
    order = _MOSES_ORDER if order is None else order
    if not 0 < order < ngram_size or (ngram_size - order) % 2 == 0:
        raise ConfigError(f"--order {order} does not leave an odd source window with ngram_size={ngram_size}")
    return ModelSettings.parse(
        {
            "source_words": ngram_size - order,
            "history": order - 1,
            "embedding": int(nplm.config["input_embedding_dimension"]),
            "hidden": [
                *([first_hidden_size] if first_hidden_size else []),
                int(nplm.config["output_embedding_dimension"]),
            ],
            "activation": nplm.config.get("activation_function", "rectifier"),
        }
    )


def _match_vocabularies(
    nplm: NplmFile, source: list[str], target: list[str], path: PathLike
) -> list[tuple[Array, Vocabulary]]:
    """For the target and then the source: the file's row for each model id, and the vocabulary."""
    input_count = len(nplm.matrices["input_embeddings"])
    output_count = len(nplm.matrices["output_weights"])
    missing_count = len(target) + len(source) - input_count
    if missing_count < 0 or not output_count <= len(target) < input_count or nplm.output_words not in (None, target):
        raise InputError(
            f"{path} has {input_count} input and {output_count} output words, which these vocabularies of "
            f"{len(source)} source and {len(target)} target words do not match"
        )
    if missing_count or output_count < len(target):
        # Without vocabulary files, NPLM sizes a model by the largest id in its training data.
        log.warning("The vocabularies list %d more words than the model has; they count as <unk>.", missing_count)
    return [_move_markers_first(target[:output_count]), _move_markers_first(source[: input_count - len(target)])]


def _move_markers_first(words: list[str]) -> tuple[Array, Vocabulary]:
    marker_rows = [0, *(words.index(marker) for marker in MARKERS[1:])]
    word_rows = [row for row in range(len(words)) if row not in marker_rows]
    spellings = [NULL_WORD if words[row] == NULL_MARKER else unescape_moses_token(words[row]) for row in word_rows]
    if len(set(spellings)) < len(spellings):
        # The file lists both `&` and `&amp;`, say, so it is not escaped, except for words that spell a marker.
        spellings = [
            spelling if spelling in (*MARKERS, NULL_MARKER, NULL_WORD) else words[row]
            for spelling, row in zip(spellings, word_rows, strict=True)
        ]
    return np.array(marker_rows + word_rows), Vocabulary(spellings)


def _build_network(nplm: NplmFile, settings: ModelSettings, input_rows: Array, output_rows: Array) -> Network:
    matrices = nplm.matrices
    weights = {
        "embeddings": matrices["input_embeddings"][input_rows],
        "projection": np.stack(np.split(matrices["hidden_weights 1"], settings.context_size, axis=1)),
        "projection_bias": matrices["hidden_biases 1"].ravel(),
        "output_weight": matrices["output_weights"][output_rows],
        "output_bias": matrices["output_biases"].reshape(len(output_rows))[output_rows],
    }
    if len(settings.hidden) == 2:
        weights |= {
            "layers.0.weight": matrices["hidden_weights 2"],
            "layers.0.bias": matrices["hidden_biases 2"].ravel(),
        }
    spec = NetworkSpec(TrainingSettings(model=settings, output="softmax"), len(input_rows), len(output_rows))
    network = build_network(spec)
    for name, expected in export_weights(network).items():
        if weights[name].shape != expected.shape or not np.isfinite(weights[name]).all():
            raise ValueError(f"its {name} has the wrong size, or values that are not finite")
    import_weights(network, {name: torch.from_numpy(value) for name, value in weights.items()})
    return network
