"""A run's translations of one held-out split, with all that is needed to score them again."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ndam_lightning.support.files import read_json, wrap_read_errors, write_json
from ndam_lightning.tuning.metrics import corpus_scores
lazy from ndam_lightning.translation.extraction.corpus_texts import HeldOutText
lazy from ndam_lightning.translation.system import System


@dataclass(frozen=True)
class Translations:
    sources: list[str]
    hypotheses: list[str]
    references: list[list[str]]
    """A list of lines for each set of references."""
    options: dict[str, Any]
    """The keyword arguments of `corpus_scores`."""

    @classmethod
    def from_system(cls, system: System, text: HeldOutText) -> Self:
        """Translate `text` with `system`. The scores ignore case if the system's target tokenizer does."""
        target = system.tokenizers.target
        references = text.references
        if target.tokenized:
            # Tokenised references may hold Moses' escapes, which the system does not write.
            tokenizer = replace(target, case="keep")
            references = [list(map(" ".join, tokenizer.encode(lines).to_token_lists())) for lines in references]
        lowercase = target.case == "lower"
        options = {"lowercase": lowercase, "tokenized": target.tokenized, "target_language": target.language}
        return cls(text.sources, system.translate(text.sources), references, options)

    def compute_scores(self) -> dict[str, Any]:
        """Return BLEU, chrF and their signatures."""
        return corpus_scores(self.hypotheses, self.references, **self.options)

    def compute_cased_bleu(self) -> float:
        """Return the case-sensitive BLEU."""
        return float(replace(self, options=self.options | {"lowercase": False}).compute_scores()["bleu"])

    def save(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        write_json(path, asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote. Raise `InputError` if it is missing or damaged."""
        with wrap_read_errors(path, TypeError):
            return cls(**read_json(path))
