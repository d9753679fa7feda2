"""Stable Diffusion's U-Net families, with or without GLIGEN's layers, as a backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from PIL import Image
from torch import Tensor, nn

from reground.backbones.autoencoder import Autoencoder
from reground.backbones.defaults import ModelDefaults
from reground.backbones.maps import Grid
from reground.backbones.protocol import Conditioning, Traits
from reground.backbones.unet.controlnet import ControlNet
from reground.backbones.unet.denoiser import UNetDenoiser
from reground.backbones.unet.grounding import grounding_tokens
from reground.backbones.unet.network import UNet
from reground.backbones.unet.references import ReferenceEncoder
from reground.backbones.unet.resolving import resolve
from reground.backbones.unet.samplers import DiffusionSampler
from reground.backbones.unet.text import TextEncoder
from reground.spec import rasters
from reground.spec.scene import Scene
from reground.spec.settings import GROUNDING_SETTINGS, Settings
from reground.spec.source import ModelSource
from reground.weights.devices import prepare_heap

if TYPE_CHECKING:
    from reground.backbones.safety import SafetyChecker


@dataclass(frozen=True)
class UNetBackbone:
    source: ModelSource
    text: TextEncoder = field(repr=False)
    unet: UNet = field(repr=False)
    vae: Autoencoder = field(repr=False)
    schedule: dict[str, Any] = field(repr=False)  # the scheduler's config
    defaults: ModelDefaults = field(default_factory=ModelDefaults, repr=False)
    safety_check: "SafetyChecker | None" = field(default=None, repr=False)
    controlnet: ControlNet | None = field(default=None, repr=False)
    references: ReferenceEncoder | None = field(default=None, repr=False)
    offload_device: torch.device | None = None

    @property
    def device(self) -> torch.device:
        return self.offload_device or self.unet.module.conv_in.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.unet.module.conv_in.weight.dtype

    @cached_property
    def traits(self) -> Traits:
        net, factor = self.unet.module, self.vae.factor
        grounded = hasattr(net, "position_net")
        unused = ["embedded_guidance", "pad_phrases", *(() if grounded else GROUNDING_SETTINGS)]
        unused += [] if self.controlnet else ["control_scale"]
        return Traits(
            native_side=net.config.sample_size * factor,
            factor=factor,
            stride=factor * 2 ** (len(net.down_blocks) - 1),
            channels=net.config.out_channels,
            width=net.conv_in.out_channels,
            grounded=grounded,
            hooks=frozenset(["loss", "edit", "mask", "split"]),
            settings=frozenset(Settings.model_fields).difference(unused),
            layers=self.unet.layers,
        )

    @property
    def inpaints(self) -> bool:
        """Whether the U-Net also reads the picture that it paints into."""
        return self.unet.module.config.in_channels > self.unet.module.config.out_channels

    def resolve(self, scene: Scene, settings: Settings) -> tuple[Settings, list[str]]:
        return resolve(self, scene, settings)

    def check_text(self, text: str, name: str, field: str | None = None) -> None:
        self.defaults.check_words(self.text.words(text), name, field)
        self.text.check(text, name, field)

    def spans(self, text: str) -> list[tuple[int, int]]:
        return self.text.spans(text)

    def encode(self, pixels: Tensor, tiled: bool = False) -> Tensor:
        return self.vae.encode(pixels, tiled)

    def decode(self, latents: Tensor, tiled: bool = False) -> list[Image.Image]:
        prepare_heap(latents)
        return self.vae.decode(latents, tiled)

    def sampler(self, settings: Settings, grid: Grid) -> DiffusionSampler:
        return DiffusionSampler(self.schedule, settings)

    def condition(self, batch: Sequence[Conditioning], settings: Settings) -> UNetDenoiser:
        return UNetDenoiser(self, batch, settings)

    def grounding_tokens(self, scenes: Sequence[Scene]) -> Tensor:
        regions = [region for scene in scenes for region in scene.regions]
        phrases, references = self.text.phrases([region.phrase for region in regions]), {}
        if self.references and (images := {row: region.image for row, region in enumerate(regions) if region.image}):
            references = dict(zip(images, self.references([*map(rasters.decode, images.values())]), strict=True))
        layouts = [scene.boxes for scene in scenes]
        return grounding_tokens(self.unet.module.position_net, phrases, layouts, references=references)

    def parts(self) -> list[list[nn.Module]]:
        """The groups of modules that are offloaded together."""
        vision = [self.references.encoder, self.references.projection] if self.references else []
        return [
            [*self.text.modules.values(), *vision],
            [net.module for net in (self.unet, self.controlnet) if net],
            [self.vae.module],
            [self.safety_check.checker] if self.safety_check else [],
        ]
