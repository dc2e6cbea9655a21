"""`data=opus`: the papers' corpora, or their nearest public equivalents, as a corpus directory in the cache."""

import logging
import re
import shutil
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ndam_lightning.corpus.opus_archive import (
    NOTICES,
    Archive,
    Pair,
    fetch_domain,
    find_archives,
    get_split_paths,
    write_split,
)
from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.corpus.splits import TRAIN
from ndam_lightning.errors import ConfigError
from ndam_lightning.support.cache import Cache
from ndam_lightning.text.languages import standardize_language
from ndam_lightning.text.lines import read_blocks

log = logging.getLogger(__name__)

SAMPLE_PAIRS = 300_000
"""The number of pairs that Joty et al. keep of each large domain (section 5.1)."""
TEST_PAIRS = 2000
_PAPERS_DOMAINS = {
    ("ar", "en"): ("ted", "qed", "news", "un"),
    ("de", "en"): ("ted", "news", "europarl", "crawl"),
    ("en", "fr"): ("ted", "news", "europarl", "crawl"),
}
_SMALL_DOMAINS = ("ted", "qed", "news")
_DOMAIN_ENTRY = "opus-domain"
_NOT_LETTERS = re.compile(r"\W+")


class _Download(NamedTuple):
    archive: Archive
    limit: int | None

    @property
    def key(self) -> tuple[str, int | None]:
        return self.archive.url, self.limit


def download_corpora(settings: DataSettings, cache: Cache, extra_domains: Sequence[str] | None = ()) -> DataSettings:
    """Download the missing domains of `settings` and `extra_domains`, and return `settings` with their `root`.

    `extra_domains=None` selects the default domains.
    Raises `ConfigError` for a domain that OPUS lacks, and `InputError` for a failed download.
    """
    if settings.root:
        raise ConfigError(f"data=opus downloads its own corpora and would ignore data.root={settings.root}; drop one")
    first, second = sorted(map(_get_opus_code, (settings.source, settings.target)))
    languages, in_domain = (first, second), settings.in_domain.lower()
    archives = find_archives(languages, cache)
    selected = _plan_downloads(settings, languages, archives)
    downloads = selected | _plan_downloads(settings.replace(out_domains=extra_domains), languages, archives)

    def write_domains(output_directory: Path) -> None:
        _assemble_corpus(_fetch_domains(downloads, languages, cache), in_domain, languages, output_directory)

    key = [in_domain, {domain: download.key for domain, download in downloads.items()}]
    root = cache.get_or_build("opus", key, f"OPUS {first}-{second} corpora: {', '.join(downloads)}", write_domains)
    log.info("The OPUS corpora are in %s", root)
    if settings.out_domains is None and downloads != selected:
        settings = settings.replace(out_domains=sorted({*selected, *_get_supplied_domains(settings)} - {in_domain}))
    return settings.replace(root=root, opus=False)


def _get_opus_code(language: str) -> str:
    """OPUS names a language by its shortest code, and a regional variant as in `pt_BR`."""
    # OPUS keeps `tl` and `sh`, which CLDR replaces.
    return language.lower() if len(language) == 2 else standardize_language(language).replace("-", "_")


def _get_supplied_domains(settings: DataSettings) -> set[str]:
    """The domains whose training text is in `data.files`."""
    return {name.lower() for name, splits in settings.files.items() if TRAIN in splits}


def _plan_downloads(settings: DataSettings, languages: Pair, archives: Mapping[str, Archive]) -> dict[str, _Download]:
    in_domain = settings.in_domain.lower()
    defaults = [name for name in _PAPERS_DOMAINS.get(languages, _SMALL_DOMAINS) if name in archives]
    others = defaults if settings.out_domains is None else map(str.lower, settings.out_domains)
    limit = max(SAMPLE_PAIRS, settings.max_out_pairs or 0)
    supplied = _get_supplied_domains(settings)
    downloads = {}
    for name in in_domain, *others:
        if name in supplied:
            continue
        if name not in archives:
            available = ", ".join(archives) or "none"
            raise ConfigError(f"data=opus has no domain {name!r} for {'-'.join(languages)}; it has {available}")
        is_sampled = name != in_domain and archives[name].pair_count > limit
        downloads[name] = _Download(archives[name], limit if is_sampled else None)
    return downloads


def _fetch_domains(downloads: Mapping[str, _Download], languages: Pair, cache: Cache) -> dict[str, Path]:
    """Each domain is a separate cache entry, so that it is reused after a failure or with other domains."""
    missing = [name for name in downloads if not cache.get_entry_path(_DOMAIN_ENTRY, downloads[name].key).exists()]
    if missing:
        size = _format_megabytes(sum(downloads[name].archive.size for name in missing))
        log.info("Downloading %s from OPUS into %s. data.out_domains chooses the domains.", size, cache.root)
    for name in missing:
        archive, limit = downloads[name]
        counts = f"{archive.pair_count:,} pairs" + (f", of which {limit:,} are kept" if limit else "")
        log.info("  %s: %s, %s, %s", name, archive.name, _format_megabytes(archive.size), counts)
    entries = {}
    for name, download in downloads.items():
        description = f"OPUS {'-'.join(languages)} {download.archive.name}"
        build = partial(fetch_domain, download.archive, languages, download.limit)
        entries[name] = cache.get_or_build(_DOMAIN_ENTRY, download.key, description, build)
    return entries


def _format_megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def _assemble_corpus(domains: Mapping[str, Path], in_domain: str, languages: Pair, output_directory: Path) -> None:
    test = _select_test_pairs(domains[in_domain], languages) if in_domain in domains else []
    # The same talk may be in two corpora, punctuated or translated differently.
    test_keys = {_extract_letters(side) for pair in test for side in pair}
    for name, directory in domains.items():
        (output_directory / name).mkdir()
        pairs = _read_pairs(directory, languages)
        unseen = (pair for pair in pairs if test_keys.isdisjoint(map(_extract_letters, pair)))
        write_split(output_directory / name, TRAIN, languages, unseen)
        for notice in filter(Path.exists, map(directory.joinpath, NOTICES)):
            shutil.copy(notice, output_directory / name)
    if test:
        write_split(output_directory / in_domain, "test", languages, test)


def _select_test_pairs(directory: Path, languages: Pair) -> list[Pair]:
    """OPUS has no test sets. The end of the text serves as one, so that its documents are mostly unseen."""
    tail = deque(enumerate(_read_pairs(directory, languages), 1), TEST_PAIRS)
    total, _ = tail[-1]
    return [pair for _, pair in tail][-max(total // 20, 1) :]


def _read_pairs(directory: Path, languages: Pair) -> Iterator[Pair]:
    for first, second in read_blocks(*get_split_paths(directory, TRAIN, languages)):
        yield from zip(first.text, second.text, strict=True)


def _extract_letters(line: str) -> str:
    return _NOT_LETTERS.sub("", line.casefold())
