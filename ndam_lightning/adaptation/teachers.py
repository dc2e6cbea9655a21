"""The frozen teachers θi and θo, which are trained when missing and cached with their scores."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ndam_lightning.adaptation.stage import Backend, Stage, Teacher, train_cached_model
from ndam_lightning.data.corpora import Corpora
from ndam_lightning.data.windows import AlignedCorpus, Vocabularies
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.models.base import Normalizer
from ndam_lightning.models.compatibility import load_compatible_model
from ndam_lightning.models.model import Model, find_model_directory, hash_model
from ndam_lightning.settings import TEACHER_ROLES, TrainingSettings
from ndam_lightning.support.arrays import Array, map_array
from ndam_lightning.text.sentences import Bitext, Sentences

_DUMMY_PAIR_COUNT = 5
_MAX_HELD_OUT_PAIRS = 500
_SCORES = "scores"


def train_teachers(corpora: Corpora, settings: TrainingSettings, count: int, backend: Backend) -> list[Teacher]:
    """Return the first `count` of θi and θo, with their scores of `corpora.train`."""
    teacher_settings = settings.for_teachers()
    paths = [getattr(settings.teacher, role) for role in TEACHER_ROLES[:count]]
    if count == 2 and not paths[1] and not corpora.out_domains:
        raise ConfigError(
            "a weighting with two teachers, such as adaptation=ndam_v2, needs an out-of-domain corpus, or "
            "teacher.out_domain=MODEL"
        )
    models = [load_compatible_model(path, corpora) if path else None for path in paths]
    windows = [model.network.model_settings if model else teacher_settings.model for model in models]
    if not settings.model.source_words and any(window.source_words for window in windows):
        raise ConfigError("a language model's teachers must be language models too, with source_words=0")

    teachers = []
    for role, path, model in zip(TEACHER_ROLES, paths, models, strict=False):
        if path:
            directory = find_model_directory(path)
        else:
            # θo has the vocabulary of θi (section 4.2), whether θi was given or is trained here.
            if models[0]:
                vocabularies = models[0].vocabularies
            else:
                vocabularies = corpora.build_in_domain_vocabularies(teacher_settings.model, settings.teacher.unk_o)
            if role == TEACHER_ROLES[0]:
                text = get_in_domain_text(corpora, vocabularies)
            else:
                text = get_out_of_domain_text(corpora, corpora.out_domains)
            stage = Stage(text, teacher_settings, vocabularies=vocabularies)
            directory = train_cached_model(stage, backend, f"{role}_teacher")
        columns = score_with_teacher(directory, corpora, corpora.train, settings.teacher.normalizer, backend, model)
        teachers.append(Teacher(directory, dict(zip((corpus.name for corpus in corpora.train), columns, strict=True))))
    return teachers


def get_in_domain_text(corpora: Corpora, vocabularies: Vocabularies) -> Corpora:
    """Return θi's training text: the in-domain corpus, and a few pairs that contain `<unk_o>` (section 4.3.3)."""
    dummies = [] if vocabularies.target.pruned is None else [_create_dummy_pairs(corpora.in_domain)]
    return replace(corpora, settings=corpora.settings.replace(use_in_domain=True), out_domains=dummies)


def get_out_of_domain_text(corpora: Corpora, pools: Sequence[AlignedCorpus]) -> Corpora:
    """Return θo's text. It validates on a part of `pools`, because an in-domain dev set would stop it early."""
    train, dev = hold_out_pairs(pools)
    if not any(corpus.ngram_count for corpus in train):
        raise InputError("the out-of-domain teacher needs at least two out-of-domain sentence pairs")
    return replace(corpora.with_training_text(train), dev=dev)


