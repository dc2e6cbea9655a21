"""Finding and tokenizing a run's text, without aligning it or importing torch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ndam_lightning.corpus.discovery import CorpusDirectory, SplitFiles
from ndam_lightning.corpus.leakage import CorpusFiles, LeakageCounts, LeakFilter
from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.corpus.splits import TRAIN
from ndam_lightning.corpus.store import compute_text_digest, open_corpus, tokenize_into_cache
from ndam_lightning.corpus.tokenizer_training import learn_tokenizers
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.sentences import Bitext, Sentences
lazy from ndam_lightning.corpus.opus import download_corpora

log = logging.getLogger(__name__)


class Split(NamedTuple):
    files: SplitFiles
    """Copies in the cache, if pairs were held out or removed."""
    bitext: Bitext
    """A pair for every line, the empty and over-long ones included."""
    key: str
    """A hash of the tokens and of the user's links, for the cache."""


@dataclass(frozen=True, eq=False)
class CorpusText:
    """The result of `read_corpus`."""

    settings: DataSettings
    cache: Cache
    directory: CorpusDirectory
    tokenizers: TokenizerPair
    in_domain: str
    out_domains: Sequence[str]
    """The out-of-domain corpora that the settings select."""
    train: Mapping[str, Split]
    """By domain, including the domains that are not selected."""
    dev: Mapping[str, Split]
    test: Mapping[str, Split]
    """The in-domain splits, by name."""
    leak_filter: LeakFilter

    @property
    def input_files(self) -> CorpusFiles:
        """The user's own files, from which no pair has been held out or removed."""
        return self.leak_filter.input_files

    @property
    def leakage(self) -> LeakageCounts:
        return self.leak_filter.counts

    def read_input_split(self, domain: str) -> Split:
        """All rows of a domain's training files, for error messages with the user's line numbers. Never train on it."""
        return _tokenize_split(self.input_files.train[domain], self.tokenizers, self.cache)

    def find_monolingual_files(self, out_domains: Sequence[str]) -> dict[str, list[PathLike]]:
        """The monolingual files of `in_domain`, of `out_domains`, and of the domains without parallel text."""
        names = [self.in_domain, *out_domains, *(name for name in self.directory.names if name not in self.train)]
        return {name: paths for name in names if (paths := self.directory.find_monolingual_files(name))}

    def read_monolingual_by_domain(self, out_domains: Sequence[str]) -> dict[str, list[Sentences]]:
        """`read_monolingual` of `find_monolingual_files`, without the domains of which no line remains."""
        paths_by_domain = self.find_monolingual_files(out_domains)
        return {name: texts for name, paths in paths_by_domain.items() if (texts := self.read_monolingual(paths))}

    def filter_monolingual(self, path: PathLike) -> PathLike:
        """A raw file with the lines of `path` that may train."""
        return self.leak_filter.filter_monolingual(path)

    def read_monolingual(self, paths: Sequence[PathLike]) -> list[Sentences]:
        """The tokens of the lines that may train, for each of `paths` that has any."""
        tokenizer, texts = self.tokenizers.target, []
        for path in paths:
            filtered_path = self.filter_monolingual(path)
            (text,) = open_corpus(tokenize_into_cache(self.cache, [filtered_path], [tokenizer], tokenizer.to_dict()))
            if len(text.ids):
                texts.append(text)
            elif filtered_path == path:
                raise InputError(f"{path}: there are no words in it")
        return texts


def read_corpus(settings: DataSettings, cache: Cache) -> CorpusText:
    """Tokenize every domain's training text, and the in-domain dev and test splits, through the cache.

    Raises:
        ConfigError: `settings` select contradictory domains or splits.
        InputError: A file is missing or unreadable, or too little training text remains.
    """
    if settings.opus:
        settings = download_corpora(settings, cache)
    directory = CorpusDirectory.from_settings(settings)
    in_domain = directory.resolve_domain(settings.in_domain)
    out_domains = _select_out_domains(directory, in_domain, settings)
    # Every file is found before any is read, so that a missing one is reported at once.
    domains = [*directory.domains, in_domain, *out_domains]
    train_files = {domain: directory.find_split_files(domain, TRAIN) for domain in domains}
    dev_files, test_files = (
        {split: directory.find_split_files(in_domain, split) for split in splits}
        for splits in _select_dev_and_test(directory, in_domain, settings)
    )
    directory.report_file_usage([*train_files.values(), *dev_files.values(), *test_files.values()], settings.tokenized)
    leak_filter = LeakFilter(CorpusFiles(train_files, dev_files, test_files), in_domain, settings, cache)

    def tokenize_splits(splits: Mapping[str, SplitFiles], pair: TokenizerPair) -> dict[str, Split]:
        try:
            return {name: _tokenize_split(files, pair, cache) for name, files in splits.items()}
        except InputError:
            # If the error is in a filtered copy, this raises it again with the user's own path and line number.
            for files in train_files.values():
                _tokenize_split(files, pair, cache)
            raise

    def read_training(pair: TokenizerPair) -> list[Bitext]:
        return [split.bitext for split in tokenize_splits(leak_filter.files.train, pair).values()]

    tokenizers = learn_tokenizers(settings, cache, read_training)
    train, dev, test = (tokenize_splits(splits, tokenizers) for splits in leak_filter.files)
    return CorpusText(settings, cache, directory, tokenizers, in_domain, out_domains, train, dev, test, leak_filter)


def _select_out_domains(directory: CorpusDirectory, in_domain: str, settings: DataSettings) -> list[str]:
    if settings.out_domains is None:
        names = [name for name in directory.domains if name != in_domain]
    else:
        names = sorted(set(map(directory.resolve_domain, settings.out_domains)))
    if in_domain in names:
        raise ConfigError(f"data.out_domains lists {in_domain}, which is data.in_domain")
    if not names and not settings.use_in_domain:
        raise ConfigError("data.use_in_domain=false leaves nothing to train on, as there is no out-of-domain corpus")
    return names


def _select_dev_and_test(
    directory: CorpusDirectory, domain: str, settings: DataSettings
) -> tuple[list[str], list[str]]:
    named_dev, named_test = (sorted({name.lower() for name in names or ()}) for names in (settings.dev, settings.test))
    dev = named_dev or [split for split in directory.list_dev_splits(domain) if split not in named_test]
    test = named_test
    if settings.test is None:
        test = [split for split in directory.list_test_splits(domain) if split not in dev]
    if TRAIN in dev + test:
        raise ConfigError(f"the split {TRAIN} cannot validate or test")
    return dev, test


def _tokenize_split(files: SplitFiles, tokenizers: TokenizerPair, cache: Cache) -> Split:
    entry = tokenize_into_cache(cache, files[:2], (tokenizers.source, tokenizers.target), tokenizers.to_dict())
    # Links index tokens, so they apply only to pretokenized text.
    files = files if tokenizers.source.tokenized else files._replace(links=None)
    key = compute_digest([entry.name, files.links and compute_text_digest(files.links)])
    return Split(files, Bitext(*open_corpus(entry)), key)
