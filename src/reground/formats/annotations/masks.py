"""Instance masks as COCO stores them: a list of polygons, or run lengths."""

from typing import Any

from faster_coco_eval.core import mask as rle

from reground.formats.annotations.record import around, paired
from reground.spec.boxes import Box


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
