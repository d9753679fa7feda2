"""The FLUX families of transformers, with or without an EliGen adapter, as a backbone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import diffusers
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from reground.backbones.defaults import ModelDefaults
from reground.backbones.flux.attention import MASKING_BACKENDS, unsuited_backend
from reground.backbones.flux.autoencoder import PackedAutoencoder
from reground.backbones.flux.captions import caption_with_boxes
from reground.backbones.flux.denoiser import FluxDenoiser
from reground.backbones.flux.network import Transformer
from reground.backbones.flux.sampler import SAMPLERS, FlowSampler
from reground.backbones.flux.text import TextEncoder, as_read
from reground.backbones.maps import Grid
from reground.backbones.protocol import Conditioning, Traits
from reground.errors import InputError
from reground.spec.prompts import has_syntax, unweighted
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import ModelSource
from reground.weights.devices import prepare_heap

UNET_SETTINGS = ("wiring", "schedule", "reuse", "control_scale", "clip_skip")
WEIGHTING = re.compile(r":\s*[\d.]+\s*\)|\bBREAK\b|\bembedding:")


@dataclass(frozen=True)
class FluxBackbone:
    source: ModelSource
    text: TextEncoder = field(repr=False)
    transformer: Transformer = field(repr=False)
    vae: PackedAutoencoder = field(repr=False)
    schedule: Mapping[str, Any] = field(repr=False)  # the scheduler's config
    defaults: ModelDefaults = field(default_factory=ModelDefaults, repr=False)
    has_adapter: bool = False
    offload_device: torch.device | None = None
    safety_check: None = None

    @property
    def device(self) -> torch.device:
        return self.offload_device or self.transformer.module.device

    @property
    def dtype(self) -> torch.dtype:
        return self.transformer.module.dtype

    @cached_property
    def traits(self) -> Traits:
        net, takes_masks = self.transformer.module, self.transformer.family.takes_masks
        unused = [*UNET_SETTINGS]
        unused += [] if self.has_adapter else ["gamma", "gamma_decay"]
        unused += [] if takes_masks else ["pad_phrases"]
        unused += [] if net.config.get("guidance_embeds") else ["embedded_guidance"]
        return Traits(
            native_side=self.vae.module.config["sample_size"],
            factor=self.vae.factor,
            stride=self.vae.factor,
            channels=self.vae.channels,
            width=net.inner_dim,
            grounded=self.has_adapter or not takes_masks,
            hooks=frozenset(["mask", "regional", "split"] if takes_masks else ["split"]),
            settings=frozenset(Settings.model_fields).difference(unused),
            follows_masks=self.has_adapter,
        )

    def resolve(self, scene: Scene, settings: Settings) -> tuple[Settings, list[str]]:
        self._check_settings(scene, settings)
        for index, region in enumerate(scene.regions):
            if region.image:
                raise InputError(
                    f"{scene.region_name(index)} has a reference image, which a transformer cannot read. Remove it.",
                    f"regions.{index}.image",
                )
        if scene.control_image:
            raise InputError(
                "The scene has a control image, which a transformer cannot read. Remove it.", "control_image"
            )
        if not self.transformer.family.takes_masks:
            self.text.check(self.prompt_for(scene), "The prompt, with its table of boxes,", "prompt")
        if not self.has_adapter:
            settings = settings.replace(gamma=1, gamma_decay=0)
        return settings, list(self._warnings(scene))

    def check_text(self, text: str, name: str, field: str | None = None) -> None:
        self.defaults.check_words(as_read(text), name, field)
        self.text.check(as_read(text), name, field)

    def spans(self, text: str) -> list[tuple[int, int]]:
        if has_syntax(text):
            return self.text.spans(text)
        run = unweighted(text)
        return [run.span(start, end) if start < end else (0, 0) for start, end in self.text.spans(run.text)]

    def encode(self, pixels: Tensor, tiled: bool = False) -> Tensor:
        return self.vae.encode(pixels, tiled)

    def decode(self, latents: Tensor, tiled: bool = False) -> list[Image.Image]:
        prepare_heap(latents)
        return self.vae.decode(latents, tiled)

    def sampler(self, settings: Settings, grid: Grid) -> FlowSampler:
        return FlowSampler(self.sigmas(settings.steps, grid), settings, self.transformer.family.arrange_noise)

    def condition(self, batch: Sequence[Conditioning], settings: Settings) -> FluxDenoiser:
        return FluxDenoiser(self, batch, settings)

    def sigmas(self, steps: int, grid: Grid) -> list[float]:
        """Each step's noise level, and then 0."""
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler.from_config(dict(self.schedule))
        mu = self.transformer.family.mu(self.schedule, grid[0] * grid[1], steps)
        scheduler.set_timesteps(sigmas=np.linspace(1, 1 / steps, steps), mu=mu)
        return scheduler.sigmas.tolist()

    def prompt_for(self, scene: Scene) -> str:
        with_boxes = scene.regions and not self.transformer.family.takes_masks
        return caption_with_boxes(scene) if with_boxes else as_read(scene.prompt)

    def _check_settings(self, scene: Scene, settings: Settings) -> None:
        if settings.sampler not in SAMPLERS:
            origin = "preset" if settings.preset == "fast" else "sampler"
            raise InputError(
                f"The sampler {settings.sampler} is for U-Nets. On a transformer, choose from: {', '.join(SAMPLERS)}.",
                origin,
            )
        if settings.wiring == "parallel":
            raise InputError(
                "A transformer has no parallel wiring: its phrases and prompt already share their queries, and "
                "giving each its own softmax placed regions worse. Use sequential, its default.",
                "wiring",
            )
        masked = self.transformer.family.takes_masks and scene.regions
        if masked and (backend := unsuited_backend(self.transformer.module)):
            raise InputError(
                f"diffusers' attention back end {backend} would not keep phrases to their regions. "
                f"Set DIFFUSERS_ATTN_BACKEND to one of: {', '.join(MASKING_BACKENDS)}."
            )

    def _warnings(self, scene: Scene) -> Iterator[str]:
        if any(WEIGHTING.search(text) for text in scene.texts.values()):
            yield "A transformer reads weights, BREAK and embeddings in a prompt as plain text."
        if self.dtype == torch.float16:
            yield "FLUX transformers can overflow in float16. Use bfloat16."
