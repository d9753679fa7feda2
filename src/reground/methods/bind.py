"""`bind`: a phrase's words are seen only from its regions, so that its object is not drawn again elsewhere."""

import math

import torch
from pydantic import Field
from torch import Tensor

from reground.backbones.maps import Grid, Kind
from reground.methods.base import Masker
from reground.methods.layout import Layout


class Bind(Masker):
    """Where regions overlap, the nearer one's cells see neither the words nor the grounding slot of the farther."""

    boost: float = Field(default=0.0, ge=0, le=20, description="added to the words' logits inside their regions")
    rest: float = Field(default=0.0, ge=0, le=20, description="added to the other words' logits outside all regions")
    occlusion: float = Field(
        default=0.33333, gt=0, le=1, description="the share of a cell from which a nearer region hides a farther"
    )

    def mask(self, kind: Kind, layout: Layout, grid: Grid) -> Tensor | None:
        if kind == "grounding":
            return self._slots(layout, grid)
        return self._words(layout, grid) if layout.bindings else None

    def _words(self, layout: Layout, grid: Grid) -> Tensor:
        mask = torch.zeros(math.prod(grid), layout.length)
        mask[:, [token for binding in layout.bindings for token in binding.tokens]] = -math.inf
        if self.rest:  # helps the things that have no box to be drawn
            free = 1 - sum((layout.cover(area, grid) for area in layout.stack), torch.zeros(grid))
            mask[:, list(layout.unbound)] = self.rest * free.clamp(min=0).reshape(-1, 1)
        for tokens, areas in layout.bindings:
            for area in areas:
                # A boost in full along the edges would draw the object past them.
                cover = layout.cover(area, grid).flatten()
                boost = self.boost * cover / cover.max()
                front = layout.front(area, grid, self.occlusion).flatten()
                bias = torch.where(front, boost + math.log(area.weight), -math.inf)
                mask[:, tokens] = mask[:, tokens].maximum(bias[:, None])
        return mask

    def _slots(self, layout: Layout, grid: Grid) -> Tensor | None:
        mask = torch.zeros(math.prod(grid), len(layout.areas))
        for area in layout.areas:
            hidden = layout.hidden(area, grid, self.occlusion).flatten()
            mask[:, area.slot] = torch.where(hidden, -math.inf, math.log(area.weight))
        return mask if mask.any() else None
