"""The analyses of a normalized Arabic word as clitics and a stem that the grammar allows.

The scheme is the Penn Arabic Treebank's: `[و ف] [ب ل ك س] stem [pronoun]`, with the article left on the stem.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

ARTICLE = "ال"
ARABIC_WORD = re.compile("[ء-ي]{2,20}")

# Roughly how often a word has each clitic, relative to having none in that position.
_CONJUNCTIONS = {"": 1.0, "و": 0.2, "ف": 0.015}
_PARTICLES = {"": 1.0, "ب": 0.08, "ل": 0.08, "ك": 0.008, "س": 0.04}
_THIRD_PERSON = {"ه": 0.08, "ها": 0.08, "هم": 0.04, "هما": 0.005, "هن": 0.002}
_SECOND_PERSON = {"ك": 0.02, "كم": 0.008, "كما": 0.0005, "كن": 0.0002}
_PRONOUNS = _THIRD_PERSON | _SECOND_PERSON | {"ي": 0.02, "ني": 0.008, "نا": 0.02}
_IMPERFECT = tuple("يتنا")
# How a stem's last letters are written before a pronoun, and how they are written otherwise.
_RESTORED = (("ت", "ة"), ("ا", "ي"), ("و", "وا"), ("اي", "اء"), ("او", "اء"), ("تمو", "تم"))

_UNSPLIT_WORDS = """
الله اللهم الذي التي الذين اللذين اللذان اللتان اللتين اللواتي اللاتي الان الا اما او ام اي اذ اذا اذن اين انما ايضا
هو هي هم هما هن انا انت انتم انتما نحن هذا هذه هذان هذين هاتان هاتين هولاء ذلك تلك ذاك اوليك هنا هناك هنالك هكذا هل
ما ماذا متي لماذا لما لم لن لا لو لولا لقد لذا ليس ليست ليسوا لست لسنا كانت كانوا كانا كنت كنا كنتم كما كم كي لكي
كيف كذلك بل بينما فيما فقط سوف قد ثم حتي منذ عندما حيث ربما يا
"""
_HOSTS = "من عن في علي الي لدي مع ان لكن كل بعض بين بعد قبل عند فوق تحت حول ضد دون نفس انفس كان"
_AFTER_PARTICLES = "ان كل بعض نفس دون ما ماذا هذا هذه ذلك تلك هولاء اوليك اي الذي التي الذين"
_NOT_CONJOINED = "فهم فلك فلكي فعلي فكي فلي فبي وكي ولي"
"""These are more frequent as independent words than as a conjunction and a function word."""
_FUSED = {"مما": "من ما", "ممن": "من من", "عما": "عن ما", "منا": "من +نا", "عنا": "عن +نا", "لكنا": "لكن +نا"}
_IRREGULAR = {"لله": "ل+ الله", "كلا": "كلا", "بلا": "بلا", "بي": "بي", "للذي": "ل+ الذي", "للذين": "ل+ الذين"}
_INFLECTED = re.compile("[يتنا]?(.{3,}?)(?:ات|ون|ين|ان|وا|ة|ت|ا)?")
_FOREIGN = re.compile("([وف]?)([بلك]?)((?:ال)?[0-9A-Za-z].*)")


class Analysis(NamedTuple):
    tokens: tuple[str, ...]
    core: str
    """The stem without its article."""
    prior: float


def _build_closed_class() -> dict[str, tuple[str, ...]]:
    """Function words are too few and too frequent for statistics, so all their forms are listed."""
    pronouns = [pronoun for pronoun in _PRONOUNS if pronoun != "كن"]
    words: dict[str, tuple[str, ...]] = {}
    for host in _HOSTS.split():
        endings = [end for end in pronouns if (end != "ني" or host in ("ان", "كان", "لكن")) and host[-1] + end != "يي"]
        words |= {host + pronoun: (host, f"+{pronoun}") for pronoun in endings} | {host: (host,)}
    words |= {word: (word,) for word in _UNSPLIT_WORDS.split()}
    governed = _AFTER_PARTICLES.split()
    phrases = {
        particle + word: (f"{particle}+", *tokens)
        for particle in "بلك"
        for word, tokens in words.items()
        if tokens[0] in governed
    }
    objects = [pronoun for pronoun in pronouns if pronoun != "ني"]
    phrases |= {prefix + pronoun: (f"{prefix}+", f"+{pronoun}") for prefix in "بل" for pronoun in objects}
    words = phrases | words | {word: tuple(tokens.split()) for word, tokens in (_FUSED | _IRREGULAR).items()}
    joined = {prefix + word: (f"{prefix}+", *tokens) for prefix in "وف" for word, tokens in words.items()}
    for word in _NOT_CONJOINED.split():
        del joined[word]
    return joined | words | {letter: (f"{letter}+",) for letter in "وبل"}


_CLOSED_CLASS = _build_closed_class()


def segment_by_rule(word: str) -> tuple[str, ...] | None:
    """The tokens of a word that needs no statistics: a function word, or one that is not all Arabic letters."""
    if tokens := _CLOSED_CLASS.get(word):
        return tokens
    if ARABIC_WORD.fullmatch(word):
        return None
    if foreign := _FOREIGN.fullmatch(word):
        return (*(f"{clitic}+" for clitic in foreign.groups()[:2] if clitic), foreign[3])
    return (word,)


def generate_analyses(word: str) -> Iterator[Analysis]:
    """Yield every analysis of `word`. The first is the unsplit word."""
    for proclitics, rest, prior in _split_proclitics(word):
        if rest.startswith(ARTICLE) and len(rest) > 3:
            yield Analysis((*proclitics, rest), rest[2:], prior)
        yield Analysis((*proclitics, rest), rest, prior)
        for size in range(1, min(4, len(rest) - 1)):
            if pronoun_prior := _PRONOUNS.get(pronoun := rest[-size:]):
                for stem in _restore_stems(rest[:-size]):
                    yield Analysis((*proclitics, stem, f"+{pronoun}"), stem, prior * pronoun_prior)


def has_clear_boundaries(analysis: Analysis) -> bool:
    """Whether the word shows where its stem starts and ends. بكتاب does, but وكتاب could as well be و+ ك+ تاب."""
    tokens, core, _ = analysis
    if core not in tokens:
        return True
    has_open_start = core[0] in _PARTICLES and not any(token[1:] == "+" and token[0] in _PARTICLES for token in tokens)
    has_open_start |= core[0] in _CONJUNCTIONS and tokens[0] == core
    return not has_open_start and not (tokens[-1] == core and core.endswith(tuple(_PRONOUNS)))


def get_stem_family(core: str) -> str:
    """The approximate common part of a word's inflected forms."""
    inflected = _INFLECTED.fullmatch(core)
    return inflected[1] if inflected else core


