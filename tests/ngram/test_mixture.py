import numpy as np
import pytest
from ngram import slow_ngrams as slow

from ndam_lightning.errors import ConfigError
from ndam_lightning.ngram.arpa_writer import serialize_arpa
from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.mixture import mix
from ndam_lightning.text.sentences import Sentences


def parse_entries(model):
    return slow.parse_arpa_entries(b"".join(serialize_arpa(model)).decode())


def get_probability(entries, word, history):
    return slow.make_backoff_model(entries)(word, [known if (known,) in entries else "<unk>" for known in history])


@pytest.fixture
def models(zipf_text):
    shapes = [(3, 8), (2, 20), (4, 12)]
    texts = [Sentences.from_tokens(zipf_text(order, 30, words)) for order, words in shapes]
    return [estimate(text, order) for text, (order, _) in zip(texts, shapes, strict=True)]


@pytest.mark.parametrize("weights", [[0.5, 0.3, 0.2], [1, 0, 0]])
def test_listed_ngrams_are_weighted_sums_and_every_context_sums_to_one(models, weights):
    parts, merged = [parse_entries(model) for model in models], parse_entries(mix(models, weights=weights).model)
    assert merged.keys() == set().union(*parts)
    words = [word for word, *rest in merged if not rest and word != "<s>"]
    for ngram in merged:
        if ngram != ("<s>",):
            expected = np.dot(weights, [get_probability(part, ngram[-1], ngram[:-1]) for part in parts])
            assert 10 ** merged[ngram][0] == pytest.approx(expected, rel=1e-4)
        assert sum(get_probability(merged, word, ngram[-3:]) for word in words) == pytest.approx(1, abs=1e-4)


def test_one_model_mixes_to_itself(models):
    merged, expected = parse_entries(mix(models[:1], weights=[2]).model), parse_entries(models[0])
    assert np.allclose([merged[ngram] for ngram in expected], list(expected.values()), atol=1e-4)


def test_em_beats_every_weight_on_a_grid(models, zipf_text):
    dev = [*zipf_text(9, 40, 30), []]
    weights = mix(models[:2], Sentences.from_tokens(dev)).weights
    parts = [parse_entries(model) for model in models[:2]]
    probs = []
    for sentence in filter(None, dev):
        tokens = ["<s>", *(word if any((word,) in part for part in parts) else "<unk>" for word in sentence), "</s>"]
        probs += [[get_probability(part, tokens[n], tokens[:n]) for part in parts] for n in range(1, len(tokens))]
    best = max(np.linspace(0.001, 0.999, 999), key=lambda share: np.log(np.dot(probs, [share, 1 - share])).sum())
    assert weights == pytest.approx([best, 1 - best], abs=1e-3)


@pytest.mark.parametrize("weights", [None, [1, 1], [0, 0, 0], [2, -1, 0], [1, np.nan, 1], [1, np.inf, 1]])
def test_bad_weights(models, weights):
    with pytest.raises(ConfigError, match="weights"):
        mix(models, weights=weights)
