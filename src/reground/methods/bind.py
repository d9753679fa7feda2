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

    def mask(self, kind: Kind, layout: Layout, grid: Grid) -> Tensor | None:
        if kind == "grounding":
            return _slots(layout, grid)
        return self._words(layout, grid) if layout.bindings else None

    def _words(self, layout: Layout, grid: Grid) -> Tensor:
        mask = torch.zeros(math.prod(grid), layout.length)
        mask[:, [token for binding in layout.bindings for token in binding.tokens]] = -math.inf
        for tokens, areas in layout.bindings:
            for area in areas:
                # A boost in full along the edges would draw the object past them.
                cover = layout.cover(area, grid).flatten()
                boost = self.boost * cover / cover.max()
                bias = torch.where(layout.front(area, grid).flatten(), boost + math.log(area.weight), -math.inf)
                mask[:, tokens] = mask[:, tokens].maximum(bias[:, None])
        return mask


def _slots(layout: Layout, grid: Grid) -> Tensor | None:
    mask = torch.zeros(math.prod(grid), len(layout.areas))
    for area in layout.areas:
        mask[:, area.slot] = torch.where(layout.hidden(area, grid).flatten(), -math.inf, math.log(area.weight))
    return mask if mask.any() else None
