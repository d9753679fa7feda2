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
    placed = scene.placed
    kept = [(region, box) for region, box in placed if region.action == "keep"]
    painted = Image.new("L", size, 255 * (len(kept) == len(placed) and "draw" in actions))
    if len(kept) == len(placed):
        for region, box in kept:
            painted.paste(0, *_pixels(region, box, size))
    for region, box in placed:
        if region.action in actions:
            (left, top, right, bottom), mask = _pixels(region, box, size)
            layer = mask or Image.new("1", (right - left, bottom - top), 1)
            for other, other_box in kept:
                if not _in_front(region, box, other, other_box):
                    (x0, y0, x1, y1), mask = _pixels(other, other_box, size)
                    layer.paste(0, (x0 - left, y0 - top, x1 - left, y1 - top), mask)
            painted.paste(255, (left, top), layer)
    return painted


def blank(picture: Image.Image, painted: Image.Image) -> None:
    """Make the painted pixels black, in place."""
    if bounds := painted.getbbox():
        picture.paste(0, bounds, painted.crop(bounds))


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


def _pixels(region: Region, box: Box, size: tuple[int, int]) -> tuple[tuple[int, int, int, int], Image.Image | None]:
    """The rectangle that holds a region, and a mask of that size if the region does not fill it."""
    if region.mask:
        return (0, 0, *size), rasters.decode(region.mask).resize(size, Image.Resampling.NEAREST)
    x0, y0, x1, y1 = in_pixels(box, size)
    return (math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)), None
