"""The random numbers of a training step, such as noise words and dropout masks."""

import torch
from torch import Tensor

from ndam_lightning.data.shuffling import derive_seed
from ndam_lightning.models.base import SampleRequest
from ndam_lightning.models.network import Network

# A GPU draws for this many steps at once, which saves kernel launches.
_GPU_STEPS_PER_DRAW = 256


class StepSampler:
    """Draws the same numbers for a step on every rank, and after a resume."""

    def __init__(self, network: Network, seed: int) -> None:
        self._network = network
        self._seed = seed
        self._cached_key: tuple[object, ...] = ()
        self._cached_samples: dict[str, tuple[Tensor, ...]] = {}

    def draw_samples(
        self, epoch: int, batch_index: int, ngrams: Tensor, rank: int = 0, world_size: int = 1
    ) -> dict[str, Tensor]:
        """Return the layers' samples for `ngrams`, which are the slice of a batch that belongs to `rank`."""
        step_count = 1 if ngrams.is_cpu else _GPU_STEPS_PER_DRAW
        draw_index, offset = divmod(batch_index, step_count)
        size = len(ngrams)
        key = (epoch, draw_index, size, rank, ngrams.device)
        if key != self._cached_key:
            generator = torch.Generator(ngrams.device).manual_seed(derive_seed(self._seed, epoch, draw_index))
            request = SampleRequest(generator, step_count, world_size * size, slice(rank * size, (rank + 1) * size))
            samples = self._network.output_layer.draw_samples(request) | self._network.encoder.draw_samples(request)
            self._cached_samples = {name: values.unbind() for name, values in samples.items()}
            self._cached_key = key
        return {name: values[offset] for name, values in self._cached_samples.items()}
