"""One image's order, checked and with nothing left open."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from reground.methods import Layout, Method
from reground.spec.scene import Scene
from reground.spec.settings import Settings


class Kept(NamedTuple):
    """Cells that are not drawn anew, but taken from a clean latent."""

    latent: Tensor
    cells: Tensor


@dataclass(frozen=True)
class Job:
    scene: Scene  # as it was asked for
    prompt: str  # with the phrases that a method needs and the scene's prompt lacks
    settings: Settings  # every field is given
    seed: int
    size: tuple[int, int]  # width, height
    methods: tuple[Method, ...]
    layout: Layout
    warnings: tuple[str, ...] = ()
    kept: Kept | None = None

    def batches_with(self, other: "Job") -> bool:
        return dict(self.settings, seed=None) == dict(other.settings, seed=None)
