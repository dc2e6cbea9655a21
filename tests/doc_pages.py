"""Reading the manual's pages, and running their Python examples."""

from markdown_it import MarkdownIt
from paths import REPOSITORY

DOCS = REPOSITORY / "docs"
EXAMPLES = REPOSITORY / "examples"
# The pages whose Python blocks need other fixtures than the tutorial's run.
PAGES_WITH_OWN_TESTS = {"seq2seq.md", "seq2seq-serving.md", "extending.md"}


def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def read_code_blocks(page, language):
    """Return the text of each fenced block in `language`."""
    return [token.content for token in parse_page(page) if token.type == "fence" and token.info == language]


def run_python_blocks(page):
    """Run a page's Python blocks in order, as one script in the working directory, and return its globals."""
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(read_code_blocks(page, "python"), 1):
        exec(compile(block, f"<block {number} of {page.name}>", "exec"), namespace)
    return namespace
