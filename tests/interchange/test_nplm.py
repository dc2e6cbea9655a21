import gzip

import numpy as np
import pytest
from paths import SAMPLE
from small_runs import (
    NPLM,
    assert_success,
    create_network,
    get_error_line,
    load_golden_model,
    parse_number_rows,
    read_golden_text,
)

from ndam_lightning import Model, ModelSettings, export_model, import_model
from ndam_lightning.corpus.vocabulary import Vocabulary
from ndam_lightning.data.windows import Vocabularies
from ndam_lightning.errors import ConfigError, NdamError

VOCABULARIES = ["--source-vocab", NPLM / "vocab.source", "--target-vocab", NPLM / "vocab.target"]
SPECIAL_WORDS = ["'s", "|", "<s>", "<null>", "&", "&amp;", "a\vb", "plain"]


def build_model(**shape):
    vocabularies = Vocabularies(Vocabulary(SPECIAL_WORDS), Vocabulary(SPECIAL_WORDS[::-1]))
    shape = ModelSettings(**{"source_words": 3, "history": 1, "embedding": 4, "hidden": [5]} | shape)
    network = create_network(shape, vocabularies.input_size, vocabularies.output_size)
    return Model(network, vocabularies, load_golden_model().tokenizers, None)


def compute_reference_score(directory, source_window, history, word):
    """The unnormalised score, computed from the format's description alone."""
    sections = dict(part.split("\n", 1) for part in (directory / "model.nplm").read_text().split("\n\n")[:-1])
    config = dict(line.split() for line in sections.pop("\\config").splitlines())
    matrix = {name[1:]: np.array([row.split() for row in body.splitlines()], float) for name, body in sections.items()}
    source, target = ((directory / f"vocab.{side}").read_bytes().split() for side in ("source", "target"))
    assert (int(config["input_vocab_size"]), int(config["output_vocab_size"])) == (len(source + target), len(target))
    ids = [len(target) + source.index(item) for item in source_window] + [target.index(item) for item in history]
    hidden = matrix["input_embeddings"][ids].ravel()
    for layer in "12" if int(config["num_hidden"]) else "1":
        hidden = np.maximum(matrix[f"hidden_weights {layer}"] @ hidden + matrix[f"hidden_biases {layer}"][:, 0], 0)
    return matrix["output_weights"][target.index(word)] @ hidden + matrix["output_biases"][target.index(word), 0]


@pytest.mark.parametrize("hidden", [[5], [6, 5]])
def test_export_preserves_scores_with_escaped_words(tmp_path, hidden):
    model = build_model(hidden=hidden)
    assert "order=2 source_window=1 " in export_model(model, tmp_path / "out", patched_nplm=len(hidden) == 2)
    original_scores = model.score_words(["| <s> plain"], ["'s <null>"], links=["0-0 2-1"], normalized=False)[0]
    first = compute_reference_score(tmp_path / "out", [b"<s>", b"&#124;", b"&lt;s&gt;"], [b"<s>"], b"&apos;s")
    second = compute_reference_score(tmp_path / "out", [b"&lt;s&gt;", b"plain", b"</s>"], [b"&apos;s"], b"&lt;null&gt;")
    np.testing.assert_allclose(original_scores[:2], [first, second], atol=1e-5)


@pytest.mark.parametrize("escape", [True, False])
def test_export_then_import_keeps_the_probabilities(tmp_path, escape):
    model, exported = build_model(activation="tanh"), tmp_path / "out"
    export_model(model, exported, escape=escape)
    imported = import_model(exported / "model.nplm", exported / "vocab.source", exported / "vocab.target", order=2)
    pair = (["| <s> plain new &amp;"], ["'s <null> <s> new &amp;amp; &amp;"])
    np.testing.assert_allclose(
        imported.score(*pair, links=["0-0 2-1"]), model.score(*pair, links=["0-0 2-1"]), atol=1e-4
    )
    export_model(imported, tmp_path / "twice", escape=escape)
    assert (tmp_path / "twice" / "vocab.target").read_text().split().count("<null>") == 1


