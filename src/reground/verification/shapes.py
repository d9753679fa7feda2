"""Finding figures in a picture of the shapes world, by colour and silhouette. Nothing here is learned."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from reground.shapes.world import BACKGROUNDS, BLACK, COLOURS, SHAPES, WHITE
from reground.spec.boxes import Box, in_fractions
from reground.verification.detection import Detection
from reground.verification.segmentation import Mask, confined
from reground.verification.silhouettes import LEAST_PIXELS, figures_in

LEAST_FIT = 0.82  # a patch whose best silhouette overlaps it less than this is a "blob"
WORKING_SIDE = 400  # a picture at least twice as large is scaled down towards this, or fitting it would take minutes
MOST_COLOUR_ERROR = 70  # in RGB levels


class ShapesDetector:
    """Its labels are a colour and a shape, such as "red circle", or "red blob" for a patch of no known shape."""

    name, threshold = "shapes", 0.0

    def labels_for(self, phrase: str) -> frozenset[str]:
        words = [word for word in phrase.lower().split() if word not in ("a", "an", "the", "one")]
        labels = (f"{colour} {shape}" for colour in (*COLOURS, "black", "white") for shape in SHAPES)
        return frozenset(label for label in labels if words in (label.split(), label.split()[1:]))

    def labels_for_part(self, phrase: str) -> frozenset[str]:
        colours = {label.split()[0] for label in self.labels_for(phrase)}
        return frozenset(f"{colour} {shape}" for colour in colours for shape in (*SHAPES, "blob"))

    def __call__(self, image: Image.Image, phrases: Sequence[str] = ()) -> list[Detection]:
        factor = max(image.size) // WORKING_SIDE
        return detect(image.reduce(factor) if factor > 1 else image)


class ShapesSegmenter:
    """A box's mask is the patch of one colour that best fills it. No shape is assumed."""

    name = "shapes"

    def __call__(self, image: Image.Image, boxes: Sequence[Box]) -> Iterator[Mask]:
        patches = [patch for _, patch in _patches(image)] or [np.zeros(image.size[::-1], dtype=bool)]
        for box in boxes:
            window = confined(np.zeros_like(patches[0]), box)
            yield confined(max(patches, key=lambda patch: _fit(patch, window)), box)


def _fit(patch: Mask, window: Mask) -> float:
    """High for a patch that spans the window and stays in it, so a figure wins over those before and behind it."""
    inside = patch & window
    spanned = inside.any(0).sum() * inside.any(1).sum()
    return float(spanned * inside.sum() / max(1, int(patch.sum())))


def detect(image: Image.Image) -> list[Detection]:
    """Figures of one colour that overlap, or together make a rectangle, are taken for one."""
    return [
        Detection(f"{colour} {shape if overlap >= LEAST_FIT else 'blob'}", in_fractions(edges, image.size), overlap)
        for colour, patch in _patches(image)
        for overlap, shape, edges in figures_in(patch)
    ]


def _patches(image: Image.Image) -> Iterator[tuple[str, Mask]]:
    """Each connected area of one ink, with the name of its colour."""
    name, ground = find_background(image)
    inks = COLOURS | ({"white": WHITE} if name == "night" else {"black": BLACK})
    # An edge pixel is a blend of the background and one ink. It belongs to the figure if it is half covered.
    axes, offsets = np.array(list(inks.values()), dtype=np.float32) - ground, _planes(image) - ground[:, None, None]
    along, lengths = np.tensordot(axes, offsets, 1), (axes**2).sum(1)[:, None, None]
    cover = (along / lengths).clip(0, 1)
    squared_error = (offsets**2).sum(0) + cover * (cover * lengths - 2 * along)
    nearest = squared_error.argmin(0)
    for index, colour in enumerate(inks):
        inked = (nearest == index) & (cover[index] > 0.5) & (squared_error[index] < MOST_COLOUR_ERROR**2)
        if np.count_nonzero(inked) < LEAST_PIXELS:
            continue
        patches, count = ndimage.label(_opened(inked))
        masks = (patches == label for label in range(1, count + 1))
        yield from ((colour, mask) for mask in masks if np.count_nonzero(mask) >= LEAST_PIXELS)


def _opened(mask: Mask) -> Mask:
    """The 2 x 2 squares that fit in it. SciPy's `binary_opening` is several times slower."""
    corners = np.pad(mask[:-1, :-1] & mask[:-1, 1:] & mask[1:, :-1] & mask[1:, 1:], 1)
    return corners[:-1, :-1] | corners[:-1, 1:] | corners[1:, :-1] | corners[1:, 1:]


def find_background(image: Image.Image) -> tuple[str, NDArray[np.float32]]:
    """The name of the background that most pixels are near, and its colour in this picture."""
    pixels = _planes(image)[:, ::2, ::2].reshape(3, -1)
    near = {name: np.linalg.norm(pixels.T - colour, axis=1) < 55 for name, colour in BACKGROUNDS.items()}
    name = max(near, key=lambda name: np.count_nonzero(near[name]))
    return name, np.median(pixels[:, near[name]] if near[name].any() else pixels, axis=1)


def _planes(image: Image.Image) -> NDArray[np.float32]:
    """(3, height, width). NumPy is several times slower along a short last axis."""
    return np.array(image.convert("RGB").split(), dtype=np.float32)
