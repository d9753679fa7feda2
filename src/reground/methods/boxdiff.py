"""BoxDiff (Xie et al., 2023)."""

from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from reground.backbones.maps import Grid, Maps
from reground.methods.attend_and_excite import RefiningLoss
from reground.methods.layout import Area, Layout, block_of_cells


class Terms(NamedTuple):
    """`inner` has a value for each token and box, and the others one for each token."""

    inner: Tensor
    outer: Tensor
    corner_x: Tensor
    corner_y: Tensor


class BoxDiff(RefiningLoss):
    """Raises a token's strongest cells in each of its boxes, lowers those outside, and fits its outline to them."""

    top: float = Field(default=0.2, gt=0, le=1, description="the share of cells that count as strongest: P")
    margin: int = Field(default=1, ge=0, description="cells on either side of an edge: L")

    def loss(self, maps: Maps, layout: Layout) -> Tensor:
        return torch.cat(self.terms(maps, layout)).sum()

    def shortfall(self, maps: Maps, layout: Layout) -> Tensor:
        return self.terms(maps, layout).inner.max()

    def refined_loss(self, maps: Maps, layout: Layout) -> Tensor:
        return self.terms(maps, layout).inner.sum()

    def terms(self, maps: Maps, layout: Layout) -> Terms:
        tokens = maps.tokens(self.sharpness)
        grid = (tokens.shape[1], tokens.shape[2])
        inner, outer, corner_x, corner_y = [], [], [], []
        for group in layout.groups:
            words, edges = tokens[list(group.tokens)], [_edges(area, grid) for area in group.areas]
            # On the CPU, since the counts of cells are needed there.
            boxes = [
                a.cells(grid).cpu() if a.mask else block_of_cells(e, grid)
                for a, e in zip(group.areas, edges, strict=True)
            ]
            union = torch.stack(boxes).any(0)
            inner += [1 - self._strongest(words, box) for box in boxes]
            outer.append(self._strongest(words, ~union))
            corner_x.append(self._outline(words.amax(1), union.any(0), [x for edge in edges for x in edge[::2]]))
            corner_y.append(self._outline(words.amax(2), union.any(1), [y for edge in edges for y in edge[1::2]]))
        return Terms(*map(torch.cat, (inner, outer, corner_x, corner_y)))

    def _strongest(self, maps: Tensor, cells: Tensor) -> Tensor:
        count = max(1, int(self.top * int(cells.sum())))
        return (maps * cells.to(maps.device)).flatten(1).topk(count).values.mean(1)

    def _outline(self, profiles: Tensor, wanted: Tensor, edges: list[int]) -> Tensor:
        near = [at for at in range(len(wanted)) if any(abs(at - edge) <= self.margin for edge in edges)]
        return (profiles - wanted.to(profiles))[:, near].abs().sum(1) / len(wanted)


def _edges(area: Area, grid: Grid) -> list[int]:
    """Unlike the other methods, BoxDiff rounds to the nearest cell."""
    return [round(corner * cells) for corner, cells in zip(area.box, grid[::-1] * 2, strict=True)]
