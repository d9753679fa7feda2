"""Box geometry. A box is (x0, y0, x1, y1), from the top left."""

Box = tuple[float, float, float, float]


def area(box: Box) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])


def shared_area(a: Box, b: Box) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Box, b: Box) -> float:
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared) if shared else 0.0


def in_fractions(box: Box, size: tuple[float, float]) -> Box:
    """A box in pixels of an image of `size` (width, height), as fractions of that image."""
    return box[0] / size[0], box[1] / size[1], box[2] / size[0], box[3] / size[1]
