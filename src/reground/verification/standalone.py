"""Checking a picture from any generator or camera, without an image model."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from reground.errors import InputError
from reground.formats.images import read_record
from reground.spec.rasters import Source, read_picture
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import BUNDLED_MODEL, BUNDLED_MODELS
from reground.verification.checking import check_classes, check_image
from reground.verification.detection import Detector
from reground.verification.loading import load_detector
from reground.verification.report import Verification

if TYPE_CHECKING:
    import torch


def verify(
    image: Source,
    scene: Scene,
    *,
    detector: str | os.PathLike[str] | Detector | None = None,
    threshold: float | None = None,
    allow_extras: bool = False,
    classes: Sequence[str] = (),
    device: "str | torch.device | None" = None,
) -> Verification:
    """Check a picture, or its file, against a scene.

    A named detector is loaded on each call. For many pictures, pass what `load_detector` returns.
    """
    settings = Settings(threshold=threshold, allow_extras=allow_extras, classes=classes)
    if not isinstance(scene, Scene):
        raise InputError(f"The scene is a {type(scene).__name__}. Give a Scene, such as one from read_scenes.", "scene")
    if not scene.regions and not settings.classes:
        raise InputError("The scene has no regions, so there is nothing to check. Give it one.", "box")
    picture = read_picture(image).convert("RGB")
    loaded = load_detector(_stored_detector(image) if detector is None else detector, device)
    check_classes(loaded, settings.classes)
    return check_image(picture, scene, loaded, settings)


def _stored_detector(image: Source) -> str | None:
    """For a PNG that ReGround made, the detector that it names, or that of a bundled model."""
    if isinstance(image, Image.Image):
        return None
    try:
        source = read_record(Path(image)).model
    except InputError:
        return None
    return source.detector or (BUNDLED_MODEL if source.model in BUNDLED_MODELS else None)
