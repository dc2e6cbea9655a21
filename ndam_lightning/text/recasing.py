"""Restoring the case and the spelling that a tokenizer removes from target words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np

from ndam_lightning.support.arrays import Array
from ndam_lightning.text.sentences import Sentences, WordIndex
from ndam_lightning.text.spans import get_span_key
from ndam_lightning.text.tokenizer import Tokenizer
from ndam_lightning.text.truecase import find_first_words

_IN_DOMAIN_WEIGHT = 3
_MIN_FORM_FRACTION = 0.02
_CONTEXT_SMOOTHING = 3.0
_MAX_RARE_COUNT, _MAX_RARE_TOKENS = 6, 100_000
_SUFFIX_LENGTHS = (6, 5, 4, 3, 2, 1)
_MIN_FEATURE_COUNT = 3


@dataclass(frozen=True)
class Recaser:
    """Chooses a token's surface form in mid-sentence, by naive Bayes over the token and its two neighbors."""

    forms: Mapping[str, str]
    """The most frequent form of each token."""
    form_counts: Mapping[str, Mapping[str, int]]
    """For a token with several forms, their counts under the keys `token`, `previous token ` and ` token next`."""
    capitalization_odds: Mapping[str, float]
    """The log odds that each feature of `_list_features` adds to the capitalization of a rare word."""

    def choose_form(self, previous_token: str, token: str, next_token: str) -> str | None:
        """The likeliest form of `token`, or None if it was never seen. A neighbor is "" at the end of a line."""
        counts = self.form_counts.get(token)
        if not counts:
            return self.forms.get(token)
        contexts = [self.form_counts.get(key, {}) for key in (f"{previous_token} {token} ", f" {token} {next_token}")]

        def score_form(form: str) -> float:
            prior = counts[form] / sum(counts.values())
            return math.prod(context.get(form, 0) + _CONTEXT_SMOOTHING * prior for context in contexts) / prior

        return max(counts, key=score_form)

    def predict_capital(self, previous_token: str, token: str, next_token: str) -> bool:
        """Whether a token that was never seen starts with a capital, judged by its suffix and its neighbors."""
        odds = self.capitalization_odds
        *suffixes, previous_feature, next_feature = _list_features(previous_token, token, next_token)
        suffix_odds = next((odds[suffix] for suffix in suffixes if suffix in odds), 0.0)
        return odds.get("", 0.0) + suffix_odds + odds.get(previous_feature, 0.0) + odds.get(next_feature, 0.0) > 0


def is_cased_line(line: str) -> bool:
    """Whether `line` has both upper-case and lower-case letters."""
    return line != line.lower() and not line.isupper()


def learn_recaser(in_domain_lines: Sequence[str], other_lines: Sequence[str], tokenizer: Tokenizer) -> Recaser:
    """Count the surface forms in raw target lines, except in sentence-initial words and in single-case lines."""
    lines = [*in_domain_lines, *other_lines]
    text = tokenizer.encode_surfaces(lines)
    token_index = WordIndex()
    token_index.add([""])
    token_ids = token_index.add(map(tokenizer.respell, text.words))[text.ids]
    tokens = token_index.words
    previous_ids, next_ids = np.roll(token_ids, 1), np.roll(token_ids, -1)
    previous_ids[text.offsets[:-1][text.lengths > 0]] = next_ids[text.offsets[1:][text.lengths > 0] - 1] = 0
    weights = np.where(np.arange(len(text.ids)) < text.offsets[len(in_domain_lines)], _IN_DOMAIN_WEIGHT, 1)
    positions = _find_informative_positions(text, lines)

    def count_forms(context_ids: Array, rows: Array) -> Iterator[tuple[str, str, int]]:
        codes, inverse = np.unique(context_ids[rows].astype(np.int64) << 32 | text.ids[rows], return_inverse=True)
        for code, count in zip(codes.tolist(), np.bincount(inverse, weights[rows]).tolist(), strict=True):
            yield tokens[code >> 32], text.words[code & 0xFFFFFFFF], int(count)

    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for token, form, count in count_forms(token_ids, positions):
        totals[token][form] = count
    forms = {token: counts.most_common(1)[0][0] for token, counts in totals.items()}
    form_counts: dict[str, dict[str, int]] = {}
    for token, counts in totals.items():
        frequent = {form: count for form, count in counts.items() if count >= _MIN_FORM_FRACTION * counts.total()}
        if len(frequent) > 1:
            form_counts[token] = frequent
    token_of_form = {form: token for token, counts in form_counts.items() for form in counts}
    ambiguous = positions[np.array([form in token_of_form for form in text.words], bool)[text.ids[positions]]]
    for context_ids, template in (previous_ids, "{0} {1} "), (next_ids, " {1} {0}"):
        for neighbor, form, count in count_forms(context_ids, ambiguous):
            if count > 1 or form != forms[token_of_form[form]]:
                form_counts.setdefault(template.format(neighbor, token_of_form[form]), {})[form] = count

    is_rare = np.array([0 < totals[t].total() <= _MAX_RARE_COUNT and t.isalpha() and t.islower() for t in tokens])
    rare = positions[is_rare[token_ids[positions]]][:_MAX_RARE_TOKENS]
    columns = ([tokens[i] for i in ids[rare].tolist()] for ids in (previous_ids, token_ids, next_ids))
    labels = [text.words[form][0].isupper() for form in text.ids[rare].tolist()]
    return Recaser(forms, form_counts, _estimate_odds(list(map(_list_features, *columns, strict=True)), labels))


def _find_informative_positions(text: Sentences, lines: Sequence[str]) -> Array:
    shows_case = np.repeat(np.array(list(map(is_cased_line, lines)), bool), text.lengths)
    shows_case[find_first_words(text)] = False
    is_caseless = np.array([form.lower() == form.upper() for form in text.words], bool)
    is_span = np.array([not form.isalpha() and get_span_key(form) is not None for form in text.words], bool)
    return np.flatnonzero((shows_case | is_caseless[text.ids]) & ~is_span[text.ids])


def _list_features(previous_token: str, token: str, next_token: str) -> list[str]:
    suffixes = [f"suffix {token[-length:]}" for length in _SUFFIX_LENGTHS if length < len(token)]
    return [*suffixes, f"previous {previous_token}", f"next {next_token}"]


def _estimate_odds(examples: Sequence[Sequence[str]], labels: Sequence[bool]) -> dict[str, float]:
    """The log odds of a true label under the key "", and what each feature adds to them."""
    prior = (sum(labels) + 1) / (len(labels) + 3)
    prior_odds = math.log(prior / (1 - prior))
    totals = Counter(chain.from_iterable(examples))
    positives = Counter(chain.from_iterable(compress(examples, labels)))
    odds = {"": round(prior_odds, 2)}
    for feature, total in totals.items():
        if total >= _MIN_FEATURE_COUNT:
            ratio = (positives[feature] + prior) / (total - positives[feature] + 1 - prior)
            odds[feature] = round(math.log(ratio) - prior_odds, 2)
    return odds
