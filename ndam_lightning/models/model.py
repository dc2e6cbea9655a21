"""A trained model with its tokenizers, vocabularies and aligner, and its directory on disk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from ndam_lightning.alignment.affiliation import affiliate
from ndam_lightning.alignment.aligner import Aligner
from ndam_lightning.alignment.files import ALIGNER_DIRECTORY, MODEL_DIRECTORY
from ndam_lightning.alignment.links import Links, parse_links
from ndam_lightning.corpus.vocabulary import Vocabulary
from ndam_lightning.data.windows import AlignedCorpus, Vocabularies, WindowReader
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.models.base import ContextEncoder, NetworkSpec, Normalizer, OutputLayer
from ndam_lightning.models.network import Mixture, Network, build_network, export_weights, import_weights
from ndam_lightning.models.scoring import create_scorer
from ndam_lightning.settings import TrainingSettings
from ndam_lightning.support.arrays import Array, compute_offsets, partition_rows, sum_rows
from ndam_lightning.support.components import Component
from ndam_lightning.support.files import (
    PathLike,
    expand_path,
    read_json,
    wrap_read_errors,
    write_directory_atomically,
    write_json,
)
from ndam_lightning.support.hashing import compute_digest, compute_file_digest
from ndam_lightning.support.migrations import migrate_model_header
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.lines import Lines
from ndam_lightning.text.pair import TokenizerPair
from ndam_lightning.text.sentences import Bitext

# Format 3 adds layers that a `_target_` names. A model without them is written as format 2.
FORMAT = 3
_HEADER_FILE, _VOCABULARY_FILE, _WEIGHTS_FILE = "model.json", "vocabulary.json", "weights.safetensors"
_MAX_MEMBER_COUNT = 1000
_BLOCK_NGRAM_COUNT = 1 << 16
_EXACT_CPU_BLOCK_NGRAM_COUNT = 1 << 12


class ScoreOptions(TypedDict, total=False):
    normalized: bool
    """False skips the softmax, as decoders do."""
    tokenized: bool
    links: Sequence[str] | None
    """Pharaoh lines for tokenised text, in place of the aligner."""
    share_unk: bool
    """Whether an unknown word gets only its fraction of `<unk>`, which ranking different targets requires."""


@dataclass(eq=False)
class Model:
    """Scores sentence pairs. The network's weights must not change once scoring has begun."""

    network: Network | Mixture
    """The trained network, or a mixture of several."""
    vocabularies: Vocabularies
    """The source and target vocabularies."""
    tokenizers: TokenizerPair
    """The source and target tokenizers."""
    aligner: Aligner | None
    """An imported model may have none, and then needs links with its text."""
    info: dict[str, Any] = field(default_factory=dict)
    """The training settings, speed and learning curve."""
    _scorers: dict[Normalizer, Callable[[Tensor], Tensor]] = field(default_factory=dict, init=False, repr=False)

    @property
    def networks(self) -> list[Network]:
        return self.network.members if isinstance(self.network, Mixture) else [self.network]

    @property
    def decoder_limitation(self) -> str | None:
        """Why a decoder cannot score a word with one dot product, as a predicate for error messages."""
        if isinstance(self.network, Mixture):
            return f"is a mixture of {len(self.networks)} networks"
        if self.network.supports_decoder_scoring:
            return None
        return f"consists of a {type(self.network.encoder).__name__} and a {type(self.network.output_layer).__name__}"

    def score(self, sources: Sequence[str], targets: Sequence[str], **options: Unpack[ScoreOptions]) -> Array:
        """Return the natural-log probability of each target given its source, `</s>` included.

        Raises `InputError` if the numbers of sources and targets differ.
        """
        return sum_rows(*self._score_text(sources, targets, **options))

    def score_words(
        self, sources: Sequence[str], targets: Sequence[str], **options: Unpack[ScoreOptions]
    ) -> list[Array]:
        """Like `score`, but with a value for each target token and a last one for `</s>`."""
        scores, offsets = self._score_text(sources, targets, **options)
        return [scores[start:stop] for start, stop in pairwise(offsets.tolist())]

    def compute_links(self, bitext: Bitext) -> Links:
        if self.aligner is None:
            raise InputError("this model has no aligner: give links with the text, or import the model with --corpus")
        return self.aligner.align(bitext)

    def align(self, bitext: Bitext, links: Links | None = None) -> AlignedCorpus:
        if not self.network.model_settings.source_words:
            return AlignedCorpus.without_links(bitext)
        links = self.compute_links(bitext) if links is None else links
        return AlignedCorpus(bitext, affiliate(bitext, links), np.ones(bitext.pair_count, bool))

    def create_reader(self, corpus: AlignedCorpus) -> WindowReader:
        return WindowReader(corpus, self.vocabularies, self.network.model_settings)

    def score_corpus(self, corpus: AlignedCorpus, normalizer: Normalizer = "exact") -> Array:
        """A float32 score for each n-gram of the pairs in use."""
        # Filled in place: a list of small results between large temporaries would fragment the heap.
        scores = np.empty(corpus.ngram_count, np.float32)
        start = 0
        for _, block in self.score_blocks(corpus, normalizer):
            scores[start : start + len(block)] = block
            start += len(block)
        return scores

    def compute_unk_log_shares(self, corpus: AlignedCorpus) -> Array:
        """The terms to add to `score_corpus` so that an unknown word gets only its share of `<unk>`."""
        target, vocabulary = corpus.bitext.target.take(corpus.rows), self.vocabularies.target
        log_shares = vocabulary.compute_unk_log_shares(vocabulary.lookup_ids(target.words))
        return np.insert(log_shares[target.ids], target.offsets[1:], 0)

    def score_blocks(self, corpus: AlignedCorpus, normalizer: Normalizer) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of rows, each with the scores of its n-grams."""
        reader = self.create_reader(corpus)
        rows = corpus.rows
        offsets = compute_offsets(corpus.count_ngrams(rows))
        is_slow = normalizer == "exact" and next(self.network.parameters()).is_cpu
        with create_progress_bar(f"Scoring {corpus.name}".strip(), int(offsets[-1]), " n-grams", leave=False) as bar:
            for span in partition_rows(offsets, _EXACT_CPU_BLOCK_NGRAM_COUNT if is_slow else _BLOCK_NGRAM_COUNT):
                scores = self.get_scorer(normalizer)(
                    reader.read_windows(rows[span]).gather_ngrams(self.network.model_settings)
                )
                bar.update(len(scores))
                yield rows[span], scores.numpy()

    def get_scorer(self, normalizer: Normalizer) -> Callable[[Tensor], Tensor]:
        if normalizer not in self._scorers:
            self._scorers = {normalizer: create_scorer(self.network, normalizer)}
        return self._scorers[normalizer]

    def to(self, device: torch.device | str) -> Self:
        """Move the network to `device` and return this model. Raise `ConfigError` if the device is unavailable."""
        try:
            self.network.to(device)
        # A build of torch without CUDA asserts.
        except (RuntimeError, AssertionError) as error:
            raise ConfigError(f"cannot use the device {device}: {str(error).splitlines()[0]}") from None
        self._scorers.clear()
        return self

    def save(self, folder: PathLike) -> None:
        """Write a self-contained directory atomically. Raise `InputError` if `folder` exists and is not empty."""
        with write_directory_atomically(folder) as staging_directory:
            self.write_files(staging_directory)

    def write_files(self, directory: Path) -> None:
        architecture = self.networks[0].describe()
        components = {key: value.to_dict() for key, value in architecture.items() if isinstance(value, Component)}
        header = {
            "format": FORMAT if components else 2,
            "shape": self.network.model_settings.to_dict(),
            "aligner": self.aligner is not None,
            "soul": architecture["soul"].to_dict() if "soul" in architecture else None,
            "members": len(self.networks) if isinstance(self.network, Mixture) else None,
            **components,
            "info": self.info,
        }
        write_json(directory / _HEADER_FILE, header)
        write_json(directory / _VOCABULARY_FILE, [asdict(vocabulary) for vocabulary in self.vocabularies], indent=None)
        # safetensors rejects parameters that share memory, as those of a GRU on a GPU do.
        weights = {name: value.to("cpu", copy=bool(components)) for name, value in export_weights(self.network).items()}
        (directory / _WEIGHTS_FILE).write_bytes(safetensors.torch.save(weights))
        self.tokenizers.save(directory)
        if self.aligner:
            self.aligner.save(directory / ALIGNER_DIRECTORY)

    @classmethod
    def load(
        cls, path: PathLike, *, encoder: ContextEncoder | None = None, output_layer: OutputLayer | None = None
    ) -> Self:
        """Open a model's directory, or that of the run that made it. This never imports or runs stored code.

        A layer class of your own must be imported first. If the layer was passed to `NDAMModule` as an instance, pass
        an equal one as `encoder` or `output_layer`. Raises `InputError` for missing or damaged files, and `ConfigError`
        for a class that is not imported.
        """
        directory = find_model_directory(path)
        header = read_json(directory / _HEADER_FILE)
        with wrap_read_errors(directory / _HEADER_FILE, KeyError, TypeError, ConfigError):
            if header["format"] not in range(1, FORMAT + 1):
                raise InputError(f"{directory} has format {header['format']}; upgrade ndam-lightning to open it")
            header = migrate_model_header(header)
            layers = {"encoder": header["encoder"], "output": header["output"], "soul": header["soul"] or {}}
            settings = TrainingSettings.parse({"model": header["shape"], **layers})
            info = dict(header["info"])
            has_aligner = header["aligner"]
            member_count = header["members"]
            if member_count is not None and not 0 < member_count <= _MAX_MEMBER_COUNT:
                raise ValueError(f"a mixture cannot have {member_count} members")
        with wrap_read_errors(directory / _VOCABULARY_FILE, TypeError):
            vocabularies = Vocabularies(*(Vocabulary(**side) for side in read_json(directory / _VOCABULARY_FILE)))
        spec = NetworkSpec(settings, vocabularies.input_size, vocabularies.output_size)
        with wrap_read_errors(directory / _WEIGHTS_FILE, SafetensorError, RuntimeError, TypeError):
            members = [build_network(spec, encoder, output_layer) for _ in range(member_count or 1)]
            network = Mixture(members) if member_count else members[0]
            import_weights(network, safetensors.torch.load_file(directory / _WEIGHTS_FILE))
        aligner = Aligner.load(directory / ALIGNER_DIRECTORY) if has_aligner else None
        return cls(network.float().eval(), vocabularies, TokenizerPair.load(directory), aligner, info)

    @classmethod
    def resolve(cls, model: Model | PathLike) -> Model:
        """Return `model`, which is loaded if it is a path."""
        return model if isinstance(model, Model) else cls.load(model)

    def _score_text(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        normalized: bool = True,
        tokenized: bool = False,
        links: Sequence[str] | None = None,
        share_unk: bool = False,
    ) -> tuple[Array, Array]:
        if isinstance(sources, str) or isinstance(targets, str):
            raise InputError("sources and targets must be lists of sentences, not single strings")
        bitext = self.tokenizers.for_tokenized_text(tokenized or links is not None).encode(sources, targets)
        corpus = self.align(bitext, None if links is None else parse_links(Lines(links, "the links"), bitext))
        scores = self.score_corpus(corpus, "exact" if normalized else "none")
        if share_unk:
            scores += self.compute_unk_log_shares(corpus)
        return scores, corpus.ngram_offsets


def find_model_directory(path: PathLike) -> Path:
    """Return `path`, or its model subdirectory if it is a run. Raise `InputError` if there is no model."""
    for directory in expand_path(path), expand_path(path) / MODEL_DIRECTORY:
        if (directory / _HEADER_FILE).is_file():
            return directory
    if expand_path(path).exists():
        raise InputError(f"{path}: not a model, nor a run that has one (no {_HEADER_FILE})")
    raise InputError(f"{path}: no such directory")


def hash_model(path: PathLike) -> str:
    """Return a hash of the files that determine a saved model's scores of given n-grams."""
    directory = find_model_directory(path)
    return compute_digest(
        [compute_file_digest(directory / name) for name in (_HEADER_FILE, _VOCABULARY_FILE, _WEIGHTS_FILE)]
    )
