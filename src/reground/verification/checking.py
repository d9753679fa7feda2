"""Checking an image against its scene: each region, and then every object that no region asked for."""

from collections.abc import Sequence
from dataclasses import replace

from PIL import Image, ImageStat

from reground.errors import InputError
from reground.spec.boxes import Box, in_pixels, iou
from reground.spec.painting import painted_pixels
from reground.spec.phrases import is_a
from reground.spec.prompts import plain
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.values import quoted
from reground.verification.counting import surplus_of
from reground.verification.detection import Detection, Detector, has_open_vocabulary, is_unnamed
from reground.verification.matching import LEAST_IOU, match_regions, share_inside
from reground.verification.occlusion import find_hidden
from reground.verification.report import RegionReport, Verification

FAINT = 0.5  # a detection from this share of the threshold may still be an object
SURE_COPY = 0.7  # no box vouches for a copy, so it needs this share of the score of the object that it copies
PART_INSIDE = 0.8  # a detection with this much of it inside a like one is a part of that object
_GRID = (256, 256)


def check_classes(detector: Detector, classes: Sequence[str]) -> None:
    for name in classes:
        if not detector.labels_for(name):
            raise InputError(f"The detector cannot know the class {quoted(name)}. Choose another detector.", "detector")


def check_image(image: Image.Image, scene: Scene, detector: Detector, settings: Settings | None = None) -> Verification:
    """Of the settings, this reads `threshold`, `allow_extras` and `classes`."""
    return _Check(scene, detector, settings or Settings()).run(image)


