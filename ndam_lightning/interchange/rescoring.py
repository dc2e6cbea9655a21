"""Adding a model's score to n-best lists as one more feature."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from ndam_lightning.alignment.links import Links, parse_links
from ndam_lightning.data.windows import AlignedCorpus
from ndam_lightning.errors import ConfigError, InputError
from ndam_lightning.interchange.nbest import Hypothesis, decode_text, parse_hypotheses
from ndam_lightning.models.model import Model
from ndam_lightning.models.output.softmax import SoftmaxLayer
from ndam_lightning.support.arrays import Array, concatenate_ranges, sum_rows
from ndam_lightning.support.files import PathLike
from ndam_lightning.text.formats.side import SOURCE
from ndam_lightning.text.inputs import resolve_side
from ndam_lightning.text.lines import Lines, read_blocks, read_lines
from ndam_lightning.text.sentences import Bitext
from ndam_lightning.text.spans import SPACE_SYMBOL
from ndam_lightning.text.spelling import escape_moses_token

log = logging.getLogger(__name__)

_BLOCK_LINES = 10_000
_MOSES_SCORE_FLOOR = -100.0
_FACTORED_TEXT = re.compile(r"(?:\s*+[^|\s]++(?:\|[^|\s]++)++)++\s*+")
_BLANK_ENTRY = Hypothesis(-1, "", "", None, None, "", "")


def rescore(
    model: Model | PathLike,
    source: PathLike,
    nbest: PathLike,
    *,
    name: str = "NDAM0",
    normalized: bool = False,
    score_end: bool = False,
    tokenized: bool = False,
) -> Iterator[str]:
    """Yield every line of the list `nbest`, with the score of `model` added as the feature `name`.

    By default the value is the one that Moses' phrase-based decoder computes with the exported model. `normalized`
    applies the softmax and charges an unknown word its share of `<unk>`, and `score_end` includes `</s>`. `source` is
    the translated text, already split if `tokenized`. If the list has word links, `source` must be the decoder's
    input, whose tokens they index.

    Raises `ConfigError` for an invalid `name`, and `InputError` for a malformed list or one that has that feature.
    """
    if not re.fullmatch(r"[\w.-]+", name):
        raise ConfigError(f"the feature name {name!r} may have only letters, digits, dots, hyphens and underscores")
    model = Model.resolve(model)
    sources = list(read_lines(resolve_side(source, model.tokenizers.source.language, SOURCE)))
    inexact_count = 0
    for (lines,) in read_blocks(nbest, block_size=_BLOCK_LINES, progress_label="Rescoring"):
        hypotheses = [hypothesis or _BLANK_ENTRY for hypothesis in parse_hypotheses(lines)]
        for index, hypothesis in enumerate(hypotheses):
            if hypothesis.sentence >= len(sources):
                raise InputError(
                    f"{lines.format_location(index)}: sentence {hypothesis.sentence}, counting from 0, but {source} "
                    f"has {len(sources)} lines"
                )
            if hypothesis.features and hypothesis.has_feature(name):
                raise InputError(
                    f"{lines.format_location(index)}: the list has a feature {name} already; choose another --name"
                )
        bitext = _encode_pairs(model, sources, hypotheses, lines, tokenized)
        corpus, is_inexact = _align_pairs(model, bitext, hypotheses, lines)
        inexact_count += int(is_inexact.sum())
        values = _score_pairs(model, corpus, normalized, score_end).tolist()
        for line, hypothesis, value in zip(lines.text, hypotheses, values, strict=True):
            yield hypothesis.format_with_feature(name, value) if hypothesis.features else line
    if inexact_count and not (normalized or score_end):
        log.warning(
            "%s lacks the word links or phrase boundaries of %d entries, whose values may differ from Moses' own. "
            "Moses writes both with -print-alignment-info-in-n-best -include-segmentation-in-n-best.",
            *(nbest, inexact_count),
        )


def _encode_pairs(
    model: Model, sources: Sequence[str], hypotheses: Sequence[Hypothesis], lines: Lines, tokenized: bool
) -> Bitext:
    """Tokenize each hypothesis and its source sentence."""
    sentence_ids, rows = np.unique([hypothesis.sentence for hypothesis in hypotheses], return_inverse=True)
    source_texts = [sources[sentence] if sentence >= 0 else "" for sentence in sentence_ids.tolist()]
    target_texts = [hypothesis.words for hypothesis in hypotheses]
    source_tokenizer = model.tokenizers.source
    target_tokenizer = model.tokenizers.target.for_tokenized_text()
    if any(hypothesis.links for hypothesis in hypotheses):
        source_tokenizer = source_tokenizer.for_tokenized_text()
        source_texts = list(map(_remove_factors, source_texts))
        target_texts = list(map(_remove_factors, target_texts))
    elif tokenized or source_tokenizer.tokenized:
        source_tokenizer = source_tokenizer.for_tokenized_text()
    else:
        source_texts = list(map(decode_text, source_texts))
        # Marian's text is raw. Other lists are tokenized, but may have spaces inside a protected span.
        raw_text = replace(lines, text=list(map(decode_text, target_texts)))
        for row, tokens in enumerate(model.tokenizers.target.encode(raw_text).to_token_lists()):
            if SPACE_SYMBOL in (text := " ".join(tokens)) or hypotheses[row].is_from_marian:
                target_texts[row] = escape_moses_token(text)
    source = source_tokenizer.encode(source_texts)
    return Bitext(source.take(rows), target_tokenizer.encode(replace(lines, text=target_texts)))


def _remove_factors(text: str) -> str:
    """Keep the first factor of each token, as Moses' feature does, if every token has the form `word|tag`."""
    return re.sub(r"\|\S+", "", text) if _FACTORED_TEXT.fullmatch(text) else text


