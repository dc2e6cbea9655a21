"""Run directories with synthetic metrics, and translations with a chosen error rate."""

import json
import random

import yaml

from ndam_lightning import load_config
from ndam_lightning.experiment.translations import Translations

WORDS = [f"{first}{rest}" for first in "bdfgklmnprst" for rest in ("a", "el", "in", "or", "ust")]
OPTIONS = {"lowercase": True, "tokenized": False, "target_language": "en"}
DOMAINS = ["news", "un"]
_CONFIGS_BY_OVERRIDES = {}


def generate_sentences(seed, count=60):
    generator = random.Random(seed)
    return [" ".join(generator.choices(WORDS, k=generator.randint(5, 14))) + "." for _ in range(count)]


def corrupt_words(lines, error_rate, seed):
    """Replace each word with probability `error_rate`."""
    generator = random.Random(seed)
    return [" ".join("x" if generator.random() < error_rate else word for word in line.split()) for line in lines]


def make_translations(error_rate, seed=0, text_seed=0, sentence_count=60):
    references = generate_sentences(text_seed, sentence_count)
    sources = [f"TED جملة عربية رقم {number}." for number in range(sentence_count)]
    return Translations(sources, corrupt_words(references, error_rate, f"{seed} {text_seed}"), [references], OPTIONS)


def write_run(path, settings=None, perplexity=50.0, splits=None, overrides=(), choices=None, **metrics):
    """`settings` has dotted keys, and `splits` has `Translations` by name. `perplexity=None` is model=none."""
    if overrides not in _CONFIGS_BY_OVERRIDES:
        _CONFIGS_BY_OVERRIDES[overrides] = json.dumps(load_config(*overrides).to_dict())
    config = json.loads(_CONFIGS_BY_OVERRIDES[overrides])
    config["train_model"] = perplexity is not None
    for key, value in (settings or {}).items():
        *parents, last = key.split(".")
        node = config
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    out_domains = config["data"]["out_domains"]
    values = {
        "dev_perplexity": perplexity,
        "test_perplexity": {"test": perplexity + 1} if perplexity else {},
        "comparison_id": "abc" if perplexity else None,
        "bleu": {},
        "data": {domain: {} for domain in ["ted", *(DOMAINS if out_domains is None else out_domains)]},
    }
    path.mkdir(parents=True)
    for split, text in (splits or {}).items():
        scores = text.compute_scores()
        text.save(path / "translations" / ("dev.json" if split == "dev" else f"test-{split}.json"))
        if split == "dev":
            values["dev_bleu"] = scores["bleu"]
        else:
            values["bleu"][split] = scores["bleu"]
            values.setdefault("bleu_signature", {})[split] = scores["bleu_signature"]
    (path / "config.yaml").write_text(yaml.safe_dump(config, allow_unicode=True))
    (path / "metrics.json").write_text(json.dumps(values | metrics))
    if choices:
        (path / "provenance.json").write_text(json.dumps({"composition": {"choices": choices}}))
    return path
