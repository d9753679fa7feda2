"""Attention maps measured within regions, for losses."""

import torch
from torch import Tensor

from reground.methods.layout import Layout


def by_token(tokens: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The maps of the layout's tokens, and for each the cells of its group."""
    cells = [group.cells(tokens.shape[1:]).expand(len(group.tokens), -1, -1) for group in layout.groups]
    return tokens[[token for group in layout.groups for token in group.tokens]], torch.cat(cells)


def peak(maps: Tensor, cells: Tensor) -> Tensor:
    """The highest value of each map within `cells`, or 0 if there are none."""
    return (maps * cells).amax((-2, -1))


def mean(maps: Tensor, cells: Tensor) -> Tensor:
    """The mean of each map within `cells`, or 0 if there are none."""
    return (maps * cells).sum((-2, -1)) / cells.sum((-2, -1)).clamp(min=1)
