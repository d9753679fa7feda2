"""The seam between the engine and a network. Outside a backbone, latents are (batch, channels, rows, columns)."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import torch
from PIL import Image
from torch import Tensor

from reground.backbones.defaults import ModelDefaults
from reground.backbones.maps import Grid, Kind, Layer, Maps
from reground.errors import SamplingError
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import ModelSource

Hook = Literal["loss", "edit", "mask", "regional", "split"]  # the ways in which a method can join the loop
REFERENCE_STEPS = 50


@dataclass(frozen=True)
class Step:
    """A denoising step, whose latent is `alpha * clean + sigma * noise`. `index` counts from 0."""

    index: int
    count: int
    timestep: float = 0.0
    alpha: float = 0.0
    sigma: float = 1.0
    gate: float = 0.0  # the strength of the grounding layers

    @property
    def reference(self) -> int:
        """Where this step falls in a schedule written for 50 steps, as all the papers' are."""
        return REFERENCE_STEPS * self.index // self.count

    def reaches(self, event: int) -> bool:
        """Whether this is the first step at or past step `event` of 50."""
        return REFERENCE_STEPS * (self.index - 1) // self.count < event <= self.reference

    def add_noise(self, clean: Tensor, noise: Tensor) -> Tensor:
        return self.alpha * clean + self.sigma * noise


class Stage(NamedTuple):
    """One prediction. A sampler such as PNDM makes two in a step, and only one of them `begins` it."""

    step: Step
    begins: bool = True
    scale: float = 1.0  # from the sampler's latent to the network's input


class Sampler(Protocol):
    """One batch's way from noise to clean latents. Call `advance` once for each stage."""

    def start(self, noise: Tensor) -> Tensor: ...
    def stages(self) -> Iterator[Stage]: ...
    def advance(self, latents: Tensor, prediction: Tensor, noises: Iterator[Tensor]) -> Tensor: ...
    def clean(self, inputs: Tensor, prediction: Tensor, step: Step) -> Tensor: ...


class PromptEncoder(Protocol):
    def spans(self, text: str) -> list[tuple[int, int]]: ...
    def prompts(self, texts: Sequence[str]) -> Tensor: ...


class RegionalPrompts(NamedTuple):
    """Texts that only their own cells attend to, blended with ordinary attention."""

    texts: Sequence[str]
    cells: Tensor  # (texts, rows, columns), boolean
    share: float  # of the blend
    until: float  # it lasts while sigma is above this


class Hooks:
    """What methods change in one image's conditional branch. This base class changes nothing."""

    def rewrite(self, embedding: Tensor, text: PromptEncoder) -> Tensor:
        return embedding

    def edits(self, step: Step) -> Collection[Kind]:
        return ()

    def edit(self, logits: Tensor, kind: Kind, step: Step, latent: Grid) -> Tensor:
        return logits

    def mask(self, kind: Kind, grid: Grid) -> Tensor | None:
        """What to add to the cells' logits at every step: (cells, keys) on the CPU, with -inf for a hidden key.

        The keys of "cross" are the positions of `Backbone.spans`, and those of "grounding" the scene's regions.
        """
        return None

    def regional(self, grid: Grid) -> RegionalPrompts | None:
        return None


class Known(NamedTuple):
    """For inpainting: a clean latent, and the (rows, columns) cells that are taken from it."""

    latent: Tensor
    cells: Tensor


@dataclass(frozen=True)
class Conditioning:
    """What one image is drawn from."""

    scene: Scene
    size: tuple[int, int]  # width, height
    known: Known | None = None
    hooks: Hooks = field(default_factory=Hooks)


class Denoiser(Protocol):
    """A network with what one batch is conditioned on. It owns classifier-free guidance, packing and caches."""

    def predict(self, latents: Tensor, step: Step) -> Tensor: ...

    def observe(
        self, latents: Tensor, step: Step, rows: Sequence[int], layers: Sequence[Layer], kinds: Collection[Kind]
    ) -> list[Maps]:
        """The conditional branch's attention maps for the images `rows`. Needs the hook "loss"."""
        raise SamplingError("This kind of model has no attention maps to observe.")


class Traits(NamedTuple):
    """What the engine needs to know of a loaded network."""

    native_side: int  # of the square that it was trained on, in pixels
    factor: int  # pixels along one side of a latent cell
    stride: int  # pixels along one side of its coarsest cell
    channels: int  # of a latent
    width: int  # activations for each latent cell, from which batches are sized
    grounded: bool  # whether it places regions without a method
    hooks: frozenset[Hook]
    settings: frozenset[str]  # the fields of `Settings` that have an effect on it
    layers: Sequence[Layer] = ()  # whose attention maps can be observed
    follows_masks: bool = False  # whether its grounding follows a mask's outline, and not only its box


class Backbone(Protocol):
    """A loaded model: a network with its text encoder, VAE and noise schedule."""

    @property
    def source(self) -> ModelSource: ...
    @property
    def defaults(self) -> ModelDefaults: ...
    @property
    def traits(self) -> Traits: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def dtype(self) -> torch.dtype: ...
    @property
    def offload_device(self) -> torch.device | None: ...
    @property
    def safety_check(self) -> Callable[[Sequence[Image.Image]], list[bool]] | None: ...

    def resolve(self, scene: Scene, settings: Settings) -> tuple[Settings, list[str]]:
        """The settings with this family's defaults, and warnings. Refuses what the model cannot do."""

    def check_text(self, text: str, name: str, field: str | None = None) -> None:
        """Refuse text that the model cannot read whole. `name` begins the message."""

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token of a prompt covers. Special tokens cover none."""

    def encode(self, pixels: Tensor, tiled: bool = False) -> Tensor:
        """Float32 latents on `device`, from pixels between -1 and 1 on any device."""

    def decode(self, latents: Tensor, tiled: bool = False) -> list[Image.Image]: ...
    def sampler(self, settings: Settings, grid: Grid) -> Sampler: ...
    def condition(self, batch: Sequence[Conditioning], settings: Settings) -> Denoiser: ...
