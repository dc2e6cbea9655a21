"""Estimation of a system's tables from aligned text, with the adaptation choices of Lavergne et al., section 4.1."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ndam_lightning.alignment.links import Links
from ndam_lightning.errors import InputError
from ndam_lightning.ngram.arpa_reader import read_arpa
from ndam_lightning.ngram.automaton import build_automaton
from ndam_lightning.ngram.kneser_ney import estimate, estimate_units
from ndam_lightning.ngram.mixture import mix
from ndam_lightning.ngram.model import FIRST_WORD, NgramModel, WordIds, prepend_markers
from ndam_lightning.support.arrays import Array
from ndam_lightning.support.progress import create_progress_bar
from ndam_lightning.text.sentences import Bitext, Sentences
from ndam_lightning.translation.extraction.aligned_text import LinkedText, concatenate_sentences
from ndam_lightning.translation.extraction.reordering_rules import learn_rules
from ndam_lightning.translation.extraction.tables import Tables
from ndam_lightning.translation.extraction.tuples import Tuples, assign_tuple_ids, segment_tuples
from ndam_lightning.translation.extraction.units import UnitLimits, build_units, create_fallback_pairs
from ndam_lightning.translation.extraction.word_classes import assign_tag_classes, induce_classes
from ndam_lightning.translation.features.ngram_models import CLASS_KIND, TUPLE_KIND, WORD_KIND, NgramPart, pack_ngrams
from ndam_lightning.translation.settings import TableSettings


class ParallelText(NamedTuple):
    bitext: Bitext
    links: Links
    in_domain: bool


class TrainingText(NamedTuple):
    parallel: Sequence[ParallelText]
    """The corpora that tuples come from."""
    in_domain: Sequence[Sentences]
    out_of_domain: Sequence[Sentences]
    """Target text for the language models. Either list may be empty."""
    dev: Sentences
    """Target text on which to choose interpolation weights."""
    tagged: Sequence[tuple[Sentences, Sentences]] = ()
    """Source text and its part-of-speech tags."""


def estimate_tables(text: TrainingText, settings: TableSettings, protect_spans: bool = False) -> Tables:
    """Raise `InputError` if `text` has no links. With `protect_spans`, no unit omits, changes or adds a span."""
    with create_progress_bar("Building the translator", 5, " steps") as bar:
        word_models = [*_estimate_word_models(text, settings), *map(read_arpa, settings.arpa)]
        sources, targets = zip(*(part.bitext for part in text.parallel), strict=True)
        source_words = prepend_markers(_list_used_words(sources))
        target_words = prepend_markers(chain(_list_used_words(targets), *(model.words for model in word_models)))
        ngram_parts = [_create_word_part(model, target_words) for model in word_models]
        del word_models
        bar.update()
        if settings.class_order:
            ngram_parts.append(_estimate_class_part([*text.in_domain, *text.out_of_domain], target_words, settings))
        bar.update()

        linked, in_domain = _create_linked_text(text.parallel, source_words, target_words)
        linked = linked.prune_split_links() if settings.prune_links else linked
        tuples = segment_tuples(linked)
        classes = _assign_source_classes(linked.source, text.tagged, settings.source_classes)
        rule_limits = settings.rule_words, settings.rule_count, settings.rule_probability
        rules = learn_rules(linked.source, tuples.order, classes, *rule_limits)
        bar.update()

        linked = LinkedText.concatenate([linked, create_fallback_pairs(linked, tuples)])
        tuples = segment_tuples(linked)
        tuple_ids, trimmed_ids, count = assign_tuple_ids(linked, tuples)
        ngram_parts += _estimate_tuple_parts(tuples, tuple_ids, count, in_domain, settings)
        bar.update()
        in_domain = np.append(in_domain, np.ones(len(linked.source) - len(in_domain), bool))
        limits = UnitLimits(settings.unit_words, settings.unit_tuples, settings.translations, protect_spans)
        units = build_units(linked, tuples, tuple_ids + FIRST_WORD, trimmed_ids + FIRST_WORD, in_domain, limits)
        bar.update()
    kinds = [part.kind for part in ngram_parts]
    return Tables(source_words, target_words, kinds, settings.unit_words, units, rules, pack_ngrams(ngram_parts))


def _list_used_words(texts: Iterable[Sentences]) -> list[str]:
    return [text.words[word] for text in texts for word in np.flatnonzero(text.count_words()).tolist()]


def _renumber_words(texts: Iterable[Sentences], words: Sequence[str]) -> list[Sentences]:
    lookup_ids = WordIds(words)
    return [Sentences(words, lookup_ids(text.words)[text.ids], text.offsets) for text in texts]


def _create_linked_text(
    parts: Sequence[ParallelText], source_words: Sequence[str], target_words: Sequence[str]
) -> tuple[LinkedText, Array]:
    """Return all pairs that have links, in the system's word ids, and a mask of the in-domain pairs."""
    sources = _renumber_words((part.bitext.source for part in parts), source_words)
    targets = _renumber_words((part.bitext.target for part in parts), target_words)
    bitexts = map(Bitext, sources, targets, strict=True)
    texts = [LinkedText.from_links(bitext, part.links) for bitext, part in zip(bitexts, parts, strict=True)]
    in_domain = np.repeat([part.in_domain for part in parts], [len(text.source) for text in texts])
    if not len(in_domain):
        raise InputError("no training pair has any word links, so there are no tuples to translate with")
    return LinkedText.concatenate(texts), in_domain


