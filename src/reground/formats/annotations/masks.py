"""Instance masks as COCO stores them: a list of polygons, or run lengths."""

from functools import reduce
from typing import Any

import numpy as np
from contourpy import contour_generator
from faster_coco_eval.core import mask as rle
from numpy.typing import NDArray
from scipy.spatial import KDTree

from reground.formats.annotations.record import around, paired
from reground.spec.boxes import Box

Points = NDArray[np.float64]


def bounds(segmentation: Any) -> Box:
    """In pixels."""
    if not isinstance(segmentation, dict):
        return around([point for polygon in _polygons(segmentation) for point in paired(polygon)])
    x, y, width, height = rle.toBbox(_compressed(segmentation)).tolist()
    return x, y, x + width, y + height


def _polygons(segmentation: list[Any]) -> list[list[float]]:
    return segmentation if isinstance(segmentation[0], list) else [segmentation]


def _compressed(runs: dict[str, Any]) -> dict[str, Any]:
    return rle.frPyObjects(runs, *runs["size"]) if isinstance(runs["counts"], list) else runs


def as_runs(mask: NDArray[np.bool_]) -> dict[str, Any]:
    """Run lengths are exact, and can have holes."""
    runs = rle.encode(np.asfortranarray(mask, np.uint8))
    return {"size": list(mask.shape), "counts": runs["counts"].decode()}


def area_of(runs: dict[str, Any]) -> int:
    return int(rle.area(runs))


def as_one_polygon(segmentation: Any) -> Points:
    """YOLO has one polygon an object, so parts and holes are joined by bridges of no width. In pixels."""
    if isinstance(segmentation, dict):
        rings = _traced(rle.decode(_compressed(segmentation)))
    else:
        rings = [np.array(paired(polygon), float) for polygon in _polygons(segmentation) if len(polygon) >= 6]
    return reduce(_bridged, rings)


def _traced(mask: NDArray[np.uint8]) -> list[Points]:
    """The outlines along the pixels' edges, without the points that lie on straight stretches."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    window = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    rings = []
    for line in contour_generator(z=window, line_type="Separate").lines(0.5):
        ring = np.asarray(line)[:-1] + np.array([columns[0], rows[0]]) - 0.5
        before, after = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
        rings.append(ring[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]])
    return rings


def _bridged(polygon: Points, ring: Points) -> Points:
    """Out to the ring and back, where they are nearest."""
    distances, nearest = KDTree(polygon).query(ring)
    start = int(distances.argmin())
    at = nearest[start]
    return np.concatenate([polygon[: at + 1], ring[start:], ring[: start + 1], polygon[at:]])
