"""Alignment of text files, which implements `ndam align`."""

from collections.abc import Iterator, Sequence

from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.alignment.parameters import DEFAULT_METHOD, Method
from ndam_lightning.corpus.store import open_temporary_corpus
from ndam_lightning.errors import ConfigError
from ndam_lightning.support.files import PathLike, expand_path, require_empty_directory, write_directory_atomically
from ndam_lightning.text.formats.side import Side
from ndam_lightning.text.inputs import are_names_reversed, resolve_side_pair
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.sentences import Bitext
from ndam_lightning.text.tokenizer import Tokenizer

ALIGNER_DIRECTORY = "aligner"
MODEL_DIRECTORY = "model"  # within a run directory


def align_files(
    source: PathLike,
    target: PathLike | None = None,
    *,
    languages: Sequence[str] | None = None,
    save: PathLike | None = None,
    load: PathLike | None = None,
    tokenized: bool = False,
    method: Method | None = None,
) -> Iterator[str]:
    """Yield a Pharaoh line per pair, from an aligner that is trained on the files or read from the directory `load`.

    `source` alone may hold both languages. `languages` defaults to the loaded aligner's, or to those in file names.
    `save` and `load` use the layout of a model directory, so `load` may also name a model or a run.
    Raise `ConfigError` for conflicting arguments, and `InputError` for invalid files or a non-empty `save`.
    """
    if load is not None and method is not None:
        raise ConfigError("--method chooses what to train, and --load trains nothing; give only one")
    if save is not None:
        require_empty_directory(save)
    if load is None:
        files = _resolve_sides(source, target, languages)
        aligner = None
        tokenizers = TokenizerPair(*(Tokenizer(side.language.lower() or "en") for side in files))
        tokenizers = tokenizers.for_tokenized_text(tokenized)
    else:
        model_directory = expand_path(load) / MODEL_DIRECTORY
        load = model_directory if (model_directory / ALIGNER_DIRECTORY).is_dir() else expand_path(load)
        tokenizers = TokenizerPair.load(load)
        aligner = Aligner.load(load / ALIGNER_DIRECTORY)
        # An aligner that was trained on files of unknown languages has English for both.
        if not languages and tokenizers.source.language != tokenizers.target.language:
            languages = [tokenizers.source.language, tokenizers.target.language]
        files = _resolve_sides(source, target, languages or None)
    input_tokenizers = tokenizers.for_tokenized_text(tokenized)
    with open_temporary_corpus(files, [input_tokenizers.source, input_tokenizers.target]) as sides:
        bitext = Bitext(*sides)
        aligner = aligner or Aligner.train([bitext], method=method or DEFAULT_METHOD)
        if save is not None:
            with write_directory_atomically(save) as staging_directory:
                tokenizers.save(staging_directory)
                aligner.save(staging_directory / ALIGNER_DIRECTORY)
        for _, links in aligner.align_blocks(bitext):
            yield from links.pharaoh()


def _resolve_sides(source: PathLike, target: PathLike | None, languages: Sequence[str] | None) -> tuple[Side, Side]:
    """Reversed files are refused, because matching them by language would reverse every printed link."""
    if target is not None and languages and are_names_reversed([source, target], languages):
        raise ConfigError(f"{source} is given first, but the source language is {languages[0]}; swap the two files")
    return resolve_side_pair(source, target, languages)
