"""Selection from text files, which implements `ndam select`."""

import logging
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import compress
from pathlib import Path
from typing import Any, cast

from ndam_lightning.corpus.store import open_temporary_corpus
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.selection.cutoff import choose
from ndam_lightning.selection.keep import Keep, parse_keep, require_dev_for_auto
from ndam_lightning.selection.methods import get_method, score_pools
from ndam_lightning.selection.plot import save_plot
from ndam_lightning.selection.sides import REJECTED, Sides
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import (
    PathLike,
    expand_path,
    require_empty_directory,
    write_directory_atomically,
    write_json,
)
from ndam_lightning.text.formats.side import SOURCE, TARGET, concatenate_texts
from ndam_lightning.text.inputs import get_file_name_languages, group_corpus_files, resolve_listed_sides, resolve_side
from ndam_lightning.text.languages import find_language_matches
from ndam_lightning.text.lines import STANDARD_INPUT, read_blocks
from ndam_lightning.text.sentences import Bitext
from ndam_lightning.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

type SideFiles = Sequence[PathLike | None]
"""A source and a target file, of which one may be None; or a single file that holds both."""
type Corpora = SideFiles | Sequence[SideFiles]
"""One corpus, or a list of corpora that are read one after another."""

REJECTED_IN_FILES = -9999.0  # `sort -n` and awk would read -inf as 0


