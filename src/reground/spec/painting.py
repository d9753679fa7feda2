"""Which pixels of a source image are painted over, and how a saved image holds the others."""

import math

from PIL import Image, ImageChops

from reground.spec import rasters
from reground.spec.boxes import in_pixels
from reground.spec.scene import Scene


def painted_pixels(scene: Scene, size: tuple[int, int]) -> Image.Image:
    """255 in every pixel that a region touches."""
    painted = Image.new("L", size)
    for region, box in zip(scene.regions, scene.boxes, strict=True):
        if region.mask:
            painted.paste(255, mask=rasters.decode(region.mask).resize(size, Image.Resampling.NEAREST))
        else:
            x0, y0, x1, y1 = in_pixels(box, size)
            painted.paste(255, (math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)))
    return painted


def difference(scene: Scene, image: Image.Image) -> str:
    """What turns a painted image back into its source outside the regions. It is zero except in the blended margin."""
    change = ImageChops.subtract_modulo(source_pixels(scene), image)
    change.paste(0, mask=painted_pixels(scene, image.size))
    return rasters.encode(change)


def restored_source(image: Image.Image, change: str) -> Image.Image:
    levels = rasters.decode(change)
    if levels.size != image.size:
        raise ValueError("the picture was resized after it was made")
    source = ImageChops.add_modulo(image, levels)
    source.info = image.info
    return source


def without_painted_pixels(scene: Scene) -> Scene:
    """Scenes that are equal in this form make the same image."""
    if not scene.source_image:
        return scene
    source = source_pixels(scene)
    source.paste(0, mask=painted_pixels(scene, source.size))
    return scene.replace(source_image=rasters.encode(source))


def source_pixels(scene: Scene) -> Image.Image:
    assert scene.source_image
    return rasters.decode(scene.source_image)
