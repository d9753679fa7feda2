"""Region-based MultiDiffusion (Bar-Tal et al., 2023)."""

from collections.abc import Callable
from functools import cache

import torch
from pydantic import Field
from torch import Tensor

from reground.backbones.protocol import Step
from reground.methods.base import Splitter
from reground.methods.layout import Layout
from reground.spec.scene import Scene


class MultiDiffusion(Splitter):
    """Denoises each region with its phrase as the prompt, and the rest with the scene's prompt."""

    bootstrap: int = Field(
        default=20, ge=0, le=50, description="until this step of 50, a region sees only plain colour around it"
    )
    background: str | None = Field(default=None, description="the prompt outside the regions, in place of the scene's")

    def parts(self, scene: Scene) -> list[Scene]:
        rest = scene if self.background is None else scene.replace(prompt=self.background)
        return [rest, *(scene.replace(prompt=region.phrase, regions=[region]) for region in scene.regions)]

    def begin(
        self, layout: Layout, noise: Tensor, generator: torch.Generator, encode: Callable[[Tensor], Tensor]
    ) -> "_Regions":
        return _Regions(self.bootstrap, layout, noise, generator, encode)


class _Regions:
    def __init__(
        self,
        bootstrap: int,
        layout: Layout,
        noise: Tensor,
        generator: torch.Generator,
        encode: Callable[[Tensor], Tensor],
    ) -> None:
        grid = noise.shape[1:]
        self.masks = torch.stack([~layout.cells(grid), *(area.cells(grid) for area in layout.areas)])[:, None]
        self.bootstrap, self.noise, self.generator = bootstrap, noise, generator
        colours = torch.rand(bootstrap, 3, generator=generator)
        self.backdrop = cache(lambda index: encode(colours[index]))

    def split(self, latent: Tensor, step: Step) -> Tensor:
        regions = self.masks[1:]
        if step.reference >= self.bootstrap:
            return latent.expand(len(self.masks), -1, -1, -1)
        picks = torch.randint(self.bootstrap, (len(regions),), generator=self.generator).tolist()
        noisy = step.add_noise(torch.stack(list(map(self.backdrop, picks))), self.noise)
        return torch.cat([latent[None], torch.where(regions, latent, noisy)])

    def merge(self, predictions: Tensor) -> Tensor:
        # Within its mask every part saw the same latent, so this is also the mean of the predicted clean latents.
        return (predictions * self.masks).sum(0) / self.masks.sum(0)
