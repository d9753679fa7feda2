"""A scene as methods see it: prompt tokens, and the cells where they belong."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reground.backbones.maps import Grid
from reground.spec import rasters
from reground.spec.boxes import Box

CPU = torch.device("cpu")
FINE_GRID = (256, 256)
LEAST_COVER = 1 / 3  # of a cell, for a region to show in it
LEAST_OVERLAP = 0.1  # of a cell, so that regions that only touch do not hide each other


@dataclass(frozen=True)
class Area:
    """One region. `slot` is its index in the scene, and so among the grounding tokens."""

    box: Box
    slot: int = 0
    mask: str | None = field(default=None, repr=False)
    device: torch.device = CPU
    weight: float = 1.0
    _cells: dict[Grid, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    def cells(self, grid: Sequence[int]) -> Tensor:
        """Which cells of a (rows, columns) grid the region covers. Always at least one."""
        grid = (grid[0], grid[1])
        if grid not in self._cells:
            cells = _mask_cells(self.mask, grid) if self.mask else block_of_cells(self.edges(grid), grid)
            self._cells[grid] = cells.to(self.device)
        return self._cells[grid]

    @cached_property
    def pixels(self) -> Tensor:
        """The region on a fine grid, on the CPU."""
        return _mask_cells(self.mask, FINE_GRID) if self.mask else block_of_cells(self.edges(FINE_GRID), FINE_GRID)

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


class Binding(NamedTuple):
    """Tokens, with their modifiers, whose every object has a region. `areas` is empty if all those are erased."""

    tokens: list[int]
    areas: list[Area]


@dataclass(frozen=True)
class Layout:
    groups: tuple[Group, ...]
    bindings: tuple[Binding, ...] = ()
    stack: tuple[Area, ...] = ()  # the drawn and the kept regions, farthest first
    length: int = 0  # of the prompt, in tokens
    unbound: tuple[int, ...] = ()  # the positions of its words that are in no binding
    _covers: dict[Grid, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def slots(self) -> int:
        """How many there are, up to the last region that shows."""
        return 1 + max((area.slot for area in self.stack), default=-1)

    # Each of the next three is (slots, rows, columns), on the CPU. An erased region shows nowhere.

    def cover(self, grid: Grid) -> Tensor:
        """The share of each cell in which a region shows."""
        return self._shares(grid)[0]

    def front(self, grid: Grid, occlusion: float = LEAST_COVER) -> Tensor:
        """The cells in which a region shows. One too small for any gets the cell that it covers most."""
        cover = self.cover(grid)
        least = cover.amax((1, 2), keepdim=True).clamp(max=LEAST_COVER)
        return (cover >= least) & (cover > 0) & ~self.hidden(grid, occlusion)

    def hidden(self, grid: Grid, occlusion: float = LEAST_COVER) -> Tensor:
        """The cells in which nearer regions overlap a region, and cover at least the share `occlusion`."""
        _, nearer, overlap = self._shares(grid)
        return (nearer >= occlusion) & (overlap > LEAST_OVERLAP)

    def _shares(self, grid: Grid) -> Tensor:
        """Each cell's share in which a region shows, in which nearer ones lie, and in which they cover it."""
        if grid not in self._covers:
            shares = torch.zeros(3, self.slots, *grid)
            nearer = torch.zeros(FINE_GRID, dtype=torch.bool)
            for area in reversed(self.stack):
                if (overlap := area.pixels & nearer).numpy().any():
                    shares[:, area.slot] = _cover(torch.stack([area.pixels ^ overlap, nearer, overlap]), grid)
                else:
                    shares[0, area.slot] = _cover(area.pixels, grid)
                nearer |= area.pixels
            self._covers[grid] = shares
        return self._covers[grid]

    @property
    def areas(self) -> list[Area]:
        """In the scene's order."""
        return sorted((area for group in self.groups for area in group.areas), key=lambda area: area.slot)

    def cells(self, grid: Sequence[int]) -> Tensor:
        return torch.stack([area.cells(grid) for area in self.areas]).any(0)


def block_of_cells(edges: Sequence[int], grid: Grid) -> Tensor:
    """The cells from (x0, y0) up to but without (x1, y1). An empty range grows to one cell."""
    x0, y0, x1, y1 = min(edges[0], grid[1] - 1), min(edges[1], grid[0] - 1), edges[2], edges[3]
    cells = torch.zeros(grid, dtype=torch.bool)
    cells[y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)] = True
    return cells


def _mask_cells(mask: str, grid: Grid) -> Tensor:
    cover = _cover(torch.from_numpy(np.array(rasters.decode(mask))), grid)
    return cover >= cover.max().clamp(max=0.5)


def _cover(pixels: Tensor, grid: Grid) -> Tensor:
    """Adaptive average pooling of boolean pixels. As two matrix products, it is several times as fast."""
    (rows, heights), (columns, widths) = map(_windows, pixels.shape[-2:], grid)
    return rows @ pixels.view(torch.uint8).clamp(max=1).float() @ columns.T / heights[:, None] / widths


@lru_cache(64)
@torch.inference_mode(False)
def _windows(side: int, cells: int) -> tuple[Tensor, Tensor]:
    """(cells, side): 1 where a pixel touches a cell. Also each cell's number of pixels."""
    pixel, cell = torch.arange(side), torch.arange(cells)[:, None]
    windows = (((pixel + 1) * cells > cell * side) & (pixel * cells < (cell + 1) * side)).float()
    return windows, windows.sum(1)
