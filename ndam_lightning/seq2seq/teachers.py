"""Frozen teachers of a pretrained model, as cached columns with a log-probability for each target subword."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from pathlib import Path

import numpy as np

from ndam_lightning.adaptation.stage import Teacher
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import ConfigError
from ndam_lightning.interchange.subwords import map_values_to_pieces
from ndam_lightning.models.model import hash_model
from ndam_lightning.seq2seq.data import SubwordCorpus
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.seq2seq.scoring import score_ids
from ndam_lightning.support.arrays import Array, map_array
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.hashing import compute_digest
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.training.fitting import Runtime

_SCORES = "subword-scores"
_BLOCK_PAIR_COUNT = 1024


def check_teacher(student: Pretrained, teacher: Pretrained) -> None:
    """Raise `ConfigError` unless `teacher` can score the ids of `student`."""
    if teacher.tokenizer.get_vocab() != student.tokenizer.get_vocab() or teacher.prompt != student.prompt:
        raise ConfigError(f"the teacher {teacher.name} must have the same vocabulary and prompt as {student.name}")


def attach_teacher_scores(
    corpus: SubwordCorpus,
    teachers: Sequence[Pretrained],
    max_tokens: int = 256,
    runtime: Runtime | None = None,
    cache: Cache | None = None,
) -> SubwordCorpus:
    """Return `corpus` with the scores of `teachers`: θi, or θi and θo. They must share the student's tokenizer.

    Pairs with more than `max_tokens` subwords on a side are not scored.
    """
    runtime, cache = runtime or Runtime(), cache or Cache()
    columns = [
        _cache_column(corpus, teacher.digest, _create_scorer(corpus, teacher, runtime), max_tokens, runtime, cache)
        for teacher in teachers
    ]
    return replace(corpus, teacher_scores=columns)


def attach_joint_scores(
    corpus: SubwordCorpus,
    aligned: AlignedCorpus,
    teachers: Sequence[Teacher],
    student: Pretrained,
    max_tokens: int,
    runtime: Runtime,
    cache: Cache,
) -> SubwordCorpus:
    """Return `corpus` with the scores of joint models. Its rows must be the pairs in use of `aligned`.

    A subword gets the log-probability of the word that it belongs to, and a special token that of `</s>`.
    """
    special_ids = set(student.tokenizer.all_special_ids) - {student.tokenizer.unk_token_id}
    aligned_rows = aligned.rows

    def score_rows(word_scores: Array, rows: Sequence[int]) -> list[Array]:
        results = []
        word_lists = aligned.bitext.target.take(aligned_rows[list(rows)]).to_token_lists()
        for row, words in zip(rows, word_lists, strict=True):
            start, stop = aligned.ngram_offsets[aligned_rows[row] : aligned_rows[row] + 2]
            values = word_scores[start:stop].tolist()
            ids = corpus.target.ids[corpus.target.get_span(row)].tolist()
            indices = [index for index, label in enumerate(ids) if label not in special_ids]
            pieces = student.tokenizer.convert_ids_to_tokens([ids[index] for index in indices])
            scores = np.full(len(ids), values[-1])
            # If the two tokenizers spell the sentence too differently, every subword gets the sentence's mean.
            scores[indices] = map_values_to_pieces(words, values, pieces, student.target) or np.mean(values)
            results.append(scores)
        return results

    columns = []
    for teacher in teachers:
        word_scores = teacher.scores[aligned.name]
        key = compute_digest(
            [hash_model(teacher.directory), aligned.fingerprint(), float(word_scores.sum(dtype=np.float64))]
        )
        columns.append(_cache_column(corpus, key, partial(score_rows, word_scores), max_tokens, runtime, cache))
    return replace(corpus, teacher_scores=columns)


def _create_scorer(
    corpus: SubwordCorpus, teacher: Pretrained, runtime: Runtime
) -> Callable[[Sequence[int]], list[Array]]:
    """Return a function from rows to their scores. It loads the weights on its first call."""
    load_model = cache(lambda: teacher.load_model().to(runtime.device))

    def score_rows(rows: Sequence[int]) -> list[Array]:
        sources, targets = ([side.ids[side.get_span(row)] for row in rows] for side in (corpus.source, corpus.target))
        return score_ids(teacher, load_model(), sources, targets)

    return score_rows


def _cache_column(
    corpus: SubwordCorpus,
    teacher_key: str,
    score_rows: Callable[[Sequence[int]], list[Array]],
    max_tokens: int,
    runtime: Runtime,
    cache: Cache,
) -> Array:
    """Return a float16 score for each target id, with 0 for unusable pairs. Each rank scores a shard of the rows."""
    context = runtime.distributed
    key = [teacher_key, corpus.key, max_tokens]
    with context.lock_entry(cache, _SCORES, key, f"a teacher's scores of {corpus.paths[1]}") as directory:
        if directory:
            rows = np.array_split(corpus.find_usable_rows(max_tokens), context.world_size)[context.rank]
            with (
                (directory / str(context.rank)).open("wb") as file,
                create_progress_bar("Scoring with a teacher", len(rows), " pairs", leave=False) as bar,
            ):
                for block in batched(rows.tolist(), _BLOCK_PAIR_COUNT, strict=False):
                    file.write(np.concatenate(score_rows(block)).astype(np.float16).data)
                    bar.update(len(block))
            context.barrier()
            if context.is_global_zero:
                _merge_shards(corpus, max_tokens, directory, context.world_size)
    return map_array(cache.get_entry_path(_SCORES, key) / _SCORES, np.float16)


def _merge_shards(corpus: SubwordCorpus, max_tokens: int, directory: Path, shard_count: int) -> None:
    """Replace the ranks' files by one, in which each pair's scores have the offset of its target ids."""
    shards = np.array_split(corpus.find_usable_rows(max_tokens), shard_count)
    with (directory / _SCORES).open("wb") as column:
        column.truncate(2 * len(corpus.target.ids))
        for rank, rows in enumerate(shards):
            with (directory / str(rank)).open("rb") as file:
                for span in map(corpus.target.get_span, rows):
                    column.seek(2 * span.start)
                    column.write(file.read(2 * (span.stop - span.start)))
            (directory / str(rank)).unlink()
