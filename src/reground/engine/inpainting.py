"""Inpainting: drawing some cells of a latent while the others are known, from a source image or an earlier attempt."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from reground.backbones.protocol import Backbone, Known, Step
from reground.engine.compositing import LEAST_OUTLIER, as_image, as_levels, background_around, match_background
from reground.engine.job import Job, Source
from reground.spec import rasters
from reground.spec.boxes import clipped, in_fractions, in_pixels
from reground.spec.painting import blank, painted_pixels
from reground.spec.phrases import words_of

ERASE_NOISE = 2.0  # erased cells follow a smooth fill while sigma is this many times alpha. Then the model adds detail


def with_source(model: Backbone, job: Job) -> Job:
    """The job with its source image, if it has one, on the canvas and in the latent space."""
    if not job.scene.source_image or job.start is not None:
        return job
    picture, anew = rasters.decode(job.scene.source_image), (job.settings.strength or 1) == 1
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")
    painted = painted_pixels(job.scene, picture.size)
    if anew:  # what is painted over has no effect, so a saved image need not hold it
        blank(picture, painted)

    def on_canvas(image: Image.Image) -> Tensor:
        return as_levels(job.frame.image(image, Image.Resampling.BILINEAR))

    levels, hole = on_canvas(picture), on_canvas(painted)[0] > 0
    erased = torch.zeros_like(hole)
    if any(region.action == "erase" for region in job.scene.regions):
        erased = hole & (on_canvas(painted_pixels(job.scene, picture.size, ["draw"]))[0] == 0)
    background, _ = background_around(levels, hole)
    start = background.where(hole if anew else erased, levels)
    if anew and (plain := _stand_in(model, job, background[:, hole])) is not None:
        start = plain.expand_as(start)
    latent = model.encode(start[None] / 127.5 - 1, job.settings.tiled_vae)[0]

    def cells(pixels: Tensor) -> Tensor:
        return (F.max_pool2d(pixels[None].float(), model.traits.factor)[0] > 0).to(model.device)

    source = Source(levels, hole, cells(erased) & ~cells(hole & ~erased))
    return replace(job, source=source, start=latent, known=Known(latent, ~cells(hole)))


def _stand_in(model: Backbone, job: Job, background: Tensor) -> Tensor | None:
    """For a model that knows only a few plain backgrounds, the one to draw on if the source has another."""
    colours = {name: torch.tensor(colour).float()[:, None] for name, colour in model.defaults.backgrounds.items()}
    distances = {name: float((background - colour).abs().amax(0).mean()) for name, colour in colours.items()}
    if min(distances.values(), default=0) < LEAST_OUTLIER:
        return None
    named = [name for name in colours if name in words_of(job.model_scene.prompt)]
    return colours[min(named or colours, key=distances.__getitem__)][..., None]


def restore_known(jobs: Sequence[Job], latents: Tensor, noise: Tensor, step: Step) -> Tensor:
    """Put each job's known cells back, with as much noise as the rest has."""
    restored = []
    for job, latent, first in zip(jobs, latents, noise, strict=True):
        if job.source and job.start is not None and step.sigma > ERASE_NOISE * step.alpha:
            latent = step.add_noise(job.start, first).where(job.source.erased, latent)
        restored.append(step.add_noise(job.known.latent, first).where(job.known.cells, latent) if job.known else latent)
    return torch.stack(restored)


def finish(model: Backbone, job: Job, canvas: Image.Image) -> Image.Image:
    """The picture that was asked for: the canvas without its padding, pasted into the source image if there is one."""
    if not job.source or not job.scene.source_image:
        return canvas.crop((0, 0, *job.size))
    picture = rasters.decode(job.scene.source_image)
    painted = painted_pixels(job.scene, picture.size)
    if bounds := painted.getbbox():
        levels, hole = job.source.levels, job.source.hole
        drawn, cover = match_background(as_levels(canvas), levels, hole, bool(model.defaults.backgrounds))
        if picture.mode == "RGBA":  # objects are opaque, and their background is as clear as its surroundings
            alpha = as_levels(job.frame.image(picture.getchannel("A"), Image.Resampling.BILINEAR))
            drawn = torch.cat([drawn, background_around(alpha, hole)[0].lerp(torch.tensor(255.0), cover)])
        canvas = as_image(drawn)
        x0, y0, x1, y1 = bounds
        part = in_pixels(clipped(job.frame.box(in_fractions(bounds, picture.size))), canvas.size)
        patch = canvas.resize((x1 - x0, y1 - y0), Image.Resampling.LANCZOS, part)
        picture.paste(patch, bounds, painted.crop(bounds))
    return picture
