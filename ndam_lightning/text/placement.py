"""Positioning a source sentence's protected spans and tags in its translation."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from ndam_lightning.text.masking import MaskedSentence
from ndam_lightning.text.spans import PRINTF_CONVERSION, SpanKey, get_span_key
from ndam_lightning.text.tokenizer import Token

_SEQUENTIAL_PLACEHOLDER = re.compile(rf"%{PRINTF_CONVERSION}|\{{(?:[!:][^{{}}]*)?\}}")
_OUTSIDE_TOKEN_PENALTY = 0.5
"""The penalty for enclosing a token that translates a word outside the tags. A word from inside them scores 1."""


class OutputToken(NamedTuple):
    text: str
    anchor: int
    """The index of the source token that it translates."""
    is_span: bool = False
    """Whether it stands for the protected span at `anchor`."""


def estimate_anchors(source: MaskedSentence, words: Sequence[str]) -> list[int]:
    """Anchors for a translator without word links: the token with the same text, or else the same relative index."""
    indices: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, token in enumerate(source.tokens):
        indices[token.text].append(index)
    scale = len(source.tokens) / max(len(words), 1)
    return [indices[word].popleft() if indices[word] else int((i + 0.5) * scale) for i, word in enumerate(words)]


def place_spans(
    source: MaskedSentence, words: Sequence[str], anchors: Sequence[int], are_links: bool
) -> list[OutputToken]:
    """The translation `words`, repaired so that it has each protected token of `source` exactly once.

    `are_links` says whether `anchors` come from the translator rather than from `estimate_anchors`.
    """
    output = [OutputToken(word, anchor) for word, anchor in zip(words, anchors, strict=True)]
    source_keys = {index: _get_key(token.text) for index, token in enumerate(source.tokens) if token.kind}
    unplaced = _match_spans(output, source_keys)
    plain_words, span_keys = {token.text for token in source.tokens if not token.kind}, set(source_keys.values())

    def is_spurious(token: OutputToken) -> bool:
        if token.is_span or token.text in plain_words or not (key := get_span_key(token.text)):
            return False
        if key.kind not in ("number", "unit"):
            return True
        # A word may be translated with a number or a unit, as `ten` is with `10`.
        return token.anchor in source_keys if are_links else key in span_keys

    output = [token for token in output if not is_spurious(token)]
    if unplaced:
        output = _insert_spans(source.tokens, output, unplaced, are_links)
    return _order_spans(source.tokens, output) if source_keys else output


def _get_key(word: str) -> SpanKey:
    # Only the context makes `g` or `m` a unit.
    return get_span_key(word) or SpanKey("unit", word.lower())


def _match_spans(output: list[OutputToken], source_keys: dict[int, SpanKey]) -> list[int]:
    """Mark the tokens of `output` that are source spans, and return the indices of the spans that it lacks."""
    if not source_keys:
        return []
    unplaced = dict(source_keys)
    for position, token in enumerate(output):
        if unplaced.get(token.anchor) == _get_key(token.text):
            output[position] = token._replace(is_span=True)
            del unplaced[token.anchor]
    indices: defaultdict[SpanKey, deque[int]] = defaultdict(deque)
    for index, key in unplaced.items():
        indices[key].append(index)
    for position, token in enumerate(output):
        if not token.is_span and (candidates := indices.get(_get_key(token.text))):
            output[position] = OutputToken(token.text, candidates.popleft(), is_span=True)
    return sorted(index for candidates in indices.values() for index in candidates)


def _insert_spans(
    tokens: Sequence[Token], output: list[OutputToken], unplaced: Sequence[int], are_links: bool
) -> list[OutputToken]:
    """A span replaces the one word that is linked to it, or else follows the translation of the preceding words."""
    positions: defaultdict[int, list[int]] = defaultdict(list)
    for position, token in enumerate(output):
        positions[token.anchor].append(position)
    preceding_positions = [-1]
    for index in range(len(tokens)):
        preceding_positions.append(positions[index][-1] if positions[index] else preceding_positions[-1])
    slots = [[], *([token] for token in output)]
    for index in unplaced:
        span, linked = OutputToken(tokens[index].text, index, is_span=True), positions[index]
        texts = [output[position].text for position in linked]
        # A word of Chinese or Japanese is several tokens of one character.
        is_one_word = len(texts) == 1 or all(len(text) == 1 and text.isalpha() for text in texts)
        if are_links and is_one_word and any(map(str.isalnum, "".join(texts))):
            for position in linked:
                del slots[position + 1][0]
            slots[linked[0] + 1].insert(0, span)
        else:
            slots[preceding_positions[index] + 1].append(span)
    return [token for slot in slots for token in slot]


def _order_spans(tokens: Sequence[Token], output: list[OutputToken]) -> list[OutputToken]:
    """Keep each run of spans such as `2.5 mg` together, and keep `%s`, `{}` and unpaired tags in their source order."""
    spans = {token.anchor: token for token in output if token.is_span}
    runs: dict[int, list[OutputToken]] = {}
    run: list[OutputToken] = []
    for index in sorted(spans):
        is_quantity = tokens[index - 1].kind == "number" and tokens[index].kind in ("number", "unit")
        if index - 1 not in spans or (tokens[index].space_before and not is_quantity):
            run = runs[index] = []
        run.append(spans[index])
    ordered_starts = [start for start, run in runs.items() if any(is_sequential(tokens[span.anchor]) for span in run)]
    is_ordered, next_starts = set(ordered_starts), iter(ordered_starts)
    result = []
    for token in output:
        if not token.is_span:
            result.append(token)
        elif token.anchor in runs:
            result += runs[next(next_starts) if token.anchor in is_ordered else token.anchor]
    return result


def is_sequential(token: Token) -> bool:
    """Whether `token` must keep its order among others of its kind: an unpaired tag, `%s` or `{}`."""
    return token.kind == "tag" or _SEQUENTIAL_PLACEHOLDER.fullmatch(token.surface) is not None


def place_tags(source: MaskedSentence, output: Sequence[OutputToken]) -> tuple[list[list[str]], list[list[str]]]:
    """The tags before and after each token of `output`, which must not be empty. They are nested as in the source."""
    before: list[list[str]] = [[] for _ in output]
    after: list[list[str]] = [[] for _ in output]
    positions: list[list[int]] = [[] for _ in source.tokens]
    for position, token in enumerate(output):
        positions[token.anchor].append(position)
    owners, starts = [-1] * len(output), {-1: 0}
    for index, element in enumerate(source.elements):
        enclosed_positions = chain.from_iterable(positions[element.start : element.stop])
        start, stop = _find_best_range(sorted(enclosed_positions), owners, element.parent)
        if start == stop:
            starts[index] = starts[element.parent]
            before[starts[index]] += [element.opening_tag, element.closing_tag]
            continue
        starts[index], owners[start:stop] = start, [index] * (stop - start)
        before[start].append(element.opening_tag)
        after[stop - 1].insert(0, element.closing_tag)
    return before, after


def _find_best_range(positions: Sequence[int], owners: Sequence[int], parent: int) -> tuple[int, int]:
    """The range with the most of `positions` and the fewest others, among the tokens that `parent` owns."""
    best_range, best_score = (0, 0), 0.0
    start, stop, score = 0, 0, 0.0
    for position in positions:
        if owners[position] != parent:
            continue
        score -= _OUTSIDE_TOKEN_PENALTY * (position - stop)
        if score <= 0 or any(owner != parent for owner in owners[stop:position]):
            start, score = position, 0.0
        stop, score = position + 1, score + 1
        if score > best_score:
            best_range, best_score = (start, stop), score
    return best_range
