"""Between pixels and latents."""

from dataclasses import dataclass
from functools import partial

import torch
from diffusers import AutoencoderKL
from diffusers.models.upsampling import Upsample2D
from PIL import Image
from torch import Tensor

from reground.backbones.pixels import as_images
from reground.backbones.upsampling import upsample

PIXELS_AT_ONCE = 512 * 512  # decoding needs more memory than denoising, so it goes in small batches


@dataclass(frozen=True)
class Autoencoder:
    module: AutoencoderKL

    def __post_init__(self) -> None:
        for layer in self.module.modules():
            if isinstance(layer, torch.nn.SiLU):
                layer.inplace = True  # it follows a norm whose output nothing else reads: up to 130 MB for SD
            elif isinstance(layer, Upsample2D) and layer.use_conv:
                layer.forward = partial(upsample, layer)

    @property
    def factor(self) -> int:
        """Pixels along one side of a latent cell."""
        return 2 ** (len(self.module.config["block_out_channels"]) - 1)

    def encode(self, pixels: Tensor, tiled: bool = False) -> Tensor:
        """The float32 latents of pictures with values from -1 to 1."""
        pixels = pixels.to(self.module.device, self.module.dtype, memory_format=torch.channels_last)
        moments = self.module._tiled_encode(pixels) if tiled else self.module.encode(pixels).latent_dist.parameters
        return self._to_latents(moments.chunk(2, 1)[0].float())

    def decode(self, latents: Tensor, tiled: bool = False) -> list[Image.Image]:
        decode = self.module.tiled_decode if tiled else self.module.decode
        latents = self._from_latents(latents).to(self.module.dtype)
        images = []
        for chunk in latents.split(max(1, PIXELS_AT_ONCE // (latents[0, 0].numel() * self.factor**2))):
            images += as_images(decode(chunk.contiguous(memory_format=torch.channels_last)).sample)
        return images

    def _to_latents(self, means: Tensor) -> Tensor:
        return means * self.module.config["scaling_factor"]

    def _from_latents(self, latents: Tensor) -> Tensor:
        return latents / self.module.config["scaling_factor"]
