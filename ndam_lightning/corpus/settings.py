"""The `data` settings: which corpora a run reads, and how it tokenizes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from ndam_lightning.corpus.splits import MONO, TRAIN, is_known_split
from ndam_lightning.support.files import expand_path
from ndam_lightning.support.settings import PathText, Settings
from ndam_lightning.text.formats.names import Format
from ndam_lightning.text.languages import get_primary_language, standardize_language
from ndam_lightning.text.tokenizer import Case

SAMPLE = Path(__file__).parent.parent / "sample"


class NamedFiles(Settings):
    """One split of one domain. A path, or a list of paths, stands for `text`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    text: tuple[PathText, ...] = Field(min_length=1)
    """The source and the target, or one file that holds both. For `mono`, any number of files."""
    format: Format | None = None
    """The file format. By default, each file's name determines it."""
    columns: tuple[str, str] | None = None
    """The source and target columns, as names or as numbers from 1."""
    links: PathText | None = None
    """Word alignments in Pharaoh format, which are used only with `data.tokenized=true`."""
    tags: PathText | None = None
    """A part-of-speech tag for each source token."""
    references: tuple[PathText, ...] = ()
    """Additional reference translations of a dev or test split."""

    @model_validator(mode="before")
    @classmethod
    def _wrap_paths(cls, value: Any) -> Any:
        return value if isinstance(value, Mapping | cls) else {"text": value}

    @field_validator("text", "references", mode="before")
    @classmethod
    def _wrap_single_path(cls, paths: Any) -> Any:
        return paths if isinstance(paths, list | tuple) else [paths]


class DataSettings(Settings):
    """The corpora of a run and their preprocessing."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    root: PathText | None = None
    """A directory with a subdirectory for each domain. Without `root`, `files` or `opus`, the sample is used."""
    files: dict[str, dict[str, NamedFiles]] = Field(default_factory=dict)
    """Files by domain and split, instead of `root` or in addition to it. Paths without a split are `train`."""
    columns: tuple[str, str] | None = None
    """The source and target columns of every bilingual CSV, TSV and JSON Lines file, as names or numbers from 1."""
    opus: bool = False
    """Whether to download the corpora from OPUS."""
    source: str = "ar"
    """The code of the source language, such as `de`, `deu` or `pt-BR`."""
    target: str = "en"
    """The code of the target language."""
    in_domain: str = "ted"
    """The name of the domain to adapt to. Its dev and test splits evaluate the run."""
    out_domains: tuple[str, ...] | None = None
    """The other domains to train on: all of them by default, and none for `[]`."""
    use_in_domain: bool = True
    """Whether the student trains on the in-domain corpus. If false, it trains on `out_domains` alone."""
    dev: tuple[str, ...] | None = Field(None, min_length=1)
    """The in-domain splits for validation and tuning. The default is `dev` and `dev<year>`."""
    test: tuple[str, ...] | None = None
    """The in-domain splits for testing. The default is every `test*` and `tst*` split that is not in `dev`."""
    dev_pairs: PositiveInt = 1000
    """The number of in-domain training pairs to hold out if there is no dev split, limited to a tenth of them."""
    test_pairs: NonNegativeInt = 1000
    """The number of pairs to hold out if there is no test split and `test` is unset, with the same limit."""
    remove_leaks: bool = True
    """Whether to remove training pairs and monolingual lines that repeat a dev or test line, except stock phrases."""
    tokenized: bool = False
    """Whether the files are already tokenized, so that lines are split only at spaces and tabs."""
    tokenizer_version: Literal[1, 2] = 2
    """Version 2 protects spans such as numbers and URLs. Version 1 tokenizes as models of formats 1 and 2 do."""
    case: Case = "lower"
    """`lower` lower-cases all text, `truecase` recases the first word of each sentence, and `keep` changes nothing."""
    normalize: bool | None = None
    """Whether to unify Unicode forms, punctuation and Arabic spelling. The default is true for raw text only."""
    clitics: bool | None = None
    """Whether to split the clitics off Arabic source words. The default is true for raw, normalized text."""
    monolingual: bool = True
    """Whether a network without a source window also trains on the `mono.<target>` files."""
    aligner: Literal["hmm", "fast_align"] = "hmm"
    """The word alignment model. Joty et al. used `fast_align`."""
    max_length: int = Field(80, ge=1, le=1000)
    """The maximum number of tokens on each side of a training pair. Longer pairs are skipped."""
    max_out_pairs: PositiveInt | None = None
    """If set, networks train on a random sample of this many pairs from each out-of-domain corpus."""
    seed: NonNegativeInt = 1
    """The random seed for the held-out splits, for `max_out_pairs` and for the samples of data selection."""

    @property
    def is_sample(self) -> bool:
        return not (self.root or self.files or self.opus)

    @property
    def selected_splits(self) -> set[str]:
        """The names in `dev` and `test`, in lower case."""
        return {name.lower() for name in (*(self.dev or ()), *(self.test or ()))}

    @property
    def directory(self) -> Path:
        """The corpus directory or, if only `files` is set, the directory of its first file."""
        named_files = [files for splits in self.files.values() for files in splits.values()]
        if named_files and not self.root:
            return Path(named_files[0].text[0]).parent
        if self.root:
            return expand_path(self.root)
        source, target = map(get_primary_language, (self.source, self.target))
        return path if (path := SAMPLE / f"{source}-{target}").is_dir() else SAMPLE / f"{target}-{source}"

    @field_validator("out_domains", "dev", "test", mode="before")
    @classmethod
    def _wrap_single_name(cls, names: Any) -> Any:
        return [names] if isinstance(names, str | int) else names

    @field_validator("files", mode="before")
    @classmethod
    def _expand_splits(cls, domains: Any) -> Any:
        if not isinstance(domains, Mapping):
            return domains or {}
        expanded = {name: value if isinstance(value, Mapping) else {TRAIN: value} for name, value in domains.items()}
        # A null removes a split that another config file defined.
        return {
            name: {str(split).lower(): files for split, files in splits.items() if files is not None}
            for name, splits in expanded.items()
        }

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for domain, splits in self.files.items():
            for split, files in splits.items():
                key = f"files.{domain}.{split}"
                if not is_known_split(split) and split not in self.selected_splits:
                    raise ValueError(f"{key}: a split is train, mono, dev, test, or one in data.dev or data.test")
                if split != MONO and len(files.text) > 2:
                    raise ValueError(f"{key}: give a source and a target file, or one that holds both")
        if standardize_language(self.source) == standardize_language(self.target):
            raise ValueError(f"source and target are both {self.source}")
        if self.is_sample and not self.directory.is_dir():
            raise ValueError(f"the bundled sample has no {self.source}-{self.target} text; give data.root=DIR")
        if shared_splits := {name.lower() for name in self.dev or ()} & {name.lower() for name in self.test or ()}:
            raise ValueError(f"{min(shared_splits)} cannot both validate and test")
        return self
