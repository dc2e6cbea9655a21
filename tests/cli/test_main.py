"""Argument parsing, and the global option `--import`."""

import os
import subprocess
import sys

import pytest
from small_runs import assert_success, get_error_line

from ndam_lightning.cli.main import build_parser
from ndam_lightning.support.user_modules import register_user_modules


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("align a --tokenized b", {"source": "a", "target": "b"}),
        ("align a --languages de en -", {"source": "a", "target": "-", "languages": ["de", "en"]}),
        ("align a --tokenized", {"source": "a", "target": None}),
        ("score m --per-word a --align links b", {"model": "m", "source": "a", "target": "b", "links": "links"}),
        ("translate system --nbest 3 a", {"source": "a", "nbest": 3}),
        ("select --in-domain a --pool b c --pool d --keep 1 -o e", {"in_domain": [["a"]], "pool": [["b", "c"], ["d"]]}),
        ("tune --nbest a --reference b c --reference d", {"reference": ["b", "c", "d"]}),
        ("train -m a=1,2 --cfg job --help", {"overrides": ["-m", "a=1,2", "--cfg", "job", "--help"]}),
        ("--import a --import b train -i", {"user_modules": ["a", "b"], "overrides": ["-i"]}),
    ],
)
def test_command_form_is_parsed(command, expected):
    arguments = vars(build_parser().parse_args(command.split()))
    assert {name: arguments[name] for name in expected} == expected


@pytest.fixture
def module_directory(tmp_path, monkeypatch):
    """An empty current directory. What `--import` changes in the process is restored afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("user_")]:
        del sys.modules[name]


def test_modules_are_imported_from_the_current_directory(ndam, module_directory):
    (module_directory / "user_package").mkdir()
    for path in "user_first.py", "user_package/second.py":
        (module_directory / path).write_text("print(__name__)")
    result = assert_success(ndam("--import", "user_first", "--import", "./user_package/second.py", "sample"))
    assert result.stdout.splitlines()[:-1] == ["user_first", "user_package.second"]
    assert sys.path[-1] == str(module_directory)


def test_child_processes_import_the_modules_only_within_the_context(module_directory):
    (module_directory / "user_module.py").write_text("print('imported')")
    code = "from ndam_lightning.support.user_modules import import_user_modules; import_user_modules()"
    command = [sys.executable, "-P", "-c", code]
    with register_user_modules(["user_module"]):
        assert subprocess.check_output(command, text=True) == "imported\n"
    assert subprocess.check_output(command, text=True) == ""


def test_current_directory_is_not_searched_without_the_option(ndam, module_directory):
    assert_success(ndam("sample"))
    assert str(module_directory) not in sys.path


@pytest.mark.parametrize(
    ("source", "expected_parts"),
    [
        (None, ["No module named 'user_module'"]),
        ("x = 1\ndef f(:", ["SyntaxError", "user_module.py, line 2"]),
        ("\n\nraise ValueError('two\\nlines')", ["ValueError: two lines", "user_module.py, line 3"]),
        ("import user_dependency", ["No module named 'user_dependency'", "user_module.py, line 1"]),
    ],
)
def test_failed_import_gives_one_error_line(ndam, module_directory, source, expected_parts):
    if source:
        (module_directory / "user_module.py").write_text(source)
    result = ndam("--import", "user_module", "sample")
    assert all(part in get_error_line(result) for part in ["--import user_module failed", *expected_parts])
    assert (result.stdout, os.environ["NDAM_IMPORTED_MODULES"]) == ("", "")
