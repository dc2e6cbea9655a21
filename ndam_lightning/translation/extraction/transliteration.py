"""Transliteration of unknown words, with an n-gram model over the letters of mined word pairs."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from ndam_lightning.corpus.vocabulary import END, START, UNKNOWN
from ndam_lightning.ngram.automaton import advance_each
from ndam_lightning.ngram.kneser_ney import estimate
from ndam_lightning.ngram.model import FIRST_WORD, WordIds
from ndam_lightning.ngram.query import CompiledModel, compile_model
from ndam_lightning.support.arrays import Array
from ndam_lightning.text.languages import detect_script
from ndam_lightning.text.sentences import Bitext, Sentences
from ndam_lightning.translation.extraction.aligned_text import LinkedText
from ndam_lightning.translation.extraction.transliteration_mining import MAX_LETTERS, mine_transliterations
lazy from ndam_lightning.translation.extraction.estimation import ParallelText

log = logging.getLogger(__name__)

MIN_MINED_PAIRS = 100
"""Even among unrelated words, EM finds some dozens of pairs that it can explain letter by letter."""
_MIN_LETTERS = 3
_SCRIPT_SAMPLE = 5000
_ORDER = 4
_BEAM = 100
_KNOWN_BONUS = 4.0
"""The score in nats that a spelling gains if it is in the target vocabulary."""
_CACHE_SIZE = 10_000


class Transliterator:
    """Each of the model's words is a source letter followed by the target letters that stand for it."""

    def __init__(self, model: CompiledModel, vocabulary: WordIds, cased: bool) -> None:
        self._automaton = model.automaton
        self._vocabulary = vocabulary
        self._cased = cased
        self._target_letters = np.array([unit[1:] for unit in model.words], object)
        units = defaultdict(list)
        for unit_id, unit in enumerate(model.words[FIRST_WORD:], FIRST_WORD):
            units[unit[0]].append(unit_id)
        self._units = {letter: np.array(unit_ids, np.int32) for letter, unit_ids in units.items()}
        self._transliterate_part = lru_cache(_CACHE_SIZE)(self._choose_spelling)

    def __call__(self, word: str) -> str:
        """Transliterate each hyphen-separated part of `word`. A part with a character unknown to the model is kept."""
        return "-".join(self._transliterate_part(part.lower()) or part for part in word.split("-"))

    def _choose_spelling(self, word: str) -> str:
        if not 0 < len(word) <= MAX_LETTERS or not self._units.keys() >= set(word):
            return ""
        scores = self._score_spellings(word)
        if self._cased:
            scores = {form: score for spelling, score in scores.items() for form in (spelling.capitalize(), spelling)}
        if not scores:
            return ""
        spellings, log_probs = zip(*scores.items(), strict=True)
        return str(spellings[np.argmax(log_probs + _KNOWN_BONUS * (self._vocabulary(spellings) != UNKNOWN))])

    def _score_spellings(self, word: str) -> dict[str, float]:
        """Return the joint ln p of `word` and each spelling that a beam search over its letters finds."""
        states = self._automaton.arcs["next"][[START]]
        scores = np.zeros(1)
        spellings = np.array([""], object)
        for units in map(self._units.__getitem__, word):
            states, totals = self._extend_hypotheses(states, scores, units)
            last = max(len(totals) - _BEAM, 0)
            kept = np.flatnonzero(totals >= np.partition(totals, last)[last])[:_BEAM]
            states, scores = states[kept], totals[kept]
            spellings = spellings[kept // len(units)] + self._target_letters[units[kept % len(units)]]
        _, scores = self._extend_hypotheses(states, scores, np.array([END], np.int32))
        spelling_scores: dict[str, float] = {}
        for spelling, score in zip(spellings.tolist(), scores.tolist(), strict=True):
            if spelling:
                spelling_scores[spelling] = np.logaddexp(spelling_scores.get(spelling, -np.inf), score)
        return spelling_scores

    def _extend_hypotheses(self, states: Array, scores: Array, units: Array) -> tuple[Array, Array]:
        """Return the state and the score of each hypothesis after each unit."""
        next_states = np.repeat(states, len(units))
        log_probs = np.empty(len(next_states))
        advance_each(self._automaton, next_states, np.tile(units, len(states)), log_probs)
        return next_states, np.repeat(scores, len(units)) + log_probs


def have_different_scripts(text: Bitext) -> bool:
    return _detect_main_script(text.source) != _detect_main_script(text.target)


def learn_transliteration(parallel: Sequence[ParallelText], directory: Path) -> None:
    """Write the model to a new `directory`, unless the links contain too few transliterations to learn from."""
    mined = mine_transliterations(sorted({pair for part in parallel for pair in _list_linked_words(part)}))
    if len(mined) < MIN_MINED_PAIRS:
        log.info("Only %d linked words look like transliterations, so unknown words will be copied.", len(mined))
        return
    compile_model(estimate(Sentences.from_tokens(mined), _ORDER, quiet=True)).save(directory)


def _list_linked_words(part: ParallelText) -> Iterator[tuple[str, str]]:
    """Yield the distinct pairs of words that are linked only to each other and are not in each other's script."""
    source, target, *links = LinkedText.from_links(part.bitext, part.links)
    is_one_to_one = np.all([np.bincount(tokens)[tokens] == 1 for tokens in links], axis=0)
    codes = np.unique(source.ids[links[0][is_one_to_one]].astype(np.int64) << 32 | target.ids[links[1][is_one_to_one]])
    sources = _filter_foreign_words(source.words, _detect_main_script(target))
    targets = _filter_foreign_words(target.words, _detect_main_script(source))
    for code in codes.tolist():
        if (word := sources[code >> 32]) and (target_word := targets[code & 0xFFFFFFFF]):
            yield word, target_word


def _filter_foreign_words(words: Iterable[str], script: str) -> list[str]:
    """Return each word in lower case, or "" unless it consists of letters from outside `script`."""
    return [
        word if _MIN_LETTERS <= len(word) <= MAX_LETTERS and {"", script}.isdisjoint(map(_get_script, word)) else ""
        for word in map(str.lower, words)
    ]


def _detect_main_script(text: Sentences) -> str:
    sample = text.ids[:: len(text.ids) // _SCRIPT_SAMPLE + 1].tolist()
    return detect_script("".join(text.words[word] for word in sample))


@cache
def _get_script(character: str) -> str:
    """Return a name such as LATIN or ARABIC for a letter or a combining mark, and otherwise ""."""
    return unicodedata.name(character, "").partition(" ")[0] if unicodedata.category(character)[0] in "LM" else ""
