import pytest
from format_writers import format_tmx, format_tsv, save_files
from paths import SAMPLE

from ndam_lightning.cli.main import build_parser
from ndam_lightning.text.lines import read_lines


def read_sample_pairs(domain):
    sides = (list(read_lines(SAMPLE / f"en-de/{domain}/train.{language}"))[:60] for language in ("de", "en"))
    return list(zip(*sides, strict=True))


@pytest.fixture
def run_select(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ndam_lightning.selection.files.save_plot", lambda *_: None)
    for name, pairs in {"ted": read_sample_pairs("ted"), "pool": read_sample_pairs("news")}.items():
        for stem, part in (name, pairs), (f"{name}1", pairs[:25]), (f"{name}2", pairs[25:]):
            german, english = ("\n".join(side) for side in zip(*part, strict=True))
            save_files(
                tmp_path,
                {
                    f"{stem}.de": german,
                    f"{stem}.en": english,
                    f"{stem}.de-en.tsv": format_tsv(part),
                    f"{stem}.tmx": format_tmx(part),
                },
            )

    def run_select(options, output_directory):
        arguments = build_parser().parse_args(["select", *options.split(), "--keep", "40", "-o", output_directory])
        arguments.run(arguments)
        return [
            (tmp_path / output_directory / name).read_text() for name in ("scores.txt", "selected.de", "selected.en")
        ]

    return run_select


@pytest.mark.parametrize(
    ("options", "reference_options"),
    [
        ("--in-domain ted.de ted.en --pool pool1.de pool1.en --pool pool2.en pool2.de", "--in-domain ted.de ted.en"),
        ("--in-domain ted1.tmx --in-domain ted2.de ted2.en --pool pool1.tmx pool2.de-en.tsv", "--in-domain ted.tmx"),
        ("--in-domain ted.en ted.de --pool pool.de-en.tsv", "--in-domain ted.de ted.en"),
        ("--in-domain-target ted1.de --in-domain-target ted2.de --pool pool.de-en.tsv", "--in-domain-source ted.de"),
    ],
)
def test_corpora_are_joined_and_matched_by_language(run_select, options, reference_options):
    assert run_select(options, "actual") == run_select(f"{reference_options} --pool pool.de pool.en", "expected")


def test_repeated_list_option_accumulates():
    command = ["lm", "mix", "a", "b", "--weights", "1", "--weights", "3", "-o", "c"]
    assert build_parser().parse_args(command).weights == [1, 3]


def test_repeated_file_option_is_refused(capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["lm", "mix", "a", "b", "--dev", "x", "--dev", "y", "-o", "c"])
    assert "got both x and y" in capsys.readouterr().err
