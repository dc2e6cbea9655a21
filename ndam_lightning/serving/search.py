"""Beam search over subword ids: with CTranslate2, or with `generate` for an architecture that it lacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import batched
from typing import NamedTuple

lazy import ctranslate2
lazy import torch

from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.serving.conversion import convert_model, is_convertible
from ndam_lightning.support.cache import Cache
from ndam_lightning.support.parallel import get_core_count, map_in_threads
from ndam_lightning.support.progress import create_progress_bar

type Ids = Sequence[int]

_BATCH_SIZE = 32
_DEFAULT_MAX_POSITIONS = 1024
_MAX_LENGTH_RATIO, _MAX_LENGTH_MARGIN = 3, 16


class Hypothesis(NamedTuple):
    ids: Ids
    """The output after the start token. It ends with `</s>` unless it reached the length limit."""
    log_probability: float
    """Of the ids after the forced language token, if the model has one."""


class Search(ABC):
    """Sorts the inputs by length and processes them in batches. `<unk>` and padding are never generated."""

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained
        self.max_positions: int = getattr(pretrained.config, "max_position_embeddings", _DEFAULT_MAX_POSITIONS)
        tokenizer = pretrained.tokenizer
        self._suppressed_ids = sorted({tokenizer.unk_token_id, tokenizer.pad_token_id} - {None, tokenizer.eos_token_id})

    def find_hypotheses(self, sources: Sequence[Ids], beam_size: int) -> list[list[Hypothesis]]:
        """Return up to `beam_size` hypotheses for each source, by descending log-probability per subword."""

        def search_batch(indices: Sequence[int]) -> list[list[Hypothesis]]:
            batch = [sources[index] for index in indices]
            max_length = min(_MAX_LENGTH_RATIO * max(map(len, batch)) + _MAX_LENGTH_MARGIN, self.max_positions - 1)
            return self._search_batch(batch, beam_size, max_length)

        return _map_batches(search_batch, list(map(len, sources)), "Translating")

    def score_targets(self, sources: Sequence[Ids], targets: Sequence[Ids]) -> list[float]:
        """Return each target's log-probability, as in `Hypothesis`. No sequence may exceed `max_positions`."""

        targets = list(map(self._cut_after_end, targets))

        def score_batch(indices: Sequence[int]) -> list[float]:
            return self._score_batch([sources[index] for index in indices], [targets[index] for index in indices])

        return _map_batches(score_batch, list(map(len, targets)), "Scoring")

    def _cut_after_end(self, ids: Ids) -> Ids:
        """Drop what follows `</s>`: padding, or the language token that ends mBART-25's labels."""
        end_id = self.pretrained.tokenizer.eos_token_id
        return ids[: ids.index(end_id) + 1] if end_id in ids else ids

    @abstractmethod
    def _search_batch(self, sources: Sequence[Ids], beam_size: int, max_length: int) -> list[list[Hypothesis]]: ...

    @abstractmethod
    def _score_batch(self, sources: Sequence[Ids], targets: Sequence[Ids]) -> list[float]: ...


class CTranslate2Search(Search):
    def __init__(self, pretrained: Pretrained, quantization: str, cache: Cache) -> None:
        super().__init__(pretrained)
        directory = convert_model(pretrained, quantization, cache)
        self._translator = ctranslate2.Translator(str(directory), inter_threads=get_core_count(), intra_threads=1)

    def _search_batch(self, sources: Sequence[Ids], beam_size: int, max_length: int) -> list[list[Hypothesis]]:
        prefix = self.pretrained.target_prefix
        results = self._translator.translate_batch(
            _format_ids(sources),
            _format_ids([prefix] * len(sources)) if prefix else None,
            beam_size=beam_size,
            num_hypotheses=beam_size,
            max_input_length=0,
            max_decoding_length=max_length,
            suppress_sequences=[[str(token_id)] for token_id in self._suppressed_ids],
            return_end_token=True,
            return_scores=True,
        )
        return [
            [
                Hypothesis(list(map(int, tokens)), score * len(tokens))
                for tokens, score in zip(result.hypotheses, result.scores, strict=True)
            ]
            for result in results
        ]

    def _score_batch(self, sources: Sequence[Ids], targets: Sequence[Ids]) -> list[float]:
        # CTranslate2 appends `</s>` itself.
        inputs = _format_ids([target[:-1] for target in targets])
        results = self._translator.score_batch(_format_ids(sources), inputs, max_input_length=0)
        return [sum(result.log_probs[len(self.pretrained.target_prefix) :]) for result in results]


def create_search(pretrained: Pretrained, quantization: str, cache: Cache) -> Search:
    """Return the fastest search for the model. `quantization` applies to CTranslate2 only."""
    if is_convertible(pretrained):
        return CTranslate2Search(pretrained, quantization, cache)
    return GenerateSearch(pretrained)


class GenerateSearch(Search):
    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__(pretrained)
        self._model = pretrained.load_model()

    def _search_batch(self, sources: Sequence[Ids], beam_size: int, max_length: int) -> list[list[Hypothesis]]:
        start = [self.pretrained.decoder_start_id, *self.pretrained.target_prefix]
        input_ids, attention_mask = self._pad_ids(sources)
        sequences = self._model.generate(
            input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=torch.tensor([start] * len(sources)),
            num_beams=beam_size,
            num_return_sequences=beam_size,
            do_sample=False,
            max_length=max_length + 1,
            forced_eos_token_id=None,
            suppress_tokens=self._suppressed_ids,
        )
        targets = list(map(self._cut_after_end, sequences[:, 1:].tolist()))
        scores = self._score_batch([source for source in sources for _ in range(beam_size)], targets)
        hypotheses = map(Hypothesis, targets, scores, strict=True)
        return list(map(list, batched(hypotheses, beam_size, strict=True)))

    def _score_batch(self, sources: Sequence[Ids], targets: Sequence[Ids]) -> list[float]:
        decoder_ids, _ = self._pad_ids([[self.pretrained.decoder_start_id, *target] for target in targets])
        with torch.inference_mode():
            logits = self._model(*self._pad_ids(sources), decoder_input_ids=decoder_ids[:, :-1]).logits
            scores = logits.gather(-1, decoder_ids[:, 1:, None]).squeeze(-1) - logits.logsumexp(-1)
        start = len(self.pretrained.target_prefix)
        return [sum(row[start : len(target)]) for row, target in zip(scores.tolist(), targets, strict=True)]

    def _pad_ids(self, sequences: Sequence[Ids]) -> tuple[torch.Tensor, torch.Tensor]:
        padded = self.pretrained.tokenizer.pad({"input_ids": list(sequences)}, return_tensors="pt", verbose=False)
        return padded["input_ids"], padded["attention_mask"]


def _format_ids(sequences: Sequence[Ids]) -> list[list[str]]:
    return [list(map(str, ids)) for ids in sequences]


def _map_batches[Result](
    process_batch: Callable[[Sequence[int]], list[Result]], lengths: Sequence[int], description: str
) -> list[Result]:
    """Call `process_batch` on batches of indices with similar `lengths`, and return the results in index order."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    results: dict[int, Result] = {}
    with create_progress_bar(description, len(order), " sentences", leave=False) as bar:
        batches = list(batched(order, _BATCH_SIZE, strict=False))
        for indices, batch_results in zip(batches, map_in_threads(process_batch, batches), strict=True):
            results.update(zip(indices, batch_results, strict=True))
            bar.update(len(indices))
    return [results[index] for index in range(len(order))]
