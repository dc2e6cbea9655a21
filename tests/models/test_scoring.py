import json
import math

import numpy as np
import pytest
import torch
from paths import SAMPLE
from small_runs import (
    NPLM,
    assert_success,
    compute_all_logits,
    create_network,
    get_error_line,
    load_golden_model,
    parse_number_rows,
    read_golden_text,
    read_metrics,
)

from ndam_lightning import Model, ModelSettings
from ndam_lightning.models import scoring
from ndam_lightning.models.scoring import create_scorer

DEV = [SAMPLE / "en-de" / "ted" / f"dev.{language}" for language in ("en", "de")]


@pytest.mark.parametrize("name", ["one_layer", "two_layer"])
@pytest.mark.parametrize(("normalized", "suffix"), [(True, "logprob"), (False, "raw")])
def test_scores_equal_those_of_nplm(name, normalized, suffix):
    source, target, links = read_golden_text()
    scores = load_golden_model(name).score_words(source, target, links=links, normalized=normalized)
    np.testing.assert_allclose(np.concatenate(scores), np.loadtxt(NPLM / f"{name}.{suffix}"), atol=1e-4)


def create_zipfian_network(words=5000):
    network = create_network(ModelSettings(source_words=1, history=2, embedding=8, hidden=[24]), words, words)
    frequencies = 1 / torch.arange(1, words + 1)
    network.output_layer.bias.data = frequencies.log()
    return network, torch.multinomial(frequencies, 12_000, True, generator=torch.Generator().manual_seed(0)).view(-1, 4)


@pytest.mark.parametrize("table_bytes", [1 << 29, 150_000, 100])
def test_tiles_and_the_precomputed_layer_equal_a_plain_softmax(monkeypatch, table_bytes):
    monkeypatch.setattr(scoring, "_TABLE_BYTES", table_bytes)
    network, ngrams = create_zipfian_network()
    plain = compute_all_logits(network, ngrams[:, :-1]).double().log_softmax(1).gather(1, ngrams[:, -1:])[:, 0]
    torch.testing.assert_close(create_scorer(network)(ngrams), plain.float(), atol=1e-4, rtol=0)
    raw = compute_all_logits(network, ngrams[:, :-1]).gather(1, ngrams[:, -1:])[:, 0]
    torch.testing.assert_close(create_scorer(network, "none")(ngrams), raw, atol=1e-4, rtol=0)


def test_the_sampled_normaliser_is_close_and_gives_probabilities():
    network, ngrams = create_zipfian_network()
    network.output_layer.vectors.weight.data *= 3
    exact, sampled = (create_scorer(network, normalizer)(ngrams) for normalizer in ("exact", "sampled"))
    assert 0 < (exact - sampled).abs().mean() < 0.05
    assert sampled.max() <= 0


def test_evaluate_and_score_agree_with_the_run(ndam, finished_run):
    result = json.loads(assert_success(ndam("evaluate", finished_run / "model", *DEV)).stdout)
    assert result["perplexity"] == pytest.approx(read_metrics(finished_run)["dev_perplexity"])
    words = parse_number_rows(ndam("score", finished_run, *DEV, "--per-word").stdout)
    assert sum(map(len, words)) == result["ngrams"]
    assert math.exp(-np.concatenate(words).mean()) == pytest.approx(result["open_vocabulary_perplexity"], rel=1e-4)
    assert result["open_vocabulary_perplexity"] == pytest.approx(
        read_metrics(finished_run)["dev_open_vocabulary_perplexity"]
    )
    whole_unk_total = np.sum(parse_number_rows(ndam("score", finished_run, *DEV, "--whole-unk").stdout))
    assert math.exp(-whole_unk_total / result["ngrams"]) == pytest.approx(result["perplexity"], rel=1e-4)
    np.testing.assert_allclose(
        np.ravel(parse_number_rows(ndam("score", finished_run, *DEV).stdout)), list(map(sum, words)), 1e-4
    )


def test_every_line_gets_a_score_whatever_its_neighbours(ndam, finished_run, tmp_path):
    source = ["the load is heavy .", "", "a ||| b", "word " * 3000, "only source", "the load is heavy ."]
    target = ["die last ist schwer .", "", "<s> | </s>", "wort " * 2000, "", "die last ist schwer ."]
    (tmp_path / "source").write_text("\r\n".join(source))
    result = ndam("score", finished_run, tmp_path / "source", "-", "--unnormalized", stdin="\n".join(target))
    scores = np.ravel(parse_number_rows(assert_success(result).stdout))
    model = Model.load(finished_run)
    alone = [
        model.score([one], [other], normalized=False, share_unk=True)[0]
        for one, other in zip(source, target, strict=True)
    ]
    np.testing.assert_allclose(scores, alone, rtol=1e-5, atol=1e-4)


def test_evaluating_nothing_is_an_error(ndam, finished_run, tmp_path):
    (tmp_path / "blank").write_text("\n\n")
    assert "nothing to evaluate" in get_error_line(
        ndam("evaluate", finished_run, tmp_path / "blank", tmp_path / "blank")
    )
