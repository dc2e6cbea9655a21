"""The translator of a `model=seq2seq` run."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Queue, ShutDown
from typing import Self

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.serving.candidates import CandidateGenerator
from ndam_lightning.serving.search import create_search
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.files import PathLike, expand_path
from ndam_lightning.text.formats.side import SOURCE
from ndam_lightning.text.inputs import resolve_side, warn_on_language_mismatch
from ndam_lightning.text.lines import Lines, read_blocks
from ndam_lightning.text.tokenizer import MAX_LINE_TOKENS, check_token_counts
lazy from ndam_lightning.serving.reranking import Reranker

RERANKER_DIRECTORY = "reranker"
DEFAULT_BEAM_SIZE = 4
_MAX_BEAM_SIZE = 64
_QUANTIZATIONS = ("int8", "float32")
_MAX_PENDING_LINES = 1024


class Seq2SeqTranslator:
    """Translates raw text line for line with a Hugging Face encoder-decoder, on all cores of the CPU."""

    def __init__(
        self,
        pretrained: Pretrained,
        *,
        beam_size: int = DEFAULT_BEAM_SIZE,
        quantization: str = "int8",
        cache_directory: PathLike | None = None,
    ) -> None:
        """The first use of a model converts it for CTranslate2, and keeps the result in the cache.

        Args:
            pretrained: The model and its languages.
            beam_size: The number of hypotheses in the search.
            quantization: `int8`, or `float32`, which is slower and matches `generate` more closely.
            cache_directory: Replaces the default cache.

        Raises:
            ConfigError: `beam_size` or `quantization` is invalid.
            InputError: The model's weights are damaged.
        """
        if not 1 <= beam_size <= _MAX_BEAM_SIZE:
            raise ConfigError(f"the beam size must be from 1 to {_MAX_BEAM_SIZE}, not {beam_size}")
        if quantization not in _QUANTIZATIONS:
            raise ConfigError(f"quantization={quantization} is not one of {', '.join(_QUANTIZATIONS)}")
        self.beam_size = beam_size
        self.reranker: Reranker | None = None
        self.generator = CandidateGenerator(create_search(pretrained, quantization, Cache(cache_directory)))

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        beam_size: int | None = None,
        quantization: str = "int8",
        cache_directory: PathLike | None = None,
    ) -> Self:
        """Open a run directory with its reranker, if it has one, or a run's `model/` for the model alone.

        `beam_size` defaults to the one that the reranker was tuned with, or else to 4. The other arguments and the
        errors are those of the constructor.
        """
        pretrained = Pretrained.open(path)
        directory = expand_path(path) / RERANKER_DIRECTORY
        reranker, default_size = Reranker.load(directory) if directory.exists() else (None, DEFAULT_BEAM_SIZE)
        beam_size = default_size if beam_size is None else beam_size
        translator = cls(pretrained, beam_size=beam_size, quantization=quantization, cache_directory=cache_directory)
        translator.reranker = reranker
        return translator

    def translate(self, lines: Sequence[str]) -> list[str]:
        """Return a translation of each line. Raises `InputError` for a line of more than 65,535 tokens."""
        if isinstance(lines, str):
            raise InputError("give a list of sentences, not a single string")
        self._check_lengths(Lines(lines))
        nbest_lists = self.generator.generate_candidates(lines, self.beam_size)
        if self.reranker:
            return self.reranker.choose_translations(self.generator, lines, nbest_lists)
        return [candidates[0].text for candidates in nbest_lists]

    def translate_file(self, source: PathLike, write: Callable[[list[str]], object]) -> None:
        """Call `write` with the translations of successive blocks of `source`, which is `-` for standard input.

        A block is all the lines that have been read, so no translation waits for later input. If a line is invalid,
        the lines before it are written and `InputError` is raised.
        """
        side = resolve_side(source, self.generator.pretrained.source, SOURCE)
        warn_on_language_mismatch([side], [side.language])
        pending: Queue[str] = Queue(_MAX_PENDING_LINES)

        def translate_pending_lines() -> None:
            try:
                with suppress(ShutDown):
                    while True:
                        write(self.translate([pending.get(), *(pending.get() for _ in range(pending.qsize()))]))
            finally:
                pending.shutdown(immediate=True)

        executor = ThreadPoolExecutor(1)
        worker = executor.submit(translate_pending_lines)
        try:
            with suppress(ShutDown):
                for (lines,) in read_blocks(side, block_size=1):
                    self._check_lengths(lines)
                    pending.put(lines.text[0])
            pending.shutdown()
            worker.result()
        except InputError:
            pending.shutdown()
            worker.result()
            raise
        finally:
            # An interrupt does not wait for the pending lines.
            pending.shutdown(immediate=True)
            executor.shutdown(wait=False)

    def _check_lengths(self, lines: Lines) -> None:
        tokenize = self.generator.tokenizers.source.analyze
        check_token_counts(lines, [len(tokenize(line)) if len(line) > MAX_LINE_TOKENS else 0 for line in lines.text])
