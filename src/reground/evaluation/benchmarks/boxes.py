"""Scoring for the benchmarks whose boxes are the truth."""

from collections.abc import Sequence

from reground.evaluation.benchmark import Case, Evidence, Tally, share, total
from reground.spec.boxes import Box, area, shared_area
from reground.verification.detection import Detection
from reground.verification.matching import LEAST_IOU, match_regions

SIZES = {"small": 0.04, "medium": 0.16, "large": 1.0}  # the most of the image that a box covers
OVERLAPS = {"no overlap": 0.0, "light overlap": 0.3, "heavy overlap": 1.0}  # the most of a box that another covers


def instance_success(case: Case, evidence: Evidence) -> Tally:
    return success_tally(matched_ious(case, evidence.detections))


def matched_ious(case: Case, detections: Sequence[Detection]) -> list[float]:
    """Each object's IoU with a detection of its class, matched one to one."""
    boxes, labels = [box for _, box in case.objects], [frozenset([name]) for name, _ in case.objects]
    pairs = match_regions(boxes, labels, detections)
    return [pairs[at][1] if at in pairs else 0.0 for at in range(len(boxes))]


def success_tally(ious: Sequence[float], group: str = "") -> Tally:
    """Objects found at an IoU of 0.5, images with all of them, and the mean IoU."""
    if not ious:
        return {}
    found, group = sum(overlap >= LEAST_IOU for overlap in ious), f" {group}".rstrip()
    tally = share(f"instance_success{group}", found, len(ious)) | share(f"image_success{group}", found == len(ious))
    return tally | share(f"mean_iou{group}", sum(ious), len(ious))


def by_size_and_overlap(case: Case, ious: Sequence[float]) -> Tally:
    """Every group is listed, even if it is empty, so that the groups keep their order."""
    boxes = [box for _, box in case.objects]
    groups = [
        (_group(SIZES, area(box)), _group(OVERLAPS, _covered(box, boxes[:at] + boxes[at + 1 :])))
        for at, box in enumerate(boxes)
    ]
    members = {name: [iou for iou, of in zip(ious, groups, strict=True) if name in of] for name in SIZES | OVERLAPS}
    return total(
        [share(f"instance_success {name}", sum(v >= LEAST_IOU for v in of), len(of)) for name, of in members.items()]
        + [share(f"mean_iou {name}", sum(of), len(of)) for name, of in members.items()]
    )


def _covered(box: Box, others: Sequence[Box]) -> float:
    return max((shared_area(box, other) for other in others), default=0.0) / area(box)


def _group(limits: dict[str, float], value: float) -> str:
    return next(name for name, limit in limits.items() if round(value, 9) <= limit)