def _estimate_word_models(text: TrainingText, settings: TableSettings) -> list[NgramModel]:
    parts = [part for part in (text.in_domain, text.out_of_domain) if part]
    models = [estimate(part, settings.target_order, quiet=True) for part in parts]
    return [mix(models, text.dev).model] if settings.target_lm == "interpolated" and len(models) > 1 else models


def _create_word_part(model: NgramModel, target_words: Sequence[str]) -> NgramPart:
    ids = WordIds(model.words)(target_words)
    ids[:FIRST_WORD] = range(FIRST_WORD)
    return NgramPart(WORD_KIND, build_automaton(model), ids)


def _estimate_class_part(texts: Sequence[Sentences], target_words: Sequence[str], settings: TableSettings) -> NgramPart:
    texts = _renumber_words(texts, target_words)
    classes = induce_classes(texts, len(target_words), settings.target_classes)
    text = concatenate_sentences(texts)
    model = estimate_units(classes[text.ids], text.offsets, settings.target_classes, settings.class_order, quiet=True)
    ids = classes + FIRST_WORD
    # `<unk>` keeps its class, but `<s>` and `</s>` map to the model's markers.
    ids[1:FIRST_WORD] = range(1, FIRST_WORD)
    return NgramPart(CLASS_KIND, build_automaton(model), ids)


def _assign_source_classes(source: Sentences, tagged: Sequence[tuple[Sentences, Sentences]], count: int) -> Array:
    if not tagged:
        return induce_classes([source], len(source.words), count)
    words = _renumber_words((text for text, _ in tagged), source.words)
    tag_set = prepend_markers(chain.from_iterable(tags.words for _, tags in tagged))
    tags = _renumber_words((tags for _, tags in tagged), tag_set)
    return assign_tag_classes(concatenate_sentences(words).ids, concatenate_sentences(tags).ids, len(source.words))


def _estimate_tuple_parts(
    tuples: Tuples, ids: Array, count: int, in_domain: Array, settings: TableSettings
) -> Iterator[NgramPart]:
    text = Sentences((), ids, tuples.sentences)
    for mask in [in_domain, ~in_domain] if settings.bilingual == "both" else [np.ones_like(in_domain)]:
        if mask.any():
            part = text.take(np.flatnonzero(mask))
            model = estimate_units(part.ids, part.offsets, count, settings.bilingual_order, quiet=True)
            yield NgramPart(TUPLE_KIND, build_automaton(model), np.arange(FIRST_WORD + count))
