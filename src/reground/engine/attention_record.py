"""Where each phrase looked, for people to see."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reground.engine.job import Job
from reground.engine.loop import Moment
from reground.methods.maps import average, coarsest_layers

RECORDED_STEPS = (0, 5, 10, 20, 30, 40)  # of 50


class AttentionRecord:
    """A watcher that averages cross-attention over a few steps. Its passes are extra, so the image is unchanged."""

    def __init__(self) -> None:
        self._steps: list[Tensor] = []

    def __call__(self, moment: Moment) -> None:
        denoiser, latents, _, step = moment
        if any(map(step.reaches, RECORDED_STEPS)):
            layers = coarsest_layers(denoiser.model.unet.layers)
            maps = denoiser.observe(latents, step, range(len(latents)), layers, ["cross"])
            self._steps.append(torch.stack([average(own.cross) for own in maps]).cpu())

    def by_phrase(self, row: int, job: Job) -> dict[str, NDArray[np.float32]]:
        """The (rows, columns) map of each phrase that is in the prompt of image `row`."""
        attention = torch.stack([step[row] for step in self._steps]).mean(0)
        return {
            job.scene.regions[area.slot].phrase: attention[..., list(group.tokens)].mean(-1).numpy()
            for group in job.layout.groups
            for area in group.areas
            if group.tokens
        }
