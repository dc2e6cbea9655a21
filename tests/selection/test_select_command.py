import gzip
import json

import numpy as np
import pytest
from paths import SAMPLE

from ndam_lightning.text.lines import read_lines

TALKS, DEV, NEWS = (
    [SAMPLE / f"en-de/{stem}.{code}" for code in ("en", "de")] for stem in ("ted/train", "ted/dev", "news/train")
)


def run_select(ndam, output, *arguments, **options):
    process = ndam("select", *arguments, "-o", output, **options)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == json.loads((output / "summary.json").read_text())
    assert (output / "scores.png").read_bytes().startswith(b"\x89PNG")
    return json.loads(process.stdout), np.loadtxt(output / "scores.txt")


@pytest.mark.parametrize("method", ["mml", "perplexity"])
def test_selected_lines_are_written_verbatim(ndam, tmp_path, method):
    sides = [["", "One side only.", *(f" {line}\t\u2028|" for line in read_lines(path))] for path in NEWS]
    sides[1][1] = ""
    pool = [tmp_path / "pool.en.gz", tmp_path / "pool.de"]
    pool[0].write_bytes(gzip.compress("\n".join(sides[0]).encode()))
    pool[1].write_bytes(("\ufeff" + "\r\n".join(sides[1]) + "\r\n").encode())
    arguments = ["--in-domain", *TALKS, "--pool", *pool, "--method", method, "--keep", 25]
    summary, scores = run_select(ndam, tmp_path / "out", *arguments)
    assert len(scores) == summary["pairs"] == len(sides[0])
    assert scores[:2].tolist() == [-9999, -9999]
    expected_rows = np.sort(np.argsort(-scores, kind="stable")[:25])
    assert summary["cutoff"] == scores[expected_rows].min()
    for code, lines in zip(["en", "de"], sides, strict=True):
        assert (tmp_path / f"out/selected.{code}").read_bytes().decode() == "".join(
            f"{lines[row]}\n" for row in expected_rows
        )


def test_auto_with_monolingual_text_and_piped_pool(ndam, tmp_path):
    arguments = ["--in-domain-target", TALKS[1], "--dev-target", DEV[1], "--keep", "auto", "--pool", "-", NEWS[1]]
    summary, _ = run_select(ndam, tmp_path / "out", *arguments, stdin=NEWS[0].read_text())
    perplexities = summary["dev_perplexity"]
    assert summary["kept"] == int(min(perplexities, key=perplexities.get))
    kept = list(zip(*(read_lines(tmp_path / f"out/selected.{side}") for side in ("source", "target")), strict=True))
    assert len(kept) == summary["kept"]
    assert set(kept) <= set(zip(*map(read_lines, NEWS), strict=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--keep", "20%"], "keep=20%"),
        (["--keep", "auto"], "dev text"),
        (["--dev", *DEV], "only serves keep=auto"),
        (["--pool", NEWS[0], DEV[1]], "line counts differ"),
        (["--pool", "empty", "empty"], "no line has words"),
        (["--in-domain", "empty", "empty"], "empty: there are no words"),
        (["--in-domain", "missing", TALKS[1]], "missing: no such file"),
        (["--in-domain", "-", TALKS[1], "--pool", "-", NEWS[1]], "only one file"),
        (["-o", "."], "will not be overwritten"),
    ],
)
def test_errors_are_one_line_and_write_nothing(ndam, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").write_text("\n")
    for option, paths in ("--in-domain", TALKS), ("--pool", NEWS):
        arguments = arguments if option in arguments else [*arguments, option, *paths]
    process = ndam("select", "--keep", 5, "-o", "out", *arguments)
    assert process.returncode == 1
    assert message in process.stderr
    assert process.stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]
