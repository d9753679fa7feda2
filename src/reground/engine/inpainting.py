"""Inpainting: drawing some cells of a latent while the others are known, from a source image or an earlier attempt."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageChops, ImageFilter
from torch import Tensor

from reground.backbones.pixels import as_pixels
from reground.backbones.protocol import Backbone, Known, Step
from reground.engine.job import Job
from reground.spec.painting import painted_pixels, source_pixels
from reground.spec.scene import Scene

FEATHER = 1 / 64  # of the shorter side: how far beyond the regions a pixel may change


def with_source(model: Backbone, job: Job) -> Job:
    """The job with all that lies outside its regions known, if it has a source image."""
    if not job.scene.source_image:
        return job
    grid = job.frame.grid(model.traits.factor)
    painted = job.frame.image(painted_pixels(job.scene, job.size))
    cells = (F.adaptive_max_pool2d(torch.from_numpy(np.array(painted))[None].float(), grid)[0] == 0).to(model.device)
    if job.known:
        return replace(job, known=Known(job.known.latent, job.known.cells | cells))
    latent = model.encode(as_pixels([job.frame.image(_surroundings(job.scene, job.size))]), job.settings.tiled_vae)
    return replace(job, known=Known(latent[0], cells))


def restore_known(jobs: Sequence[Job], latents: Tensor, noise: Tensor, step: Step) -> Tensor:
    """Put each job's known cells back, with as much noise as the rest has."""
    return torch.stack(
        [
            latent.where(~job.known.cells, step.add_noise(job.known.latent, first)) if job.known else latent
            for job, latent, first in zip(jobs, latents, noise, strict=True)
        ]
    )


def _surroundings(scene: Scene, size: tuple[int, int]) -> Image.Image:
    """The source image at `size`, its regions filled smoothly from around them. Their contents have no effect."""
    source = source_pixels(scene)
    known = source.convert("RGB").convert("RGBA")
    known.paste((0, 0, 0, 0), mask=painted_pixels(scene, source.size))
    known, filled = known.resize(size, Image.Resampling.BICUBIC), Image.new("RGBA", size, "gray")
    for cell in (max(size), 64, 32, 16, 8, 4, 2):
        coarse = known.resize((-(-size[0] // cell), -(-size[1] // cell)), Image.Resampling.BOX)
        coarse.putalpha(coarse.getchannel("A").point(lambda cover: 255 * (cover > 15)))
        filled.alpha_composite(coarse.resize(size, Image.Resampling.BILINEAR))
    return Image.alpha_composite(filled, known).convert("RGB")


def paint(scene: Scene, drawn: Image.Image) -> Image.Image:
    """The source image, at its own size, with the regions of `drawn`."""
    source = source_pixels(scene)
    painted = painted_pixels(scene, source.size)
    spread = painted.filter(ImageFilter.BoxBlur(max(1, int(FEATHER * min(source.size)))))
    weight = ImageChops.lighter(painted, spread.point(lambda level: min(255, 4 * level)))
    source.paste(drawn.resize(source.size, Image.Resampling.LANCZOS).convert(source.mode), mask=weight)
    return source