def test_export_and_import_commands_round_trip(ndam, finished_run, tmp_path):
    exported, text = tmp_path / "out", [SAMPLE / "en-de" / "ted" / f"dev.{language}" for language in ("en", "de")]
    assert assert_success(ndam("export", finished_run, exported)).stdout == (exported / "moses.ini").read_text()
    assert "already exists" in get_error_line(ndam("export", finished_run, exported))
    vocabulary_options = ["--source-vocab", exported / "vocab.source", "--target-vocab", exported / "vocab.target"]
    corpus = [path.with_stem("train") for path in text]
    assert_success(
        ndam("import", exported / "model.nplm", *vocabulary_options, "--corpus", *corpus, "-o", tmp_path / "back")
    )
    original_scores, imported_scores = (
        np.ravel(parse_number_rows(ndam("score", item, *text).stdout)) for item in (finished_run, tmp_path / "back")
    )
    assert Model.load(tmp_path / "back").tokenizers == Model.load(finished_run).tokenizers
    # The aligners differ, since one saw only the in-domain text.
    assert np.median(abs(original_scores - imported_scores)) < 0.5


def test_an_imported_model_without_an_aligner_asks_for_links(ndam, tmp_path):
    assert_success(ndam("import", NPLM / "one_layer.nplm", *VOCABULARIES, "-o", tmp_path / "model"))
    arguments = ["score", tmp_path / "model", NPLM / "corpus.de", NPLM / "corpus.en", "--per-word", "--whole-unk"]
    assert "no aligner" in get_error_line(ndam(*arguments))
    scores = np.concatenate(parse_number_rows(ndam(*arguments, "--align", NPLM / "corpus.align").stdout))
    np.testing.assert_allclose(scores, np.loadtxt(NPLM / "one_layer.logprob"), atol=1e-4)


def test_import_accepts_bom_crlf_and_gzip(tmp_path):
    paths = [tmp_path / name for name in ("one_layer.nplm", "vocab.source", "vocab.target")]
    for path in paths:
        text = (NPLM / path.name).read_bytes().replace(b"\t", b" ").replace(b"\n", b" \r\n")
        path.write_bytes(gzip.compress(b"\xef\xbb\xbf" + text + b"\r\n"))
    source, target, links = read_golden_text()
    scores = [model.score(source, target, links=links) for model in (import_model(*paths), load_golden_model())]
    assert np.array_equal(*scores)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[: text.index("\\output_biases")], "truncated"),
        (lambda text: text.replace("\\hidden_biases 1\n", "\\hidden_biases 1\nx\n"), "line 222: not a row of numbers"),
        (lambda text: text.replace("\\hidden_biases 1\n", "\\hidden_biases 1\n1\n"), "wrong size"),
        (lambda text: text.replace("ngram_size 14", "ngram_size 12"), "give --order"),
        (lambda text: text.replace("\nthe\n", "\nthee\n"), "do not match"),
        (lambda text: "ngram 1=3\n", "line 1: expected a section"),
    ],
)
def test_malformed_model_file_raises(tmp_path, corrupt, message):
    (tmp_path / "model").write_text(corrupt((NPLM / "one_layer.nplm").read_text()))
    with pytest.raises(NdamError, match=message):
        import_model(tmp_path / "model", NPLM / "vocab.source", NPLM / "vocab.target")


def test_swapped_vocabularies_raise():
    with pytest.raises(NdamError, match="swapped"):
        import_model(NPLM / "two_layer.nplm", NPLM / "vocab.target", NPLM / "vocab.source")


def test_export_rejects_models_that_moses_cannot_score(tmp_path):
    with pytest.raises(ConfigError, match="at most two hidden layers"):
        export_model(build_model(hidden=[3, 3, 3]), tmp_path / "out")
    with pytest.raises(ConfigError, match=r"stock NPLM skips the second.*--patched-nplm"):
        export_model(build_model(hidden=[3, 3]), tmp_path / "out")
    model = build_model()
    model.info = {"settings": {"output": "softmax", "self_normalization": 0}}
    with pytest.raises(ConfigError, match="not self-normalised"):
        export_model(model, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_repeated_corpus_options_train_one_aligner(ndam, tmp_path):
    options = []
    for part, rows in ("first", slice(15)), ("second", slice(15, None)):
        paths = [tmp_path / f"{part}.{suffix}" for suffix in ("de", "en", "align")]
        for path, lines in zip(paths, read_golden_text(), strict=True):
            path.write_text("".join(f"{line}\n" for line in lines[rows]))
        options += ["--corpus", *paths[:2], "--align", paths[2]]
    assert_success(ndam("import", NPLM / "one_layer.nplm", *VOCABULARIES, *options, "-o", tmp_path / "model"))
    expected = load_golden_model(corpus=[NPLM / "corpus.de", NPLM / "corpus.en"], links=NPLM / "corpus.align")
    source, target, _ = read_golden_text()
    np.testing.assert_allclose(Model.load(tmp_path / "model").score(source, target), expected.score(source, target))
