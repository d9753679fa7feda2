"""Painting regions into a source image: which pixels change, what the model sees, and what a PNG keeps of it."""

import math

from PIL import Image, ImageChops, ImageFilter

from reground.spec import rasters
from reground.spec.boxes import in_pixels
from reground.spec.scene import Scene

FEATHER = 1 / 64  # of the shorter side: how far beyond the regions a pixel may change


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


def surroundings(scene: Scene, size: tuple[int, int]) -> Image.Image:
    """The source image at `size`, with its regions filled smoothly from around them. What was there has no say."""
    source = _source(scene)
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
    source = _source(scene)
    painted = painted_pixels(scene, source.size)
    spread = painted.filter(ImageFilter.BoxBlur(max(1, int(FEATHER * min(source.size)))))
    weight = ImageChops.lighter(painted, spread.point(lambda level: min(255, 4 * level)))
    source.paste(drawn.resize(source.size, Image.Resampling.LANCZOS).convert(source.mode), mask=weight)
    return source


def difference(scene: Scene, image: Image.Image) -> str:
    """What turns a painted image back into its source outside the regions. It is zero but for the feather."""
    change = ImageChops.subtract_modulo(_source(scene), image)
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
    source = _source(scene)
    source.paste(0, mask=painted_pixels(scene, source.size))
    return scene.replace(source_image=rasters.encode(source))


def _source(scene: Scene) -> Image.Image:
    assert scene.source_image
    return rasters.decode(scene.source_image).copy()
