import numpy as np
import pytest


@pytest.fixture
def zipf_text():
    """Makes sentences with enough repeats and singletons for real discounts."""

    def make_text(seed, sentences=300, words=200, prefix="w"):
        rng = np.random.default_rng(seed)
        return [[f"{prefix}{word % words}" for word in rng.zipf(1.4, rng.integers(1, 12))] for _ in range(sentences)]

    return make_text
