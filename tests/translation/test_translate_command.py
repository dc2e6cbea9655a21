import gzip
import json
import random
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import sacrebleu
from marked_text import make_marked_line
from paths import SAMPLE
from small_runs import OVERRIDES, assert_success, get_error_line, read_metrics

from ndam_lightning import DataSettings, NdamError, System, TranslationSettings, build_system, prepare_corpora
from ndam_lightning.interchange.nbest import parse_hypotheses
from ndam_lightning.text.lines import Lines

TED = SAMPLE / "en-de" / "ted"
SOURCES, REFERENCES = ((TED / f"test.{language}").read_text().splitlines() for language in ("en", "de"))
QUICK = ["translation=ncode", "translation.tuning_iterations=1", "translation.nbest=20", "translation.beam=10"]


@pytest.fixture(scope="module")
def run(ndam, tmp_path_factory):
    directory = tmp_path_factory.mktemp("translator") / "run"
    result = ndam("train", "+experiment=en_de_nnjm_cat", *OVERRIDES, *QUICK, f"hydra.run.dir={directory}")
    assert "BLEU: dev" in assert_success(result).stdout
    return directory


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(SAMPLE / "en-de", tmp_path / "data")


@pytest.fixture
def build_sample_system(tmp_path):
    def build(data=None, **settings):
        corpora = prepare_corpora(DataSettings(source="en", target="de", **data or {}))
        settings = TranslationSettings(**{"tuning_iterations": 0, "target_classes": 20} | settings)
        return build_system(corpora, settings, tmp_path / f"system{len(list(tmp_path.iterdir()))}")

    return build


def test_reported_bleu_equals_sacrebleu_on_command_output(ndam, run):
    output = assert_success(ndam("translate", run / "system", stdin="\n".join(SOURCES))).stdout.splitlines()
    metrics = read_metrics(run)
    assert metrics["bleu"] == {"test": pytest.approx(sacrebleu.corpus_bleu(output, [REFERENCES], lowercase=True).score)}
    assert min(metrics["bleu"]["test"], metrics["chrf"]["test"], metrics["dev_bleu"]) > 70
    assert metrics["cased_bleu"] == {"test": pytest.approx(sacrebleu.corpus_bleu(output, [REFERENCES]).score)}
    assert min(metrics["cased_bleu"]["test"], metrics["dev_cased_bleu"]) > 60
    assert "case:lc" in metrics["bleu_signature"]["test"]
    assert System.load(run).translate(SOURCES) == output


def test_each_protected_span_returns_once_inside_well_formed_tags(run):
    generator = random.Random(2)
    system = System.load(run)
    lines, spans = zip(
        *(make_marked_line(generator, line.split()) for line in generator.choices(SOURCES, k=100)), strict=True
    )
    nbest_texts = [" ".join(translations[-1].tokens) for translations in system.nbest(lines, 3)]
    for outputs in system.translate(lines), nbest_texts:
        for line, expected_spans, output in zip(lines, spans, outputs, strict=True):
            assert [output.count(span) for span in expected_spans] == [1] * len(expected_spans), (line, output)
            assert sorted(re.findall("<.*?>", output)) == sorted(re.findall("<.*?>", line))
            ElementTree.fromstring(f"<line>{output}</line>")


def test_span_with_a_field_separator_stays_text_in_an_nbest_list(run):
    system = System.load(run)
    (translations,) = system.nbest(['<a title="x ||| Y">The doctor</a> has 2.5 mg.'], 2)
    for entry in system.format_nbest(0, translations):
        _, words, _, _ = entry.split(" ||| ")
        assert "&lt;a title=&quot;x &#124;&#124;&#124; Y&quot;&gt;" in words
        assert "2,5 mg" in words


def test_each_input_line_gives_one_output_line(ndam, run, tmp_path):
    lines = ["", "a ||| b", "  ", '<b class="x">Zorp</b> &amp; <s> </s> <unk>', "one\u2028two\x85\x0c", "Qux " * 2000]
    lines.append(" ".join(SOURCES * 4))
    path = tmp_path / "text.gz"
    path.write_bytes(gzip.compress(("\ufeff" + "\r\n".join(lines)).encode()))
    output = assert_success(ndam("translate", run, path)).stdout.split("\n")[:-1]
    assert list(map(bool, output)) == [bool(line.strip()) for line in lines]
    assert '<b class="x">Zorp</b>' in output[3]
    assert output[5] == " ".join(["Qux"] * 2000)
    assert len(output[6].split()) > 2000


