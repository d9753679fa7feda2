"""Recording each phrase's cross-attention, for display."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from reground.backbones.maps import Layer, average, coarsest_layers
from reground.engine.framing import WHOLE
from reground.engine.job import Job
from reground.engine.loop import Moment
from reground.spec.boxes import in_pixels

RECORDED_STEPS = (0, 5, 10, 20, 30, 40)  # of 50


class AttentionRecord:
    """A watcher that averages cross-attention over a few steps. Its passes are extra, so the image is unchanged."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._steps: list[list[Tensor]] = []

    def __call__(self, moment: Moment) -> None:
        denoiser, _, latents, _, step = moment
        if not self._steps or any(map(step.reaches, RECORDED_STEPS)):
            maps = denoiser.observe(latents, step, range(len(latents)), coarsest_layers(self._layers), ["cross"])
            self._steps.append([average(image.cross).cpu() for image in maps])

    def by_phrase(self, row: int, job: Job) -> dict[str, NDArray[np.float32]]:
        """The (rows, columns) map of each phrase that is in the prompt of image `row`."""
        attention = torch.stack([step[row] for step in self._steps]).mean(0)
        rows, columns = attention.shape[:2]
        extent = in_pixels(job.frame.box(WHOLE), (columns, rows))

        def over_picture(cells: Tensor) -> NDArray[np.float32]:
            size = round(extent[2] - extent[0]), round(extent[3] - extent[1])
            return np.array(Image.fromarray(cells.numpy()).transform(size, Image.Transform.EXTENT, extent))

        return {
            job.model_scene.regions[area.slot].phrase: over_picture(attention[..., list(group.tokens)].mean(-1))
            for group in job.layout.groups
            for area in group.areas
            if group.tokens
        }
