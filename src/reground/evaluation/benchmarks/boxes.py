"""Scoring shared by the benchmarks whose own boxes are the truth."""

from reground.evaluation.benchmark import Case, Evidence, Tally, share
from reground.verification.matching import LEAST_IOU, match_regions


def instance_success(case: Case, evidence: Evidence) -> Tally:
    """Regions with a detection of their class at an IoU of 0.5, images with all of them, and the mean IoU."""
    labels = [frozenset([region.phrase]) for region in case.scene.regions]
    if not labels:
        return {}
    overlaps = [overlap for _, overlap in match_regions(case.scene.boxes, labels, evidence.detections).values()]
    found = sum(overlap >= LEAST_IOU for overlap in overlaps)
    tally = share("instance_success", found, len(labels)) | share("image_success", found == len(labels))
    return tally | share("mean_iou", sum(overlaps), len(labels))
