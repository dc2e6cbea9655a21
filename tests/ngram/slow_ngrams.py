"""Textbook n-gram models in dictionaries, to compare with."""

import math
from collections import Counter, defaultdict


def kneser_ney(sentences, order, vocabulary=None):
    """The function p(word, history) of interpolated modified Kneser-Ney."""
    vocabulary = {*(vocabulary or (word for sentence in sentences for word in sentence)), "<unk>", "</s>"}
    raw = Counter()
    for sentence in filter(None, sentences):
        tokens = ("<s>", *(word if word in vocabulary else "<unk>" for word in sentence), "</s>")
        raw.update(
            tokens[max(0, stop - n) : stop]
            for stop in range(2, len(tokens) + 1)
            for n in range(1, min(order, stop) + 1)
        )
    predecessors = Counter(ngram[1:] for ngram in raw)
    counts = {
        ngram: count if len(ngram) == order or ngram[0] == "<s>" else predecessors[ngram]
        for ngram, count in raw.items()
    }
    followers = defaultdict(dict)
    for ngram, count in counts.items():
        followers[ngram[:-1]][ngram[-1]] = count
    discounts = {
        n: _estimate_discounts(Counter(count for ngram, count in counts.items() if len(ngram) == n))
        for n in range(1, order + 1)
    }

    def probability(word, history):
        history = tuple(history[max(0, len(history) - order + 1) :])
        lower = probability(word, history[1:]) if history else 1 / len(vocabulary)
        seen = followers.get(history)
        if not seen:
            return lower
        taken = {follower: discounts[len(history) + 1][min(count, 3) - 1] for follower, count in seen.items()}
        return (seen.get(word, 0) - taken.get(word, 0) + sum(taken.values()) * lower) / sum(seen.values())

    return probability


def _estimate_discounts(count_of_counts):
    if count_of_counts[1] and count_of_counts[2] and count_of_counts[3]:
        y = count_of_counts[1] / (count_of_counts[1] + 2 * count_of_counts[2])
        discounts = [j - (j + 1) * y * count_of_counts[j + 1] / count_of_counts[j] for j in (1, 2, 3)]
        if min(discounts) > 0:
            return discounts
    return [0.5, 1, 1.5]


def parse_arpa_entries(text):
    """{n-gram: (log10 probability, log10 back-off)}."""
    rows = (line.split("\t") for line in text.split("\n") if "\t" in line)
    return {tuple(row[1].split(" ")): (float(row[0]), float(row[2]) if row[2:] else 0.0) for row in rows}


def make_backoff_model(entries):
    """The function p(word, history) of ARPA entries."""

    def probability(word, history):
        history = tuple(history)
        if (*history, word) in entries:
            return 10 ** entries[(*history, word)][0]
        return 10 ** entries.get(history, (0, 0))[1] * probability(word, history[1:]) if history else 0.0

    return probability


def word_log_probs(probability, sentences, known):
    actual = []
    for sentence in sentences:
        tokens = ["<s>", *(word if word in known else "<unk>" for word in sentence), "</s>"]
        actual += [math.log(probability(tokens[position], tokens[:position])) for position in range(1, len(tokens))]
    return actual
