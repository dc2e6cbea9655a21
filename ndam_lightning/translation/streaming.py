"""Translating a file or a pipe, with each line's result written as soon as it is ready."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from ndam_lightning.support.files import PathLike
from ndam_lightning.support.parallel import get_core_count
from ndam_lightning.text.formats.side import SOURCE
from ndam_lightning.text.inputs import resolve_side, warn_on_language_mismatch
from ndam_lightning.text.lines import read_blocks
from ndam_lightning.text.masking import MaskedSentence
from ndam_lightning.translation.system import System

_LINES_AHEAD_PER_THREAD = 8


def translate_file(
    system: System,
    source: PathLike,
    write: Callable[[list[str]], object],
    *,
    nbest: int | None = None,
    tokenized: bool = False,
) -> None:
    """Call `write` once for each line of `source`, in order, with its translation or its `nbest` Moses entries.

    No result waits for a later line to be read, so another program can use it interactively through a pipe. With
    `tokenized`, input and output are space-separated tokens. Raises `InputError` if `source` cannot be read.
    """

    def translate_line(sentence: int, masked: MaskedSentence) -> list[str]:
        if nbest is None:
            return [system.format_text(masked, system.decode(masked.words)[0], tokenized)]
        translations = system.restore_nbest(masked, system.decode(masked.words, nbest), tokenized)
        return system.format_nbest(sentence, translations, tokenized)

    side = resolve_side(source, system.tokenizers.source.language, SOURCE)
    warn_on_language_mismatch([side], [side.language])
    thread_count = get_core_count()
    pending: deque[Future[object]] = deque()
    with ThreadPoolExecutor(thread_count) as workers, ThreadPoolExecutor(1) as writer:

        def write_result(previous_write: Future[object] | None, result: Future[list[str]]) -> None:
            # After a failure nothing more is written, because later output lines would be misaligned with the input.
            if previous_write:
                previous_write.result()
            write(result.result())

        for sentence, (line,) in enumerate(read_blocks(side, block_size=1, progress_label="Translating")):
            result = workers.submit(translate_line, sentence, system.mask(line, tokenized)[0])
            pending.append(writer.submit(write_result, pending[-1] if pending else None, result))
            while pending and (pending[0].done() or len(pending) > _LINES_AHEAD_PER_THREAD * thread_count):
                pending.popleft().result()
        for pending_write in pending:
            pending_write.result()
