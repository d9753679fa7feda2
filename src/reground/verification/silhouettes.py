"""Reading a patch of one colour as one figure of the shapes world, or as several that touch."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from reground.shapes.world import SHAPES, silhouette
from reground.verification.segmentation import Mask

LEAST_PIXELS = 60
GOOD_FIT = 0.88  # a patch that fits worse may be figures that touch
WIDEST_NECK = 0.6  # between those, as a share of the narrower one. A wider contact needs a good fit on both sides
MOST_CUTS = 3
MOST_SHIFT = 0.25  # of a silhouette's edge into its patch, as a share of the patch's side
MARGIN = 3  # by which it may stand out, in pixels
MOST_GAIN = 0.15  # a shape that starts this far behind the best is not refined
_MOVES = [(side, inward, move) for side, inward in enumerate((1, 1, -1, -1)) for move in (3, 1, -1)]

Edges = tuple[int, int, int, int]  # left, top, right and bottom, in pixels


class Fit(NamedTuple):
    overlap: float  # the IoU of the silhouette and the whole patch
    shape: str
    edges: Edges


def figures_in(mask: Mask, cuts: int = MOST_CUTS) -> list[Fit]:
    whole = _best_fit(mask)
    if whole.overlap >= GOOD_FIT or not cuts:
        return [whole]
    options = []
    for parts, narrow in _halves(mask):
        fits = [fit for part in parts for fit in figures_in(part, cuts - 1 if narrow else 0)]
        if (max if narrow else min)(fit.overlap for fit in fits) >= GOOD_FIT:
            options.append(fits)
    return max(options, key=lambda fits: np.mean([fit.overlap for fit in fits]), default=[whole])


def _halves(mask: Mask) -> Iterator[tuple[tuple[Mask, Mask], bool]]:
    """The sides of each likely straight cut, and whether it is narrow. Both are compact, so a cross stays whole."""
    for turned in (False, True):
        oriented = mask.T if turned else mask
        contact = (oriented[:-1] & oriented[1:]).sum(1)
        for row in _joints(contact):
            before = oriented & (np.arange(len(oriented)) <= row)[:, None]
            parts = (before, oriented & ~before)
            sides = [(part.any(0).sum(), part.any(1).sum()) for part in parts]
            if all(max(pair) <= 2 * min(pair) for pair in sides) and min(map(np.count_nonzero, parts)) >= LEAST_PIXELS:
                narrow = contact[row] <= WIDEST_NECK * min(across for across, _ in sides)
                yield (parts[0].T, parts[1].T) if turned else parts, bool(narrow)


def _joints(contact: NDArray[np.int_]) -> set[int]:
    """Where a patch is narrower than anywhere near and clearly wider on both sides, or its width changes most."""
    lowest = np.flatnonzero((contact == ndimage.minimum_filter1d(contact, 9)) & (contact != np.roll(contact, 1)))
    necks = {int(at) for at in lowest if at and min(contact[:at].max(), contact[at:].max()) >= contact[at] + 3}
    inner = np.flatnonzero(contact)[6:-6]
    if not len(inner):
        return necks
    step = int(inner[np.abs(contact[inner + 1] - contact[inner - 1]).argmax()])
    return necks | {step}


def _best_fit(mask: Mask) -> Fit:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    x0, y0, x1, y1 = int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
    patch, whole = _Patch(mask[y0:y1, x0:x1]), (0, 0, x1 - x0, y1 - y0)
    rough = sorted(Fit(patch.overlap(shape, *whole), shape, whole) for shape in SHAPES)
    likely = (fit for fit in rough[-3:] if fit.overlap >= rough[-1].overlap - MOST_GAIN)
    overlap, shape, (left, top, right, bottom) = max(map(patch.refine, likely))
    return Fit(overlap, shape, (max(x0, x0 + left), max(y0, y0 + top), min(x1, x0 + right), min(y1, y0 + bottom)))


class _Patch:
    """Its pixels are the bits of one integer, since NumPy is slow to call on masks this small."""

    def __init__(self, mask: Mask) -> None:
        self._size = mask.shape[::-1]
        self._stride = 1 << (max(self._size[0] + 2 * MARGIN, 128) - 1).bit_length()  # few values, for the cache
        self._bits = _bits(mask, self._stride) << (MARGIN * self._stride + MARGIN)
        self._pixels = self._bits.bit_count()

    def overlap(self, shape: str, left: int, top: int, right: int, bottom: int) -> float:
        ideal, area = _ideal(shape, right - left, bottom - top, self._stride)
        shared = (self._bits >> ((top + MARGIN) * self._stride + left + MARGIN) & ideal).bit_count()
        return shared / (self._pixels + area - shared)

    def refine(self, start: Fit) -> Fit:
        """Move the edges while that helps: a stray tail widens a patch, and sharp tips are too thin to show."""
        (best, shape, edges), tried = start, {start.edges}
        while True:
            before = best
            for side, inward, move in _MOVES:
                moved = cast(Edges, (*edges[:side], edges[side] + move * inward, *edges[side + 1 :]))
                shift = (moved[side] - start.edges[side]) * inward
                if moved not in tried and -MARGIN <= shift <= MOST_SHIFT * self._size[side % 2]:
                    tried.add(moved)
                    if (overlap := self.overlap(shape, *moved)) > best:
                        best, edges = overlap, moved
            if best == before:
                return Fit(best, shape, edges)


def _bits(mask: Mask, stride: int) -> int:
    """Row after row, each of `stride` bits."""
    rows = np.zeros((len(mask), stride), dtype=bool)
    rows[:, : mask.shape[1]] = mask
    return int.from_bytes(np.packbits(rows, bitorder="little").tobytes(), "little")


@lru_cache(2**15)
def _ideal(shape: str, width: int, height: int, stride: int) -> tuple[int, int]:
    ideal = _bits(np.asarray(silhouette(shape, (0, 0, 1, 1), (width, height))) > 127, stride)
    return ideal, ideal.bit_count()
