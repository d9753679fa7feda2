"""Annotated images as training batches."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from random import Random

import torch
from PIL import ImageOps
from torch import Tensor

from reground.backbones.pixels import as_pixels
from reground.backbones.protocol import Backbone
from reground.errors import InputError, blaming
from reground.formats.annotations.record import Annotated, Size
from reground.spec import rasters
from reground.spec.boxes import area, clipped
from reground.spec.prompts import escape
from reground.spec.scene import GROUNDING_SLOTS, Region, Scene

UNCONDITIONAL_SHARE = 0.1  # classifier-free guidance needs a model that also works with no prompt and no boxes
LEAST_VISIBLE = 0.25  # of a box, after the crop
CACHED_LATENTS = 20_000  # 1.3 GB for SD 1.x


class Examples:
    """Every image is cropped about its centre to a square of the model's size, as in GLIGEN's training."""

    def __init__(self, model: Backbone, images: Sequence[Annotated], batch_size: int) -> None:
        self._model, self._batch_size, self._paths = model, batch_size, list[Path]()
        self._latent, self._scenes = lru_cache(CACHED_LATENTS)(self._encode), []
        for image in images:
            assert image.picture
            self._paths.append(path := image.picture)
            with blaming(path):
                size = rasters.upright_size(path)
                if image.size and abs(size[0] * image.size[1] / (size[1] * image.size[0]) - 1) > 0.02:
                    raise InputError(
                        f"It is {size[0]} x {size[1]}, and was annotated as {image.size[0]} x {image.size[1]}. "
                        "Mend its rotation or its annotation."
                    )
                self._scenes.append(scene := _cropped(image, size))
                for text in (scene.prompt, *(region.phrase for region in scene.regions)):
                    model.check_text(text, "Its caption or class")

    def batch(self, number: int) -> tuple[Tensor, list[Scene]]:
        rng = Random(f"batch {number}")
        rows = rng.choices(range(len(self._scenes)), k=self._batch_size)
        scenes = [Scene(prompt="") if rng.random() < UNCONDITIONAL_SHARE else self._scenes[row] for row in rows]
        return torch.stack([self._latent(row) for row in rows]), scenes

    @torch.no_grad()
    def _encode(self, row: int) -> Tensor:
        picture = rasters.read_picture(self._paths[row]).convert("RGB")
        return self._model.encode(as_pixels([ImageOps.fit(picture, (self._model.traits.native_side,) * 2)]))[0].cpu()


def _cropped(image: Annotated, size: Size) -> Scene:
    zoom, regions = [side / min(size) for side in size], []
    for label, (x0, y0, x1, y1) in sorted(image.objects, key=lambda thing: -area(thing[1])):
        x0, x1 = (0.5 + (x - 0.5) * zoom[0] for x in (x0, x1))
        y0, y1 = (0.5 + (y - 0.5) * zoom[1] for y in (y0, y1))
        if area(box := clipped((x0, y0, x1, y1))) >= LEAST_VISIBLE * area((x0, y0, x1, y1)):
            regions.append(Region(phrase=escape(label), box=box))
    return Scene(prompt=escape(image.caption or ""), regions=regions[:GROUNDING_SLOTS])