def is_clitic(token: str) -> bool:
    return token[1:] in _PRONOUNS if token[0] == "+" else token[1:] == "+" and token[0] in "وفبلكس"


def _split_proclitics(word: str) -> Iterator[tuple[tuple[str, ...], str, float]]:
    for conjunction in ("", word[0]) if word[0] in _CONJUNCTIONS and len(word) > 2 else ("",):
        before: tuple[str, ...] = (f"{conjunction}+",) if conjunction else ()
        rest, prior = word[len(conjunction) :], _CONJUNCTIONS[conjunction]
        yield before, rest, prior
        particle, rest = rest[0], rest[1:]
        if particle in _PARTICLES and len(rest) > 1 and (particle != "س" or _is_imperfect(rest)):
            before, prior = (*before, f"{particle}+"), prior * _PARTICLES[particle]
            # After ل the article loses its alif, and its lam too if the word has one of its own. It wins a tie.
            if particle == rest[0] == "ل" and len(rest) > 2:
                yield before, "ا" + rest, prior
                yield before, ARTICLE + rest, prior
            yield before, rest, prior


def _is_imperfect(stem: str) -> bool:
    return len(stem) > 2 and stem.startswith(_IMPERFECT) and not stem.endswith(("ة", "ات"))


def _restore_stems(written: str) -> Iterator[str]:
    if not written.endswith("ة"):
        yield written
    for ending, restored in _RESTORED:
        if written.endswith(ending) and len(written) > 2:
            yield written.removesuffix(ending) + restored
