"""ControlNet, through the same walk as the U-Net's way down."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from reground.backbones.unet.block import Context, repeat_batch
from reground.backbones.unet.network import Network


class ControlNet(Network):
    def hint(self, images: Sequence[Image.Image], size: tuple[int, int]) -> Tensor:
        """The features of control images, stretched to `size`. No step changes them."""
        net = self.module
        levels = np.stack([np.asarray(image.resize(size, Image.Resampling.LANCZOS)) for image in images])
        pixels = torch.from_numpy(levels).to(net.device).permute(0, 3, 1, 2) / 255
        if net.config.controlnet_conditioning_channel_order == "bgr":
            pixels = pixels.flip(1)
        return net.controlnet_cond_embedding(pixels.to(net.dtype))

    def __call__(self, latents: Tensor, timesteps: Tensor, context: Context, hint: Tensor) -> list[Tensor]:
        """What to add to each skip connection of the U-Net, and last to its middle block."""
        x, time = self._enter(latents, timesteps, context)
        features = self._descend(x + repeat_batch(hint, len(x)), time, context, None)
        outlets = [*self.module.controlnet_down_blocks, self.module.controlnet_mid_block]
        return [repeat_batch(outlet(feature), context.rows) for outlet, feature in zip(outlets, features, strict=True)]
