"""Instance masks for boxes: Segment Anything for photographs, and silhouettes for `shapes`."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reground.spec.boxes import Box, in_pixels
from reground.spec.source import BUNDLED_MODEL

if TYPE_CHECKING:
    import torch

DEFAULT_SEGMENTER = "facebook/sam-vit-base"

Mask = NDArray[np.bool_]


class Segmenter(Protocol):
    name: str

    def __call__(self, image: Image.Image, boxes: Sequence[Box]) -> Iterator[Mask]:
        """For each box, in fractions, a (height, width) mask of its object. One at a time, since they are large."""


def load_segmenter(name: str | None = None, device: "str | torch.device" = "cpu") -> Segmenter:
    """Load "shapes", or a SAM model by Hub id or folder."""
    # Each is imported only when it is wanted, since both are slow to import.
    if name == BUNDLED_MODEL:
        from reground.verification.shapes import ShapesSegmenter

        return ShapesSegmenter()
    from reground.verification.sam import Sam

    return Sam(name or DEFAULT_SEGMENTER, device)


def confined(mask: Mask, box: Box) -> Mask:
    """The part of a mask inside its box, as a label must be. If there is none, the whole box."""
    x0, y0, x1, y1 = in_pixels(box, (mask.shape[1], mask.shape[0]))
    window = np.s_[math.floor(y0) : math.ceil(y1), math.floor(x0) : math.ceil(x1)]
    inside = np.zeros_like(mask)
    inside[window] = mask[window] if mask[window].any() else True
    return inside
