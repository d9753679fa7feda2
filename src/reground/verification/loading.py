"""Choosing a detector by name."""

import os
from typing import TYPE_CHECKING

from reground.errors import InputError
from reground.spec.source import BUNDLED_MODEL, canonical_name
from reground.verification.detection import Detector

if TYPE_CHECKING:
    import torch

DEFAULT_DETECTOR = "google/owlv2-base-patch16-ensemble"


def load_detector(
    detector: str | os.PathLike[str] | Detector | None = None, device: "str | torch.device | None" = "cpu"
) -> Detector:
    """Load "shapes", or a transformers detector by Hub id or folder. A user's own detector is checked and returned."""
    if isinstance(detector, Detector):
        return detector
    if not isinstance(detector, str | os.PathLike | None):
        raise InputError(
            f"This {type(detector).__name__} is no detector. Give a name, or an object that can be called and has "
            "`name`, `threshold` and `labels_for`.",
            "detector",
        )
    # Each is imported only when it is wanted, since both are slow to import.
    if detector == BUNDLED_MODEL:
        from reground.verification.shapes import ShapesDetector

        return ShapesDetector()
    from reground.verification.pretrained import load_pretrained_detector
    from reground.weights.devices import choose_device

    return load_pretrained_detector(canonical_name(detector or DEFAULT_DETECTOR), choose_device(device))
