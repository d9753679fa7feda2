"""The workers of a run, as its driver sees them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reground.runs.chunk import Chunk
from reground.runs.loader import Loader

if TYPE_CHECKING:
    from reground.pipeline import Pipeline
    from reground.runs.worker import Progress, Worker


class Pool[W: "Worker[Any]"]:
    """One worker in this process, whose model is loaded on first use."""

    def __init__(self, build: "Callable[[Pipeline], W]", model: "Pipeline | Loader") -> None:
        self._build, self._model = build, model

    @cached_property
    def _worker(self) -> W:
        return self._build(self._model.load() if isinstance(self._model, Loader) else self._model)

    def ask[Answer](self, question: Callable[[W], Answer]) -> Answer:
        """For whatever the driver needs a model for. On a cluster, the question and the answer are pickled."""
        return question(self._worker)

    def run(self, chunks: Sequence[Chunk], progress: "Progress | None" = None) -> None:
        for chunk in chunks:
            self._worker(chunk, progress)
