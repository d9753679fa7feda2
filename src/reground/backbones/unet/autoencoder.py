"""Between pixels and latents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from diffusers import AutoencoderKL
from PIL import Image
from torch import Tensor

from reground.errors import SamplingError

PIXELS_AT_ONCE = 256 * 256  # decoding needs more memory than denoising, so it goes in small batches


def as_pixels(images: Sequence[Image.Image]) -> Tensor:
    """RGB images of one size as (images, 3, height, width), from -1 to 1."""
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2) / 127.5 - 1


@dataclass(frozen=True)
class Autoencoder:
    module: AutoencoderKL

    def __post_init__(self) -> None:
        # Each follows a norm whose output nothing else reads, and which takes up to 130 MB for SD.
        for layer in self.module.modules():
            if isinstance(layer, torch.nn.SiLU):
                layer.inplace = True

    @property
    def factor(self) -> int:
        """Pixels along one side of a latent cell."""
        return 2 ** (len(self.module.config["block_out_channels"]) - 1)

    def encode(self, pixels: Tensor, tiled: bool = False) -> Tensor:
        """The float32 latents of pictures with values from -1 to 1."""
        pixels = pixels.to(self.module.device, self.module.dtype, memory_format=torch.channels_last)
        moments = self.module._tiled_encode(pixels) if tiled else self.module.encode(pixels).latent_dist.parameters
        return moments.chunk(2, 1)[0].float() * self.module.config["scaling_factor"]

    def decode(self, latents: Tensor, tiled: bool = False) -> list[Image.Image]:
        decode = self.module.tiled_decode if tiled else self.module.decode
        latents = (latents / self.module.config["scaling_factor"]).to(self.module.dtype)
        images = []
        for chunk in latents.split(max(1, PIXELS_AT_ONCE // (latents[0, 0].numel() * self.factor**2))):
            pixels = decode(chunk.contiguous(memory_format=torch.channels_last)).sample.float()
            if not pixels.isfinite().all():
                raise SamplingError("The VAE's output is not finite. Try a higher precision, such as float32.", "dtype")
            levels = ((pixels + 1) * 127.5).round().clamp(0, 255).byte()
            images += [Image.fromarray(image) for image in levels.permute(0, 2, 3, 1).cpu().numpy()]
        return images
