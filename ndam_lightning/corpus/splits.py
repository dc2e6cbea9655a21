"""Split names, and parsing a file name into its split and sides."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ndam_lightning.text.formats.names import detect_format, get_stem, parse_language_pair
from ndam_lightning.text.formats.side import SOURCE, TARGET
from ndam_lightning.text.languages import (
    are_languages_compatible,
    is_established_variant,
    match_language_order,
    parse_language,
)

TRAIN, MONO = "train", "mono"
DEV = (r"dev\d*", r"valid(?:ation)?|(?:news|wmt)dev\d*")
TEST = (r"(?:tst|test).*", r"(?:news|wmt)test.*|news-test2008")
"""Patterns by priority: a later one applies only if no split matches an earlier one."""

_KNOWN = "|".join([TRAIN, MONO, *DEV, *TEST])
_IN_NAME = re.compile(rf"(?:^|[._ -])({_KNOWN.replace('.*', '[^.]*')})(?:$|\.)")
_LANGUAGE_SUFFIX = re.compile(r"\.([a-z]{2,3}(?:[-_][a-z]{2,4})?)$")
_SHARD = re.compile(r"(.+?)[._ -](?:(?:part|shard|chunk)[._ -]?\d+|\d+-of-\d+)|(train|mono|dev(?=\D)|valid)[._ -]?\d+")
_PROCESSING_WORD = re.compile(
    r"[._ -](?:(?:de)?tok(?:eni[sz]ed)?|[lt]c|(?:true|lower)(?:cased?)?|cased|clean(?:ed)?|norm(?:ali[sz]ed)?"
    r"|bpe(?:[._-]?\d+k?)?|spm?|dedup|filtered|shuf(?:fled)?|raw|orig(?:inal)?|old|bak|backup|copy"
    r"|small|sample|subset)(?![^._ -])"
)
_WMT_ROLE = re.compile(r"[-.](src|ref)$")
_IWSLT_TRACK = re.compile(r"iwslt\d+\.(?!ted\.)(\w+)\.\w+")


def is_known_split(split: str) -> bool:
    return bool(re.fullmatch(_KNOWN, split))


def match_split_names(splits: Sequence[str], patterns: Sequence[str]) -> list[str]:
    matches = ([split for split in splits if re.fullmatch(pattern, split)] for pattern in patterns)
    return next(filter(None, matches), [])


def strip_processing_words(name: str) -> str:
    """`name` without the words that mark another version of the same text, as in `train.tok` or `train-cased`."""
    return _PROCESSING_WORD.sub("", name)


class SplitFile(NamedTuple):
    """What a file holds, according to its name."""

    path: Path
    stem: str
    """The file name without its suffixes for language, format and compression."""
    name: str
    """`stem` without its language pair. Files of one name are the two sides, or versions, of one text."""
    split: str
    ranks: dict[int, tuple[int, ...]]
    """For each side that it holds, how well it fits: archives often have both directions of a pair."""
    has_pair: bool
    is_shard: bool

    @property
    def is_plain(self) -> bool:
        return detect_format(self.path) == "text"

    @property
    def states_languages(self) -> bool:
        return self.has_pair or ".tmx" in self.path.name.lower()


def parse_file_name(path: Path, languages: Sequence[str], selected_splits: Collection[str] = ()) -> SplitFile | None:
    """Describe `path` for the lower-case `languages`. A stem in `selected_splits` is a split of exactly that name.

    Returns:
        None for a file of other languages, and for plain text whose name ends in neither language.
    """
    is_plain, stem = detect_format(path) == "text", get_stem(path)
    has_txt_suffix = is_plain and stem.endswith(".txt") and "txt" not in languages
    stem = stem.removesuffix(".txt") if has_txt_suffix else stem
    prefix, _, suffix = stem.rpartition(".")
    language_ranks = dict.fromkeys([SOURCE, TARGET], 0)
    if is_plain or (prefix and suffix in languages):
        stem, language_ranks = prefix, _rank_language_suffix(suffix, languages)
        name, pair = parse_language_pair(stem)
    else:
        name, pair = parse_language_pair(stem)
        if match := _LANGUAGE_SUFFIX.search(name):
            suffix_ranks = _rank_language_suffix(match[1], languages)
            if suffix_ranks or len(match[1]) == 2 or is_established_variant(match[1]):
                stem, name, language_ranks = stem.removesuffix(match[0]), name[: match.start()], suffix_ranks
    order = match_language_order(pair, languages) if pair else 1
    if not (stem and language_ranks and order):
        return None
    role_marker = _WMT_ROLE.search(name)
    name = name[: role_marker.start()] if role_marker else name
    name = TRAIN if name == f"{TRAIN}.tags" else name
    shard = _SHARD.fullmatch(name)
    split = _get_split_name((shard[1] or shard[2]) if shard else name)
    if stem in selected_splits or (is_plain and is_known_split(stem) and not (shard or role_marker)):
        split = stem
    ranks: dict[int, tuple[int, ...]] = {
        role: (
            language_rank,
            not (is_plain and pair),
            (order > 0) + bool(role_marker and role_marker[1] == ("src", "ref")[role]),
            not has_txt_suffix,
        )
        for role, language_rank in language_ranks.items()
    }
    return SplitFile(path, stem, name, split, ranks, bool(pair), bool(shard))


def _get_split_name(name: str) -> str:
    split = match[1] if (match := _IN_NAME.search(name)) else name
    return f"{split}-{track[1]}" if (track := _IWSLT_TRACK.fullmatch(name)) else split


def _rank_language_suffix(suffix: str, languages: Sequence[str]) -> dict[int, int]:
    """The side that `suffix` denotes, ranked by how exactly: the same spelling, the same tag or a compatible one."""
    if suffix in languages:
        return {languages.index(suffix): 3}
    if not _LANGUAGE_SUFFIX.fullmatch(f".{suffix}"):
        return {}
    tags = list(map(parse_language, languages))
    if parse_language(suffix) in tags:
        return {tags.index(parse_language(suffix)): 2}
    roles = [role for role, language in enumerate(languages) if are_languages_compatible(suffix, language)]
    # `de-en` has the form of a tag with a region, but is a language pair.
    return {roles[0]: 1} if len(roles) == 1 and (len(suffix) <= 3 or is_established_variant(suffix)) else {}
