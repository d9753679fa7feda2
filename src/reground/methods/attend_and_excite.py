"""Attend-and-Excite (Chefer et al., 2023)."""

from typing import Any

from pydantic import Field
from torch import Tensor

from reground.backbones.maps import Maps
from reground.backbones.protocol import Step
from reground.methods.base import Loss, Updates
from reground.methods.layout import Layout
from reground.methods.maps import by_token

# By these steps of 50, the weakest token must have reached these peaks.
THRESHOLDS = {0: 0.05, 10: 0.5, 20: 0.8}


class RefiningLoss(Loss):
    """One update a step, and at three steps as many more as it takes to reach a threshold."""

    refine: bool = True
    iterations: int = Field(default=20, ge=1, le=100, description="most updates in a refinement")
    sharpness: float = Field(default=100.0, gt=0)

    def shortfall(self, maps: Maps, layout: Layout) -> Tensor:
        """1 minus the strength of the weakest token. Refinement minimises this."""
        raise NotImplementedError

    def refined_loss(self, maps: Maps, layout: Layout) -> Tensor:
        """The loss of the update that follows a refinement."""
        return self.loss(maps, layout)

    def updates(self, step: Step, layout: Layout, memory: dict[str, Any]) -> Updates:
        threshold = max((peak for at, peak in THRESHOLDS.items() if step.reaches(at) and at < self.until), default=0)
        if step.reference >= self.until and not (self.refine and threshold):
            return
        maps = yield None
        if not (self.refine and threshold and self.shortfall(maps, layout) > 1 - threshold):
            yield self.size(step) * self.loss(maps, layout)
            return
        for _ in range(self.iterations):
            shortfall = self.shortfall(maps, layout)
            yield self.size(step) * shortfall
            maps = yield None
            if shortfall <= 1 - threshold:
                break
        yield self.size(step) * self.refined_loss(maps, layout)


class AttendAndExcite(RefiningLoss):
    """Strengthens the phrase token with the weakest peak, wherever that is."""

    places_regions = False

    def shortfall(self, maps: Maps, layout: Layout) -> Tensor:
        return 1 - by_token(maps.tokens(self.sharpness), layout)[0].amax((1, 2)).min()

    def loss(self, maps: Maps, layout: Layout) -> Tensor:
        return self.shortfall(maps, layout)
