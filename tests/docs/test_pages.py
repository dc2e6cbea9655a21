import re
import runpy
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from doc_pages import DOCS, PAGES_WITH_OWN_TESTS, parse_page, read_code_blocks, run_python_blocks
from paths import REPOSITORY, SAMPLE
from small_runs import assert_success

PAGES = sorted([*DOCS.glob("*.md"), *REPOSITORY.glob("*.md")])
PAGES_WITH_PYTHON = [
    page for page in PAGES if read_code_blocks(page, "python") and page.name not in PAGES_WITH_OWN_TESTS
]


def list_links(page):
    children = [child for token in parse_page(page) for child in token.children or []]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in children]
    return [link for link in map(urlsplit, filter(None, targets)) if not link.scheme]


def list_anchors(page):
    """Return the anchors that GitHub derives from a page's headings."""
    headings = [token.content for previous, token in pairwise(parse_page(page)) if previous.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def workspace(ndam, tutorial, tmp_path, monkeypatch):
    """A working directory with the files that the pages' shell examples create."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").symlink_to(tutorial[0] / "run")
    source, target = (SAMPLE / "en-de" / "ted" / f"dev.{language}" for language in ("en", "de"))
    assert_success(ndam("align", source, target, "--save", "my-aligner"))
    assert_success(ndam("lm", "train", target, "--order", "3", "-o", "ted.arpa"))


@pytest.mark.slow
@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize("page", PAGES_WITH_PYTHON, ids=lambda page: page.name)
def test_python_examples_run_and_print_what_their_comments_say(page, capsys):
    run_python_blocks(page)
    printed_lines = capsys.readouterr().out.splitlines()
    expected_lines = re.findall(r"^print\(.*\)  # (.*)$", "".join(read_code_blocks(page, "python")), re.MULTILINE)
    assert [line for line in expected_lines if line not in printed_lines] == [], printed_lines


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for link in list_links(page):
        target = page.parent / unquote(link.path) if link.path else page
        assert target.exists(), link.geturl()
        assert not link.fragment or unquote(link.fragment) in list_anchors(target), link.geturl()


def test_readme_links_to_every_page():
    linked_pages = {REPOSITORY / link.path for link in list_links(REPOSITORY / "README.md")}
    assert set(DOCS.glob("*.md")) - linked_pages == set()


def test_generated_pages_are_current():
    pages = runpy.run_path(REPOSITORY / "scripts" / "generate_reference.py")["render_pages"]()
    outdated_names = [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert not outdated_names, "run python scripts/generate_reference.py"
