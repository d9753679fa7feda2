"""Recording each phrase's cross-attention, for display."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reground.backbones.maps import Layer, average, coarsest_layers
from reground.engine.job import Job
from reground.engine.loop import Moment

RECORDED_STEPS = (0, 5, 10, 20, 30, 40)  # of 50


class AttentionRecord:
    """A watcher that averages cross-attention over a few steps. Its passes are extra, so the image is unchanged."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._steps: list[Tensor] = []

    def __call__(self, moment: Moment) -> None:
        denoiser, _, latents, _, step = moment
        if any(map(step.reaches, RECORDED_STEPS)):
            maps = denoiser.observe(latents, step, range(len(latents)), coarsest_layers(self._layers), ["cross"])
            self._steps.append(torch.stack([average(image.cross) for image in maps]).cpu())

    def by_phrase(self, row: int, job: Job) -> dict[str, NDArray[np.float32]]:
        """The (rows, columns) map of each phrase that is in the prompt of image `row`."""
        attention = torch.stack([step[row] for step in self._steps]).mean(0)
        return {
            job.scene.regions[area.slot].phrase: attention[..., list(group.tokens)].mean(-1).numpy()
            for group in job.layout.groups
            for area in group.areas
            if group.tokens
        }
