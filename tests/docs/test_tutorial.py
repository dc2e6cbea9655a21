import re

import pytest


def mask_numbers(text):
    """Return the words of `text` without its numbers, which depend on the machine's rounding and speed."""
    return re.sub(r"[-+−]?\d[\d.,]*", "0", text).split()


@pytest.mark.slow
def test_tutorial_shows_the_actual_output(tutorial):
    _, outputs = tutorial
    assert outputs
    for expected, actual in outputs:
        assert mask_numbers(actual) == mask_numbers(expected), actual
