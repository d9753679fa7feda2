"""Finding figures in a picture of the shapes world, by colour and silhouette. Nothing here is learned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from reground.relations import Box, in_fractions, iou
from reground.scene import Scene
from reground.shapes.world import BACKGROUNDS, BLACK, COLOURS, SHAPES, WHITE, silhouette

LEAST_PIXELS = 60
LEAST_FIT = 0.75  # a patch whose best silhouette overlaps it less than this is a "blob"
MOST_COLOUR_ERROR = 70  # in RGB levels


@dataclass(frozen=True)
class Detection:
    shape: str
    colour: str
    box: Box
    fit: float

    def is_a(self, phrase: str) -> bool:
        """Whether this is a "red circle", or a "circle"."""
        *colour, shape = phrase.split()
        return shape == self.shape and colour in ([], [self.colour])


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
    return Detection(shape if best >= LEAST_FIT else "blob", colour, in_fractions((x0, y0, x1, y1), size), best)


def overlaps(scene: Scene, detections: Sequence[Detection]) -> list[float]:
    """Each region's IoU with a figure of its phrase, or 0. No figure counts for two regions."""
    pairs = zip(scene.regions, scene.boxes, strict=True)
    return best_matching(
        [[iou(box, found.box) * found.is_a(region.phrase) for found in detections] for region, box in pairs]
    )


def best_matching(scores: Sequence[Sequence[float]]) -> list[float]:
    """Each row's score in the one-to-one matching of rows to columns with the highest total."""
    if not scores:
        return []
    matched = dict(zip(*linear_sum_assignment(np.array(scores), maximize=True), strict=True))
    return [float(own[matched[row]]) if row in matched else 0.0 for row, own in enumerate(scores)]
