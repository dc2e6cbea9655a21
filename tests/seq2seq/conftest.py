from functools import cache

import pytest
from tiny_seq2seq import generate_pairs, write_tiny_model


@pytest.fixture(scope="session")
def get_model_directory(tmp_path_factory):
    """A function from a family's name to the directory of its tiny model. Tests must not change the directory."""
    return cache(lambda family: write_tiny_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def corpus_root(tmp_path_factory):
    """A corpus directory with the domains `clinic`, `pool` and `general`."""
    root = tmp_path_factory.mktemp("corpus")
    sizes = {"clinic/train": 60, "clinic/dev": 10, "clinic/test": 10, "pool/train": 40, "general/test": 10}
    for seed, (stem, count) in enumerate(sizes.items()):
        (root / stem).parent.mkdir(exist_ok=True)
        for language, lines in zip(("en", "de"), generate_pairs(count, seed), strict=True):
            (root / f"{stem}.{language}").write_text("".join(f"{line}\n" for line in lines))
    return root
