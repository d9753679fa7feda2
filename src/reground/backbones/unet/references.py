"""What GLIGEN's text-and-image checkpoints take from a region's reference image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

FEATURE_LENGTH = 28.7  # that of a typical phrase's feature


@dataclass(frozen=True)
class ReferenceEncoder:
    processor: Any
    encoder: Any  # CLIP's vision model, with its projection
    projection: nn.Module  # from there to where the phrases' features are

    def __call__(self, images: Sequence[Image.Image]) -> Tensor:
        pixels = self.processor(list(images), return_tensors="pt").pixel_values
        features = self.projection(self.encoder(pixels.to(self.encoder.device, self.encoder.dtype)).image_embeds)
        return FEATURE_LENGTH * F.normalize(features.float())
