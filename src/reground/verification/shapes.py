"""Finding figures in a picture of the shapes world, by colour and silhouette. Nothing here is learned."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from reground.relations import in_fractions
from reground.shapes.world import BACKGROUNDS, BLACK, COLOURS, SHAPES, WHITE, silhouette
from reground.verification.detection import Detection

LEAST_PIXELS = 60
LEAST_FIT = 0.75  # a patch whose best silhouette overlaps it less than this is a "blob"
MOST_COLOUR_ERROR = 70  # in RGB levels


class ShapesDetector:
    """Its labels are a colour and a shape, such as "red circle", or "red blob" for a patch of no known shape."""

    name, threshold = "shapes", 0.0

    def labels_for(self, phrase: str) -> frozenset[str]:
        words = [word for word in phrase.lower().split() if word not in ("a", "an", "the", "one")]
        labels = (f"{colour} {shape}" for colour in (*COLOURS, "black", "white") for shape in SHAPES)
        return frozenset(label for label in labels if words in (label.split(), label.split()[1:]))

    def __call__(self, image: Image.Image, phrases: Sequence[str] = ()) -> list[Detection]:
        return detect(image)


def detect(image: Image.Image) -> list[Detection]:
    """Figures of one colour that touch are taken for one."""
    pixels = np.asarray(image.convert("RGB"), dtype=np.float32)
    name, ground = find_background(image)
    inks = COLOURS | ({"white": WHITE} if name == "night" else {"black": BLACK})
    # An edge pixel is a blend of the background and one ink. It belongs to the figure if it is half covered.
    axes, offsets = np.array(list(inks.values()), dtype=np.float32) - ground, pixels - ground
    cover = (offsets @ axes.T / (axes**2).sum(1)).clip(0, 1)
    error = np.linalg.norm(offsets[:, :, None] - cover[..., None] * axes, axis=-1)
    detections = []
    for index, colour in enumerate(inks):
        inked = (error.argmin(-1) == index) & (cover[..., index] > 0.5) & (error[..., index] < MOST_COLOUR_ERROR)
        patches, count = ndimage.label(ndimage.binary_opening(inked, np.ones((2, 2))))
        masks = [patches == label for label in range(1, count + 1)]
        detections += [_classify(mask, colour) for mask in masks if mask.sum() >= LEAST_PIXELS]
    return detections


def find_background(image: Image.Image) -> tuple[str, NDArray[np.float32]]:
    """The name of the background that most pixels are near, and its colour in this picture."""
    pixels = np.asarray(image.convert("RGB"), dtype=np.float32)[::2, ::2].reshape(-1, 3)
    near = {name: np.linalg.norm(pixels - colour, axis=1) < 55 for name, colour in BACKGROUNDS.items()}
    name = max(near, key=lambda name: near[name].sum())
    return name, np.median(pixels[near[name]] if near[name].any() else pixels, axis=0)


def _classify(mask: NDArray[np.bool_], colour: str) -> Detection:
    size = (mask.shape[1], mask.shape[0])
    rows, columns = np.nonzero(mask)
    x0, y0, x1, y1 = int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1
    patch = np.pad(mask[y0:y1, x0:x1], 2)
    patch_size = (patch.shape[1], patch.shape[0])

    def fit(shape: str, margin: float) -> float:
        box = in_fractions((2 - margin, 2 - margin, patch_size[0] - 2 + margin, patch_size[1] - 2 + margin), patch_size)
        ideal = np.asarray(silhouette(shape, box, patch_size)) > 127
        return float((ideal & patch).sum() / (ideal | patch).sum())

    # Sharp tips are too thin to count, so the true box may be a little larger than the patch.
    best, shape = max((fit(shape, margin), shape) for shape in SHAPES for margin in (0, 1.5))
    return Detection(f"{colour} {shape if best >= LEAST_FIT else 'blob'}", in_fractions((x0, y0, x1, y1), size), best)
