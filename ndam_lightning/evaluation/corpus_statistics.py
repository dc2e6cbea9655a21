"""Statistics of a corpus directory as a run reads it: Joty et al.'s Table 1, and the distances between domains."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from ndam_lightning.corpus.discovery import CorpusDirectory
from ndam_lightning.corpus.loader import CorpusText, read_corpus
from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.corpus.splits import TRAIN
from ndam_lightning.corpus.vocabulary import count_words
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.evaluation.domain_distance import WordProfile
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike, expand_path
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.formats.names import detect_format, get_file_language, get_stem, split_language_pair
from ndam_lightning.text.languages import (
    are_languages_compatible,
    get_primary_language,
    identify_language,
    standardize_language,
)
from ndam_lightning.text.sentences import Bitext


def inspect_corpus(
    root: PathLike,
    languages: Sequence[str] | None = None,
    in_domain: str | None = None,
    cache_dir: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Return statistics for each domain and held-out split, as JSON values. A list of two values is [source, target].

    `languages` and `in_domain` are inferred from `root` by default. `settings` are further `DataSettings` fields.
    Raise `ConfigError` if they cannot be inferred, and `InputError` if the corpus cannot be read.
    """
    source, target = languages or _infer_languages(root)
    data = DataSettings.parse({"root": root, "source": source, "target": target, **settings})
    in_domain = in_domain or _infer_in_domain(data)
    return _compute_statistics(read_corpus(data.replace(in_domain=in_domain), Cache(cache_dir)))


def _infer_languages(root: PathLike) -> Sequence[str]:
    directory = expand_path(root).resolve()
    if not directory.is_dir():
        raise InputError(f"{root}: no such directory")
    paths = sorted(directory.glob("[!.]*/*"))
    if not paths:
        raise InputError(f"{root} has no training text: expected <domain>/train.<language> in it")
    training_paths = [path for path in paths if path.name.lower().startswith(TRAIN)]
    training_paths = training_paths or [path for path in paths if split_language_pair(get_stem(path))[1]]
    # By canonical form, so that `train.de` and `train.deu` state one language.
    codes = {standardize_language(code): code for path in training_paths for code in _get_name_languages(path)}
    for pair in _split_directory_name(directory.name):
        # A file that holds both languages may state neither in its name.
        if not codes or all(any(are_languages_compatible(side, code) for code in codes) for side in pair):
            return [codes.get(standardize_language(side), side) for side in pair]
    if len(codes) != 2:
        languages = ", ".join(sorted(codes.values())) or "no language"
        raise ConfigError(f"the names of the training files in {root} state {languages}; give --languages SRC TGT")
    return sorted(codes.values(), key=lambda code: (get_primary_language(code) == "en", code))


def _split_directory_name(name: str) -> list[tuple[str, str]]:
    """Return the ways to parse a name such as `en-de` or `en-pt-BR` as two language codes, the most balanced first."""
    parts = name.lower().split("-")
    split_indices = sorted(range(1, len(parts)), key=lambda index: abs(2 * index - len(parts)))
    pairs = (("-".join(parts[:index]), "-".join(parts[index:])) for index in split_indices)
    return [pair for pair in pairs if all(map(identify_language, pair))]


def _get_name_languages(path: PathLike) -> Sequence[str]:
    # Plain text has one language, even if its name ends in a tag such as `pt-br`.
    pair = () if detect_format(path) == "text" else split_language_pair(get_stem(path))[1]
    return pair or list(filter(None, [get_file_language(path)]))


def _infer_in_domain(data: DataSettings) -> str:
    corpus = CorpusDirectory.from_settings(data)
    name_matches = [name for name in corpus.domains if name.lower() == data.in_domain]
    evaluated = [name for name in corpus.domains if corpus.list_dev_splits(name) or corpus.list_test_splits(name)]
    for candidates in name_matches, evaluated, corpus.domains:
        if len(candidates) == 1:
            return candidates[0]
    choices = ", ".join(corpus.domains)
    raise ConfigError(f"{data.root} has no domain {data.in_domain}; choose one of {choices} with --in-domain")


def _compute_statistics(corpus: CorpusText) -> dict[str, Any]:
    max_length = corpus.settings.max_length
    in_domain_text = corpus.train[corpus.in_domain].bitext
    in_domain_mask = in_domain_text.compute_usable_mask(max_length)
    if not in_domain_mask.any():
        raise InputError(f"no training pair of {corpus.in_domain} has 1 to {max_length} tokens on both sides")
    profiles = [WordProfile(side, in_domain_mask) for side in in_domain_text]
    in_domain_words = [profile.counts for profile in profiles]
    all_words: list[set[str]] = [set(), set()]
    domains = {}
    with create_progress_bar("Comparing domains", len(corpus.train), " domains") as progress_bar:
        for name in sorted(corpus.train, key=lambda name: name != corpus.in_domain):
            text = corpus.train[name].bitext
            mask = text.compute_usable_mask(max_length)
            counts = [count_words([(side, mask)]) for side in text]
            for words, side in zip(all_words, counts, strict=True):
                words.update(side)
            domains[name] = _compute_sizes(text, mask, counts) | {
                "unknown_rate": _compute_oov_rates(counts, in_domain_words),
                "distance": 0.0 if name == corpus.in_domain else _compute_distance(profiles, text, mask),
                "repeats": corpus.leakage.overlap[name],
                "removed": corpus.leakage.removed_pairs[name],
            }
            progress_bar.update()
    splits = {}
    for role, part in ("dev", corpus.dev), ("test", corpus.test):
        for name, split in part.items():
            mask = split.bitext.compute_usable_mask()
            counts = [count_words([(side, mask)]) for side in split.bitext]
            splits[name] = {
                "role": role,
                **_compute_sizes(split.bitext, mask, counts),
                "unknown_rate": _compute_oov_rates(counts, in_domain_words),
                "unknown_rate_all_domains": _compute_oov_rates(counts, all_words),
            }
    return {
        "languages": [corpus.settings.source, corpus.settings.target],
        "in_domain": corpus.in_domain,
        "max_length": max_length,
        "domains": domains,
        "splits": splits,
    }


def _compute_sizes(text: Bitext, mask: Array, counts: Sequence[Mapping[str, int]]) -> dict[str, Any]:
    pair_count = int(mask.sum())
    non_empty_count = int(text.compute_usable_mask().sum())
    return {
        "pairs": pair_count,
        "empty": text.pair_count - non_empty_count,
        "too_long": non_empty_count - pair_count,
        "tokens": [sum(side.values()) for side in counts],
    }


def _compute_oov_rates(counts: Sequence[Mapping[str, int]], lexicons: Sequence[Container[str]]) -> list[float | None]:
    return [
        sum(count for word, count in side.items() if word not in words) / sum(side.values()) if side else None
        for side, words in zip(counts, lexicons, strict=True)
    ]


def _compute_distance(profiles: Sequence[WordProfile], text: Bitext, mask: Array) -> float | None:
    source, target = (profile.compute_distance(side, mask) for profile, side in zip(profiles, text, strict=True))
    return None if source is None or target is None else (source + target) / 2
