"""Every command gives for a corpus file what it gives for the same sentences as plain text."""

import pytest
from format_writers import format_csv, format_iwslt, format_jsonl, format_sgml, format_tmx, format_tsv, save_files
from paths import GOLDEN, SAMPLE
from small_runs import NPLM, OVERRIDES, assert_success, get_error_line, read_metrics

from ndam_lightning.text.lines import read_lines

STORED = GOLDEN / "format-1"
ENGLISH, GERMAN = (list(read_lines(SAMPLE / f"en-de/ted/dev.{language}"))[:20] for language in ("en", "de"))
PAIRS = list(zip(GERMAN, ENGLISH, strict=True))
PLAIN = "t.en t.de"


@pytest.fixture
def run_command(ndam, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "t.en": "\n".join(ENGLISH),
        "t.de": "\n".join(GERMAN),
        "t.tmx": format_tmx(PAIRS),
        "t.txt": format_tsv(PAIRS),
    }
    files |= {"t.de-en.csv": format_csv(PAIRS, ("src", "trg")), "t.jsonl": format_jsonl(PAIRS, nested=True)}
    save_files(tmp_path, files | {"t.en.xml": format_iwslt(ENGLISH), "t.de.sgm": format_sgml(GERMAN, "refset")})
    return lambda command, *more, **options: assert_success(ndam(*command.split(), *more, **options)).stdout


@pytest.mark.parametrize("command", ["evaluate", "score", "weights"])
@pytest.mark.slow
def test_model_commands_use_the_model_languages(run_command, finished_run, command):
    expected = run_command(command, finished_run, *PLAIN.split())
    for text in "t.tmx", "t.de-en.csv", "t.en.xml t.de.sgm", "t.txt --format tsv --columns 2 1":
        assert run_command(command, finished_run, *text.split()) == expected


def test_align_takes_languages_from_an_option_or_a_saved_aligner(run_command, ndam):
    assert (
        run_command("align t.tmx --languages en de --save saved")
        == run_command(f"align {PLAIN}")
        == run_command("align t.jsonl --load saved")
    )
    assert "only 'de', 'en'; give its languages" in get_error_line(ndam("align", "t.tmx"))
    assert "absent.txt: no such file" in get_error_line(ndam("align", "absent.txt"))


def test_select_gives_equal_output_for_every_format(run_command, tmp_path):
    run_command(f"select --in-domain {PLAIN} --pool {PLAIN} --keep 5 -o plain")
    options = "--languages en de --format xml --keep 5 -o other"
    run_command(f"select --in-domain t.tmx --pool - {options}", stdin=format_tmx(PAIRS))
    save_files(tmp_path, {"a.csv": "\n".join(ENGLISH), "b.csv": "\n".join(GERMAN)})
    run_command(
        "select --in-domain a.csv b.csv --pool a.csv b.csv --languages en de --format text --keep 5 -o misnamed"
    )
    for name in "scores.txt", "selected.en", "selected.de":
        assert len({(tmp_path / directory / name).read_text() for directory in ("plain", "other", "misnamed")}) == 1


def test_import_gives_equal_output_for_every_format(run_command, tmp_path):
    model = [NPLM / "one_layer.nplm", "--source-vocab", NPLM / "vocab.source", "--target-vocab", NPLM / "vocab.target"]
    run_command("import --corpus t.de t.en -o plain", *model)
    run_command("import --corpus t.de-en.csv -o other", *model)
    for name in "text.json", "aligner/tables.safetensors":
        assert (tmp_path / "other" / name).read_bytes() == (tmp_path / "plain" / name).read_bytes()


def test_commands_that_read_one_side(run_command, tmp_path, finished_run):
    for number, text in enumerate(["t.de", "t.de.sgm", "t.tmx --language de"]):
        run_command(f"lm train {text} -o {number}.arpa")
    assert len({path.read_text() for path in tmp_path.glob("*.arpa")}) == 1
    entries = (f"{row} ||| {text} ||| F= {row % 3} ||| 0\n" for row, line in enumerate(GERMAN) for text in ("ja", line))
    (tmp_path / "nbest").write_text("".join(entries))
    tune = "tune --nbest nbest --runs 1 --reference"
    assert (
        run_command(f"{tune} t.de") == run_command(f"{tune} t.de.sgm") == run_command(f"{tune} t.jsonl --language de")
    )
    assert (
        len({run_command("rescore --nbest nbest", finished_run, "--source", name) for name in ("t.en", "t.tmx")}) == 1
    )
    assert run_command("translate", STORED / "system", "t.tmx") == run_command("translate", STORED / "system", "t.de")


@pytest.mark.slow
def test_a_translator_from_a_yaml_file_of_paths_with_no_dev_split(ndam, tmp_path):
    train = [(f"{source} w{row}", f"{target} v{row}") for row, (source, target) in enumerate(PAIRS * 3)]
    test = [(f"{source} x", f"{target} y") for source, target in train[:30]]
    save_files(
        tmp_path / "نصوص 1",
        {"talks.tmx": format_tmx(train), "check.csv": format_csv(test), "web.jsonl": format_jsonl(PAIRS)},
    )
    directory = tmp_path / "نصوص 1"
    config = (
        f"source: en\ntarget: de\nfiles:\n  ted:\n    train: {directory}/talks.tmx\n    test: {directory}/check.csv\n"
    )
    save_files(tmp_path / "conf/data", {"mine.yaml": config + f"  أخبار: {directory}/web.jsonl\n"})
    options = ["translation=ncode", "translation.tuning_iterations=0", "model.min_count=1", *OVERRIDES]
    result = assert_success(
        ndam("train", "--config-dir", tmp_path / "conf", "data=mine", *options, f"hydra.run.dir={tmp_path / 'run'}")
    )
    assert "no dev split, so 6 pairs" in result.stderr
    metrics = read_metrics(tmp_path / "run")
    assert (metrics["data"]["ted"]["pairs"], list(metrics["bleu"]), metrics["sample"]) == (54, ["test"], False)
    for name in "model/vocabulary.json", "system/tables/tables.json":
        stored = (tmp_path / "run" / name).read_text()
        assert sum(f'"v{row}"' in stored for row in range(60)) == 54