def test_nbest_lists_are_moses_lists_that_the_other_commands_read(ndam, run, tmp_path):
    system = System.load(run)
    source = tmp_path / "source"
    source.write_text("".join(" ".join(tokens) + "\n" for tokens in system.tokenize(SOURCES[:4])) + "a ||| b\n")
    nbest = tmp_path / "nbest"
    nbest.write_text(assert_success(ndam("translate", run, source, "--tokenized", "--nbest", 8)).stdout)
    entries = list(parse_hypotheses(Lines(nbest.read_text().splitlines())))
    assert len({(entry.sentence, entry.words) for entry in entries}) == len(entries) > 30
    rescored = assert_success(ndam("rescore", run, "--source", source, "--nbest", nbest, "--score-end")).stdout
    for line in rescored.splitlines():
        _, _, features, total, _ = line.split(" ||| ")
        *values, rescored_value = [float(field) for field in features.split() if field[-1] != "="]
        assert np.dot(values, np.concatenate(list(system.decoding.weights.values()))) == pytest.approx(
            float(total), abs=1e-3
        )
        assert values[-2] == pytest.approx(rescored_value, abs=1e-3)


@pytest.mark.slow
def test_moved_system_streams_lines_without_importing_torch(run, tmp_path):
    moved = shutil.copytree(run / "system", tmp_path / "moved")
    code = "import sys; from ndam_lightning.cli.main import main; main(); assert 'torch' not in sys.modules"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([sys.executable, "-c", code, "translate", moved], **pipes) as process:
        for line, expected in zip(SOURCES, System.load(run).translate(SOURCES[:3]), strict=False):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == expected + "\n"
    assert process.returncode == 0


def test_a_run_killed_in_its_last_stage_resumes(ndam, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "metrics.json").unlink()
    (copy / "system").rename(copy / "system.0123abcd.partial")
    assert_success(ndam("train", f"resume={copy}", f"hydra.run.dir={copy}"))
    assert System.load(copy).decoding == System.load(run).decoding
    assert read_metrics(copy)["bleu"] == read_metrics(run)["bleu"]
    assert not list(copy.glob("*.partial"))


def test_errors_name_damaged_files_and_invalid_options(ndam, run, tmp_path):
    assert "translation=ncode" in get_error_line(ndam("translate", run / "model"))
    assert "beam must be" in get_error_line(ndam("translate", run, "--beam", 0))
    assert "n-best list must be" in get_error_line(ndam("translate", run, "--nbest", 0, stdin="a\n"))
    copy = shutil.copytree(run / "system", tmp_path / "system")
    header = json.loads((copy / "system.json").read_text())
    for change, message in ({"format": 9}, "format 9"), ({"weights": {"LM0": [1]}}, "Lexicon0 takes 4 weights"):
        (copy / "system.json").write_text(json.dumps(header | change))
        assert message in get_error_line(ndam("translate", copy))
    (copy / "system.json").write_text(json.dumps(header))
    (copy / "tables/units/tokens.npy").write_bytes(b"")
    assert "tokens.npy is missing, truncated" in get_error_line(ndam("translate", copy))


def test_invalid_setting_stops_a_run_before_training(ndam, tmp_path):
    arguments = ["+experiment=en_de_nnjm_in", *QUICK, "translation.bilingual=out", f"hydra.run.dir={tmp_path}"]
    assert "translation.bilingual=out, but" in get_error_line(ndam("train", *OVERRIDES, *arguments))
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("bilingual", "target_lm", "kinds"),
    [
        ("in", "in", "LM ClassLM TupleLM"),
        ("out", "out", "LM ClassLM TupleLM"),
        ("both", "both", "LM LM ClassLM TupleLM TupleLM"),
    ],
)
def test_adaptation_settings_determine_models_and_vocabularies(build_sample_system, run, bilingual, target_lm, kinds):
    tables = build_sample_system(bilingual=bilingual, target_lm=target_lm).decoder.tables
    pooled = System.load(run).decoder.tables
    assert tables.ngram_kinds == kinds.split()
    for words, all_words in (tables.source_words, pooled.source_words), (tables.target_words, pooled.target_words):
        assert set(words) == set(all_words) if bilingual == "both" else set(words) < set(all_words)


