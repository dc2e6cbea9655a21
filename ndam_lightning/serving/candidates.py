"""From raw lines to a model's n-best translations, each of which has the line's protected spans."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from ndam_lightning.serving.protection import MaskedText, SourceSpans, create_tokenizers
from ndam_lightning.serving.search import Hypothesis, Search
from ndam_lightning.serving.segmentation import Segment, create_segment, split_in_half, split_sentences
from ndam_lightning.text.tokenizer import Token

MAX_SEGMENT_LENGTH = 160
"""In source subwords. Longer sentences are rare in training text, and models drop parts of them."""
_MIN_SPLIT_LENGTH = 10
"""In tokens. A shorter segment whose spans are wrong is repaired instead of being split."""
_MAX_WORD_LENGTH = 64
_UNSPACED_LANGUAGES = ("zh", "ja")
# The model sees numbers and units, because the grammar around them depends on their values.
_MASKED_KINDS = frozenset({"tag", "placeholder", "address"})
_RETRY_MASKED_KINDS = _MASKED_KINDS | {"number", "unit"}


class Candidate(NamedTuple):
    text: str
    log_probability: float
    subword_count: int


class CandidateGenerator:
    """Splits lines into segments, masks their spans, searches, and keeps the hypotheses whose spans are right."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.pretrained = search.pretrained
        self.tokenizers = create_tokenizers(self.pretrained.source, self.pretrained.target)
        self._max_length = min(MAX_SEGMENT_LENGTH, search.max_positions // 2)
        self._is_unknown_character = cache(self._encodes_as_unknown)

    def generate_candidates(self, lines: Sequence[str], beam_size: int) -> list[list[Candidate]]:
        """Return 1 to `beam_size` distinct translations of each line, best first."""
        return self._translate_parts([split_sentences(line, self.tokenizers.source) for line in lines], beam_size)

    def add_candidates(
        self, sources: Sequence[SourceSpans], lists: Sequence[Sequence[Candidate]], proposals: Sequence[Sequence[str]]
    ) -> list[list[Candidate]]:
        """Return `lists`, each extended by the new ones of its `proposals` whose spans are right, with their scores."""
        additions = []
        for row, (source, candidates) in enumerate(zip(sources, lists, strict=True)):
            known_texts = {candidate.text for candidate in candidates}
            texts = dict.fromkeys(map(source.check_translation, filter(None, proposals[row])))
            additions += [(row, text) for text in texts if text and text not in known_texts]
        # The model scores the same placeholders as it saw in the search.
        masks = {row: self._mask_spans(sources[row], _MASKED_KINDS) for row, _ in additions}
        source_ids = self.pretrained.encode_sources([masks[row].text for row, _ in additions])
        target_ids = self.pretrained.encode_targets([masks[row].mask_translation(text) for row, text in additions])
        lengths = [max(len(source), len(target)) for source, target in zip(source_ids, target_ids, strict=True)]
        indices = [index for index, length in enumerate(lengths) if length < self.search.max_positions]
        scores = self.search.score_targets([source_ids[i] for i in indices], [target_ids[i] for i in indices])
        extended_lists = list(map(list, lists))
        for index, score in zip(indices, scores, strict=True):
            row, text = additions[index]
            extended_lists[row].append(Candidate(text, score, len(target_ids[index])))
        return extended_lists

    def _translate_parts(self, lines: Sequence[Sequence[str]], beam_size: int) -> list[list[Candidate]]:
        """Each of `lines` is a list of consecutive substrings."""
        segments = [[segment for part in parts for segment in self._create_segments(part)] for parts in lines]
        texts = dict.fromkeys(segment.text for line_segments in segments for segment in line_segments)
        sources = [SourceSpans(text, self.tokenizers) for text in texts]
        candidates = self._translate_segments(sources, beam_size, _MASKED_KINDS)
        return [self._join_segments(line_segments, candidates) for line_segments in segments]

    def _create_segments(self, text: str) -> Iterator[Segment]:
        segment = create_segment(text, self.tokenizers.source)
        # A subword has at least one byte, so that most segments need no count.
        if len((self.pretrained.prompt + segment.text).encode()) > self._max_length // 2:
            masked = self._mask_spans(SourceSpans(segment.text, self.tokenizers), _MASKED_KINDS)
            is_too_long = len(self.pretrained.encode_sources([masked.text])[0]) > self._max_length
            if is_too_long and len(halves := split_in_half(text, self.tokenizers.source)) > 1:
                for half in halves:
                    yield from self._create_segments(half)
                return
        yield segment

    def _translate_segments(
        self, sources: Sequence[SourceSpans], beam_size: int, masked_kinds: Collection[str]
    ) -> dict[str, list[Candidate]]:
        """If no hypothesis is valid: mask the numbers too, then split the segment, and finally repair the best one."""
        candidates: dict[str, list[Candidate]] = {}
        inputs = []
        for source in sources:
            if (masked := self._mask_spans(source, masked_kinds)).has_words:
                inputs.append((source, masked))
            else:
                candidates[source.text] = [Candidate(source.copy_source(), 0.0, 1)]
        source_ids = self.pretrained.encode_sources([masked.text for _, masked in inputs])
        retries = []
        for (source, masked), hypotheses in zip(
            inputs, self.search.find_hypotheses(source_ids, beam_size), strict=True
        ):
            finished = [item for item in hypotheses if self.pretrained.tokenizer.eos_token_id in item.ids]
            should_split = not finished or len(source.tokens) >= _MIN_SPLIT_LENGTH
            if valid := self._select_valid_candidates(source, masked, finished):
                candidates[source.text] = valid
            elif finished and self._needs_retry(source, masked, masked_kinds):
                retries.append(source)
            elif should_split and len(halves := split_in_half(source.text, self.tokenizers.source)) > 1:
                (candidates[source.text],) = self._translate_parts([halves], beam_size)
            else:
                best = self._decode_hypothesis((finished or hypotheses)[0])
                # An unfinished translation of one word is a loop, so the word is copied.
                text = source.repair_translation(masked.unmask(best.text)) if finished else source.copy_source()
                candidates[source.text] = [best._replace(text=text)]
        return candidates | (self._translate_segments(retries, beam_size, _RETRY_MASKED_KINDS) if retries else {})

    def _needs_retry(self, source: SourceSpans, masked: MaskedText, masked_kinds: Collection[str]) -> bool:
        if masked_kinds == _RETRY_MASKED_KINDS:
            return False
        retry_text = self._mask_spans(source, _RETRY_MASKED_KINDS).text
        return (
            retry_text != masked.text and len(self.pretrained.encode_sources([retry_text])[0]) <= 2 * self._max_length
        )

    def _select_valid_candidates(
        self, source: SourceSpans, masked: MaskedText, hypotheses: Sequence[Hypothesis]
    ) -> list[Candidate]:
        valid: dict[str, Candidate] = {}
        for candidate in map(self._decode_hypothesis, hypotheses):
            if masked.has_all_placeholders(candidate.text) and (
                text := source.check_translation(masked.unmask(candidate.text))
            ):
                valid.setdefault(text, candidate._replace(text=text))
        return list(valid.values())

    def _decode_hypothesis(self, hypothesis: Hypothesis) -> Candidate:
        ids = hypothesis.ids[len(self.pretrained.target_prefix) :]
        text = self.pretrained.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return Candidate(" ".join(text.splitlines()).strip(), hypothesis.log_probability, len(hypothesis.ids))

    def _mask_spans(self, source: SourceSpans, masked_kinds: Collection[str]) -> MaskedText:
        def is_masked(token: Token) -> bool:
            if token.kind in masked_kinds or len(token.surface) > min(_MAX_WORD_LENGTH, self._max_length):
                return True
            return any(map(self._is_unknown_character, token.surface))

        return MaskedText(source, is_masked)

    def _encodes_as_unknown(self, character: str) -> bool:
        tokenizer = self.pretrained.tokenizer
        return tokenizer.unk_token_id in tokenizer(character, add_special_tokens=False).input_ids

    def _join_segments(self, segments: Sequence[Segment], candidates: dict[str, list[Candidate]]) -> list[Candidate]:
        """The line's candidate of rank `n` consists of each segment's candidate of rank `n`, or else its best."""
        lists = [candidates[segment.text] for segment in segments]
        is_unspaced = self.tokenizers.target.primary_language in _UNSPACED_LANGUAGES
        joined = []
        for rank in range(max(map(len, lists))):
            parts = [items[rank] if rank < len(items) else items[0] for items in lists]
            texts = [segment.prefix + part.text + segment.suffix for segment, part in zip(segments, parts, strict=True)]
            for index, (segment, following) in enumerate(pairwise(segments)):
                if is_unspaced:
                    texts[index] = texts[index].rstrip(" ")
                elif not segment.suffix and not following.prefix:
                    texts[index] += " "
            log_probability = sum(part.log_probability for part in parts)
            joined.append(Candidate("".join(texts), log_probability, sum(part.subword_count for part in parts)))
        return joined
