"""The points at which a method can join the sampling loop."""

from collections.abc import Callable, Generator, Sequence
from typing import Any, ClassVar, Protocol

import torch
from pydantic import Field
from torch import Tensor

from reground.backbones.maps import Grid, Kind, Layer, Maps, coarsest_layers
from reground.backbones.protocol import REFERENCE_STEPS, Hook, PromptEncoder, RegionalPrompts, Step
from reground.methods.layout import Layout
from reground.spec.scene import Scene
from reground.spec.values import Value

# One image's updates before one step. `maps = yield None` asks for a pass through the network, and the
# `yield loss` that must follow moves the latent by minus the gradient of `loss`.
Updates = Generator[Tensor | None, Maps, None]


class Method(Value):
    """A method's fields are its parameters. It keeps no state, so one object serves any number of calls."""

    hook: ClassVar[Hook]
    finds_phrases: ClassVar[bool] = True  # needs each phrase to be in the prompt
    places_regions: ClassVar[bool] = True


class Loss(Method):
    """Moves the latent down the gradient of a loss on attention maps. Override `loss`, or `updates` for a schedule."""

    hook = "loss"
    reads: ClassVar[tuple[Kind, ...]] = ("cross",)

    step_size: float = Field(default=20.0, gt=0)
    until: int = Field(default=25, ge=1, le=REFERENCE_STEPS, description="updates end at this step of 50")

    def layers(self, layers: Sequence[Layer]) -> list[Layer]:
        """The layers whose maps are read."""
        return coarsest_layers(layers)

    def loss(self, maps: Maps, layout: Layout) -> Tensor:
        raise NotImplementedError

    def updates(self, step: Step, layout: Layout, memory: dict[str, Any]) -> Updates:
        """One update a step. `memory` belongs to one image and lasts from step to step."""
        if step.reference < self.until:
            maps = yield None
            yield self.size(step) * self.loss(maps, layout)

    def size(self, step: Step) -> float:
        """Attend-and-Excite's step size, whose square falls to a half over the steps."""
        return self.step_size * (1 - 0.5 * step.index / max(1, step.count - 1)) ** 0.5


class FunctionLoss(Loss):
    """A loss that is given as a function of the maps and the layout."""

    reads = ("cross", "self", "grounding")

    function: Callable[[Maps, Layout], Tensor]

    def loss(self, maps: Maps, layout: Layout) -> Tensor:
        return self.function(maps, layout)


class Editor(Method):
    """Changes the conditional branch's prompt embedding and attention logits."""

    hook = "edit"

    def rewrite(self, embedding: Tensor, layout: Layout, text: PromptEncoder) -> Tensor:
        """One image's prompt embedding, (tokens, channels), for all steps."""
        return embedding

    def edits(self, step: Step) -> tuple[Kind, ...]:
        """The kinds of attention that `edit` gets at this step."""
        return ()

    def edit(self, logits: Tensor, kind: Kind, step: Step, layout: Layout, latent: Grid) -> Tensor:
        """One image's scaled logits, (heads, rows, columns, keys)."""
        return logits


class Masker(Method):
    """Hides keys from cells, or favours them. The mask is made once and goes to the fused attention kernel."""

    hook = "mask"

    def mask(self, kind: Kind, layout: Layout, grid: Grid) -> Tensor | None:
        """Added to the logits: (cells, prompt tokens) for "cross", and (cells, regions) for "grounding"."""
        raise NotImplementedError


class Prompter(Method):
    """Gives parts of the image prompts of their own, within one pass."""

    hook = "regional"
    finds_phrases = False

    def prompts(self, scene: Scene, layout: Layout, grid: Grid) -> RegionalPrompts:
        raise NotImplementedError


class Split(Protocol):
    """One image, split into parts that are denoised separately."""

    def split(self, latent: Tensor, step: Step) -> Tensor:
        """From one latent to a batch with one for each part."""

    def merge(self, predictions: Tensor) -> Tensor:
        """From the parts' predictions to one."""


class Splitter(Method):
    """Splits each step into several predictions, and merges them."""

    hook = "split"
    finds_phrases = False

    def parts(self, scene: Scene) -> list[Scene]:
        """What each part is conditioned on."""
        raise NotImplementedError

    def begin(
        self, layout: Layout, noise: Tensor, generator: torch.Generator, encode: Callable[[Tensor], Tensor]
    ) -> Split:
        """`noise` is the image's first latent, and `encode` gives the latent of a plain RGB colour from 0 to 1."""
        raise NotImplementedError