def hold_out_pairs(corpora: Sequence[AlignedCorpus]) -> tuple[list[AlignedCorpus], list[AlignedCorpus]]:
    """Split the pairs in use into a training part and a small random validation part."""
    sizes = [len(corpus.rows) for corpus in corpora]
    pair_count = sum(sizes)
    held_out_count = min(_MAX_HELD_OUT_PAIRS, -(-pair_count // 20))
    is_held_out = np.zeros(pair_count, bool)
    is_held_out[np.random.default_rng(0).choice(pair_count, held_out_count, replace=False)] = True
    parts = list(zip(corpora, np.split(is_held_out, np.cumsum(sizes)[:-1]), strict=True))
    train = [corpus.select_rows(corpus.rows[~mask]) for corpus, mask in parts]
    return train, [corpus.select_rows(corpus.rows[mask]) for corpus, mask in parts]


def score_with_teacher(
    directory: Path,
    corpora: Corpora,
    scored_corpora: Sequence[AlignedCorpus],
    normalizer: Normalizer,
    backend: Backend,
    model: Model | None = None,
) -> list[Array]:
    """Return a cached column of log-probabilities for each corpus, over all its n-grams. Unused pairs get 0."""
    model_hash = hash_model(directory)
    columns = []
    for corpus in scored_corpora:
        key = [model_hash, corpus.fingerprint(), normalizer]
        description = f"a teacher's scores of {corpus.name}"
        with backend.distributed.lock_entry(corpora.cache, _SCORES, key, description) as staging_directory:
            if staging_directory:
                model = (model or Model.load(directory)).to(backend.device)
                _write_column(model, corpus, normalizer, backend, staging_directory)
        columns.append(map_array(corpora.cache.get_entry_path(_SCORES, key) / _SCORES, np.float16))
    return columns


def _write_column(
    model: Model, corpus: AlignedCorpus, normalizer: Normalizer, backend: Backend, directory: Path
) -> None:
    """Each rank scores a shard of the pairs into a separate file, and rank 0 concatenates the files."""
    context = backend.distributed
    start, stop = (corpus.bitext.pair_count * rank // context.world_size for rank in (context.rank, context.rank + 1))
    shard = corpus.select_rows(start + np.flatnonzero(corpus.mask[start:stop]))
    with (directory / str(context.rank)).open("wb") as file:
        for rows, scores in model.score_blocks(shard, normalizer):
            file.write(_insert_unused_pairs(shard, start, rows[-1] + 1, scores).data)
            start = rows[-1] + 1
        file.truncate(file.tell() + 2 * int(corpus.ngram_offsets[stop] - corpus.ngram_offsets[start]))
    context.barrier()
    if context.is_global_zero:
        with (directory / "0").rename(directory / _SCORES).open("ab") as column:
            for shard_path in (directory / str(rank) for rank in range(1, context.world_size)):
                with shard_path.open("rb") as file:
                    shutil.copyfileobj(file, column)
                shard_path.unlink()


def _insert_unused_pairs(corpus: AlignedCorpus, start: int, stop: int, scores: Array) -> Array:
    """Return the `scores` of the pairs in use from `start` to `stop`, with zeros for the other pairs in that range."""
    is_used = np.repeat(corpus.mask[start:stop], corpus.count_ngrams(np.arange(start, stop)))
    column = np.zeros(len(is_used), np.float16)
    column[is_used] = scores
    return column


def _create_dummy_pairs(corpus: AlignedCorpus) -> AlignedCorpus:
    """Return copies of a few pairs, in which one target word and its source word are in no vocabulary."""
    rows = corpus.rows[np.linspace(0, len(corpus.rows) - 1, _DUMMY_PAIR_COUNT).astype(int)]
    source, target = corpus.bitext.take(rows)
    affiliation = replace(corpus.bitext.target, ids=corpus.affiliation).take(rows).ids
    target_indices = target.offsets[:-1] + target.lengths // 2
    source_indices = source.offsets[:-1] + np.minimum(affiliation[target_indices], source.lengths - 1)
    source.ids[source_indices] = len(source.words)
    target.ids[target_indices] = len(target.words)
    # No corpus has an empty token.
    sides = (Sentences([*side.words, ""], side.ids, side.offsets) for side in (source, target))
    return AlignedCorpus(Bitext(*sides), affiliation, np.ones(len(rows), bool), "dummies", f"dummies of {corpus.key}")
