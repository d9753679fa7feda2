"""Choosing a detector by name."""

import torch

from reground.spec.source import BUNDLED_MODEL
from reground.verification.detection import Detector

DEFAULT_DETECTOR = "google/owlv2-base-patch16-ensemble"


def load_detector(name: str | None = None, device: str | torch.device = "cpu") -> Detector:
    """Load "shapes", or a transformers detector by Hub id or folder."""
    # Each is imported only when it is wanted, since both are slow to import.
    if name == BUNDLED_MODEL:
        from reground.verification.shapes import ShapesDetector

        return ShapesDetector()
    from reground.verification.pretrained import load_pretrained_detector

    return load_pretrained_detector(name or DEFAULT_DETECTOR, torch.device(device))
