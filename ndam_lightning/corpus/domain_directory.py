"""Assigning the files in one domain's directory to splits."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import starmap, zip_longest
from operator import eq
from pathlib import Path
from typing import NamedTuple

from ndam_lightning.corpus.splits import MONO, TRAIN, SplitFile, is_known_split, parse_file_name, strip_processing_words
from ndam_lightning.errors import InputError
from ndam_lightning.text.formats.labels import MissingSideError, format_labels
from ndam_lightning.text.formats.names import describe_unsupported_format, detect_format, get_uncompressed_name
from ndam_lightning.text.formats.side import SOURCE, TARGET, Side
from ndam_lightning.text.lines import read_blocks

type SideFactory = Callable[[Sequence[Path]], tuple[Side, Side]]

_EVALUATION_WORD = re.compile(r"(?<![a-z])(?:dev(?!ice|eloper|ops)|tst|test|valid|val\b|eval|held|tune\b|tuning)")
_COMPARISON_BLOCK_SIZE = 200


class SplitPart(NamedTuple):
    """The source and the target file of a split, or of one part of it. They may be the same file."""

    source: SplitFile
    target: SplitFile

    @property
    def paths(self) -> list[Path]:
        return [self.source.path, self.target.path]


def list_visible_entries(directory: Path) -> list[Path]:
    """The sorted entries of `directory`, without the metadata and lock files of macOS, Windows and Excel."""
    entries = (path for path in directory.iterdir() if not path.name.startswith((".", "~$")))
    return sorted(path for path in entries if path.name.lower() not in ("thumbs.db", "desktop.ini", "__macosx"))


class DomainDirectory:
    """The splits of one language pair in `path`.

    Args:
        path: The domain's directory.
        languages: The source and the target language, in lower case.
        selected_splits: The names in `data.dev` and `data.test`. A file of such a name is never training text.
        create_sides: Gives the two sides of a source and a target path, for files whose names are inconclusive.
    """

    def __init__(
        self, path: Path, languages: Sequence[str], selected_splits: Collection[str], create_sides: SideFactory
    ) -> None:
        self.path, self._languages, self._create_sides = path, languages, create_sides
        self.entries = list_visible_entries(path)
        self._skip_reasons: dict[Path, str] = {}
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        self._files: dict[str, list[SplitFile]] = defaultdict(list)
        for entry in self.entries:
            if entry.is_dir():
                self._skip_reasons[entry] = "a subdirectory; move its files up, or make it a separate domain"
            elif description := describe_unsupported_format(entry):
                self._skip_reasons[entry] = description
            else:
                self._paths_by_name[get_uncompressed_name(entry)].append(entry)
                if file := parse_file_name(entry, languages, selected_splits):
                    self._files[file.split].append(file)
        assigned = {split for split in self._files if is_known_split(split) or _EVALUATION_WORD.search(split)}
        assigned.update(selected_splits)
        unassigned_files = [file for split, files in self._files.items() if split not in assigned for file in files]
        self._adopted_parts = self._adopt_training_parts(unassigned_files)
        self.splits = {*self._files, *([TRAIN] if self._adopted_parts else [])}

    def find_parts(self, split: str) -> list[SplitPart]:
        """The parts of `split`, in the order in which they are joined.

        Raises:
            InputError: A side has no file, or two files that are equally fit.
        """
        files = self._files.get(split, [])
        parts = self._pair_files(files)
        plain_parts = [part for part in parts if part.source.is_plain and part.source.name == split]
        if plain_parts and split != TRAIN:
            # Plain dev and test sets are often extracted from the files beside them.
            parts = [part for part in parts if part in plain_parts or part.source.is_shard]
        adopted_parts = self._adopted_parts if split == TRAIN else []
        if not parts:
            source, target = (_select_file(files, role) for role in (SOURCE, TARGET))
            if source and target:
                parts = [SplitPart(source, target)]
            elif not adopted_parts:
                raise self._create_missing_file_error(split, self._languages[TARGET if source else SOURCE])
        return [*parts, *adopted_parts]

    def find_companion(self, part: SplitPart, suffix: str, split: str = "") -> Path | None:
        """The file `<stem>.<suffix>` that belongs to `part`, such as its links. `split` is a further stem to try."""
        stems = filter(None, [part.source.stem, part.source.name, split])
        return _require_unique(next(filter(None, (self._paths_by_name.get(f"{stem}.{suffix}") for stem in stems)), []))

    def find_references(self, part: SplitPart, split: str = "") -> list[Path]:
        """The further translations of `part`, which are named `<stem>.<target>.ref<N>`."""
        prefixes = {f"{stem}.{self._languages[TARGET]}" for stem in (part.target.stem, part.target.name, split)}
        matches = (re.fullmatch(r"(.+)\.ref\d+", name) for name in self._paths_by_name)
        return [path for match in matches if match and match[1] in prefixes for path in self._paths_by_name[match[0]]]

    def find_monolingual_files(self) -> list[Path]:
        """The files of the split `mono` in the target language."""
        paths = []
        for files in _group_by_name(file for file in self._files.get(MONO, []) if TARGET in file.ranks):
            if plain_ranks := [file.ranks[TARGET] for file in files if file.is_plain]:
                paths += [file.path for file in files if file.is_plain and file.ranks[TARGET] == max(plain_ranks)]
            else:
                paths += [file.path for file in files]
        return paths

    def get_held_out_split(self, path: Path) -> str:
        """The dev or test split of the language pair that `path` belongs to, or ""."""
        splits = (split for split in self._files if is_known_split(split) and split not in (TRAIN, MONO))
        return next((split for split in splits for file in self._files[split] if file.path == path), "")

    def describe_entry(self, path: Path) -> str:
        """The quoted name of `path` and, if something other than its name prevents reading it, the reason."""
        return f"{path.name!r} ({self._skip_reasons[path]})" if path in self._skip_reasons else repr(path.name)

    def _adopt_training_parts(self, files: Sequence[SplitFile]) -> list[SplitPart]:
        """Select the training parts among `files`, whose names state no split.

        TMX files and files named by the language pair always train. Others do if there is no other training text.
        """
        parts = self._pair_files([file for file in files if file.states_languages])
        if len(parts) > 1 or TRAIN in self._files:
            return [part for part in parts if part.source.has_pair or self._is_readable(part, MissingSideError)]
        if parts:
            return parts
        return [part for part in self._pair_files(files) if part.source.is_plain or self._is_readable(part, InputError)]

    def _pair_files(self, files: Iterable[SplitFile]) -> list[SplitPart]:
        """A part for each name that has both sides. Plain text takes precedence over other formats of its name."""
        parts = []
        for group in _group_by_name(files):
            versions: list[SplitPart] = []
            formats = {detect_format(file.path) for file in group}
            for file_format in sorted(formats, key=lambda name: (name != "text", name)):
                candidates = [file for file in group if detect_format(file.path) == file_format]
                source, target = (_select_file(candidates, role) for role in (SOURCE, TARGET))
                if source and target and not self._is_copy(SplitPart(source, target), versions):
                    versions.append(SplitPart(source, target))
                    if file_format == "text":
                        break
            parts += versions
        return parts

    def _is_readable(self, part: SplitPart, error_type: type[InputError]) -> bool:
        try:
            next(read_blocks(*self._create_sides(part.paths), block_size=1), None)
        except error_type as error:
            reason = str(error).removeprefix(str(part.source.path)).strip(",: ")
            self._skip_reasons.update(dict.fromkeys(part.paths, reason))
            return False
        return True

    def _is_copy(self, part: SplitPart, earlier_parts: Sequence[SplitPart]) -> bool:
        def read_texts(paths: Sequence[Path]) -> Iterator[list[Sequence[str]]]:
            for block in read_blocks(*self._create_sides(paths), block_size=_COMPARISON_BLOCK_SIZE):
                yield [lines.text for lines in block]

        for earlier_part in earlier_parts:
            if all(starmap(eq, zip_longest(read_texts(earlier_part.paths), read_texts(part.paths)))):
                self._skip_reasons.update(dict.fromkeys(part.paths, f"a copy of {earlier_part.source.path.name}"))
                return True
        return False

    def _create_missing_file_error(self, split: str, language: str) -> InputError:
        problem = f"{self.path / split}.{language}: no such file, plain or compressed, in any format"
        if names := [path.name for path in self.entries if get_uncompressed_name(path).startswith(f"{split}.")]:
            problem += f"; there is {format_labels(names)}, and data.source and data.target choose the languages"
        return InputError(problem)


def _group_by_name(files: Iterable[SplitFile]) -> list[list[SplitFile]]:
    """Group by name, in natural order. Of `train`, `train.10k` and `train-cased`, only the first is kept."""
    groups: dict[str, list[SplitFile]] = defaultdict(list)
    for file in files:
        groups[file.name].append(file)
    original_names: dict[str, str] = {}
    for name in sorted(groups, key=len):
        # Preprocessing scripts add arbitrary infixes to the names of plain text.
        is_extension = any(name[:index] in groups for index, character in enumerate(name) if character == ".")
        if not is_extension or any(file.is_shard or not file.is_plain for file in groups[name]):
            original_names.setdefault(strip_processing_words(name), name)
    return [groups[name] for name in sorted(original_names.values(), key=_get_natural_sort_key)]


def _get_natural_sort_key(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _select_file(files: Sequence[SplitFile], role: int) -> SplitFile | None:
    """The file of the highest rank for `role`, if any holds that side."""
    ranks = [file.ranks[role] for file in files if role in file.ranks]
    best_files = [file for file in files if role in file.ranks and file.ranks[role] == max(ranks)]
    _require_unique([file.path for file in best_files])
    return best_files[0] if best_files else None


def _require_unique(paths: Sequence[Path]) -> Path | None:
    if len(paths) > 1:
        remedy = "keep only one, or give its exact code as data.source or data.target"
        raise InputError(f"{' and '.join(map(str, paths))} are two versions of one file; {remedy}")
    return paths[0] if paths else None
