"""Between RGB images and a VAE's tensors of shape (images, 3, height, width), from -1 to 1."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from reground.errors import SamplingError


def as_pixels(images: Sequence[Image.Image]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2) / 127.5 - 1


def as_images(pixels: Tensor) -> list[Image.Image]:
    if not pixels.isfinite().all():
        raise SamplingError("The VAE's output is not finite. Try a higher precision, such as float32.", "dtype")
    levels = ((pixels.float() + 1) * 127.5).round().clamp(0, 255).byte()
    return [Image.fromarray(image) for image in levels.permute(0, 2, 3, 1).cpu().numpy()]
