"""From a corpus directory to tokenised, aligned, memory-mapped text."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ndam_lightning.alignment.affiliation import affiliate
from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.alignment.links import read_links
from ndam_lightning.corpus.loader import CorpusText, Split, read_corpus
from ndam_lightning.corpus.overlap import Overlap
from ndam_lightning.corpus.settings import DataSettings
from ndam_lightning.corpus.vocabulary import Vocabulary, count_words
from ndam_lightning.data.windows import AlignedCorpus, Vocabularies
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.settings import ModelSettings
from ndam_lightning.support.arrays import Array, map_array
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.sentences import Bitext

_AFFILIATION = "affiliation"


@dataclass(frozen=True, eq=False)
class Corpora:
    """The result of `prepare_corpora`. A training corpus has its domain's name, and any other its split's name."""

    settings: DataSettings
    """The settings that the text was read with."""
    cache: Cache
    """Holds the tokenized text, the links and the teachers."""
    tokenizers: TokenizerPair
    """The source and target tokenizers."""
    aligner: Aligner
    """The word aligner, trained on all training text."""
    in_domain: AlignedCorpus
    """The in-domain training corpus."""
    out_domains: Sequence[AlignedCorpus]
    """The other training corpora."""
    dev: Sequence[AlignedCorpus]
    """The validation splits."""
    test: Sequence[AlignedCorpus]
    """The test splits."""
    all_training_text: Sequence[Bitext]
    """The text of every domain, used or not, so that runs on different domains share a vocabulary."""
    text: CorpusText | None = None
    """The text and the paths that were read. None for corpora that were built in memory."""

    @property
    def train(self) -> list[AlignedCorpus]:
        return [*([self.in_domain] if self.settings.use_in_domain else []), *self.out_domains]

    @property
    def overlap(self) -> Overlap:
        """By domain and then by dev or test split: the pairs in the training files with a side in that split."""
        return self.text.leakage.overlap if self.text else {}

    def with_training_text(self, corpora: Sequence[AlignedCorpus]) -> Corpora:
        """Return a copy whose `train` is exactly `corpora`. The vocabularies and the dev set stay the same."""
        return replace(self, settings=self.settings.replace(use_in_domain=False), out_domains=corpora)

    def build_vocabularies(self, settings: ModelSettings) -> Vocabularies:
        return self._build_vocabularies(self.all_training_text, settings, mark_foreign=False)

    def build_in_domain_vocabularies(self, settings: ModelSettings, mark_foreign: bool) -> Vocabularies:
        return self._build_vocabularies([self.in_domain.bitext], settings, mark_foreign)

    def _build_vocabularies(self, texts: Sequence[Bitext], settings: ModelSettings, mark_foreign: bool) -> Vocabularies:
        masks = [text.compute_usable_mask(self.settings.max_length) for text in texts]
        vocabularies = []
        sizes = settings.source_vocabulary, settings.target_vocabulary
        for side, size in zip(zip(*texts, strict=True), sizes, strict=True):
            counts = count_words(zip(side, masks, strict=True))
            vocabularies.append(Vocabulary.from_counts(counts, size, settings.min_count, mark_foreign))
        return Vocabularies(*vocabularies)


def prepare_corpora(settings: DataSettings, cache_dir: PathLike | None = None) -> Corpora:
    """Tokenize and align the text that `settings` specify, reusing cached results. Raise `InputError` for bad files."""
    text = read_corpus(settings, Cache(cache_dir))
    settings, cache, train = text.settings, text.cache, text.train
    # A domain that consists of leaks alone is left out, as if it were absent.
    out_domains = [
        name
        for name in text.out_domains
        if not text.leakage.removed_pairs[name] or train[name].bitext.compute_usable_mask().any()
    ]
    if not out_domains and not settings.use_in_domain:
        raise ConfigError("data.use_in_domain=false leaves nothing to train on: the other domains are all leaks")
    usable = {
        name: _find_usable_pairs(train[name]._replace(files=text.input_files.train[name]), settings.max_length)
        for name in [text.in_domain, *out_domains]
    }
    for name in out_domains:
        usable[name] = sample_pairs(usable[name], settings.max_out_pairs, settings.seed)
    aligner, aligner_key = _train_aligner(text)

    def align_split(name: str, split: Split, mask: Array) -> AlignedCorpus:
        entry = _cache_affiliation(split, aligner, aligner_key, cache)
        return AlignedCorpus(split.bitext, map_array(entry / _AFFILIATION, np.uint16), mask, name, entry.name)

    in_domain, *others = (align_split(name, train[name], mask) for name, mask in usable.items())
    dev, test = (
        [align_split(name, split, _find_usable_pairs(split, None)) for name, split in part.items()]
        for part in (text.dev, text.test)
    )
    texts = [split.bitext for split in train.values()]
    return Corpora(settings, cache, text.tokenizers, aligner, in_domain, others, dev, test, texts, text)


def _find_usable_pairs(split: Split, max_length: int | None) -> Array:
    usable = split.bitext.compute_usable_mask(max_length)
    if not usable.any():
        expected = f"1 to {max_length} tokens" if max_length else "words"
        raise InputError(
            f"{split.files.source} and {split.files.target} are empty: no pair has {expected} on both sides"
        )
    return usable


def sample_pairs(usable: Array, limit: int | None, seed: int) -> Array:
    if limit is not None:
        usable[np.random.default_rng(seed).permutation(np.flatnonzero(usable))[limit:]] = False
    return usable


def _train_aligner(text: CorpusText) -> tuple[Aligner, str]:
    training = list(text.train.values())
    settings = text.settings

    def build(directory: Path) -> None:
        _check_input_links(text)
        texts = [split.bitext for split in training]
        links = [split.files.links for split in training]
        Aligner.train(texts, settings.max_length, links, settings.aligner).save(directory / "aligner")

    key = [[split.key for split in training], settings.max_length, settings.aligner]
    entry = text.cache.get_or_build("aligner", key, f"aligner for {settings.directory}", build)
    return Aligner.load(entry / "aligner"), entry.name


def _check_input_links(text: CorpusText) -> None:
    """Parse the originals of filtered link files, so that an error has the user's path and line number."""
    for domain, split in text.train.items():
        path = text.input_files.train[domain].links
        if path and split.files.links not in (None, path):
            deque(read_links(path, text.read_input_split(domain).bitext), maxlen=0)


def _cache_affiliation(split: Split, aligner: Aligner, aligner_key: str, cache: Cache) -> Path:
    def build(directory: Path) -> None:
        links_path = split.files.links
        with (directory / _AFFILIATION).open("wb") as file:
            for block, links in (
                read_links(links_path, split.bitext) if links_path else aligner.align_blocks(split.bitext)
            ):
                file.write(affiliate(block, links).data)

    key = [split.key, None if split.files.links else aligner_key]
    return cache.get_or_build("links", key, f"word links of {split.files.target}", build)
