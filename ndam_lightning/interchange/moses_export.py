"""Exporting a model in the format of Moses' BilingualNPLM feature."""

import numpy as np

from ndam_lightning.corpus.vocabulary import MARKERS, Vocabulary
from ndam_lightning.errors import ConfigError
from ndam_lightning.interchange.nplm import write_nplm
from ndam_lightning.models.model import Model
from ndam_lightning.models.network import export_weights, get_output_class
from ndam_lightning.settings import TrainingSettings
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import PathLike, expand_path, write_directory_atomically
from ndam_lightning.text.spelling import escape_moses_token

NULL_MARKER = "<null>"
NULL_WORD = " <null>"
"""How an imported model keeps Moses' `<null>`. No token has a space, so text never maps to it."""
_NULL_ID = 1
_NULL_BIAS = -100.0
# Moses splits its vocabulary files at these, which would shift every later id.
_WHITESPACE_ESCAPES = str.maketrans({character: f"&#{ord(character)};" for character in " \t\n\v\f\r"})


def export_model(
    model: Model | PathLike,
    folder: PathLike,
    *,
    escape: bool = True,
    allow_unnormalized: bool = False,
    patched_nplm: bool = False,
) -> str:
    """Write `model.nplm`, the two vocabularies, `moses.ini` and `text.json` into the new directory `folder`.

    With `escape`, words are escaped as by Moses' tokenizer: `&apos;s`. `allow_unnormalized` accepts a model that needs
    its softmax. `patched_nplm` states that Moses is linked against an NPLM that evaluates a second hidden layer.

    Returns the text of `moses.ini`. Raises `ConfigError` for a model that Moses cannot load or would score wrongly.
    """
    model = Model.resolve(model)
    _check_exportable(model, allow_unnormalized, patched_nplm)
    model_settings = model.network.model_settings
    directory = expand_path(folder).absolute()
    if len(str(directory).split()) > 1:
        raise ConfigError(f"Moses splits moses.ini lines at spaces, so it could not load a model from {directory}")
    ini = (
        f"[feature]\nBilingualNPLM name=BLM0 order={model_settings.history + 1} "
        f"source_window={model_settings.source_words // 2} "
        f"path={directory / 'model.nplm'} source_vocab={directory / 'vocab.source'} "
        f"target_vocab={directory / 'vocab.target'}\n"
        "\n[weight]\nBLM0= 0.1\n"
    )
    source, target = (_format_vocabulary(vocabulary, escape) for vocabulary in model.vocabularies)
    target, matrices = _insert_null_word(target, _extract_matrices(model))
    config = {
        "version": 1,
        "ngram_size": model_settings.context_size + 1,
        "input_vocab_size": len(target) + len(source),
        "output_vocab_size": len(target),
        "input_embedding_dimension": model_settings.embedding,
        "num_hidden": model_settings.hidden[0] if len(model_settings.hidden) == 2 else 0,
        "output_embedding_dimension": model_settings.hidden[-1],
        "activation_function": model_settings.activation,
    }
    with write_directory_atomically(folder) as staging_directory:
        model.tokenizers.save(staging_directory)
        write_nplm(staging_directory / "model.nplm", config, matrices)
        for name, lines in ("vocab.source", source), ("vocab.target", target), ("moses.ini", ini.splitlines()):
            (staging_directory / name).write_text("\n".join([*lines, ""]), encoding="utf-8", newline="\n")
    return ini


def _check_exportable(model: Model, allow_unnormalized: bool, patched_nplm: bool) -> None:
    model_settings = model.network.model_settings
    if model.decoder_limitation:
        raise ConfigError(
            f"this model {model.decoder_limitation}, which NPLM cannot represent; add it to n-best lists with "
            "ndam rescore, or train a plain network, as +experiment=PAIR_best does"
        )
    if len(model_settings.hidden) > 2:
        raise ConfigError(
            f"NPLM has at most two hidden layers, but model.hidden={list(model_settings.hidden)}; use ndam rescore"
        )
    if len(model_settings.hidden) == 2 and not patched_nplm:
        raise ConfigError(
            "this model has two hidden layers, and stock NPLM skips the second inside Moses; use ndam rescore, or "
            "patch NPLM (`skip_hidden = (pnn->num_hidden == 0)` in propagator::resize, and `num_hidden(0)` in "
            "model()) and pass --patched-nplm"
        )
    if not model_settings.source_words:
        raise ConfigError("BilingualNPLM needs a source window, and this model has none; use ndam rescore")
    trained_with = TrainingSettings.parse(model.info.get("settings", {}))
    if not allow_unnormalized and get_output_class(trained_with).needs_normalization(trained_with):
        raise ConfigError(
            "Moses skips the softmax, and this model is not self-normalised: train it with output=nce or "
            "self_normalization=0.1, or export it with --allow-unnormalized"
        )


def _format_vocabulary(vocabulary: Vocabulary, escape: bool) -> list[str]:
    def format_word(word: str) -> str:
        if word == NULL_WORD:
            return NULL_MARKER
        return (escape_moses_token(word) if escape or word in (*MARKERS, NULL_MARKER) else word).translate(
            _WHITESPACE_ESCAPES
        )

    return [*MARKERS, *map(format_word, vocabulary.list_spellings()[len(MARKERS) :])]


def _extract_matrices(model: Model) -> dict[str, Array]:
    weights = {name: value.cpu().numpy() for name, value in export_weights(model.network).items()}
    # With one hidden layer, NPLM still reads a number for each part of the second.
    unused = np.zeros((1, 1), np.float32)
    return {
        "input_embeddings": weights["embeddings"],
        "hidden_weights 1": np.concatenate(list(weights["projection"]), axis=1),
        "hidden_biases 1": weights["projection_bias"][:, None],
        "hidden_weights 2": weights.get("layers.0.weight", unused),
        "hidden_biases 2": weights.get("layers.0.bias", unused).reshape(-1, 1),
        "output_weights": weights["output_weight"],
        "output_biases": weights["output_bias"][:, None],
    }


def _insert_null_word(target: list[str], matrices: dict[str, Array]) -> tuple[list[str], dict[str, Array]]:
    """Add `<null>`, the chart decoder's placeholder in a history. It has the mean embedding and is never predicted."""
    if NULL_MARKER in target:
        return target, matrices
    biases = matrices["output_biases"][:, 0]
    average = np.average(matrices["input_embeddings"][: len(target)], 0, np.exp(biases - biases.max()))
    rows: dict[str, Array | float] = {"input_embeddings": average, "output_weights": 0.0, "output_biases": _NULL_BIAS}
    extended = {name: np.insert(matrices[name], _NULL_ID, row, axis=0) for name, row in rows.items()}
    return [*target[:_NULL_ID], NULL_MARKER, *target[_NULL_ID:]], matrices | extended
