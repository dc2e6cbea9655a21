"""Locating a run's files, in `ROOT/<domain>/` and in `data.files`."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

from ndam_lightning.corpus.domain_directory import DomainDirectory, list_visible_entries
from ndam_lightning.corpus.settings import DataSettings, NamedFiles
from ndam_lightning.corpus.splits import DEV, MONO, TEST, TRAIN, match_split_names
from ndam_lightning.errors import InputError
from ndam_lightning.support.files import PathLike, expand_path
from ndam_lightning.text.formats.side import SOURCE, TARGET, Concatenation, Side, concatenate_texts
from ndam_lightning.text.inputs import are_names_reversed, resolve_listed_sides

log = logging.getLogger(__name__)

_DOCUMENTATION = re.compile(r"(?:readme|licen[cs]e|copying|notice)\b.*|.*\.md|manifest\.json", re.IGNORECASE)
_MAX_LISTED = 6


class SplitFiles(NamedTuple):
    """The texts of one split. Where it has several parts, each is a `Concatenation`."""

    source: PathLike
    target: PathLike
    links: PathLike | None = None
    tags: PathLike | None = None
    """Parts of speech of the source."""
    references: tuple[PathLike, ...] = ()
    """Further translations."""


class CorpusDirectory:
    """Finds the files of one language pair. Names are case-insensitive, and `named` takes precedence over `root`.

    The constructor and the methods raise `InputError` for a directory, domain or file that is missing or ambiguous.
    """

    def __init__(
        self,
        root: PathLike | None,
        source: str,
        target: str,
        named: Mapping[str, Mapping[str, NamedFiles]] | None = None,
        columns: Sequence[str] | None = None,
        selected_splits: Collection[str] = (),
    ) -> None:
        self._languages, self._columns = (source.lower(), target.lower()), columns
        self._location = " with ".join([*([str(root)] if root else []), *(["data.files"] if named else [])])
        if root and not expand_path(root).is_dir():
            raise InputError(f"{root}: no such directory")
        entries = list_visible_entries(expand_path(root)) if root else []
        self._root_files = [path for path in entries if not path.is_dir()]
        self._directories = {
            path.name: DomainDirectory(path, self._languages, selected_splits, self._create_sides)
            for path in entries
            if path.is_dir()
        }
        spellings = {name.lower(): name for name in self._directories}
        self._named = {
            name if name in self._directories else spellings.get(name.lower(), name): splits
            for name, splits in (named or {}).items()
        }
        self.names = sorted({*self._directories, *self._named})
        # A directory with only one side is a domain too, so that its missing file is reported.
        self.domains = [domain for domain in self.names if TRAIN in self._list_splits(domain)]
        if not self.domains:
            expected = f"<domain>/train.{source} and train.{target}, or one file such as <domain>/train.tmx"
            problem = f"{self._location} has no training text: expected {expected if root else '<domain>.train'}"
            raise InputError(problem + self._describe_entries(self._directories))

    @classmethod
    def from_settings(cls, settings: DataSettings) -> Self:
        root = settings.directory if settings.root or settings.is_sample else None
        return cls(root, settings.source, settings.target, settings.files, settings.columns, settings.selected_splits)

    def resolve_domain(self, name: str) -> str:
        """Return the domain's name in the letter case of its directory."""
        matches = [domain for domain in self.names if domain.lower() == name.lower() and self._list_splits(domain)]
        if name not in matches and len(matches) != 1:
            directories = [directory for directory in self._directories if directory.lower() == name.lower()]
            problem = f"{self._location} has no domain {name!r}; it has {', '.join(self.domains)}"
            raise InputError(problem + self._describe_entries(directories))
        return name if name in matches else matches[0]

    def list_dev_splits(self, domain: str) -> list[str]:
        return self._match_splits(domain, DEV)

    def list_test_splits(self, domain: str) -> list[str]:
        return self._match_splits(domain, TEST)

    def report_file_usage(self, splits: Iterable[SplitFiles], uses_links: bool) -> None:
        """Log the files that `splits` join, and every file under the root that is in neither `splits` nor `mono`."""
        texts = [text for name in self.names for text in self.find_monolingual_files(name)]
        for files in splits:
            links = files.links if uses_links else None
            texts += filter(None, [files.source, files.target, links, files.tags, *files.references])
            if isinstance(files.source, Concatenation):
                log.info("Joining %d files into one split: %s", len(files.source.parts), files.source)
        parts = (text.parts if isinstance(text, Concatenation) else [text] for text in texts)
        used_paths = {expand_path(path).resolve() for path in chain.from_iterable(parts)}
        unused = [path for path in self._root_files if path.resolve() not in used_paths]
        ignored = [path.name for path in unused if _DOCUMENTATION.fullmatch(path.name)]
        if names := ", ".join(path.name for path in unused if path.name not in ignored):
            log.warning("Not read in %s: %s. Move a corpus into a domain's directory.", unused[0].parent, names)
        example = f"NAME.{'-'.join(self._languages)}.{{{','.join(self._languages)}}}"
        for name, directory in self._directories.items():
            unused = [path for path in directory.entries if path.resolve() not in used_paths]
            labels = {path: directory.get_held_out_split(path) for path in unused}
            labels |= {path: path.name for path in unused if _DOCUMENTATION.fullmatch(path.name)}
            if label_text := ", ".join(sorted(set(labels.values()) - {""})):
                ignored.append(f"{name} ({label_text})")
            if descriptions := ", ".join(directory.describe_entry(path) for path in unused if not labels[path]):
                is_trained_on = name in self.domains or self.find_monolingual_files(name)
                location = directory.path if is_trained_on else f"{directory.path}, which is not trained on"
                advice = f"To train on a corpus, name it like {example}, or list it in data.files."
                log.warning("Not read in %s: %s. %s", location, descriptions, advice)
        if ignored:
            log.info("This run does not need: %s.", ", ".join(ignored))

    def find_split_files(self, domain: str, split: str) -> SplitFiles:
        if named := self._named.get(domain, {}).get(split := split.lower()):
            _require_files([*named.text, named.links, named.tags, *named.references])
            if are_names_reversed(named.text, self._languages):
                raise InputError(
                    f"data.files.{domain}.{split} lists {named.text[0]} first, but the source is "
                    f"{self._languages[SOURCE]}; swap the two, or set data.source and data.target"
                )
            sides = self._create_sides([Side(path, format=named.format) for path in named.text], named.columns)
            references = tuple(Side(path, self._languages[TARGET], TARGET) for path in named.references)
            return SplitFiles(*sides, named.links, named.tags, references)
        if domain not in self._directories:
            raise InputError(f"data.files.{domain} has no split {split}; it has {', '.join(self._list_splits(domain))}")
        return self._join_parts(self._directories[domain], split)

    def find_monolingual_files(self, name: str) -> list[PathLike]:
        if named := self._named.get(name, {}).get(MONO):
            _require_files(named.text)
            column = named.columns[TARGET] if named.columns else ""
            return [Side(path, self._languages[TARGET], TARGET, column, named.format) for path in named.text]
        paths = self._directories[name].find_monolingual_files() if name in self._directories else []
        return [Side(path, self._languages[TARGET], TARGET) for path in paths]

    def _join_parts(self, directory: DomainDirectory, split: str) -> SplitFiles:
        """Links, tags and further references are used only where every part has them."""
        parts = directory.find_parts(split)
        sides = list(map(concatenate_texts, zip(*(self._create_sides(part.paths) for part in parts), strict=True)))
        fallback_stem = split if len(parts) == 1 else ""

        def join_companions(suffix: str) -> PathLike | None:
            paths = [path for part in parts if (path := directory.find_companion(part, suffix, fallback_stem))]
            return concatenate_texts(paths, sides) if len(paths) == len(parts) else None

        reference_sets = zip(*(directory.find_references(part, fallback_stem) for part in parts), strict=False)
        links, tags = join_companions("align"), join_companions(f"{self._languages[SOURCE]}.tags")
        references = tuple(concatenate_texts(paths, sides) for paths in reference_sets)
        return SplitFiles(sides[SOURCE], sides[TARGET], links, tags, references)

    def _describe_entries(self, domains: Iterable[str]) -> str:
        """The end of an error message, which lists what the directories of `domains` hold."""
        directories = [self._directories[name] for name in domains if self._directories[name].entries]
        return "".join(
            f"; {directory.path.name} holds {', '.join(map(directory.describe_entry, directory.entries[:_MAX_LISTED]))}"
            for directory in directories[:_MAX_LISTED]
        )

    def _list_splits(self, domain: str) -> list[str]:
        directory = self._directories.get(domain)
        return sorted({*self._named.get(domain, ()), *(directory.splits if directory else ())})

    def _match_splits(self, domain: str, patterns: Sequence[str]) -> list[str]:
        """A split in `data.files` matches any of `patterns`, regardless of their priority."""
        named = (split for split in self._named.get(domain, ()) if match_split_names([split], patterns))
        return sorted({*named, *match_split_names(self._list_splits(domain), patterns)})

    def _create_sides(self, paths: Sequence[PathLike], columns: Sequence[str] | None = None) -> tuple[Side, Side]:
        source, target = resolve_listed_sides(paths, self._languages)
        if not columns and source.path == target.path and source.resolved_format in ("csv", "tsv", "jsonl"):
            columns = self._columns
        if not columns:
            return source, target
        return replace(source, column=columns[SOURCE]), replace(target, column=columns[TARGET])


def _require_files(paths: Sequence[str | None]) -> None:
    for path in paths:
        if path and not Path(path).is_file():
            raise InputError(f"{path}: {'not a file' if Path(path).exists() else 'no such file'}")
