"""A loaded checkpoint."""

import ctypes
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from reground.backbones.defaults import ModelDefaults
from reground.backbones.unet.autoencoder import Autoencoder
from reground.backbones.unet.controlnet import ControlNet
from reground.backbones.unet.grounding import grounding_tokens
from reground.backbones.unet.network import UNet
from reground.backbones.unet.references import ReferenceEncoder
from reground.backbones.unet.text import TextEncoder
from reground.spec import rasters
from reground.spec.scene import Scene
from reground.spec.source import ModelSource

if TYPE_CHECKING:
    from reground.backbones.unet.safety import SafetyChecker

Part = Literal["encoders", "denoisers", "vae", "safety"]
LARGE_SIDE = 512


@dataclass(frozen=True)
class Model:
    source: ModelSource
    text: TextEncoder = field(repr=False)
    unet: UNet = field(repr=False)
    vae: Autoencoder = field(repr=False)
    schedule: dict[str, Any] = field(repr=False)  # the scheduler's config
    defaults: ModelDefaults = field(default_factory=ModelDefaults, repr=False)
    safety_check: "SafetyChecker | None" = field(default=None, repr=False)
    controlnet: ControlNet | None = field(default=None, repr=False)
    references: ReferenceEncoder | None = field(default=None, repr=False)
    offloads_from: torch.device | None = None  # the device, if it holds only the part that is at work
    grounded_unasked: bool = False  # a plain model that was given the default grounding layers

    @property
    def device(self) -> torch.device:
        return self.offloads_from or self.unet.module.conv_in.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.unet.module.conv_in.weight.dtype

    @property
    def grounded(self) -> bool:
        return hasattr(self.unet.module, "position_net")

    @property
    def inpaints(self) -> bool:
        """Whether the U-Net also reads the picture that it paints into."""
        return self.unet.module.config.in_channels > self.unet.module.config.out_channels

    @property
    def native_side(self) -> int:
        return self.unet.module.config.sample_size * self.vae.factor

    def grounding_tokens(self, scenes: Sequence[Scene]) -> Tensor:
        regions = [region for scene in scenes for region in scene.regions]
        self.summon("encoders")
        phrases, references = self.text.phrases([region.phrase for region in regions]), {}
        if self.references and (images := {row: own.image for row, own in enumerate(regions) if own.image}):
            references = dict(zip(images, self.references([*map(rasters.decode, images.values())]), strict=True))
        self.summon("denoisers")
        layouts = [scene.boxes for scene in scenes]
        return grounding_tokens(self.unet.module.position_net, phrases, layouts, references=references)

    @torch.inference_mode(False)  # weights moved in that mode could not take part in guidance
    def summon(self, part: Part) -> None:
        """Call before using a part. With offloading, it takes the place of the others on the device."""
        if self.offloads_from is None:
            return
        parts = self.parts()
        wanted = parts.pop(part)
        if any(next(module.parameters()).device.type != self.offloads_from.type for module in wanted):
            for modules in parts.values():
                nn.ModuleList(modules).cpu()
            nn.ModuleList(wanted).to(self.offloads_from)

    def release_freed_memory(self) -> None:
        """Call before a pass. glibc keeps what the last one freed, often in pieces too small to use: 0.5 GB for SD."""
        if self.device.type == "cpu" and self.native_side >= LARGE_SIDE and platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def parts(self) -> dict[Part, list[nn.Module]]:
        vision = [self.references.encoder, self.references.projection] if self.references else []
        return {
            "encoders": [*self.text.modules.values(), *vision],
            "denoisers": [net.module for net in (self.unet, self.controlnet) if net],
            "vae": [self.vae.module],
            "safety": [self.safety_check.checker] if self.safety_check else [],
        }
