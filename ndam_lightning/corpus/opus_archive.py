"""Looking up an OPUS archive in the index of OpusTools, and converting it to one domain's training text."""

import heapq
import random
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from http.client import HTTPException
from importlib.metadata import version
from io import BufferedReader
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, cast
from urllib.request import urlopen

from xopen import xopen
lazy from opustools import OpusGet

from ndam_lightning.corpus.splits import TRAIN
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import read_json, write_json
from ndam_lightning.support.progress import create_progress_bar

type Pair = tuple[str, str]

NOTICES = ("README", "LICENSE")
TIMEOUT_SECONDS = 60
MAX_SIDE_BYTES = 20_000
_RETRY_ADVICE = "run the command again: finished domains are kept"
# Releases are fixed, so that a newer index does not change a run's text.
RELEASES = {
    "ted": ("TED2013", "v1.1"),
    "qed": ("QED", "v2.0a"),
    "news": ("News-Commentary", "v16"),
    "un": ("MultiUN", "v1"),
    "europarl": ("Europarl", "v7"),
    "crawl": ("CCAligned", "v1"),
}
_INDEX = "index.json"


class Archive(NamedTuple):
    name: str
    url: str
    size: int
    """In bytes."""
    pair_count: int


def find_archives(languages: Pair, cache: Cache) -> dict[str, Archive]:
    """The domains that OPUS has for two languages. This needs no network."""
    for language in languages:
        # OpusTools pastes the codes into its SQL.
        if not re.fullmatch("[a-z]{2,3}(_[A-Za-z]{2,4})?", language):
            raise ConfigError(f"data=opus needs language codes such as en or pt-BR, not {language}")
    key = [languages, RELEASES, version("opustools")]
    description = f"OPUS addresses for {'-'.join(languages)}"
    entry = cache.get_or_build("opus-index", key, description, partial(_write_index, languages))
    return {domain: Archive(*fields) for domain, fields in read_json(entry / _INDEX).items()}


def _write_index(languages: Pair, output_directory: Path) -> None:
    # The index is 130 MB unpacked, and only six of its rows are needed.
    with tempfile.TemporaryDirectory(prefix="ndam-") as directory:
        database = str(Path(directory) / "index.db")
        index = OpusGet(
            *languages, release=None, preprocess="moses", download_dir=directory, local_db=True, database=database
        )
        rows = {(row["corpus"], row["version"]): row for row in index.get_corpora_data()[0]}
    archives = {
        domain: Archive(" ".join(release), row["url"], row["size"] * 1024, row["alignment_pairs"])
        for domain, release in RELEASES.items()
        if (row := rows.get(release)) and row["alignment_pairs"]
    }
    write_json(output_directory / _INDEX, archives)


def fetch_domain(archive: Archive, languages: Pair, limit: int | None, output_directory: Path) -> None:
    """Write the archive's license and up to `limit` random pairs. Raises `InputError` if the download fails."""
    path = output_directory / "download.zip"
    _download_archive(archive, path)
    try:
        with zipfile.ZipFile(path) as files:
            pairs = _read_translations(files, languages, archive)
            sample = _sample_pairs(pairs, limit) if limit else pairs
            pair_count = write_split(output_directory, TRAIN, languages, sample)
            for name in set(NOTICES).intersection(files.namelist()):
                files.extract(name, output_directory)
        if not pair_count:
            raise ValueError("it has no translated pairs")
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise InputError(f"{archive.url} arrived damaged ({error}); {_RETRY_ADVICE}") from None
    path.unlink()


def get_split_paths(directory: Path, split: str, languages: Pair) -> list[Path]:
    return [directory / f"{split}.{language}.gz" for language in languages]


def write_split(directory: Path, split: str, languages: Pair, pairs: Iterable[Pair]) -> int:
    """Write the two sides, and return the number of pairs."""
    paths, count = get_split_paths(directory, split, languages), 0
    open_output = partial(xopen, mode="wt", threads=0, newline="\n")
    with open_output(paths[0]) as first, open_output(paths[1]) as second:
        for first_line, second_line in pairs:
            first.write(f"{first_line}\n")
            second.write(f"{second_line}\n")
            count += 1
    return count


def _download_archive(archive: Archive, path: Path) -> None:
    # OpusTools' own transfer has no timeout, and on failure prints to standard output and returns normally.
    try:
        with urlopen(archive.url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
            with create_progress_bar(f"Downloading {archive.name}", response.length or archive.size, "B") as bar:
                while block := response.read1(1 << 20):
                    bar.update(file.write(block))
            if response.length:
                raise ConnectionError(f"the connection was cut after {file.tell():,} bytes")
    except (OSError, HTTPException) as error:
        raise InputError(f"could not download {archive.url} ({error}); {_RETRY_ADVICE}") from None


def _read_translations(files: zipfile.ZipFile, languages: Pair, archive: Archive) -> Iterator[Pair]:
    """Users cannot repair these files, so an empty or untranslated pair is dropped without an error."""
    sides = [_read_member_lines(files, language) for language in languages]
    with create_progress_bar(f"Unpacking {archive.name}", archive.pair_count, " pairs") as bar:
        for first, second in zip_longest(*sides):
            if first is None or second is None:
                raise ValueError("its two sides have different line counts")
            bar.update()
            if first and second and first != second:
                yield first, second


def _read_member_lines(files: zipfile.ZipFile, language: str) -> Iterator[str]:
    """Only LF ends a line. A line that is too long or not UTF-8 is returned as an empty one."""
    names = [name for name in files.namelist() if name.endswith(f".{language}")]
    if len(names) != 1:
        raise ValueError(f"it has {len(names)} files named *.{language}")
    with files.open(names[0]) as member:
        for line in BufferedReader(cast(zipfile.ZipExtFile, member), 1 << 20):
            try:
                yield line.decode("utf-8").strip() if len(line) <= MAX_SIDE_BYTES else ""
            except UnicodeDecodeError:
                yield ""


def _sample_pairs(pairs: Iterable[Pair], limit: int) -> list[Pair]:
    """One pass that holds only the sample. The seed is fixed, so that runs with different seeds share their text."""
    next_random = random.Random(0).random
    return [pair for _, pair in sorted(heapq.nsmallest(limit, enumerate(pairs), key=lambda _: next_random()))]
