import pytest
import torch
from small_runs import create_network

from ndam_lightning import ModelSettings, Recipe, TrainingSettings, load_config
from ndam_lightning.models import arithmetic
from ndam_lightning.models.scoring import create_scorer
from ndam_lightning.training.fitting import choose_precision

CAPABILITIES = {
    "zen3": ["avx2", "sse4a"],
    "zen4": ["avx2", "sse4a", "avx512_f", "avx512_bf16"],
    "skylake": ["avx2", "avx512_f"],
    "sapphire_rapids": ["avx2", "avx512_f", "avx512_bf16", "amx_bf16"],
}


@pytest.fixture
def set_cpu(monkeypatch):
    def clear_caches():
        arithmetic.supports_fast_bfloat16.cache_clear()
        arithmetic.prefers_onednn_float32.cache_clear()

    def set_capabilities(name):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(CAPABILITIES[name], True))
        clear_caches()

    yield set_capabilities
    clear_caches()


@pytest.mark.parametrize(
    ("cpu", "precision", "uses_onednn"),
    [
        ("zen3", "32-true", False),
        ("zen4", "bf16-mixed", True),
        ("skylake", "32-true", False),
        ("sapphire_rapids", "bf16-mixed", False),
    ],
)
def test_arithmetic_follows_cpu_capabilities(set_cpu, cpu, precision, uses_onednn):
    set_cpu(cpu)
    assert choose_precision(torch.device("cpu"), TrainingSettings(recipe=Recipe(batch_size=256))) == precision
    assert arithmetic.prefers_onednn_float32() == uses_onednn
    assert choose_precision(torch.device("cpu"), load_config("model=small").training) == "32-true"


@pytest.mark.parametrize(("normalizer", "tolerance"), [("exact", 1e-5), ("none", 1e-5), ("sampled", 5e-3)])
def test_only_sampled_scores_use_bfloat16(set_cpu, normalizer, tolerance):
    network = create_network(ModelSettings(embedding=8, hidden=128), 2000, 2000, scale=0.15)
    ngrams = torch.randint(2000, (50, 14), generator=torch.Generator().manual_seed(0))
    scores = []
    for cpu in "zen3", "zen4":
        set_cpu(cpu)
        scores.append(create_scorer(network, normalizer)(ngrams))
    torch.testing.assert_close(*scores, atol=tolerance, rtol=0)
    assert normalizer != "sampled" or not torch.equal(*scores)
