"""One image to draw, checked and with nothing left open."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from reground.backbones.maps import Grid, Kind
from reground.backbones.protocol import Conditioning, Hooks, Known, PromptEncoder, RegionalPrompts, Step
from reground.engine.framing import Frame
from reground.methods import Editor, Layout, Masker, Method
from reground.methods.base import Prompter
from reground.spec.scene import Scene
from reground.spec.settings import Settings


class Source(NamedTuple):
    """A source image on the model's canvas."""

    levels: Tensor  # (3, height, width), on the CPU
    hole: Tensor  # the pixels to paint
    erased: Tensor  # the cells to fill with their surroundings


@dataclass(frozen=True)
class Job:
    scene: Scene  # as it was asked for
    model_scene: Scene  # as the model gets it: the regions to draw, on its canvas
    settings: Settings  # every field is given
    seed: int
    frame: Frame
    methods: tuple[Method, ...]
    layout: Layout
    warnings: tuple[str, ...] = ()
    source: Source | None = None
    start: Tensor | None = None  # the clean latent that sampling starts from, at a strength below 1
    known: Known | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.frame.size

    def batches_with(self, other: "Job") -> bool:
        ours, theirs = (
            (job.frame.canvas, bool(job.scene.source_image), dict(job.settings, seed=None)) for job in (self, other)
        )
        return ours == theirs

    @property
    def conditioning(self) -> Conditioning:
        return Conditioning(
            self.model_scene, self.frame.canvas, self.known, _MethodHooks(self.methods, self.model_scene, self.layout)
        )


class _MethodHooks(Hooks):
    def __init__(self, methods: Sequence[Method], scene: Scene, layout: Layout) -> None:
        self._scene, self._layout = scene, layout
        self._editors = [method for method in methods if isinstance(method, Editor) and layout.groups]
        self._maskers = [method for method in methods if isinstance(method, Masker)]
        self._prompters = [method for method in methods if isinstance(method, Prompter) and layout.groups]

    def rewrite(self, embedding: Tensor, text: PromptEncoder) -> Tensor:
        for editor in self._editors:
            embedding = editor.rewrite(embedding, self._layout, text)
        return embedding

    def edits(self, step: Step) -> Collection[Kind]:
        return {kind for editor in self._editors for kind in editor.edits(step)}

    def edit(self, logits: Tensor, kind: Kind, step: Step, latent: Grid) -> Tensor:
        for editor in self._editors:
            if kind in editor.edits(step):
                logits = editor.edit(logits, kind, step, self._layout, latent)
        return logits

    def mask(self, kind: Kind, grid: Grid) -> Tensor | None:
        masks = [mask for masker in self._maskers if (mask := masker.mask(kind, self._layout, grid)) is not None]
        return sum(masks[1:], masks[0]) if masks else None

    def regional(self, grid: Grid) -> RegionalPrompts | None:
        return self._prompters[0].prompts(self._scene, self._layout, grid) if self._prompters else None
