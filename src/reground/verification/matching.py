"""Matching detections one to one with regions."""

from collections.abc import Sequence

import numpy as np

from reground.spec.boxes import Box, area, iou, shared_area
from reground.verification.detection import Detection

LEAST_IOU = 0.5


def match_regions(
    boxes: Sequence[Box], labels: Sequence[frozenset[str]], detections: Sequence[Detection]
) -> dict[int, tuple[int, float]]:
    """For each box that overlaps a free detection with one of its labels, that detection's index and the IoU."""
    overlaps = [
        [iou(box, found.box) * (found.label in fitting) for found in detections]
        for fitting, box in zip(labels, boxes, strict=True)
    ]
    # Finding one more region is worth more than any gain in overlap.
    pairs = best_pairs([[overlap + len(boxes) * (overlap >= LEAST_IOU) for overlap in row] for row in overlaps])
    return {row: (column, overlaps[row][column]) for row, column in pairs.items()}


def best_pairs(scores: Sequence[Sequence[float]]) -> dict[int, int]:
    """The column of each row in the one-to-one matching with the highest total. A score of 0 makes no pair."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    pairs = zip(*linear_sum_assignment(np.array(scores), maximize=True), strict=True) if scores else ()
    return {int(row): int(column) for row, column in pairs if scores[row][column]}


def share_inside(box: Box, outer: Box) -> float:
    """How much of `box` lies in `outer`."""
    return shared_area(box, outer) / (area(box) or 1)
