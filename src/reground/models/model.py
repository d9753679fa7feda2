"""A loaded checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from reground.models.autoencoder import Autoencoder
from reground.models.controlnet import ControlNet
from reground.models.defaults import ModelDefaults
from reground.models.grounding import grounding_tokens
from reground.models.text import TextEncoder
from reground.models.unet import UNet
from reground.scene import Scene
from reground.source import ModelSource

SafetyCheck = Callable[[Sequence[Image.Image]], list[bool]]


@dataclass(frozen=True)
class Model:
    source: ModelSource
    text: TextEncoder = field(repr=False)
    unet: UNet = field(repr=False)
    vae: Autoencoder = field(repr=False)
    schedule: dict[str, Any] = field(repr=False)  # the scheduler's config
    defaults: ModelDefaults = field(default_factory=ModelDefaults, repr=False)
    safety_check: SafetyCheck | None = field(default=None, repr=False)
    controlnet: ControlNet | None = field(default=None, repr=False)

    @property
    def device(self) -> torch.device:
        return self.unet.module.conv_in.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.unet.module.conv_in.weight.dtype

    @property
    def grounded(self) -> bool:
        return hasattr(self.unet.module, "position_net")

    @property
    def native_side(self) -> int:
        return self.unet.module.config.sample_size * self.vae.factor

    def grounding_tokens(self, scenes: Sequence[Scene]) -> Tensor:
        phrases = self.text.phrases([region.phrase for scene in scenes for region in scene.regions])
        return grounding_tokens(self.unet.module.position_net, phrases, [scene.boxes for scene in scenes])
