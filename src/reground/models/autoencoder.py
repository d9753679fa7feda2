"""Between pixels and latents."""

from dataclasses import dataclass

import torch
from diffusers import AutoencoderKL
from PIL import Image
from torch import Tensor

from reground.errors import SamplingError

PIXELS_AT_ONCE = 256 * 256  # decoding needs more memory than denoising, so it goes in small batches


@dataclass(frozen=True)
class Autoencoder:
    module: AutoencoderKL

    @property
    def factor(self) -> int:
        """Pixels along one side of a latent cell."""
        return 2 ** (len(self.module.config["block_out_channels"]) - 1)

    def encode(self, pixels: Tensor) -> Tensor:
        """The float32 latents of pictures with values from -1 to 1."""
        pixels = pixels.to(self.module.device, self.module.dtype, memory_format=torch.channels_last)
        return self.module.encode(pixels).latent_dist.mean.float() * self.module.config["scaling_factor"]

    def decode(self, latents: Tensor) -> list[Image.Image]:
        latents = (latents / self.module.config["scaling_factor"]).to(self.module.dtype)
        images = []
        for chunk in latents.split(max(1, PIXELS_AT_ONCE // (latents[0, 0].numel() * self.factor**2))):
            pixels = self.module.decode(chunk.contiguous(memory_format=torch.channels_last)).sample.float()
            if not pixels.isfinite().all():
                raise SamplingError("The VAE's output is not finite. Try a higher precision, such as --dtype float32.")
            levels = ((pixels + 1) * 127.5).round().clamp(0, 255).byte()
            images += [Image.fromarray(image) for image in levels.permute(0, 2, 3, 1).cpu().numpy()]
        return images
