"""NDAM must beat concatenation on a task where a large out-of-domain corpus contradicts the in-domain one."""

import numpy as np
import pytest

import ndam_lightning as ndam

WORD_COUNT = 24
AMBIGUOUS_WORD_COUNT = 12
SENTENCE_LENGTH = 6
PAIR_COUNTS = {"ted/train": 200, "ted/dev": 50, "ted/test": 200, "news/train": 600}
# Three of a sentence's seven n-grams predict an ambiguous word, and a quarter of the training pairs are in-domain.
CONVERGED_CONCATENATION_PERPLEXITY = 4 ** (3 / 7)


def write_corpora(root, seed):
    """Write word-for-word translations. The domains differ only in how they translate the ambiguous words."""
    generator = np.random.default_rng(seed)
    for name, pair_count in PAIR_COUNTS.items():
        stem = root / name
        stem.parent.mkdir(exist_ok=True)
        sentences = generator.integers(WORD_COUNT, size=(pair_count, SENTENCE_LENGTH))
        senses = [stem.parent.name if word < AMBIGUOUS_WORD_COUNT else "shared" for word in range(WORD_COUNT)]
        lines = {
            "en": [[f"s{word}" for word in sentence] for sentence in sentences],
            "de": [[f"{senses[word]}{word}" for word in sentence] for sentence in sentences],
            "align": [[f"{index}-{index}" for index in range(SENTENCE_LENGTH)]] * pair_count,
        }
        for suffix, rows in lines.items():
            stem.with_suffix(f".{suffix}").write_text("".join(" ".join(row) + "\n" for row in rows))


def measure_perplexities(root, seed):
    """Return each method's perplexity on the in-domain test split."""
    write_corpora(root, seed)
    corpora = ndam.prepare_corpora(ndam.DataSettings(root=root, source="en", target="de", tokenized=True))
    # Without a target history, nothing in an n-gram's context reveals its domain.
    settings = ndam.TrainingSettings(
        model=ndam.ModelSettings(source_words=3, history=0, embedding=16, hidden=[32]),
        recipe=ndam.Recipe(epochs=6, learning_rate=0.03, batch_size=1024, dropout=0, batch_dropout=0, patience=None),
        teacher=ndam.TeacherSettings(recipe={"epochs": 12}),
        seed=seed,
    )
    source, target, links = (root / "ted" / f"test.{suffix}" for suffix in ("en", "de", "align"))
    perplexities = {}
    for method in "none", "ndam_v1", "ndam_v2":
        model = ndam.adapt(corpora, settings.replace(adaptation=ndam.Adaptation(method=method)))
        perplexities[method] = ndam.evaluate(model, source, target, links=links).perplexity
    return perplexities


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_ndam_beats_concatenation(tmp_path, seed):
    perplexities = measure_perplexities(tmp_path, seed)
    assert perplexities["none"] == pytest.approx(CONVERGED_CONCATENATION_PERPLEXITY, rel=0.2)
    assert perplexities["ndam_v1"] < 0.9 * perplexities["none"]
    assert perplexities["ndam_v2"] < 0.7 * perplexities["none"]
