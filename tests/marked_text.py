"""Random sentences with protected spans and well-formed tags."""

SPANS = {
    "2.75": "2,75",
    "1,234": "1.234",
    **{span: span for span in ["10⁶", "9½", "2021-03-07", "88 mg/kg", "%s", "%5d", "{userName}", "{{ a.b }}"]},
    **{span: span for span in ["https://example.org/Help?id=Ab", "First.Last@example.com", "/etc/App.conf", "<br/>"]},
}
"""Each English span, and how German writes it."""
TAGS = [("<b>", "</b>"), ("<i>", "</i>"), ('<a href="/x y">', "</a>"), ("<s>", "</s>")]


def make_marked_line(generator, words):
    """A line made of `words`, spans and tags, and the German form of each of its spans."""
    spans = generator.sample(list(SPANS), generator.randint(1, 4))
    parts = list(words)
    for span in spans:
        parts.insert(generator.randint(0, len(parts)), span)
    for _ in range(generator.randint(0, 3)):
        start = generator.randint(0, len(parts))
        stop = generator.randint(start, min(start + 4, len(parts)))
        opening_tag, closing_tag = generator.choice(TAGS)
        parts[start:stop] = [opening_tag + " ".join(parts[start:stop]) + closing_tag]
    return " ".join(parts), [SPANS[span] for span in spans]
