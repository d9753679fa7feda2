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
        cover, mask = layout.cover(grid).flatten(1), torch.zeros(layout.length, math.prod(grid))
        mask[[token for binding in layout.bindings for token in binding.tokens]] = -math.inf
        if self.rest:  # helps the things that have no box to be drawn
            mask[list(layout.unbound)] = self.rest * (1 - cover.sum(0)).clamp(min=0)
        # A boost in full along the edges would draw the object past them.
        boost = self.boost * cover / cover.amax(1, keepdim=True)
        bias = torch.where(layout.front(grid, self.occlusion).flatten(1), boost + _log_weights(layout), -math.inf)
        for tokens, areas in layout.bindings:
            if areas:
                mask[tokens] = mask[tokens].maximum(bias[[area.slot for area in areas]].amax(0))
        return mask.T.contiguous()

    def _slots(self, layout: Layout, grid: Grid) -> Tensor | None:
        mask = torch.where(layout.hidden(grid, self.occlusion).flatten(1), -math.inf, _log_weights(layout))
        mask = mask[: len(layout.areas)]
        return mask.T.contiguous() if mask.any() else None


def _log_weights(layout: Layout) -> Tensor:
    """(slots, 1)"""
    weights = {area.slot: math.log(area.weight) for area in layout.stack}
    return torch.tensor([weights.get(slot, 0.0) for slot in range(layout.slots)])[:, None]
