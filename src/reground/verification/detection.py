"""What verification needs of a detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from PIL import Image

from reground.spec.boxes import Box


@dataclass(frozen=True)
class Detection:
    label: str
    box: Box  # in fractions of the image
    score: float

    def __post_init__(self) -> None:
        # A user's detector may give lists, arrays or tensors.
        vars(self).update(box=tuple(map(float, self.box)), score=float(self.score))


@runtime_checkable
class Detector(Protocol):
    """It may also have `labels_for_part(phrase)`: the labels that a piece or a malformed copy of the thing can get."""

    name: str
    threshold: float  # the least score of a detection that counts

    def labels_for(self, phrase: str) -> frozenset[str]:
        """The labels that count as `phrase`. None at all, if the detector cannot know it."""

    def __call__(self, image: Image.Image, phrases: Sequence[str]) -> list[Detection]:
        """Detections down to a low score. A detector with fixed classes has no use for `phrases`."""


def part_labels(detector: Detector, phrase: str) -> frozenset[str]:
    return frozenset(getattr(detector, "labels_for_part", detector.labels_for)(phrase))


def is_unnamed(detector: Detector, detection: Detection) -> bool:
    """Whether the detector saw an object but could not say what it is, as with a "blue blob"."""
    return hasattr(detector, "labels_for_part") and not detector.labels_for(detection.label)


def has_open_vocabulary(detector: Detector) -> bool:
    """Such a detector takes any words as labels, and reports only what it is asked about."""
    return bool(detector.labels_for("anything"))
