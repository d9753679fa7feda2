"""A scene as methods see it: prompt tokens, and the cells where they belong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from reground.backbones.maps import Grid
from reground.spec import rasters
from reground.spec.boxes import Box
from reground.spec.mentions import Span, locate
from reground.spec.scene import Scene

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Area:
    """One region. `slot` is its index in the scene, and so among the grounding tokens."""

    box: Box
    slot: int = 0
    mask: str | None = field(default=None, repr=False)
    device: torch.device = CPU
    _cells: dict[Grid, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    def cells(self, grid: Sequence[int]) -> Tensor:
        """Which cells of a (rows, columns) grid the region covers. Always at least one."""
        grid = (grid[0], grid[1])
        if grid not in self._cells:
            cells = _mask_cells(self.mask, grid) if self.mask else block_of_cells(self.edges(grid), grid)
            self._cells[grid] = cells.to(self.device)
        return self._cells[grid]

    def edges(self, grid: Grid) -> list[int]:
        """The box in whole cells, rounded down."""
        return [math.floor(corner * cells) for corner, cells in zip(self.box, grid[::-1] * 2, strict=True)]


@dataclass(frozen=True)
class Group:
    """The regions that share words of the prompt: "three cats" is one group with three areas."""

    tokens: tuple[int, ...]  # positions in the prompt, of every mention
    areas: tuple[Area, ...]
    text: str = ""  # the first mention, as the prompt spells it

    def cells(self, grid: Sequence[int]) -> Tensor:
        return torch.stack([area.cells(grid) for area in self.areas]).any(0)


@dataclass(frozen=True)
class Layout:
    groups: tuple[Group, ...]

    @property
    def areas(self) -> list[Area]:
        """In the scene's order."""
        return sorted((area for group in self.groups for area in group.areas), key=lambda area: area.slot)

    def cells(self, grid: Sequence[int]) -> Tensor:
        return torch.stack([area.cells(grid) for area in self.areas]).any(0)


def lay_out(scene: Scene, token_spans: Sequence[Span], device: torch.device) -> Layout:
    """Group the regions by their words. Phrases that the prompt lacks make one group with no tokens."""
    mentions = locate(scene.prompt, [region.phrase for region in scene.regions])
    areas: dict[tuple[Span, ...], list[Area]] = {}
    for slot, (region, box) in enumerate(zip(scene.regions, scene.boxes, strict=True)):
        spans = tuple(mention.span for mention in mentions[region.phrase])
        areas.setdefault(spans, []).append(Area(box, slot, region.mask, device))

    def group(spans: tuple[Span, ...]) -> Group:
        tokens = [at for at, (start, end) in enumerate(token_spans) if any(start < b and a < end for a, b in spans)]
        return Group(tuple(tokens), tuple(areas[spans]), scene.prompt[slice(*spans[0])] if spans else "")

    return Layout(tuple(map(group, areas)))


def block_of_cells(edges: Sequence[int], grid: Grid) -> Tensor:
    """The cells from (x0, y0) up to but without (x1, y1). An empty range grows to one cell."""
    x0, y0, x1, y1 = min(edges[0], grid[1] - 1), min(edges[1], grid[0] - 1), edges[2], edges[3]
    cells = torch.zeros(grid, dtype=torch.bool)
    cells[y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)] = True
    return cells


def _mask_cells(mask: str, grid: Grid) -> Tensor:
    pixels = torch.from_numpy(np.array(rasters.decode(mask), dtype=np.float32))
    cover = F.adaptive_avg_pool2d(pixels[None], grid)[0]
    return cover >= cover.max().clamp(max=0.5)
