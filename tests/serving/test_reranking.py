import json
import shutil

import pytest
from scripted_search import ScriptedSearch
from tiny_seq2seq import LEXICON, generate_pairs

from ndam_lightning import (
    ModelSettings,
    Recipe,
    Seq2SeqTranslator,
    TrainingSettings,
    TranslationSettings,
    adapt,
)
from ndam_lightning.errors import InputError
from ndam_lightning.serving.building import build_reranker
from ndam_lightning.serving.memory import TranslationMemory
from ndam_lightning.serving.protection import SourceSpans, create_tokenizers


def translate_words(text, **replacements):
    return " ".join((LEXICON | replacements).get(word, word) for word in text.split())


def prefer_wrong_term(text):
    return [translate_words(text, cat="Kater", dose="Dose"), translate_words(text)]


def load_translator(run, model):
    translator = Seq2SeqTranslator.load(run)
    translator.generator.search = ScriptedSearch(translator.generator.pretrained, model)
    return translator


@pytest.fixture
def run(get_pretrained, tmp_path):
    shutil.copytree(get_pretrained("t5").directory, tmp_path / "model")
    return tmp_path


def test_memory_keeps_the_most_frequent_target_and_adapts_copied_tokens():
    pairs = [("Give Anna 2.5 mg a day.", target) for target in ("Falsch.", *["Gib Anna täglich 2,5 mg."] * 2)]
    memory = TranslationMemory.from_pairs([*pairs, ("Something else", "Etwas anderes"), ("Give Bob", " ")])
    source = SourceSpans("Give Bob 1,000 mg a day.", create_tokenizers("en", "de"))
    assert memory.find_matches(source) == [("Gib Bob täglich 1.000 mg.", 1.0)]


def test_reranker_prefers_in_domain_terms_and_is_stored(run, clinic):
    translator = load_translator(run, prefer_wrong_term)
    result = build_reranker(translator, clinic, run / "reranker")
    assert result.is_used
    assert result.model_bleu < 80 < result.cross_validated_bleu
    lines = [" the cat takes the dose today ", "", "the nurse sees %s"]
    expected = [" die Katze nimmt die Dosis heute ", "", "die Schwester sieht %s"]
    assert translator.translate(lines) == load_translator(run, prefer_wrong_term).translate(lines) == expected
    assert "Kater" in load_translator(run / "model", prefer_wrong_term).translate(lines)[0]

    header = run / "reranker" / "reranker.json"
    header.write_text(json.dumps({"format": 1, "beam_size": 4, "weights": {}}))
    with pytest.raises(InputError, match=r"reranker\.json is damaged"):
        Seq2SeqTranslator.load(run)


def test_memory_supplies_a_translation_that_the_model_lacks(run, clinic):
    translator = load_translator(run, lambda text: [translate_words(text, the="das", cat="Kater", dose="Dose")])
    build_reranker(translator, clinic, run / "reranker")
    sources, targets = ([f"{line} 75" for line in lines[100:110]] for lines in generate_pairs(200))
    assert translator.translate(sources) == targets


def test_reranker_without_gain_is_not_stored(run, clinic):
    translator = load_translator(run, lambda text: prefer_wrong_term(text)[::-1])
    result = build_reranker(translator, clinic, run / "reranker")
    assert not result.is_used
    assert result.dev_translations == result.model_dev_translations
    assert translator.reranker is None
    assert [path.name for path in run.iterdir()] == ["model"]


@pytest.mark.slow
def test_joint_model_and_ncode_are_features(run, clinic, tmp_path_factory):
    settings = TrainingSettings(model=ModelSettings(embedding=8, hidden=[16]), recipe=Recipe(epochs=1))
    joint_directory = tmp_path_factory.mktemp("joint")
    adapt(clinic, settings).save(joint_directory)

    def mistranslate(text):
        return [translate_words(text, the="das", cat="Kater", dose="Dose")]

    translator = load_translator(run, mistranslate)
    options = {"joint_model": joint_directory, "ncode": TranslationSettings(tuning_iterations=0)}
    result = build_reranker(translator, clinic, run / "reranker", **options)
    assert result.weights["joint_log_probability"] != 0
    assert result.weights["ncode_agreement"] > 0
    shutil.rmtree(joint_directory)
    # No training line is close to this one, so only n-code can propose its translation.
    line = " ".join(["the cat takes the dose"] * 8)
    assert load_translator(run, mistranslate).translate([line]) == [translate_words(line)]
