"""What verification needs of a detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from PIL import Image

from reground.spec.boxes import Box


@dataclass(frozen=True)
class Detection:
    label: str
    box: Box  # in fractions of the image
    score: float


class Detector(Protocol):
    name: str
    threshold: float  # the score from which a detection is believed

    def labels_for(self, phrase: str) -> frozenset[str]:
        """The labels that count as `phrase`. None at all, if the detector cannot know it."""

    def __call__(self, image: Image.Image, phrases: Sequence[str]) -> list[Detection]:
        """Detections down to a low score. A detector with fixed classes has no use for `phrases`."""
