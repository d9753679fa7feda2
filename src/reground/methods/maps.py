"""One image's attention maps, as losses read them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from reground.backbones.unet.network import Layer
from reground.methods.layout import Layout

# The papers call this a Gaussian with sigma 0.5, but their code halves the exponent.
_EDGE, _CENTRE = 1 / (2 + math.e), math.e / (2 + math.e)


@dataclass(frozen=True)
class Maps:
    """Float32 attention probabilities by layer, each of shape (heads, rows, columns, keys).

    The keys of `cross` are the prompt's tokens and those of `self_attention` the cells. Those of `grounding`
    are the cells and then the slots; it is empty while the grounding layers are off.
    """

    cross: Mapping[Layer, Tensor] = field(default_factory=dict)
    self_attention: Mapping[Layer, Tensor] = field(default_factory=dict)
    grounding: Mapping[Layer, Tensor] = field(default_factory=dict)
    rivals_end: int = -1  # the position from which tokens take no part in the sharpening

    def tokens(self, sharpness: float = 100.0) -> Tensor:
        """Attend-and-Excite's sharpened and smoothed map for each position in the prompt: (tokens, rows, columns)."""
        attention = average(self.cross)
        shares = (sharpness * attention[..., 1 : self.rivals_end]).softmax(-1)
        return smooth(F.pad(shares, (1, attention.shape[-1] - shares.shape[-1] - 1)).permute(2, 0, 1))


def average(maps: Mapping[Layer, Tensor]) -> Tensor:
    """The mean over layers and heads: (rows, columns, keys)."""
    return torch.cat(list(maps.values())).mean(0)


def smooth(maps: Tensor) -> Tensor:
    padded = F.pad(maps, (1, 1, 1, 1), mode="reflect")
    rows = _CENTRE * padded[:, 1:-1] + _EDGE * (padded[:, :-2] + padded[:, 2:])
    return _CENTRE * rows[..., 1:-1] + _EDGE * (rows[..., :-2] + rows[..., 2:])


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


def coarsest_layers(layers: Sequence[Layer]) -> list[Layer]:
    """The layers of the coarsest level that has cross-attention on both the way down and the way up."""
    down, up = ({layer.level for layer in layers if layer.stage == stage} for stage in ("down", "up"))
    return [layer for layer in layers if layer.level == max(down & up) and layer.stage != "mid"]
