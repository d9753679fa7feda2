"""One image to draw, checked and with nothing left open."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torch import Tensor

from reground.backbones.maps import Grid, Kind
from reground.backbones.protocol import Conditioning, Hooks, Known, PromptEncoder, Step
from reground.methods import Editor, Layout, Method
from reground.spec.scene import Scene
from reground.spec.settings import Settings


@dataclass(frozen=True)
class Job:
    scene: Scene  # as it was asked for
    model_scene: Scene  # as the model gets it
    settings: Settings  # every field is given
    seed: int
    size: tuple[int, int]  # width, height
    methods: tuple[Method, ...]
    layout: Layout
    warnings: tuple[str, ...] = ()
    known: Known | None = None

    def batches_with(self, other: "Job") -> bool:
        return dict(self.settings, seed=None) == dict(other.settings, seed=None)

    @property
    def conditioning(self) -> Conditioning:
        hooks = _MethodHooks(self.methods if self.layout.groups else (), self.layout)
        return Conditioning(self.model_scene, self.size, self.known, hooks)


class _MethodHooks(Hooks):
    def __init__(self, methods: Sequence[Method], layout: Layout) -> None:
        self._editors, self._layout = [method for method in methods if isinstance(method, Editor)], layout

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