def select_files(
    in_domain: Corpora,
    pool: Corpora,
    output: PathLike,
    method: str,
    keep: Keep | str,
    dev: Corpora | None = None,
    *,
    languages: Sequence[str] | None = None,
    tokenized: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """Score `pool`, write the scores, kept pairs, plot and summary to the directory `output`, and return the summary.

    `languages` defaults to those in the names of the pool's files. The sides of every other corpus are matched to them.
    Raise `ConfigError` for invalid options, and `InputError` for invalid files or a non-empty `output`.
    """
    keep = parse_keep(keep)
    require_dev_for_auto(keep, dev is not None)
    if dev is not None and keep != "auto":
        raise ConfigError(f"dev text only serves keep=auto, and keep={keep} was given")
    get_method(method)
    require_empty_directory(output)
    pool_corpora = [list(filter(None, paths)) for paths in _list_corpora(pool)]
    if not (languages and any(languages)):
        candidates = ([side.language for side in resolve_listed_sides(paths)] for paths in pool_corpora)
        languages = max(candidates, key=lambda codes: sum(map(bool, codes)))
    pool_sides = [resolve_listed_sides(paths, languages) for paths in pool_corpora]
    in_domain_sides, dev_sides = (
        [_match_sides(paths, languages) for paths in _list_corpora(corpora)] if corpora else []
        for corpora in (in_domain, dev)
    )
    if sum(STANDARD_INPUT in map(str, sides) for sides in (*in_domain_sides, *pool_sides, *dev_sides)) > 1:
        raise InputError("only one file can be read from standard input")
    tokenizers = [Tokenizer(language or "en", tokenized=tokenized) for language in languages]
    are_codes = all(re.fullmatch(r"[^\W\d_]+(?:[-_][^\W_]+)*", language) for language in languages)
    suffixes = languages if are_codes and len(set(languages)) == 2 else ["source", "target"]

    with ExitStack() as stack:
        in_domain_text = _read_sides(in_domain_sides, tokenizers, stack)
        dev_text = _read_sides(dev_sides, tokenizers, stack) if dev else None
        pool_parts = [_spool_pipes(sides, stack) for sides in pool_sides]
        pool_texts = [concatenate_texts(parts) for parts in zip(*pool_parts, strict=True)]
        bitext = Bitext(*stack.enter_context(open_temporary_corpus(pool_texts, tokenizers)))
        if not bitext.compute_usable_mask().any():
            raise InputError(f"{pool_texts[SOURCE]}, {pool_texts[TARGET]}: no line has words in both files")
        (scores,) = score_pools(method, in_domain_text, [bitext], seed)
        choice = choose([scores], keep, [bitext], dev_text)
        summary: dict[str, Any] = {
            "method": method,
            "pairs": len(scores),
            "rejected": int((scores == REJECTED).sum()),
            "kept": choice.kept_count,
            "cutoff": None if choice.cutoff is None else round(choice.cutoff, 6),
        }
        if choice.dev_perplexities:
            summary["dev_perplexity"] = {str(size): round(value, 2) for size, value in choice.dev_perplexities.items()}
        with write_directory_atomically(output) as directory:
            outputs = [directory / "scores.txt", *(directory / f"selected.{suffix}" for suffix in suffixes)]
            _write_lines(pool_texts, scores, choice.masks[0], outputs)
            save_plot(directory / "scores.png", [scores], choice, method)
            write_json(directory / "summary.json", summary)
    return summary


def _list_corpora(corpora: Corpora) -> list[SideFiles]:
    if all(item is None or isinstance(item, str | os.PathLike) for item in corpora):
        corpora = [cast(SideFiles, corpora)]
    return [
        corpus
        for paths in cast(Sequence[SideFiles], corpora)
        for corpus in (group_corpus_files(list(filter(None, paths))) if all(paths) else [paths])
    ]


def _match_sides(paths: SideFiles, languages: Sequence[str]) -> SideFiles:
    """Return a corpus as (source, target). A single side is assigned by the language in its file name, if any."""
    listed_paths = [path for path in paths if path is not None]
    if len(listed_paths) == len(paths):
        return resolve_listed_sides(listed_paths, languages)
    for path, language in zip(listed_paths, get_file_name_languages(listed_paths), strict=True):
        if language and find_language_matches(language, languages) == [1 - paths.index(path)]:
            log.info("%s is compared with the pool's %s side, as its name states.", path, language)
            paths = paths[::-1]
    return [path and resolve_side(path, languages[role], role) for role, path in enumerate(paths)]


def _read_sides(corpora: Sequence[SideFiles], tokenizers: Sequence[Tokenizer], stack: ExitStack) -> Sides:
    """Tokenize the concatenation of `corpora` into temporary files, which `stack` removes."""
    parts_by_side = enumerate(list(filter(None, parts)) for parts in zip(*corpora, strict=True))
    inputs = {side: concatenate_texts(parts) for side, parts in parts_by_side if parts}
    if not inputs:
        return None, None
    corpus = stack.enter_context(open_temporary_corpus(list(inputs.values()), [tokenizers[side] for side in inputs]))
    texts = dict(zip(inputs, corpus, strict=True))
    for side, sentences in texts.items():
        if not len(sentences.ids):
            raise InputError(f"{inputs[side]}: there are no words in it")
    return texts.get(SOURCE), texts.get(TARGET)


def _spool_pipes(pool: Sequence[PathLike], stack: ExitStack) -> Sequence[PathLike]:
    """Return paths that can be read twice: `pool` itself, or temporary copies if it includes a pipe."""
    if not any(str(path) == STANDARD_INPUT or expand_path(path).is_fifo() for path in pool):
        return pool
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ndam-")))
    copies = [directory / "piped-source", directory / "piped-target"]
    with ExitStack() as open_files:
        files = [open_files.enter_context(copy.open("w", encoding="utf-8", newline="\n")) for copy in copies]
        for block in read_blocks(*pool):
            for file, lines in zip(files, block, strict=True):
                file.writelines(f"{line}\n" for line in lines.text)
    return copies


def _write_lines(pool: Sequence[PathLike], scores: Array, mask: Array, outputs: Sequence[Path]) -> None:
    """Write the scores to `outputs[0]`, and the lines of each side that `mask` selects to the other `outputs`."""
    with ExitStack() as stack:
        scores_file, *files = (stack.enter_context(path.open("w", encoding="utf-8", newline="\n")) for path in outputs)
        for block in read_blocks(*pool, progress_label="Selecting from"):
            start = block[0].first_line_number - 1
            span = slice(start, start + len(block[0].text))
            scores_file.writelines(f"{score:.6f}\n" for score in scores[span].clip(REJECTED_IN_FILES).tolist())
            for file, lines in zip(files, block, strict=True):
                file.writelines(f"{line}\n" for line in compress(lines.text, mask[span].tolist()))