def _align_pairs(
    model: Model, bitext: Bitext, hypotheses: Sequence[Hypothesis], lines: Lines
) -> tuple[AlignedCorpus, Array]:
    """The aligned pairs, and a mask of those for which the list does not determine Moses' affiliation."""
    if not model.network.model_settings.source_words:
        return model.align(bitext), np.zeros(len(hypotheses), bool)
    link_texts = [hypothesis.links or "" for hypothesis in hypotheses]
    has_links = np.array(list(map(bool, link_texts)))
    needs_aligner = ~has_links & bitext.compute_usable_mask()
    if len(aligner_rows := np.flatnonzero(needs_aligner)):
        for row, text in zip(
            aligner_rows.tolist(), model.compute_links(bitext.take(aligner_rows)).pharaoh(), strict=True
        ):
            link_texts[row] = text
    links = parse_links(replace(lines, text=link_texts), bitext)
    corpus = model.align(bitext, links)
    is_ambiguous = _affiliate_within_phrases(corpus, links, hypotheses, has_links)
    has_moses_labels = np.array([bool(re.search(r"WordPenalty0=| w:", entry.features)) for entry in hypotheses])
    return corpus, is_ambiguous | (needs_aligner & has_moses_labels)


def _affiliate_within_phrases(
    corpus: AlignedCorpus, links: Links, hypotheses: Sequence[Hypothesis], has_links: Array
) -> Array:
    """Give each unlinked word the affiliation of the nearest linked word in its phrase, as Moses' decoder does.

    An entry without a segmentation counts as one phrase. Returns a mask of the entries where that is an assumption
    that matters: an unlinked word lies between two linked words with different affiliations.
    """
    target = corpus.bitext.target
    is_ambiguous = np.zeros(len(hypotheses), bool)
    linked_words = np.unique(target.offsets[links.pair_indices] + links.target)
    unlinked_words = np.setdiff1d(
        concatenate_ranges(target.offsets[:-1][has_links], target.lengths[has_links]), linked_words
    )
    if not len(unlinked_words):
        return is_ambiguous
    offsets = target.offsets.tolist()
    starts_phrase = np.zeros(len(target.ids) + 1, bool)
    starts_phrase[target.offsets] = True
    for row, hypothesis in enumerate(hypotheses):
        starts_phrase[[min(offsets[row] + start, offsets[row + 1]) for start in hypothesis.phrase_starts or ()]] = True
    phrase_ids = np.cumsum(starts_phrase)

    next_linked = np.searchsorted(linked_words, unlinked_words)
    # The right neighbour comes first, because `argmin` takes the first of equal distances.
    neighbours = linked_words[np.clip([next_linked, next_linked - 1], 0, len(linked_words) - 1)]
    in_same_phrase = phrase_ids[neighbours] == phrase_ids[unlinked_words]
    distances = np.where(in_same_phrase, abs(neighbours - unlinked_words), np.inf)
    nearest = neighbours[distances.argmin(0), np.arange(len(unlinked_words))]
    has_neighbour = in_same_phrase.any(0)
    corpus.affiliation[unlinked_words[has_neighbour]] = corpus.affiliation[nearest[has_neighbour]]

    right_affiliation, left_affiliation = corpus.affiliation[neighbours]
    ambiguous_words = unlinked_words[in_same_phrase.all(0) & (right_affiliation != left_affiliation)]
    is_ambiguous[np.searchsorted(target.offsets, ambiguous_words, "right") - 1] = True
    is_ambiguous &= [hypothesis.phrase_starts is None for hypothesis in hypotheses]
    return is_ambiguous


def _score_pairs(model: Model, corpus: AlignedCorpus, normalized: bool, score_end: bool) -> Array:
    ngrams = model.create_reader(corpus).read_windows(corpus.rows).gather_ngrams(model.network.model_settings)
    if normalized or not isinstance(model.networks[0].output_layer, SoftmaxLayer):
        # The softmax is expensive, and the hypotheses of a sentence have most of their n-grams in common.
        distinct_ngrams, inverse = torch.unique(ngrams, dim=0, return_inverse=True)
        scores = model.get_scorer("exact")(distinct_ngrams)[inverse].numpy()
    else:
        scores = model.get_scorer("none")(ngrams).clamp_(min=_MOSES_SCORE_FLOOR).numpy()
    if normalized:
        scores = scores + model.compute_unk_log_shares(corpus)
    if not score_end:
        scores[corpus.ngram_offsets[1:] - 1] = 0
    return sum_rows(scores, corpus.ngram_offsets)
