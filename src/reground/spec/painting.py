"""Which pixels of a source image are painted over."""

import math
from collections.abc import Collection

from PIL import Image

from reground.spec import rasters
from reground.spec.boxes import Box, area, in_pixels, shared_area
from reground.spec.scene import Region, Scene


def painted_pixels(scene: Scene, size: tuple[int, int], actions: Collection[str] = ("draw", "erase")) -> Image.Image:
    """255 in every pixel that a region with one of `actions` touches and no kept region protects.

    A whole picture with no such region is painted everywhere.
    """
    placed = list(zip(scene.regions, scene.boxes, strict=True))
    kept = [(region, box) for region, box in placed if region.action == "keep"]
    painted = Image.new("L", size, 255 * (len(kept) == len(placed) and "draw" in actions))
    if len(kept) == len(placed):
        for region, box in kept:
            _fill(painted, region, box, 0)
    for region, box in placed:
        if region.action in actions:
            layer = Image.new("L", size) if kept else painted
            _fill(layer, region, box, 255)
            for other, other_box in kept:
                if not _in_front(region, box, other, other_box):
                    _fill(layer, other, other_box, 0)
            if kept:
                painted.paste(255, mask=layer)
    return painted


def is_hidden(scene: Scene, index: int, share: float) -> bool:
    """Whether kept regions protect more than this share of a region, which is then not painted."""
    region, kept = scene.regions[index], [other for other in scene.regions if other.action == "keep"]
    if not kept:
        return False
    whole, painted = (
        painted_pixels(scene.replace(regions=[region, *others]), (256, 256)).histogram()[255] for others in ([], kept)
    )
    return painted < (1 - share) * whole


def _in_front(region: Region, box: Box, kept: Region, kept_box: Box) -> bool:
    """By its layer. In one layer the smaller is, if it erases or lies within the other, as a cat does on a sofa."""
    within = region.action == "erase" or shared_area(box, kept_box) >= 0.9 * area(box)
    return region.layer > kept.layer or (region.layer == kept.layer and within and area(box) < area(kept_box))


def _fill(image: Image.Image, region: Region, box: Box, level: int) -> None:
    if region.mask:
        image.paste(level, mask=rasters.decode(region.mask).resize(image.size, Image.Resampling.NEAREST))
    else:
        x0, y0, x1, y1 = in_pixels(box, image.size)
        image.paste(level, (math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)))
