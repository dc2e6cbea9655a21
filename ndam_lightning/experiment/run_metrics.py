"""The schema of a run's `metrics.json`."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError

from ndam_lightning.errors import InputError
from ndam_lightning.support.files import read_json, write_json


class _Record(BaseModel):
    # Other releases and other kinds of student may write further keys, which are preserved.
    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)


class CurvePoint(_Record):
    """One validation: the training n-grams and seconds up to it, and the dev perplexity."""

    ngrams: int | float
    seconds: float
    perplexity: float | None


class DomainCounts(_Record):
    """A training domain's lines, those skipped as empty or too long, and the pairs and n-grams in use."""

    lines: int = 0
    empty: int = 0
    too_long: int = 0
    pairs: int = 0
    ngrams: int = 0


class DomainWeight(_Record):
    """A training domain's mean instance weight, and the fraction of its weights that were clamped to 0."""

    mean: float
    clamped: float = 0.0


class RunMetrics(_Record):
    """What a run measured. Scores without the prefix `dev_` are by test split, and a skipped stage leaves defaults."""

    name: str = ""
    sample: bool = False
    data: dict[str, DomainCounts] = {}
    held_out_pairs: int = 0
    held_out_test_pairs: int = 0
    repeated_in_training: dict[str, Any] = {}
    removed_pairs: dict[str, int] = {}
    removed_monolingual_lines: dict[str, int] = {}

    dev_perplexity: PositiveFloat | None = None
    test_perplexity: dict[str, PositiveFloat] = {}
    dev_open_vocabulary_perplexity: PositiveFloat | None = None
    test_open_vocabulary_perplexity: dict[str, PositiveFloat] = {}
    comparison_id: str | None = None
    """Perplexities are comparable only between runs with the same value."""
    unknown_rate: float | None = None
    ngrams_per_second: float | None = None
    learning_curve: list[CurvePoint] = []
    ndam_weights: dict[str, DomainWeight] = {}
    mixture_weights: dict[str, float] = {}

    dev_bleu: float | None = None
    dev_cased_bleu: float | None = None
    dev_chrf: float | None = None
    bleu: dict[str, float] = {}
    cased_bleu: dict[str, float] = {}
    chrf: dict[str, float] = {}
    bleu_signature: dict[str, str] = {}
    chrf_signature: dict[str, str] = {}
    baseline_bleu: dict[str, float] = {}
    """The BLEU of the unadapted pretrained model."""
    baseline_chrf: dict[str, float] = {}
    dev_baseline_bleu: float | None = None
    dev_baseline_chrf: float | None = None
    bleu_p_value: dict[str, float] = {}
    """The p-value of the difference from `baseline_bleu`, by paired bootstrap."""
    chrf_p_value: dict[str, float] = {}
    general: dict[str, float] = {}
    """The scores, baselines and p-values on the general test set, under the same keys as those of the test splits."""
    reranking: dict[str, Any] = {}
    """Whether the reranker `is_used`, its `weights`, and its `model_bleu`, `tuned_bleu` and `cross_validated_bleu`."""
    learning_rate: float | None = None
    fine_tuned_dev_bleu: float | None = None
    is_fine_tuned: bool | None = None
    """False if the run stored the unadapted weights of a pretrained model."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the `metrics.json` of any release. Raise `InputError`, naming the key, if it is damaged."""
        return validate_record(cls, read_json(path), path)

    def save(self, path: Path) -> None:
        """Write the fields that were given explicitly to `path`, atomically."""
        write_json(path, self.model_dump(exclude_unset=True))


def validate_record[Record: BaseModel](schema: type[Record], values: Any, path: Path) -> Record:
    """Return `values`, which were read from `path`, as a `schema`. Raise `InputError` that names the invalid key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"])) or "top level"
        raise InputError(f"{path} is damaged ({key}: {problem['msg']})") from None
