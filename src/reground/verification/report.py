"""Matching detections one to one with regions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from reground.spec.boxes import Box, iou
from reground.spec.phrases import is_a
from reground.spec.scene import Scene
from reground.spec.values import quoted
from reground.verification.detection import Detection, Detector

LEAST_IOU = 0.5


@dataclass(frozen=True)
class RegionReport:
    """`found` is None for a phrase that the detector cannot know. The rest describes the matched detection, if any."""

    phrase: str
    found: bool | None
    iou: float | None = None
    score: float | None = None
    label: str | None = None  # what was checked, which may be less than the phrase says
    box: Box | None = None

    def __str__(self) -> str:
        verdict = {True: "found", False: "missing", None: "unchecked"}[self.found]
        match = f": {self.label}, IoU {self.iou:.2f}, score {self.score:.2f}" if self.label else ""
        return f"{verdict} {quoted(self.phrase)}{match}"


@dataclass(frozen=True)
class Verification:
    detector: str
    regions: tuple[RegionReport, ...]
    extras: tuple[Detection, ...]  # objects that no region asked for
    attempts: int = 1
    strays: tuple[Detection, ...] = ()  # the extras of the settings' `classes`

    @property
    def passed(self) -> bool | None:
        """False if a region is missing or there is a stray. Otherwise True, or None if a region is unchecked."""
        verdicts = [region.found for region in self.regions]
        return False if False in verdicts or self.strays else None if None in verdicts else True

    @property
    def merit(self) -> tuple[float, ...]:
        """Orders attempts at one scene: by regions found, then by fewer strays and extras, then by overlap."""
        found = [region.iou or 0.0 for region in self.regions if region.found]
        return len(found), -len(self.strays), -len(self.extras), sum(found)

    def __str__(self) -> str:
        extras = (
            f"extra {quoted(extra.label)} at {' '.join(f'{corner:.2f}' for corner in extra.box)}"
            for extra in self.extras
        )
        return "\n".join([*map(str, self.regions), *extras, f"checked by {self.detector}, attempts: {self.attempts}"])


def verify(image: Image.Image, scene: Scene, detector: Detector, classes: Sequence[str] = ()) -> Verification:
    phrases = [region.phrase for region in scene.regions]
    # A class that a phrase stands for is not asked for again, or the two would compete for its object.
    detections = detector(image, [*phrases, *(name for name in classes if not any(is_a(own, name) for own in phrases))])
    detections = [found for found in detections if found.score >= detector.threshold]
    labels, boxes = [detector.labels_for(region.phrase) for region in scene.regions], scene.boxes
    pairs = match_regions(boxes, labels, detections)
    regions = []
    for index, region in enumerate(scene.regions):
        if index in pairs:
            found, overlap = detections[pairs[index][0]], pairs[index][1]
            regions.append(
                RegionReport(region.phrase, overlap >= LEAST_IOU, overlap, found.score, found.label, found.box)
            )
        else:
            regions.append(
                RegionReport(region.phrase, False, 0.0) if labels[index] else RegionReport(region.phrase, None)
            )
    # What fills an unchecked region may well be what it asked for.
    unchecked = [box for own, box in zip(labels, boxes, strict=True) if not own]
    taken = {index for index, _ in pairs.values()}
    extras = [
        found
        for index, found in enumerate(detections)
        if index not in taken and all(iou(box, found.box) < LEAST_IOU for box in unchecked)
    ]
    watched = [*classes, *(own for own in phrases if any(is_a(own, name) for name in classes))] if extras else []
    barred = {label for name in watched for label in detector.labels_for(name)}
    strays = tuple(found for found in extras if found.label in barred)
    return Verification(detector.name, tuple(regions), tuple(extras), strays=strays)


def match_regions(
    boxes: Sequence[Box], labels: Sequence[frozenset[str]], detections: Sequence[Detection]
) -> dict[int, tuple[int, float]]:
    """For each box that overlaps a free detection with one of its labels, that detection's index and the IoU."""
    overlaps = [
        [iou(box, found.box) * (found.label in own) for found in detections]
        for own, box in zip(labels, boxes, strict=True)
    ]
    # Finding one more region is worth more than any gain in overlap.
    pairs = best_pairs([[overlap + len(boxes) * (overlap >= LEAST_IOU) for overlap in row] for row in overlaps])
    return {row: (column, overlaps[row][column]) for row, column in pairs.items()}


def best_pairs(scores: Sequence[Sequence[float]]) -> dict[int, int]:
    """The column of each row in the one-to-one matching with the highest total. A score of 0 makes no pair."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    pairs = zip(*linear_sum_assignment(np.array(scores), maximize=True), strict=True) if scores else ()
    return {int(row): int(column) for row, column in pairs if scores[row][column]}
