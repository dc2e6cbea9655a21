"""A search whose hypotheses come from a function on text, for testing what surrounds the model."""

from ndam_lightning.serving.search import Hypothesis, Search


class ScriptedSearch(Search):
    """`translate` maps a model input to a list of outputs. One that ends in `...` is unfinished."""

    def __init__(self, pretrained, translate):
        super().__init__(pretrained)
        self.translate = translate
        self.inputs = []

    def _search_batch(self, sources, beam_size, max_length):
        texts = self.pretrained.tokenizer.batch_decode(sources, skip_special_tokens=True)
        texts = [text.removeprefix(self.pretrained.prompt) for text in texts]
        self.inputs += texts
        return [[self._create_hypothesis(*item) for item in enumerate(self.translate(text))] for text in texts]

    def _create_hypothesis(self, rank, text):
        (ids,) = self.pretrained.encode_targets([text])
        return Hypothesis(ids[:-1] if text.endswith("...") else ids, -(1 + rank / 10) * len(ids))

    def _score_batch(self, sources, targets):
        return [-1.5 * len(ids) for ids in targets]
