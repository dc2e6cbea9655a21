import os
import re
import shlex
import sys
from contextlib import chdir
from unittest.mock import patch

import pytest
from doc_pages import DOCS, EXAMPLES, read_code_blocks
from paths import SAMPLE
from small_runs import assert_success


@pytest.fixture(scope="session")
def tutorial(ndam, tmp_path_factory):
    """Run the tutorial's commands. Return their directory, and each command's documented and actual output."""
    directory = tmp_path_factory.mktemp("tutorial")
    outputs = []
    with chdir(directory):
        for block in read_code_blocks(DOCS / "tutorial.md", "console"):
            for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                pipeline, _, expected = entry.partition("\n")
                *echo_commands, command = pipeline.replace("$S/", f"{shlex.quote(str(SAMPLE))}/en-de/").split(" | ")
                stdin = "".join(f"{shlex.split(echo_command)[1]}\n" for echo_command in echo_commands)
                actual = assert_success(ndam(*shlex.split(command)[1:], stdin=stdin)).stdout
                outputs.append((expected, actual.replace(f"{directory}/", "")))
    return directory, outputs


@pytest.fixture
def example_modules(monkeypatch, tmp_path):
    """Make the modules in examples/ importable, and work in an empty directory."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ):  # `ndam --import` passes its modules to child processes through the environment.
        yield
    for path in EXAMPLES.glob("*.py"):
        sys.modules.pop(path.stem, None)
