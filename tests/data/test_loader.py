from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ndam_lightning import ModelSettings
from ndam_lightning.corpus.vocabulary import END, Vocabulary
from ndam_lightning.data import loader as loader_module
from ndam_lightning.data.loader import NgramLoader
from ndam_lightning.data.shuffling import NgramSource
from ndam_lightning.data.windows import AlignedCorpus, Vocabularies, WindowReader
from ndam_lightning.text.sentences import Bitext, Sentences

SHAPE = ModelSettings(source_words=1, history=1)
WORDS = [f"{domain}{number}" for domain in "ab" for number in range(1000)]
VOCABULARY = Vocabulary(WORDS)


def create_source(domain, lengths, skipped=()):
    """Every target word differs, so an n-gram says where it came from. A teacher's score repeats the word's id."""
    words = (word for word in WORDS if word[0] == domain)
    lines = [[next(words) for _ in range(length)] for length in lengths]
    text = Sentences.from_tokens(lines)
    chosen = ~np.isin(np.arange(len(lines)), skipped)
    corpus = AlignedCorpus(Bitext(text, text), np.zeros(len(text.ids), np.uint16), chosen)
    predicted = np.concatenate([[*VOCABULARY.lookup_ids(line), END] for line in lines])
    return NgramSource(
        WindowReader(corpus, Vocabularies(VOCABULARY, VOCABULARY), SHAPE), [np.float16(-predicted / 2048)]
    )


def list_rows(batch):
    return list(map(tuple, batch.ngrams[batch.mask > 0].tolist()))


@pytest.fixture(autouse=True, scope="module")
def small_pools():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loader_module, "BUFFER_NGRAM_COUNT", 40)
        patch.setattr(loader_module, "_CHUNK_NGRAM_COUNT", 16)
        yield


lengths = st.lists(st.integers(1, 60), min_size=2, max_size=6)
loaders = st.builds(
    lambda first, second, **options: NgramLoader(
        [create_source("a", first, [1]), create_source("b", second)], SHAPE, **options
    ),
    lengths,
    lengths,
    batch_size=st.sampled_from([1, 7, 32, 5000]),
    size_multiple=st.sampled_from([1, 4]),
    seed=st.sampled_from([None, 1, 2]),
    is_resident=st.booleans(),
)


@given(loaders)
def test_an_epoch_has_each_ngram_once_beside_its_score(loader):
    batches = list(loader)
    readers = [source.reader for source in loader.sources]
    expected = torch.cat([reader.read_windows(reader.corpus.rows).gather_ngrams(SHAPE) for reader in readers])
    assert Counter(row for batch in batches for row in list_rows(batch)) == Counter(map(tuple, expected.tolist()))
    assert len(batches) == len(loader)
    assert len({batch.ngrams.shape for batch in batches}) == 1
    for batch in batches:
        torch.testing.assert_close(batch.p_in, (-batch.ngrams[:, -1] / 2048).exp())


@given(loaders, st.integers(2, 5))
def test_ranks_split_each_batch_between_them(loader, ranks):
    slices = [list(replace(loader, rank=rank, world_size=ranks)) for rank in range(ranks)]
    for whole, *parts in zip(loader, *slices, strict=True):
        assert [row for part in parts for row in list_rows(part)] == list_rows(whole)


@given(loaders, st.floats(0, 1))
def test_a_resumed_epoch_is_the_rest_of_the_unbroken_one(loader, fraction):
    done = int(fraction * len(loader))
    unbroken, resumed = (list(map(list_rows, replace(loader, get_position=lambda n=n: (3, n)))) for n in (0, done))
    assert resumed == unbroken[done:]


def test_domains_mix_throughout_and_epochs_differ():
    loader = NgramLoader([create_source("a", [2] * 400), create_source("b", [2] * 400)], SHAPE, 10, seed=1)
    words = torch.cat([batch.ngrams[:, -1] for batch in loader])
    for part in words[words != END].chunk(4):
        assert 0.35 < (part > 1002).float().mean() < 0.65
    assert list_rows(next(iter(loader))) != list_rows(next(iter(replace(loader, get_position=lambda: (1, 0)))))
