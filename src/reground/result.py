"""An image, and all that made it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reground.errors import FlaggedError
from reground.formats.drawing import draw_attention, draw_regions
from reground.formats.images import write_image
from reground.formats.record import Record
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import ModelSource
from reground.verification.report import Verification


@dataclass(frozen=True, eq=False)
class Result:
    image: Image.Image
    scene: Scene
    settings: Settings  # every field is given, so they make this image again
    seed: int
    model: ModelSource
    warnings: tuple[str, ...] = ()
    flagged: bool = False  # by the model's safety checker; `image` is left as it is
    verification: Verification | None = None
    attention: Mapping[str, NDArray[np.float32]] = field(default_factory=dict, repr=False)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = True, embed_pictures: bool = False) -> None:
        """Write a PNG, JPEG or WebP that holds the scene, the settings and the model's name, unless it was flagged."""
        if self.flagged:
            raise FlaggedError(
                f"The safety checker flagged the image for {path} (seed {self.seed}), so it was not saved."
            )
        record = Record.of(self.scene, self.settings, self.model)
        write_image(self.image, Path(path), record, overwrite=overwrite, embed_pictures=embed_pictures)

    def overlay(self) -> Image.Image:
        """The image with its regions drawn and labelled, in the colours of their verdicts if it was verified."""
        return (self.verification.overlay if self.verification else draw_regions)(self.image, self.scene)

    def attention_overlay(self) -> Image.Image:
        """A panel for each phrase, with its attention map over the image. Needs `attention=True` in the call."""
        return draw_attention(self.image, self.scene, self.attention)

    def _repr_png_(self) -> bytes | None:
        """For notebooks: with its verdicts if it was verified, and not at all if it was flagged."""
        return None if self.flagged else (self.overlay() if self.verification else self.image)._repr_png_()
