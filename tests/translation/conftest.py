import numpy as np
import pytest

from ndam_lightning.alignment.links import parse_links
from ndam_lightning.text.lines import Lines
from ndam_lightning.text.sentences import Bitext, Sentences
from ndam_lightning.translation.extraction.estimation import ParallelText, TrainingText, estimate_tables
from ndam_lightning.translation.settings import TableSettings


@pytest.fixture(scope="session")
def create_parallel_text():
    """A factory of aligned text from (source, target, links) lines."""

    def create(pairs, in_domain=True):
        sources, targets, links = zip(*pairs, strict=True)
        bitext = Bitext(Sentences.from_lines(sources), Sentences.from_lines(targets))
        return ParallelText(bitext, parse_links(Lines(links), bitext), in_domain)

    return create


@pytest.fixture(scope="session")
def create_random_pairs():
    """A factory of pairs over a few words, with swaps, gaps, unlinked words and words with several links."""

    def create(seed, count=150):
        rng = np.random.default_rng(seed)
        pairs = []
        for _ in range(count):
            source = rng.integers(0, 5, rng.integers(1, 7))
            order = np.argsort(np.arange(len(source)) + rng.normal(0, 1, len(source)))
            target = [f"t{source[index] + rng.integers(2)}" for index in order]
            links = {(index, position) for position, index in enumerate(order) if rng.random() < 0.85}
            links |= {(rng.integers(len(source)), rng.integers(len(source))) for _ in range(rng.integers(2))}
            pairs.append(
                (" ".join(f"s{word}" for word in source), " ".join(target), " ".join(f"{s}-{t}" for s, t in links))
            )
        return pairs

    return create


@pytest.fixture(scope="session")
def create_tables():
    def create(*parts, **settings):
        sides = [[part.bitext.target for part in parts if part.in_domain == in_domain] for in_domain in (True, False)]
        text = TrainingText(parts, *sides, parts[0].bitext.target)
        return estimate_tables(text, TableSettings(**{"target_classes": 3, "source_classes": 2} | settings))

    return create
