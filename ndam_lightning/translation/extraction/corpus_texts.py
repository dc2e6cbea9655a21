"""The parts of a corpus directory on which a translator is trained and evaluated."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ndam_lightning.alignment.links import Links, read_links
from ndam_lightning.corpus.store import compute_text_digest, open_temporary_corpus
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.ngram.arpa_reader import read_arpa
from ndam_lightning.support.arrays import compute_offsets
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.lines import read_blocks, read_lines
from ndam_lightning.text.recasing import is_cased_line, learn_recaser
from ndam_lightning.text.sentences import Sentences
from ndam_lightning.text.style import TargetStyle
from ndam_lightning.text.tokenizer import Tokenizer
from ndam_lightning.text.typography import learn_typography
from ndam_lightning.translation.extraction.estimation import ParallelText, TrainingText
from ndam_lightning.translation.settings import TableSettings
lazy from ndam_lightning.data.corpora import Corpora
lazy from ndam_lightning.data.windows import AlignedCorpus

_MAX_IN_DOMAIN_STYLE_LINES, _MAX_OTHER_STYLE_LINES = 200_000, 300_000


class HeldOutText(NamedTuple):
    sources: list[str]
    references: list[list[str]]
    """A list of lines for each set of references."""


class CorpusTexts:
    """The parallel text, monolingual text and tags that `settings` select. Raises `ConfigError` if there is none."""

    def __init__(self, corpora: Corpora, settings: TableSettings) -> None:
        if corpora.text is None:
            raise ConfigError("a translator needs corpora that come from files, as those of prepare_corpora do")
        self._corpora = corpora
        self._settings = settings
        self._text = text = corpora.text
        in_domain, out_of_domain = [corpora.in_domain], list(corpora.out_domains)
        self._parallel = {"in": in_domain, "out": out_of_domain}.get(settings.bilingual, in_domain + out_of_domain)
        self._tags = {corpus.name: path for corpus in self._parallel if (path := text.train[corpus.name].files.tags)}

        # Each of these two lists has the in-domain and then the out-of-domain text of the target language models.
        files = text.find_monolingual_files(text.out_domains)
        self._monolingual = [
            files.pop(corpora.in_domain.name, []),
            [path for paths in files.values() for path in paths],
        ]
        self._targets = [in_domain, out_of_domain]
        if settings.target_lm in ("in", "out"):
            unused = 1 if settings.target_lm == "in" else 0
            self._targets[unused], self._monolingual[unused] = [], []
        for name, texts in ("bilingual", self._parallel), ("target_lm", any(self._targets + self._monolingual)):
            if not texts:
                raise ConfigError(f"translation.{name}=out, but there is no out-of-domain corpus")

    @property
    def source_word_count(self) -> int:
        return sum(int(corpus.bitext.source.lengths[corpus.mask].sum()) for corpus in self._parallel)

    def compute_cache_key(self) -> list[Any]:
        """Return JSON values for everything that determines the tables."""
        corpora = [self._parallel, *self._targets, self._corpora.dev]
        monolingual = [map(self._text.filter_monolingual, paths) for paths in self._monolingual]
        files: list[Any] = [*monolingual, self._tags.values(), self._settings.arpa]
        return [
            [[corpus.fingerprint() for corpus in part] for part in corpora],
            [list(map(compute_text_digest, part)) for part in files],
            self._settings.to_dict(),
        ]

    def validate_files(self) -> None:
        """Read the tag, ARPA, monolingual and reference files, so that a bad one raises `InputError` early."""
        self.compute_cache_key()
        for corpus in self._parallel:
            if path := self._text.input_files.train[corpus.name].tags:
                _read_tags(path, self._text.read_input_split(corpus.name).bitext.source)
        for path in self._settings.arpa:
            read_arpa(path)
        for corpus in [*self._corpora.dev, *self._corpora.test]:
            self.read_held_out_text([corpus.name])

    def read_training_text(self) -> TrainingText:
        in_domain, out_of_domain = (
            [corpus.bitext.target.take(corpus.rows) for corpus in corpora] + self._text.read_monolingual(paths)
            for corpora, paths in zip(self._targets, self._monolingual, strict=True)
        )
        dev_lines = (line for corpus in self._corpora.dev for line in corpus.bitext.target.to_token_lists())
        parallel = [part for corpus in self._parallel for part in self._read_parallel_text(corpus)]
        sources = {corpus.name: corpus.bitext.source for corpus in self._parallel}
        tagged = [(sources[name], _read_tags(path, sources[name])) for name, path in self._tags.items()]
        return TrainingText(parallel, in_domain, out_of_domain, Sentences.from_tokens(dev_lines), tagged)

    def read_held_out_text(self, splits: Sequence[str]) -> HeldOutText:
        """Return the concatenated raw lines of in-domain `splits`, with the references `<split>.<language>.ref<N>`."""
        text = self._text
        loaded_files = {name: split.files for name, split in {**text.dev, **text.test}.items()}
        columns = []
        for split in splits:
            files = loaded_files.get(split) or text.directory.find_split_files(text.in_domain, split)
            blocks = read_blocks(files.source, files.target, *files.references)
            columns.append([[line for lines in file for line in lines.text] for file in zip(*blocks, strict=True)])
        # A split with fewer references repeats its last one, which changes no score.
        sources, *references = (
            [line for split in columns for line in split[min(index, len(split) - 1)]]
            for index in range(max(map(len, columns)))
        )
        return HeldOutText(sources, references)

    def learn_target_style(self) -> TargetStyle:
        """Learn casing and typography from all training and monolingual text, with priority for the in-domain text.

        The dev references are used only for casing, and only if they have more cased lines than all that text has.
        """
        text, tokenizer = self._text, self._text.tokenizers.target
        in_domain_lines = list(islice(read_lines(text.train[text.in_domain].files.target), _MAX_IN_DOMAIN_STYLE_LINES))
        paths = [split.files.target for name, split in text.train.items() if name != text.in_domain]
        for monolingual_paths in text.find_monolingual_files(text.out_domains).values():
            paths += map(text.filter_monolingual, monolingual_paths)
        other_lines = [
            line for path in paths for line in islice(read_lines(path), _MAX_OTHER_STYLE_LINES // len(paths))
        ]
        typography = learn_typography([in_domain_lines, other_lines], tokenizer.primary_language)

        dev_lines = [
            line for split in text.dev.values() for line in filter(is_cased_line, read_lines(split.files.target))
        ]
        if len(dev_lines) > sum(map(is_cased_line, in_domain_lines + other_lines)):
            in_domain_lines += dev_lines
        return TargetStyle(learn_recaser(in_domain_lines, other_lines, tokenizer), typography)

    def _read_parallel_text(self, corpus: AlignedCorpus) -> Iterator[ParallelText]:
        """Yield the pairs in use, with the links from the corpus's link file if it has one, or from the aligner."""
        links_path = self._text.train[corpus.name].files.links
        in_domain = corpus is self._corpora.in_domain
        if links_path is None:
            bitext = corpus.bitext.take(corpus.rows)
            yield ParallelText(bitext, self._corpora.aligner.align(bitext), in_domain)
            return
        start = 0
        for block, links in read_links(links_path, corpus.bitext):
            mask = corpus.mask[start : start + block.pair_count]
            start += block.pair_count
            kept = mask[links.pair_indices]
            kept_links = Links(links.source[kept], links.target[kept], compute_offsets(np.diff(links.offsets)[mask]))
            yield ParallelText(block.take(np.flatnonzero(mask)), kept_links, in_domain)


def _read_tags(path: PathLike, source: Sentences) -> Sentences:
    """Read a file that must have one tag for each token of `source`."""
    with open_temporary_corpus([path], [Tokenizer.create_verbatim()]) as (text,):
        if not len(text.ids):
            raise InputError(f"{path}: the file contains no tags")
        tags = Sentences(text.words, np.array(text.ids), np.array(text.offsets))
    row_count = max(len(tags), len(source))
    tag_counts, token_counts = (np.pad(text.lengths, (0, row_count - len(text))) for text in (tags, source))
    if (tag_counts != token_counts).any():
        row = np.argmax(tag_counts != token_counts)
        raise InputError(
            f"{path}, line {row + 1}: {tag_counts[row]} tags for {token_counts[row]} tokens; "
            "tags need text that is tokenized the same way, with data.tokenized=true"
        )
    return tags
