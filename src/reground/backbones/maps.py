"""One image's attention maps, and the layers that they come from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Kind = Literal["self", "grounding", "cross"]
Grid = tuple[int, int]  # rows, columns

# The papers call this a Gaussian with sigma 0.5, but their code halves the exponent.
_EDGE, _CENTRE = 1 / (2 + math.e), math.e / (2 + math.e)


@dataclass(frozen=True)
class Layer:
    """The place of a transformer block. `level` counts the halvings of the latent's size."""

    name: str
    stage: Literal["down", "mid", "up"]
    level: int

    def grid(self, latent: Grid) -> Grid:
        return -(-latent[0] // 2**self.level), -(-latent[1] // 2**self.level)


@dataclass(frozen=True)
class Maps:
    """Float32 attention probabilities by layer, each of shape (heads, rows, columns, keys).

    The keys of `cross` are the prompt's tokens and those of `self_attention` the cells. Those of `grounding`
    are the cells and then the slots; it is empty while the grounding layers are off.
    """

    cross: Mapping[Layer, Tensor] = field(default_factory=dict)
    self_attention: Mapping[Layer, Tensor] = field(default_factory=dict)
    grounding: Mapping[Layer, Tensor] = field(default_factory=dict)
    compared: Sequence[int] | None = None  # the tokens in the second softmax; by default all but the first and last

    def tokens(self, sharpness: float = 100.0) -> Tensor:
        """Attend-and-Excite's sharpened and smoothed map for each position in the prompt: (tokens, rows, columns)."""
        attention = average(self.cross).permute(2, 0, 1)
        compared = list(range(1, len(attention) - 1) if self.compared is None else self.compared)
        shares = torch.zeros_like(attention)
        shares[compared] = (sharpness * attention[compared]).softmax(0)
        return smooth(shares)


def average(maps: Mapping[Layer, Tensor]) -> Tensor:
    """The mean over layers and heads: (rows, columns, keys)."""
    return torch.cat(list(maps.values())).mean(0)


def smooth(maps: Tensor) -> Tensor:
    padded = F.pad(maps, (1, 1, 1, 1), mode="reflect")
    rows = _CENTRE * padded[:, 1:-1] + _EDGE * (padded[:, :-2] + padded[:, 2:])
    return _CENTRE * rows[..., 1:-1] + _EDGE * (rows[..., :-2] + rows[..., 2:])


def coarsest_layers(layers: Sequence[Layer]) -> list[Layer]:
    """The layers of the coarsest level that has cross-attention on both the way down and the way up."""
    down, up = ({layer.level for layer in layers if layer.stage == stage} for stage in ("down", "up"))
    return [layer for layer in layers if layer.level == max(down & up) and layer.stage != "mid"]