class _Check:
    def __init__(self, scene: Scene, detector: Detector, settings: Settings) -> None:
        self._scene, self._detector, self._settings = scene, detector, settings
        self._boxes, self._phrases = scene.boxes, [plain(region.phrase) for region in scene.regions]
        self._labels = [frozenset(detector.labels_for(phrase) if phrase else ()) for phrase in self._phrases]
        self._drawn, self._kept, self._erased = (
            [index for index, region in enumerate(scene.regions) if region.action == action]
            for action in ("draw", "keep", "erase")
        )
        self._painted = painted_pixels(scene, _GRID) if scene.source_image else None

    def run(self, image: Image.Image) -> Verification:
        sure, faint = self._detect(image)
        reports, extras = self._find_drawn(sure)
        # What fills an unchecked region may well be what it asked for.
        unchecked = [self._boxes[index] for index in self._drawn if not self._labels[index]]
        extras, faint = _outside(extras, unchecked), _outside(faint, unchecked)
        reports |= {index: RegionReport(self._phrases[index], True, action="keep") for index in self._kept}
        reports |= {index: self._check_erased(index, extras) for index in self._erased}
        regions = tuple(reports[index] for index in sorted(reports))

        watched = self._watched() if extras or faint else []
        barred = {label for name in watched for label in self._detector.labels_for(name)}
        strays = tuple(found for found in extras if found.label in barred)
        report = Verification(self._detector.name, regions, tuple(extras), strays=strays)
        if self._settings.allow_extras:
            return report
        # What fills a missing region is that region gone wrong, and not a further object.
        missing = [self._boxes[index] for index in self._drawn if reports[index].found is False]
        new = self._new_objects(_outside([*extras, *faint], missing), regions)
        doubtful = [found for found in new if found in faint and found.label in barred]
        doubtful += [found for found in new if watched and is_unnamed(self._detector, found)]
        copies = [found for found in new if found in extras and self._is_convincing(found, regions)]
        surplus = surplus_of(copies, regions, plain(self._scene.prompt), self._detector)
        return replace(report, surplus=tuple(surplus), doubtful=tuple(doubtful))

    def _detect(self, image: Image.Image) -> tuple[list[Detection], list[Detection]]:
        """The detections that count and the faint ones, without those of kept objects."""
        phrases, classes = list(filter(None, self._phrases)), self._settings.classes
        # A class that a phrase stands for is not asked for again, or the two would compete for its object.
        queries = [*phrases, *(name for name in classes if not any(is_a(phrase, name) for phrase in phrases))]
        threshold = self._detector.threshold if self._settings.threshold is None else self._settings.threshold
        detections = list(self._detector(image, queries))
        if in_wrong_units := [found.box for found in detections if max(found.box) > 2]:
            raise InputError(
                f"The detector gave the box {quoted(in_wrong_units[0])}. Have it divide pixels by the image's size.",
                "detector",
            )
        detections = [found for found in detections if not self._is_kept(found, threshold)]
        sure = [found for found in detections if found.score >= threshold]
        return sure, [found for found in detections if FAINT * threshold <= found.score < threshold]

    def _is_kept(self, found: Detection, threshold: float) -> bool:
        """Whether it is a kept object under any label, or a member or part of one."""
        if not self._kept:
            return False
        overlap = max(iou(found.box, self._boxes[index]) for index in self._kept)
        drawn = (iou(found.box, self._boxes[index]) for index in self._drawn if found.label in self._labels[index])
        if max(drawn, default=0) > max(overlap, LEAST_IOU):
            return False
        unclear = found.score < threshold or is_unnamed(self._detector, found)
        around = (index for index in self._kept if share_inside(found.box, self._boxes[index]) > 0.5)
        return overlap >= LEAST_IOU or any(unclear or found.label in self._labels[index] for index in around)

    def _find_drawn(self, detections: Sequence[Detection]) -> tuple[dict[int, RegionReport], list[Detection]]:
        """A report for each drawn region, by its index, and the detections that none of them took."""
        labels = [self._labels[index] for index in self._drawn]
        pairs = match_regions([self._boxes[index] for index in self._drawn], labels, detections)
        reports, taken = {}, {}
        for row, index in enumerate(self._drawn):
            phrase = self._phrases[index]
            if row in pairs:
                found, overlap = detections[pairs[row][0]], pairs[row][1]
                reports[index] = RegionReport(
                    phrase, overlap >= LEAST_IOU, overlap, found.score, found.label, found.box
                )
                taken[index] = found
            else:
                reports[index] = RegionReport(phrase, False, 0.0) if labels[row] else RegionReport(phrase, None)
        free = [found for at, found in enumerate(detections) if all(at != column for column, _ in pairs.values())]

        regions, nearer = self._scene.regions, list[int]()
        for index in reversed(self._scene.depth_order):
            if index in reports and self._labels[index]:
                # With `allow_extras`, as in images stored by 0.1.0, only a stated layer hides anything.
                hiding = [
                    at for at in nearer if regions[at].layer > regions[index].layer or not self._settings.allow_extras
                ]
                candidates = [*free, *([taken[index]] if index in taken else [])]
                reports[index], pieces = find_hidden(
                    reports[index], self._boxes[index], [self._boxes[at] for at in hiding], candidates, self._detector
                )
                free = [found for found in free if found not in pieces]
            if index in self._kept or (index in reports and reports[index].found is not False):
                nearer.append(index)
        return reports, free

    def _check_erased(self, index: int, extras: Sequence[Detection]) -> RegionReport:
        phrase, box = self._phrases[index], self._boxes[index]
        if left := [found for found in extras if share_inside(found.box, box) >= 0.5]:
            found = max(left, key=lambda found: found.score)
            return RegionReport(phrase, False, iou(found.box, box), found.score, found.label, found.box, "erase")
        would_be_seen = self._labels[index] if phrase else not has_open_vocabulary(self._detector)
        return RegionReport(phrase, True if would_be_seen else None, action="erase")

    def _watched(self) -> list[str]:
        """The settings' classes, and the phrases that stand for them."""
        classes = self._settings.classes
        return [*classes, *(phrase for phrase in set(self._phrases) if any(is_a(phrase, name) for name in classes))]

    def _new_objects(self, detections: Sequence[Detection], regions: Sequence[RegionReport]) -> list[Detection]:
        """Without what the source image already had, second boxes on one object, and parts of an object."""
        known = [Detection(region.label, region.box, 1) for region in regions if region.label and region.box]
        new: list[Detection] = []
        for found in sorted(detections, key=lambda found: -found.score):
            unnamed = is_unnamed(self._detector, found)
            like = [other.box for other in known + new if unnamed or other.label == found.label]
            seen = any(iou(found.box, box) >= LEAST_IOU or share_inside(found.box, box) >= PART_INSIDE for box in like)
            if not seen and self._was_painted(found):
                new.append(found)
        return new

    def _is_convincing(self, found: Detection, regions: Sequence[RegionReport]) -> bool:
        """A threshold that the user gave is taken at its word."""
        scores = [region.score or 0 for region in regions if region.found and region.label == found.label]
        return self._settings.threshold is not None or found.score >= SURE_COPY * min(scores, default=0)

    def _was_painted(self, found: Detection) -> bool:
        if self._painted is None:
            return True
        pixels = ImageStat.Stat(self._painted.crop(in_pixels(found.box, _GRID)))
        return pixels.sum[0] > 255 / 2 * pixels.count[0]


def _outside(detections: Sequence[Detection], boxes: Sequence[Box]) -> list[Detection]:
    """The detections that fill none of the boxes."""
    return [found for found in detections if all(iou(box, found.box) < LEAST_IOU for box in boxes)]
