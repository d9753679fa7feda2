"""A-STAR (Agarwal et al., 2023). The paper gives no step size, so Attend-and-Excite's schedule stands in."""

from pydantic import Field
from torch import Tensor, minimum, stack

from reground.backbones.maps import Maps
from reground.methods.base import Loss
from reground.methods.layout import Layout


class AStar(Loss):
    """Keeps the maps of different phrases apart, and each on its regions, as in the paper's layout control."""

    sharpness: float = Field(default=100.0, gt=0)

    def loss(self, maps: Maps, layout: Layout) -> Tensor:
        segregation, retention = self.terms(maps, layout)
        return segregation + retention

    def terms(self, maps: Maps, layout: Layout) -> tuple[Tensor, Tensor]:
        tokens = maps.tokens(self.sharpness)
        concepts = stack([tokens[list(group.tokens)].mean(0) for group in layout.groups])
        regions = stack([group.cells(tokens.shape[1:]) for group in layout.groups]).to(concepts.dtype)
        return _overlap(concepts[:, None], concepts).triu(1).sum(), (1 - _overlap(concepts, regions)).sum()


def _overlap(a: Tensor, b: Tensor) -> Tensor:
    return minimum(a, b).sum((-2, -1)) / (a + b).sum((-2, -1)).clamp(min=1e-12)
