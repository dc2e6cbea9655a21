"""Instance weights over an encoder-decoder's own subwords, for other trainers."""

from collections.abc import Iterator

import torch

from ndam_lightning.adaptation.weighting import InstanceWeighting
from ndam_lightning.errors import InputError
from ndam_lightning.seq2seq.evaluation import Seq2SeqScorer
from ndam_lightning.seq2seq.pretrained import Pretrained
from ndam_lightning.seq2seq.teachers import check_teacher
from ndam_lightning.support.files import PathLike


def compute_subword_weights(
    adapted: Pretrained,
    weighting: InstanceWeighting,
    source: PathLike,
    target: PathLike | None = None,
    device: str = "cpu",
) -> Iterator[list[float]]:
    """For each pair, yield a weight for each id of `adapted.encode_targets`, special tokens included.

    The teacher θi is `adapted`, and θo is the model that it was adapted from.

    Raises:
        InputError: The files do not match, a line is too long for the model, or θo cannot be opened.
        ConfigError: `device` is unusable, or θo no longer has the tokenizer of `adapted`.
    """
    teachers = [adapted]
    if weighting.teacher_count > 1:
        try:
            teachers.append(Pretrained.open(adapted.base_model, adapted.source, adapted.target, adapted.prompt))
        except InputError as error:
            raise InputError(f"the weights need the model that {adapted.name} was adapted from: {error}") from None
        check_teacher(adapted, teachers[1])
    scorers = [Seq2SeqScorer(teacher, device) for teacher in teachers]
    for block in scorers[0].read_blocks(source, target):
        for scores in zip(*(scorer.score_block(*block) for scorer in scorers), strict=True):
            yield weighting.compute_weights(*(torch.from_numpy(row).exp() for row in scores)).tolist()
