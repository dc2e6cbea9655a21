import pytest
import torch
from tiny_seq2seq import FAMILIES, generate_pairs

from ndam_lightning.seq2seq.scoring import score_ids
from ndam_lightning.serving import conversion
from ndam_lightning.serving.search import CTranslate2Search, GenerateSearch, create_search
from ndam_lightning.support.cache import Cache

SOURCES, TARGETS = generate_pairs(6)


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_search_equals_generate(get_pretrained, family):
    pretrained = get_pretrained(family)
    model, tokenizer = pretrained.load_model(), pretrained.tokenizer
    sources = pretrained.encode_sources(SOURCES)
    results = CTranslate2Search(pretrained, "float32", Cache()).find_hypotheses(sources, beam_size=1)
    suppressed_ids = [tokenizer.unk_token_id, tokenizer.pad_token_id]
    for source, (hypothesis,) in zip(sources, results, strict=True):
        options = {"max_new_tokens": 10, "min_new_tokens": 1, "forced_eos_token_id": None}
        (output,) = model.generate(torch.tensor([source]), suppress_tokens=suppressed_ids, **options).tolist()
        assert hypothesis.ids[:10] == output[1:]


@pytest.mark.parametrize("family", FAMILIES)
def test_scores_equal_those_of_transformers(get_pretrained, family):
    pretrained = get_pretrained(family)
    sources, targets = pretrained.encode_sources(SOURCES), pretrained.encode_targets(TARGETS)
    rows = zip(score_ids(pretrained, pretrained.load_model(), sources, targets), targets, strict=True)
    start, end_id = len(pretrained.target_prefix), pretrained.tokenizer.eos_token_id
    expected = [scores[start : target.index(end_id) + 1].sum() for scores, target in rows]
    for search in CTranslate2Search(pretrained, "float32", Cache()), GenerateSearch(pretrained):
        assert search.score_targets(sources, targets) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize("family", ["t5", "nllb"])
def test_beam_search_agrees_with_generate(get_pretrained, family):
    pretrained = get_pretrained(family)
    sources = pretrained.encode_sources(SOURCES[:2])
    results = CTranslate2Search(pretrained, "float32", Cache()).find_hypotheses(sources, beam_size=3)
    expected = GenerateSearch(pretrained).find_hypotheses(sources, beam_size=3)
    assert [hypotheses[0].ids for hypotheses in results] == [hypotheses[0].ids for hypotheses in expected]
    # CTranslate2 renormalizes without the suppressed tokens, which a random model gives about 1% of its mass.
    assert [h[0].log_probability for h in results] == pytest.approx([h[0].log_probability for h in expected], rel=0.02)


def test_model_is_converted_once(get_pretrained, monkeypatch):
    pretrained = get_pretrained("t5")
    directory = conversion.convert_model(pretrained, "float32", Cache())
    monkeypatch.setattr(conversion, "_write_model", lambda *_: pytest.fail("the model was converted again"))
    assert conversion.convert_model(pretrained, "float32", Cache()) == directory


def test_architecture_without_converter_uses_generate(get_pretrained, monkeypatch):
    monkeypatch.delitem(conversion._LOADER_NAMES, "t5")
    assert isinstance(create_search(get_pretrained("t5"), "int8", Cache()), GenerateSearch)
