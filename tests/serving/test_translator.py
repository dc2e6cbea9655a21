import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import huggingface_hub.constants  # noqa: F401 (fixes the download cache before the tests replace $HOME)
import pytest
from scripted_search import ScriptedSearch

from ndam_lightning import NdamError, Seq2SeqTranslator
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.seq2seq.pretrained import Pretrained


@pytest.fixture
def translator(get_pretrained):
    """A translator whose model converts to upper case."""
    translator = Seq2SeqTranslator(get_pretrained("t5"))
    translator.generator.search = ScriptedSearch(get_pretrained("t5"), lambda text: [text.upper()])
    return translator


def test_command_prints_a_line_for_each_line(ndam, get_pretrained):
    run = get_pretrained("marian").directory.parent
    lines = ["the <b>cat</b>", "", "dose 2.5 mg"]
    result = ndam("translate", run, "--beam", 2, stdin="\r\n".join(lines))
    assert result.stdout.splitlines() == Seq2SeqTranslator.load(run, beam_size=2).translate(lines)
    first, blank, last = result.stdout.splitlines()
    assert (first.count("<b>"), first.count("</b>"), blank, last.count("2,5 mg")) == (1, 1, "", 1)


@pytest.mark.parametrize("option", [["--nbest", 2], ["--tokenized"], ["--distortion-limit", 0], ["--beam", 0]])
def test_command_rejects_invalid_options(ndam, get_pretrained, option):
    result = ndam("translate", get_pretrained("t5").directory, *option)
    assert result.returncode
    assert option[0].strip("-") in result.stderr


def test_invalid_arguments_raise(translator, get_pretrained):
    with pytest.raises(InputError, match="not a single string"):
        translator.translate("the cat")
    with pytest.raises(InputError, match="line 2: more than 65535 tokens"):
        translator.translate(["the cat", "," * 66_000])
    with pytest.raises(ConfigError, match="quantization=int4"):
        Seq2SeqTranslator(get_pretrained("t5"), quantization="int4")


def test_translation_does_not_wait_for_the_next_line(translator, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    outputs = Queue()
    with ThreadPoolExecutor(1) as executor, io.FileIO(read_descriptor) as reader:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(reader)))
        with io.FileIO(write_descriptor, "w") as writer:
            job = executor.submit(translator.translate_file, "-", outputs.put)
            for line in "the cat", "the mouse":
                writer.write(f"{line}\n".encode())
                assert outputs.get(timeout=60) == [line.upper()]
        job.result()


def test_lines_before_an_invalid_one_are_written(translator, tmp_path):
    (tmp_path / "text.en").write_bytes(b"the cat\nthe \xff\n")
    outputs = []
    with pytest.raises(InputError, match="line 2: not UTF-8"):
        translator.translate_file(tmp_path / "text.en", outputs.extend)
    assert outputs == ["THE CAT"]


def test_write_error_stops_the_reader(translator, tmp_path):
    def raise_broken_pipe(_):
        raise BrokenPipeError

    (tmp_path / "text.en").write_text("the cat\n" * 5000)
    with pytest.raises(BrokenPipeError):
        translator.translate_file(tmp_path / "text.en", raise_broken_pipe)


@pytest.mark.slow
def test_t5_small_keeps_spans():
    try:
        pretrained = Pretrained.open("google-t5/t5-small", "en", "de")
    except NdamError as error:
        pytest.skip(str(error))
    lines = ['Read them <a href="/x">here</a>. You have %d new messages.', "It costs 1,000.50 dollars."]
    assert Seq2SeqTranslator(pretrained).translate(lines) == [
        'Lesen Sie sie <a href="/x">hier</a>. Sie haben %d neue Nachrichten.',
        "Es kostet 1.000,50 Dollar.",
    ]
