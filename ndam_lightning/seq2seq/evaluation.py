"""The scores and the perplexity of parallel files under a pretrained model, for `ndam score` and `ndam evaluate`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.seq2seq.scoring import score_ids
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.inputs import resolve_side_pair
from ndam_lightning.text.lines import Lines, read_blocks

_BLOCK_LINES = 1024
# The limit for models with relative positions. The memory of attention grows with the square of the length.
_DEFAULT_MAX_TOKENS = 2048


@dataclass(frozen=True)
class SubwordEvaluation:
    """The perplexity per target subword, and the number of subwords, special tokens included."""

    perplexity: float
    subwords: int


class Seq2SeqScorer:
    """Scores raw parallel text with the weights of `pretrained`. Raises `ConfigError` if `device` is unusable."""

    def __init__(self, pretrained: Pretrained, device: Any = "cpu") -> None:
        self.pretrained = pretrained
        self.max_tokens: int = getattr(pretrained.config, "max_position_embeddings", None) or _DEFAULT_MAX_TOKENS
        self._model = pretrained.load_model()
        try:
            self._model.to(device)
        # A build of torch without CUDA asserts.
        except (RuntimeError, AssertionError) as error:
            raise ConfigError(f"cannot use the device {device}: {str(error).splitlines()[0]}") from None

    def score_files(
        self, source: PathLike, target: PathLike | None = None, *, per_subword: bool = False
    ) -> Iterator[list[float]]:
        """Yield each pair's natural log-probability, or with `per_subword` that of each of its labels.

        Without `target`, `source` holds both languages. Raises `InputError` for mismatched files, and for a line of
        more than `max_tokens` subwords.
        """
        for sources, targets in self.read_blocks(source, target):
            for scores in self.score_block(sources, targets):
                yield scores.tolist() if per_subword else [float(scores.sum(dtype=np.float64))]

    def score_block(self, sources: Lines, targets: Lines) -> list[Array]:
        """Return the log-probability of each label. Raise `InputError` for a line longer than `max_tokens`."""
        sides = self.pretrained.encode_sources(sources.text), self.pretrained.encode_targets(targets.text)
        for lines, sentences in zip((sources, targets), sides, strict=True):
            for index, ids in enumerate(sentences):
                if len(ids) > self.max_tokens:
                    raise InputError(
                        f"{lines.format_location(index)}: the line has {len(ids):,} subwords, "
                        f"and the model takes at most {self.max_tokens:,}"
                    )
        return score_ids(self.pretrained, self._model, *sides)

    def evaluate_files(self, path_pairs: Iterable[Sequence[PathLike]]) -> SubwordEvaluation:
        """Return the perplexity of all `path_pairs`, without pairs that have a blank side or exceed `max_tokens`.

        Each is a source and a target file, or one file that holds both.
        Raises `InputError` for mismatched files, or if no pair remains.
        """
        log_probability, subword_count, paths = 0.0, 0, []
        for path_pair in path_pairs:
            paths.append(str(path_pair[-1]))
            for sources, targets in self.read_blocks(*path_pair):
                for scores in self._score_usable_pairs(sources.text, targets.text):
                    log_probability += float(scores.sum(dtype=np.float64))
                    subword_count += len(scores)
        if not subword_count:
            raise InputError(
                f"{', '.join(paths)}: no pair has words on both sides and at most {self.max_tokens:,} subwords"
            )
        return SubwordEvaluation(math.exp(-log_probability / subword_count), subword_count)

    def read_blocks(self, source: PathLike, target: PathLike | None = None) -> Iterator[tuple[Lines, ...]]:
        """Yield blocks of source and target lines. Without `target`, `source` holds both languages."""
        sides = resolve_side_pair(source, target, [self.pretrained.source, self.pretrained.target])
        return read_blocks(*sides, block_size=_BLOCK_LINES, progress_label="Scoring")

    def _score_usable_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> list[Array]:
        source_ids, target_ids = self.pretrained.encode_sources(sources), self.pretrained.encode_targets(targets)
        rows = [
            row
            for row in range(len(sources))
            if sources[row].strip() and targets[row].strip()
            if max(len(source_ids[row]), len(target_ids[row])) <= self.max_tokens
        ]
        return score_ids(
            self.pretrained, self._model, [source_ids[row] for row in rows], [target_ids[row] for row in rows]
        )
