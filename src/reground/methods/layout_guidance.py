"""Backward layout guidance (Chen, Laina and Vedaldi, 2024)."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor

from reground.backbones.maps import Layer, Maps, coarsest_layers
from reground.backbones.protocol import Step
from reground.methods.base import Loss, Updates
from reground.methods.layout import Layout


class LayoutGuidance(Loss):
    """Raises the share of each token's attention that falls inside its boxes."""

    step_size: float = Field(default=30.0, gt=0)
    until: int = Field(default=10, ge=1, le=50)
    iterations: int = Field(default=5, ge=1, le=100, description="most updates a step")
    enough: float = Field(default=0.2, ge=0, description="guidance ends for good once the loss is this low")

    def layers(self, layers: Sequence[Layer]) -> list[Layer]:
        middle = [layer for layer in layers if layer.stage == "mid"]
        return middle + [layer for layer in coarsest_layers(layers) if layer.stage == "up"]

    def loss(self, maps: Maps, layout: Layout) -> Tensor:
        terms = []
        for attention in maps.cross.values():
            for group in layout.groups:
                words = attention[..., list(group.tokens)]
                inside = (words * group.cells(words.shape[1:3])[..., None]).sum((1, 2))
                terms.append((1 - inside / words.sum((1, 2)).clamp(min=1e-12)).square().mean())
        return torch.stack(terms).mean()

    def updates(self, step: Step, layout: Layout, memory: dict[str, Any]) -> Updates:
        for _ in range(self.iterations):
            if step.reference >= self.until or memory.get("done"):
                return
            loss = self.loss((yield None), layout)
            yield self.step_size * step.sigma**2 * loss
            memory["done"] = bool(loss <= self.enough)
