"""The settings of the n-code translator."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator

from ndam_lightning.support.settings import PathText, Settings


class TableSettings(Settings):
    """The settings that determine the translator's tables."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    bilingual: Literal["in", "out", "both", "pooled"] = "pooled"
    """The text that tuples come from: in-domain, out-of-domain, `pooled`, or `both` with a tuple model for each."""
    target_lm: Literal["in", "out", "both", "interpolated"] = "interpolated"
    """The target language model's text. `both` gives two features, and `interpolated` mixes them, tuned on dev."""
    arpa: tuple[PathText, ...] = ()
    """ARPA files of further target models, each a feature. They must be tokenized and cased as the run's text is."""
    bilingual_order: int = Field(3, ge=1, le=10)
    """The order of the n-gram models over tuples."""
    target_order: int = Field(5, ge=1, le=10)
    """The order of the n-gram models over target words."""
    class_order: int = Field(6, ge=0, le=10)
    """The order of the n-gram model over target word classes. 0 omits that model."""
    target_classes: int = Field(200, ge=2, le=2000)
    """The number of target word classes, which are induced from the corpus."""
    source_classes: int = Field(50, ge=2, le=2000)
    """The number of source word classes that reordering rules match, unless the corpus has part-of-speech tags."""
    rule_words: int = Field(10, ge=0, le=15)
    """The maximum number of words that a reordering rule covers."""
    rule_count: PositiveInt = 2
    """The minimum number of times that a reordering must occur in training to become a rule."""
    rule_probability: float = Field(0.05, gt=0, le=1)
    """The minimum fraction of a rule's matches in training that were reordered as the rule says."""
    unit_words: int = Field(5, ge=1, le=10)
    """The maximum number of source words in a unit, which the search translates in one step."""
    unit_tuples: PositiveInt = 5
    """The maximum number of tuples in a unit. The original n-code has 1."""
    translations: PositiveInt = 20
    """The maximum number of units that are kept for each source side."""
    prune_links: bool = True
    """Whether a source word that is linked to separate runs of target words keeps only the likeliest run."""

    @field_validator("arpa", "out_domains", "search_models", "rescoring_models", mode="before", check_fields=False)
    @classmethod
    def _wrap_single_value(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value


class TranslationSettings(TableSettings):
    """The settings for building and tuning a translator."""

    method: Literal["none", "ncode"] = "none"
    """`ncode` makes the run build a translator, tune it and report its BLEU."""
    out_domains: tuple[str, ...] | None = None
    """The translator's out-of-domain corpora, or `all`. By default they are the network's."""
    neural: Literal["auto", "search", "rescoring", "none"] = "auto"
    """Where the run's model is a feature. `auto` means the search, or the second pass for SOUL and mixtures."""
    search_models: tuple[PathText, ...] = ()
    """Further trained models to use as features of the search. Their sizes and vocabularies may differ."""
    rescoring_models: tuple[PathText, ...] = ()
    """Further trained models to use as features of the second pass."""
    exact_rescoring: bool = False
    """Whether the second pass computes the full softmax, which is slow. Self-normalized models do not need it."""
    transliterate: bool = True
    """Whether unknown words are transliterated instead of copied, if the two languages have different scripts."""
    beam: int = Field(50, ge=1, le=100_000)
    """The number of hypotheses that the search keeps for each number of covered source words."""
    expansions: int = Field(250, ge=1, le=100_000)
    """The number of hypotheses that the search scores for each number of covered source words."""
    distortion_limit: int = Field(6, ge=0, le=30)
    """How many words past the first untranslated word a jump without a rule may end. The original n-code has 0."""
    nbest: int = Field(100, ge=1, le=100_000)
    """The length of the n-best lists for tuning and for the second pass."""
    tuner: Literal["mira", "mert"] = "mira"
    """The optimizer of the search's feature weights. The second pass always uses MIRA."""
    tuning_iterations: NonNegativeInt = 5
    """The maximum number of times that weights are optimized and the dev set decoded. 0 keeps the initial weights."""
    tuning_runs: PositiveInt = 1
    """The number of differently seeded optimizer runs whose weights are averaged in each iteration."""

    @property
    def table_settings(self) -> TableSettings:
        return TableSettings(**{name: getattr(self, name) for name in TableSettings.model_fields})

    @property
    def resolved_out_domains(self) -> tuple[str, ...] | None:
        """An explicit `out_domains` as a value for `data.out_domains`, where None means all."""
        return None if self.out_domains == ("all",) else self.out_domains
