"""Tiny random encoder-decoders of each supported family, with tokenizers built from a few English and German lines."""

import io
import json
import random
from functools import cache
from importlib import import_module

lazy import sentencepiece
lazy import torch
lazy import transformers

FAMILIES = ("t5", "marian", "m2m100", "nllb", "mbart", "mbart50")
LEXICON = {
    "the": "die",
    "cat": "Katze",
    "sees": "sieht",
    "mouse": "Maus",
    "small": "kleine",
    "big": "große",
    "and": "und",
    "dose": "Dosis",
    "tablet": "Tablette",
    "takes": "nimmt",
    "nurse": "Schwester",
    "today": "heute",
}
_BART_SIZES = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "max_position_embeddings": 256,
}


def generate_pairs(count, seed=0):
    """Return `count` English lines and their word-by-word German translations, as two lists."""
    generator = random.Random(seed)
    sentences = [generator.choices(list(LEXICON), k=generator.randint(2, 9)) for _ in range(count)]
    return [" ".join(words) for words in sentences], [" ".join(map(LEXICON.get, words)) for words in sentences]


def write_tiny_model(family, directory, seed=0):
    """Save a random model of `family` with its tokenizer in `directory`, as a publisher would, and return the path."""
    directory.mkdir(parents=True, exist_ok=True)
    tokenizer = _create_tokenizer(family, directory)
    torch.manual_seed(seed)
    transformers.AutoModelForSeq2SeqLM.from_config(_create_config(family, tokenizer)).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@cache
def _train_sentencepiece():
    sources, targets = generate_pairs(100)
    alphabet = "translate English to German: abcdefghijklmnopqrstuvwxyz ABCDEFGHIJKLMNOPQRSTUVWXYZ 0123456789 .,!?/-"
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*sources, *targets, alphabet]),
        model_writer=model,
        vocab_size=120,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def _create_tokenizer(family, directory):
    processor = sentencepiece.SentencePieceProcessor(model_proto=_train_sentencepiece())
    pieces = [(processor.id_to_piece(index), processor.get_score(index)) for index in range(3, len(processor))]
    special_tokens = {"t5": ["<pad>", "</s>", "<unk>"], "marian": ["</s>", "<unk>"]}.get(
        family, ["<s>", "<pad>", "</s>", "<unk>"]
    )
    scored_vocabulary = [(token, 0.0) for token in special_tokens] + pieces
    vocabulary = {token: index for index, (token, _) in enumerate(scored_vocabulary)}
    if family == "t5":
        return transformers.T5Tokenizer(vocab=scored_vocabulary, extra_ids=0)
    if family == "nllb":
        return transformers.NllbTokenizer(vocab=vocabulary, merges=[])
    if family in ("mbart", "mbart50"):
        tokenizer_class = transformers.MBartTokenizer if family == "mbart" else transformers.MBart50Tokenizer
        codes = import_module(tokenizer_class.__module__).FAIRSEQ_LANGUAGE_CODES
        return tokenizer_class(vocab=scored_vocabulary + [(token, 0.0) for token in (*codes, "<mask>")])
    if family == "marian":
        vocabulary["<pad>"] = len(vocabulary)
    model_path = directory / ("source.spm" if family == "marian" else "sentencepiece.bpe.model")
    model_path.write_bytes(_train_sentencepiece())
    vocabulary_path = directory / "vocab.json"
    vocabulary_path.write_text(json.dumps(vocabulary))
    if family == "marian":
        paths = map(str, (model_path, model_path, vocabulary_path))
        return transformers.MarianTokenizer(*paths, source_lang="en", target_lang="de")
    return transformers.M2M100Tokenizer(str(vocabulary_path), str(model_path))


def _create_config(family, tokenizer):
    pad_id, eos_id = tokenizer.pad_token_id, tokenizer.eos_token_id
    size = max(len(tokenizer), max(getattr(tokenizer, "lang_code_to_id", {"": 0}).values()) + 1)
    options = {"vocab_size": size, "pad_token_id": pad_id, "eos_token_id": eos_id}
    if family == "t5":
        tasks = {"translation_en_to_de": {"prefix": "translate English to German: "}}
        sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2}
        return transformers.T5Config(**options, **sizes, decoder_start_token_id=pad_id, task_specific_params=tasks)
    if family == "marian":
        return transformers.MarianConfig(
            **options, **_BART_SIZES, decoder_vocab_size=size, decoder_start_token_id=pad_id
        )
    if family in ("m2m100", "nllb"):
        return transformers.M2M100Config(**options, **_BART_SIZES, decoder_start_token_id=eos_id)
    return transformers.MBartConfig(**options, **_BART_SIZES, decoder_start_token_id=eos_id)
