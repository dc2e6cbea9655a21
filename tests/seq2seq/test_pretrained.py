import json
import shutil

import httpx2
import huggingface_hub
import pytest
import torch
from huggingface_hub import errors as hub_errors
from tiny_seq2seq import FAMILIES
lazy import transformers

from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.seq2seq.pretrained import Pretrained, find_seq2seq_directory, get_default_model_name


@pytest.fixture
def copy_model(get_model_directory, tmp_path):
    """A function that copies a family's model, and updates JSON files in the copy: `config={"key": value}`."""

    def copy(family, **updates):
        directory = shutil.copytree(get_model_directory(family), tmp_path / family)
        for stem, values in updates.items():
            path = directory / f"{stem}.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | values))
        return directory

    return copy


@pytest.mark.parametrize(
    ("family", "source_tokens", "label_tokens", "start_token"),
    [
        ("marian", ["</s>"], ["</s>"], "<pad>"),
        ("m2m100", ["__en__", "</s>"], ["__de__", "</s>"], "</s>"),
        ("nllb", ["eng_Latn", "</s>"], ["deu_Latn", "</s>"], "</s>"),
        ("mbart", ["</s>", "en_XX"], ["</s>", "de_DE"], "de_DE"),
        ("mbart50", ["en_XX", "</s>"], ["de_DE", "</s>"], "</s>"),
    ],
)
def test_special_tokens_follow_the_family(get_model_directory, family, source_tokens, label_tokens, start_token):
    pretrained = Pretrained.open(get_model_directory(family), "en", "de")
    to_ids = pretrained.tokenizer.convert_tokens_to_ids
    assert pretrained.tokenizer.unk_token_id not in to_ids([*source_tokens, *label_tokens])
    assert pretrained.encode_sources([""]) == [to_ids(source_tokens)]
    assert pretrained.encode_targets([""]) == [to_ids(label_tokens)]
    assert pretrained.decoder_start_id == to_ids(start_token)


@pytest.mark.parametrize(
    ("family", "language", "expected"),
    [
        ("nllb", "ar", "arb_Arab"),
        ("nllb", "zh", "zho_Hans"),
        ("nllb", "zh-TW", "zho_Hant"),
        ("nllb", "ace_Arab", "ace_Arab"),
        ("mbart50", "pt-BR", "pt_XX"),
        ("m2m100", "ger", "de"),
    ],
)
def test_language_codes_are_mapped_to_the_models_codes(get_model_directory, family, language, expected):
    assert Pretrained.open(get_model_directory(family), "en", language).tokenizer.tgt_lang == expected


def test_t5_prompt_comes_from_the_config_or_the_language_names(get_model_directory, copy_model):
    assert Pretrained.open(get_model_directory("t5"), "en-GB", "de").prompt == "translate English to German: "
    directory = copy_model("t5", config={"task_specific_params": None})
    assert Pretrained.open(directory, "fr", "ar").prompt == "translate French to Arabic: "


def test_an_explicit_prompt_allows_other_languages(get_model_directory):
    assert Pretrained.open(get_model_directory("t5"), "en", "nl", prompt="to Dutch: ").prompt == "to Dutch: "


def test_multilingual_marian_gets_the_target_tag(copy_model):
    directory = copy_model("marian", vocab={">>fra<<": 500, ">>spa<<": 501}, tokenizer_config={"target_lang": "roa"})
    assert Pretrained.open(directory, "en", "es").encode_sources(["cat"])[0][0] == 501
    with pytest.raises(ConfigError, match="translates en to fra, en to spa, but the languages are en to de"):
        Pretrained.open(directory, "en", "de")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_model_works_with_plain_transformers(get_model_directory, family, tmp_path):
    pretrained = Pretrained.open(get_model_directory(family), "en", "de")
    pretrained.save(pretrained.load_model(), tmp_path / "model")
    assert find_seq2seq_directory(tmp_path) == tmp_path / "model"
    reopened = Pretrained.open(tmp_path)
    assert (reopened.target, reopened.prompt, reopened.base_model) == ("de", pretrained.prompt, pretrained.name)

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "model")
    input_ids = tokenizer([pretrained.prompt + "the cat"]).input_ids
    assert input_ids == pretrained.encode_sources(["the cat"])
    expected_start = [pretrained.decoder_start_id, *pretrained.target_prefix]
    output_ids = model.generate(torch.tensor(input_ids), max_new_tokens=3)[0].tolist()
    assert output_ids[: len(expected_start)] == expected_start


@pytest.mark.parametrize(
    ("family", "source", "target", "message"),
    [
        ("marian", "de", "en", "translates en to de, but the languages are de to en"),
        ("t5", "en", "ar", "translates en to de, but the languages are en to ar"),
        ("mbart", "en", "sw", "has no language token for sw"),
    ],
)
def test_a_model_for_other_languages_is_rejected(get_model_directory, family, source, target, message):
    with pytest.raises(ConfigError, match=message):
        Pretrained.open(get_model_directory(family), source, target)


def test_a_decoder_only_model_is_rejected(tmp_path):
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match="is a gpt2 model, which is not a text encoder-decoder"):
        Pretrained.open(tmp_path, "en", "de")


def test_repository_code_is_not_run(copy_model, tmp_path):
    directory = copy_model("t5", config={"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}})
    (directory / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    with pytest.raises(ConfigError, match="needs code from its repository"):
        Pretrained.open(directory, "en", "de")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("file_name", "message"),
    [("config.json", "no config.json"), ("tokenizer.json", "no tokenizer files"), ("model.safetensors", "no weights")],
)
def test_a_missing_file_is_named(copy_model, file_name, message):
    directory = copy_model("t5")
    (directory / file_name).unlink()
    with pytest.raises(InputError, match=message):
        Pretrained.open(directory, "en", "de")


def test_truncated_weights_give_one_error(copy_model):
    directory = copy_model("t5")
    (directory / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(InputError, match="cannot load"):
        Pretrained.open(directory, "en", "de").load_model()


@pytest.mark.parametrize("is_online", [True, False])
def test_download_failures_give_one_error(monkeypatch, is_online):
    def fail_download(name, **options):
        if is_online:
            response = httpx2.Response(404, request=httpx2.Request("GET", "https://hub.invalid"))
            raise hub_errors.RepositoryNotFoundError("404", response=response)
        raise hub_errors.LocalEntryNotFoundError("not cached") from httpx2.ConnectError("no route")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail_download)
    message = "is neither a directory nor a model" if is_online else r"cannot download .* \(no route\)"
    with pytest.raises(InputError, match=message):
        Pretrained.open("publisher/unknown", "en", "de")


def test_the_default_model_is_opus_mt():
    assert get_default_model_name("eng", "de-AT") == "Helsinki-NLP/opus-mt-en-de"