def test_monolingual_text_and_arpa_models_are_used(ndam, build_sample_system, root, tmp_path):
    (root / "web").mkdir()
    (root / "web" / "mono.de.gz").write_bytes(gzip.compress(b"Ein Zorp.\n"))
    (root / "ted" / "mono.de").write_text("Der Qux.\n")
    (tmp_path / "custom.de").write_text("das blip .\n")
    assert_success(ndam("lm", "train", tmp_path / "custom.de", "--order", 2, "-o", tmp_path / "custom.arpa"))
    system = build_sample_system(
        {"root": root, "out_domains": []}, arpa=str(tmp_path / "custom.arpa"), target_lm="both", class_order=0
    )
    assert system.decoder.tables.ngram_kinds == ["LM", "LM", "LM", "TupleLM"]
    assert {"zorp", "qux", "blip"} <= set(system.decoder.tables.target_words)


@pytest.mark.slow
def test_a_truecased_system_with_a_second_pass_restores_case(ndam, root, tmp_path):
    shutil.copy(root / "ted" / "test.de", root / "ted" / "test.de.ref2")
    settings = [f"data.root={root}", "data.case=truecase", "translation.neural=rescoring", "translation.tuner=mert"]
    settings += ["translation.out_domains=[news]", f"hydra.run.dir={tmp_path / 'run'}"]
    assert_success(ndam("train", "+experiment=en_de_nnjm_in", *OVERRIDES, *QUICK, *settings))
    metrics, system = read_metrics(tmp_path / "run"), System.load(tmp_path / "run")
    assert "nrefs:2|case:mixed" in metrics["bleu_signature"]["test"]
    assert metrics["bleu"]["test"] > 70
    assert all(line[0].isupper() for line in system.translate(SOURCES[:10]))
    assert "Rescoring0=" in system.format_nbest(0, system.nbest(SOURCES[:1], 2)[0])[0]


def test_supplied_links_and_tags_are_used(build_sample_system, tmp_path):
    directory = tmp_path / "tagged" / "ted"
    directory.mkdir(parents=True)
    files = {"en": "a{0} n{0}", "de": "x{0} y{0}", "align": "0-1 1-0", "en.tags": "ADJ NOUN"}
    for suffix, line in files.items():
        for split in "train", "dev":
            (directory / f"{split}.{suffix}").write_text("".join(line.format(n) + "\n" for n in range(9)))
    data = {"root": directory.parent, "tokenized": True}
    system = build_sample_system(data, distortion_limit=0, unit_tuples=1)
    assert system.translate(["a1", "a1 n2"]) == ["y1", "x2 y1"]
    assert len(system.decoder.tables.rules.patterns) == 1
    (directory / "train.en.tags").write_text("ADJ NOUN\nADJ\n")
    with pytest.raises(NdamError, match=r"train\.en\.tags, line 2: 1 tags for 2 tokens"):
        build_sample_system(data)


def test_nbest_list_from_raw_text_can_be_rescored(ndam, run, tmp_path):
    (tmp_path / "source").write_text("My friends think, too.\n")
    nbest = assert_success(ndam("translate", run, tmp_path / "source", "--nbest", 3)).stdout
    rescored = assert_success(ndam("rescore", run, "--source", tmp_path / "source", "--nbest", "-", stdin=nbest))
    assert rescored.stdout.count("NDAM0=") == 3


def test_run_of_unknown_words_stays_contiguous(run):
    sources = [line.replace(" ", " Zorb Blax Qux ", 1) for line in SOURCES]
    assert all("Zorb Blax Qux" in line for line in System.load(run).translate(sources))


def test_file_with_target_language_suffix_gives_a_warning(ndam, run, tmp_path):
    (tmp_path / "text.de").write_text("Ein Satz.\n")
    assert "is named as de, but is read as en" in assert_success(ndam("translate", run, tmp_path / "text.de")).stderr
