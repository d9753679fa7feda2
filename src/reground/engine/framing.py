"""The size at which a scene is drawn, and how the model's canvas lies over the picture."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image

from reground.backbones.maps import Grid
from reground.backbones.protocol import Traits
from reground.errors import InputError
from reground.spec import rasters
from reground.spec.boxes import Box, area, clipped, in_pixels
from reground.spec.scene import Region, Scene
from reground.spec.settings import Settings, with_aspect

Size = tuple[int, int]  # width, height

MOST_ENLARGEMENT = 4  # a side may be this many times the model's own
ASPECT_WEIGHT = 3  # in an automatic size, a wrong aspect ratio counts this many times a wrong area
LARGEST_CROP = 0.75  # of the picture's sides; a larger one gains too little for the context that it loses
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Frame:
    """The `window` of the picture is drawn at `size`, in the top left corner of a `canvas` that may be larger."""

    size: Size
    canvas: Size
    window: Box = WHOLE

    @classmethod
    def padded(cls, size: Size, stride: int, window: Box = WHOLE) -> "Frame":
        """A network rounds an odd side up as it halves it, and reads boxes as fractions of that larger grid."""
        width, height = (stride * math.ceil(side / stride) for side in size)
        return cls(size, (width, height), window)

    def grid(self, factor: int) -> Grid:
        """The rows and columns of the canvas's latent."""
        return self.canvas[1] // factor, self.canvas[0] // factor

    def box(self, box: Box) -> Box:
        """From fractions of the picture to fractions of the canvas."""
        x0, y0, x1, y1 = self.window
        across, down = self.size[0] / self.canvas[0] / (x1 - x0), self.size[1] / self.canvas[1] / (y1 - y0)
        return (box[0] - x0) * across, (box[1] - y0) * down, (box[2] - x0) * across, (box[3] - y0) * down

    def image(self, picture: Image.Image, resample: Image.Resampling = Image.Resampling.LANCZOS) -> Image.Image:
        """A picture that spans the scene, as it lies on the canvas. Its edges are repeated over the padding."""
        levels = np.asarray(self._windowed(picture, resample))
        padding = [(0, self.canvas[1] - self.size[1]), (0, self.canvas[0] - self.size[0]), (0, 0)]
        return Image.fromarray(np.pad(levels, padding[: levels.ndim], "edge"))

    def scene(self, scene: Scene) -> Scene:
        """The scene on the canvas, where the regions that lie outside it count as erased."""
        if self == Frame(self.size, self.size):
            return scene
        regions = list(map(self._region, scene.regions, scene.boxes))
        control = scene.control_image and self.image(rasters.decode(scene.control_image))
        return scene.replace(regions=regions, canvas=None, control_image=control)

    def _windowed(self, picture: Image.Image, resample: Image.Resampling) -> Image.Image:
        return picture.resize(self.size, resample, in_pixels(self.window, picture.size))

    def _region(self, region: Region, box: Box) -> Region:
        mask = None
        if region.mask:  # cropped to a larger size, so that the padding is outside it
            mask = self._windowed(rasters.decode(region.mask).convert("L"), Image.Resampling.BOX).crop(
                (0, 0, *self.canvas)
            )
        box = clipped(self.box(box))
        if area(box) and (not mask or mask.getbbox()):
            return region.replace(box=box, mask=mask)
        return Region(phrase=region.phrase, box=WHOLE, action="erase")


def choose_window(scene: Scene, size: Size) -> Box:
    """The part of a large source image that is drawn: its regions with as much again around them, never enlarged."""
    boxes = [box for region, box in scene.placed if region.action != "keep"]
    if not scene.source_image or not boxes:
        return WHOLE
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    x0, y0, x1, y1 = min(lefts), min(tops), max(rights), max(bottoms)
    side = max(2 * (x1 - x0), 2 * (y1 - y0), size[0] / rasters.size_of(scene.source_image)[0])
    if side > LARGEST_CROP:
        return WHOLE
    left, top = (min(max((start + end - side) / 2, 0), 1 - side) for start, end in ((x0, x1), (y0, y1)))
    return left, top, left + side, top + side


def result_size(scene: Scene, drawn: Size) -> Size:
    """Before any upscaling. A painted picture keeps its own size."""
    return rasters.size_of(scene.source_image) if scene.source_image else drawn


def choose_size(model: Traits, scene: Scene, settings: Settings) -> Size:
    """A side that is not given follows the picture's or canvas's shape, with the model's own area if neither is."""
    native, unit = model.native_side, model.factor
    width, height = settings.width, settings.height
    if not scene.shape:
        size = width or native, height or native
    elif width or height:
        size = with_aspect(width, height, scene.aspect, unit)
    else:
        size = _automatic_size(scene.aspect, native, model.stride)
    least, most = model.stride, MOST_ENLARGEMENT * native
    for name, side in zip(("width", "height"), size, strict=True):
        if side % unit or not least <= side <= most:
            origin = "" if getattr(settings, name) else " (from the aspect ratio of the canvas or picture)"
            raise InputError(
                f"The {name} is {side}{origin}, but this model makes multiples of {unit} from {least} to {most}. "
                f"Use {min(most, max(least, unit * round(side / unit)))}.",
                name,
            )
    return size


def _automatic_size(aspect: float, native: int, stride: int) -> Size:
    def error(size: Size) -> float:
        width, height = size
        return ASPECT_WEIGHT * abs(math.log(width / height / aspect)) + abs(math.log(width * height / native**2))

    exact = native * math.sqrt(aspect), native / math.sqrt(aspect)
    widths, heights = (
        [stride * max(1, rounded(side / stride)) for rounded in (math.floor, math.ceil)] for side in exact
    )
    return min(product(widths, heights), key=error)
