"""Upscaling: a second pass over the enlarged picture, under the same regions, in tiles if it is large."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from PIL import Image

from reground.backbones.pixels import as_pixels
from reground.backbones.protocol import Backbone, Known
from reground.engine.framing import Frame
from reground.engine.job import Job
from reground.engine.loop import Watcher, sample
from reground.engine.preparation import framed_job
from reground.errors import InputError
from reground.spec.boxes import in_fractions
from reground.spec.scene import GROUNDING_SLOTS

STRENGTH = 0.35
LARGEST_PASS = 1.5  # times the model's own side. Beyond it memory grows, and models repeat themselves
OVERLAP = 1 / 4  # of a tile


def upscale(
    model: Backbone, job: Job, image: Image.Image, strength: float | None, watchers: Sequence[Watcher]
) -> Image.Image:
    strength = strength or STRENGTH
    width, height = (round(side * (job.settings.upscale or 1)) for side in image.size)
    large = image.resize((width, height), Image.Resampling.LANCZOS)
    pixels = large.convert("RGB")
    settings = job.settings.replace(strength=strength, steps=max(job.settings.steps, math.ceil(1 / strength)))
    most = model.traits.stride * math.ceil(LARGEST_PASS * model.traits.native_side / model.traits.stride)
    size, result = (min(width, most), min(height, most)), pixels.copy()
    for top, left in product(_starts(height, size[1]), _starts(width, size[0])):
        window = in_fractions((left, top, left + size[0], top + size[1]), large.size)
        frame = Frame.padded(size, model.traits.stride, window)
        [latent] = model.encode(as_pixels([frame.image(pixels)]), settings.tiled_vae)
        nothing = Known(latent, torch.zeros_like(latent[0], dtype=torch.bool))
        tile = replace(framed_job(model, job.scene, settings, job.methods, frame), start=latent, known=nothing)
        [drawn] = model.decode(sample(model, [tile], watchers), settings.tiled_vae)
        result.paste(drawn.crop((0, 0, *size)), (left, top), _fade_in(size, left, top))
    if "A" in large.getbands():
        result.putalpha(large.getchannel("A"))
    return result


def redrawing_kept(model: Backbone, job: Job) -> Job:
    """The second pass redraws kept objects too, so they are grounded and verified, if the model can take them."""
    if len(job.scene.regions) > GROUNDING_SLOTS:
        return job
    regions = list(job.scene.regions)
    for index, region in enumerate(regions):
        if region.action == "keep":
            with suppress(InputError):
                model.check_text(region.phrase, "")
                regions[index] = region.replace(action="draw", image=None)
    return replace(job, scene=job.scene.replace(regions=regions))


def _starts(side: int, tile: int) -> list[int]:
    count = 1 + math.ceil((side - tile) / (tile * (1 - OVERLAP)))
    return np.linspace(0, side - tile, count).round().astype(int).tolist()


def _fade_in(size: tuple[int, int], left: int, top: int) -> Image.Image:
    """A tile's opacity, which rises over the tiles to its left and above it."""
    across, down = (
        (np.arange(side) / (OVERLAP * side)).clip(max=1) if start else np.ones(side)
        for side, start in zip(size, (left, top), strict=True)
    )
    return Image.fromarray((255 * np.outer(down, across)).astype(np.uint8))
