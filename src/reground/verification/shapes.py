"""Finding figures in a picture of the shapes world, by colour and silhouette. Nothing here is learned."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from reground.relations import in_fractions
from reground.shapes.world import BACKGROUNDS, BLACK, COLOURS, SHAPES, WHITE, silhouette
from reground.verification.detection import Detection

LEAST_PIXELS = 60
LEAST_FIT = 0.75  # a patch whose best silhouette overlaps it less than this is a "blob"
GOOD_FIT = 0.88  # a patch that fits worse may be two figures that touch
WIDEST_NECK = 0.6  # between those, as a share of the narrower one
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
    """Figures of one colour that overlap, or touch along most of a side, are taken for one."""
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
        detections += [found for mask in masks if mask.sum() >= LEAST_PIXELS for found in _figures(mask, colour)]
    return detections


def find_background(image: Image.Image) -> tuple[str, NDArray[np.float32]]:
    """The name of the background that most pixels are near, and its colour in this picture."""
    pixels = np.asarray(image.convert("RGB"), dtype=np.float32)[::2, ::2].reshape(-1, 3)
    near = {name: np.linalg.norm(pixels - colour, axis=1) < 55 for name, colour in BACKGROUNDS.items()}
    name = max(near, key=lambda name: near[name].sum())
    return name, np.median(pixels[near[name]] if near[name].any() else pixels, axis=0)


def _figures(mask: NDArray[np.bool_], colour: str, cuts: int = 2) -> list[Detection]:
    """A patch as one figure, or as several if cutting it at a neck shows one that fits well."""
    whole = _classify(mask, colour)
    if whole.score >= GOOD_FIT or not cuts:
        return [whole]
    options = [[found for part in parts for found in _figures(part, colour, cuts - 1)] for parts in _halves(mask)]
    best = max(options, key=lambda own: np.mean([found.score for found in own]), default=[whole])
    return best if max(found.score for found in best) >= GOOD_FIT else [whole]


def _halves(mask: NDArray[np.bool_]) -> Iterator[tuple[NDArray[np.bool_], NDArray[np.bool_]]]:
    """The two sides of each straight cut through a neck. Both are compact, so a cross does not come apart into bars."""
    for turned in (False, True):
        own = mask.T if turned else mask
        contact = (own[:-1] & own[1:]).sum(1)
        for row in _necks(contact):
            before = own & (np.arange(len(own)) <= row)[:, None]
            parts = (before, own & ~before)
            sides = [(part.any(0).sum(), part.any(1).sum()) for part in parts]
            compact = all(max(pair) <= 2 * min(pair) for pair in sides) and min(map(np.sum, parts)) >= LEAST_PIXELS
            if compact and contact[row] <= WIDEST_NECK * min(across for across, _ in sides):
                yield (parts[0].T, parts[1].T) if turned else parts


def _necks(contact: NDArray[np.int_]) -> list[int]:
    """Where a patch is narrower than anywhere near, and clearly wider on both sides."""
    lowest = np.flatnonzero((contact == ndimage.minimum_filter1d(contact, 9)) & (contact != np.roll(contact, 1)))
    return [int(at) for at in lowest if at and min(contact[:at].max(), contact[at:].max()) >= contact[at] + 3]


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
