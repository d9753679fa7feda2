"""Box geometry. A box is (x0, y0, x1, y1), from the top left."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

Box = tuple[float, float, float, float]
RelationKind = Literal["left of", "right of", "above", "below", "larger than", "smaller than"]

# Which way each direction points, and the edges that can show it
DIRECTIONS: dict[RelationKind, tuple[int, tuple[int, ...]]] = {
    "left of": (-1, (0,)),
    "right of": (1, (2,)),
    "above": (-1, (1, 3)),
    "below": (1, (1, 3)),
}


def area(box: Box) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])


def shared_area(a: Box, b: Box) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Box, b: Box) -> float:
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared) if shared else 0.0


def clipped(box: Box) -> Box:
    x0, y0, x1, y1 = (min(1.0, max(0.0, corner)) for corner in box)
    return x0, y0, x1, y1


def in_fractions(box: Box, size: tuple[float, float]) -> Box:
    """A box in pixels of an image of `size` (width, height), as fractions of that image."""
    return box[0] / size[0], box[1] / size[1], box[2] / size[0], box[3] / size[1]


def in_pixels(box: Box, size: tuple[float, float]) -> Box:
    """The reverse of `in_fractions`, without its rounding errors."""
    x0, y0, x1, y1 = (round(corner * side, 6) for corner, side in zip(box, (*size, *size), strict=True))
    return x0, y0, x1, y1


class Relation(NamedTuple):
    """Box number `subject` of a layout is `kind` box number `other`."""

    subject: int
    kind: RelationKind
    other: int
    by_centres: bool = False  # a direction must also hold between the centres

    def holds(self, boxes: Sequence[Box]) -> bool:
        """By the lenient rule of the Attention Refocusing paper: one edge, or the area, is strictly beyond."""
        a, b = boxes[self.subject], boxes[self.other]
        if self.kind in DIRECTIONS:
            sign, edges = DIRECTIONS[self.kind]
            leads = [sign * (ours - theirs) for ours, theirs in zip(a, b, strict=True)]
            centred = not self.by_centres or sum(leads[edges[0] % 2 :: 2]) > 0
            return centred and any(leads[edge] > 0 for edge in edges)
        return area(a) > area(b) if self.kind == "larger than" else area(a) < area(b)
