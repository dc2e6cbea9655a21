from functools import cache

import pytest
import torch
from tiny_seq2seq import generate_pairs, write_tiny_model

from ndam_lightning import DataSettings, prepare_corpora
from ndam_lightning.seq2seq.pretrained import Pretrained


@pytest.fixture(scope="session")
def get_pretrained(tmp_path_factory):
    """A function from a family's name to a tiny random model, saved as a run saves it."""

    @cache
    def create_pretrained(family):
        directory = tmp_path_factory.mktemp(family)
        base = Pretrained.open(write_tiny_model(family, directory / "base"), "en", "de")
        model = base.load_model()
        # The initial weights are so small that every input would give the same output.
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if "embed_positions" not in name:
                    parameter += 0.3 * torch.randn_like(parameter)
        base.save(model, directory / "model")
        return Pretrained.open(directory)

    return create_pretrained


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A corpus in which each dev line is a training line with another number."""
    directory = tmp_path_factory.mktemp("corpus") / "clinic"
    directory.mkdir()
    for number, (split, count) in enumerate({"train": 200, "dev": 30, "test": 5}.items()):
        for language, lines in zip(("en", "de"), generate_pairs(count), strict=True):
            (directory / f"{split}.{language}").write_text("".join(f"{line} {number}\n" for line in lines))
    return prepare_corpora(DataSettings(source="en", target="de", root=directory.parent, in_domain="clinic"))
