"""The users' files that each stage of a run reads, and their digests."""

from collections.abc import Mapping, Sequence
from functools import cache

from ndam_lightning.adaptation.registry import create_method
from ndam_lightning.corpus.loader import CorpusText
from ndam_lightning.experiment.config import RunConfig
from ndam_lightning.experiment.provenance import InputFile
from ndam_lightning.models.model import hash_model
from ndam_lightning.settings import TEACHER_ROLES
from ndam_lightning.support.files import PathLike
from ndam_lightning.support.hashing import compute_file_digest
from ndam_lightning.text.formats.side import Concatenation

type PathsByRole = Mapping[str, Sequence[PathLike | None]]


def hash_model_inputs(text: CorpusText, config: RunConfig) -> dict[str, InputFile]:
    """Return, by role, the files behind the aligner, the vocabularies, the model and its perplexities."""
    files = _list_split_files(text, "source", "target", "links")
    if not config.train_model:
        return _hash_inputs(files, {})
    if config.data.monolingual and (config.start_from or not config.model.source_words):
        files |= _list_monolingual_files(text)
    models = {
        f"teacher.{role}": [getattr(config.teacher, role)]
        for role in TEACHER_ROLES[: create_method(config).teacher_count]
    }
    return _hash_inputs(files, models | {"start_from": [config.start_from]})


def hash_system_inputs(text: CorpusText, config: RunConfig) -> dict[str, InputFile]:
    """Return, by role, the further files behind the translation system and its scores."""
    settings = config.translation
    files = _list_split_files(text, "tags", "references") | _list_monolingual_files(text)
    models = {"search_models": settings.search_models, "rescoring_models": settings.rescoring_models}
    return _hash_inputs(files | {"arpa": settings.arpa}, models)


def _list_split_files(text: CorpusText, *fields: str) -> dict[str, Sequence[PathLike | None]]:
    return {
        f"{kind}/{name}/{field}": files.references if field == "references" else [getattr(files, field)]
        for kind, splits in text.input_files._asdict().items()
        for name, files in splits.items()
        for field in fields
    }


def _list_monolingual_files(text: CorpusText) -> dict[str, Sequence[PathLike | None]]:
    return {f"mono/{domain}": paths for domain, paths in text.find_monolingual_files(list(text.train)).items()}


def _hash_inputs(files: PathsByRole, models: PathsByRole) -> dict[str, InputFile]:
    inputs = {}
    # A translation memory is both the source and the target, and is hashed once.
    for paths_by_role, hash_path in (files, cache(compute_file_digest)), (models, hash_model):
        for role, paths in paths_by_role.items():
            parts = [
                part for path in paths if path for part in (path.parts if isinstance(path, Concatenation) else [path])
            ]
            for index, path in enumerate(map(str, parts)):
                inputs[f"{role}/{index}" if index else role] = InputFile(path=path, digest=hash_path(path))
    return inputs
