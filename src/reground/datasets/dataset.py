"""A data set from a file of scenes, in a folder that can be resumed."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reground.datasets.export import export
from reground.datasets.spec import DatasetSpec
from reground.errors import InputError
from reground.formats.files import check_writable
from reground.formats.scene_lines import SceneLines
from reground.runs.chunk import CHUNK_SCENES, Chunk, chunks_of
from reground.runs.folder import alone, check_folder, claim_folder, resumed_settings, working
from reground.runs.loader import Loader
from reground.runs.runner import Runner
from reground.spec.phrases import spellings
from reground.spec.settings import MOST_CLASSES, Settings
from reground.spec.source import ModelSource

if TYPE_CHECKING:
    from reground.pipeline import Pipeline

ATTEMPTS = 3


@dataclass(frozen=True)
class Dataset:
    """Opening one reads the scenes and checks the folder. Only `generate` needs a model."""

    folder: Path
    plan: DatasetSpec
    run: dict[str, Any]  # what makes this data set the same as one that was begun before
    source: ModelSource

    @classmethod
    def open(cls, scenes: Path, folder: Path, settings: Settings, source: ModelSource, safety_checker: bool) -> Self:
        folder, source = folder.absolute(), source.canonical()
        check_writable(folder / "run.json", overwrite=True)
        lines = SceneLines.index(scenes.absolute(), CHUNK_SCENES)
        plan = DatasetSpec(lines, _for_datasets(resumed_settings(folder, settings), lines))
        run = {
            "scenes": lines,
            "settings": plan.settings,
            "model": source,
            "safety_checker": safety_checker,
        }
        # A model on the Hub may change between two runs, so the first run's commit is used.
        commit = check_folder(folder, run).get("commit")
        return cls(folder, plan, run, source.replace(revision=commit or source.revision))

    @property
    def chunks(self) -> list[Chunk]:
        return chunks_of(self.folder, self.plan.lines.count)

    def pending(self, runner: Runner) -> list[Chunk]:
        """A second run on the same work is refused here, before it has loaded a model."""
        with working(self.folder, runner.shard) if (self.folder / "run.json").exists() else nullcontext():
            return runner.pending(self.chunks)

    def generate(
        self,
        model: "Pipeline | Loader",
        runner: Runner,
        pending: Sequence[Chunk],
        progress: Callable[[int], object],
        warn: Callable[[list[str]], object],
    ) -> None:
        """Nothing is written until every pending scene has been checked."""
        from reground.datasets.labelling import Labeller  # needs PyTorch

        with runner.pool(Labeller, self.plan, model) as pool:
            warnings, source = pool.ask(lambda worker: (worker.check(pending), worker.pipeline.model.source))
            warn(warnings)
            claim_folder(self.folder, self.run, commit=source.revision)
            with working(self.folder, runner.shard):
                (self.folder / "summary.json").unlink(missing_ok=True)
                pool.run(pending, progress)

    def finish(self, yolo: bool) -> dict[str, Any] | None:
        """Write the labels and return the summary, or None while other shards have scenes left."""
        if not (self.folder / "run.json").exists():
            return None
        with alone(self.folder):
            if any(chunk.left() for chunk in self.chunks):
                return None
            return export(self.folder, self.chunks, self.plan, yolo)


def _for_datasets(settings: Settings, lines: SceneLines) -> Settings:
    if not settings.classes and len(lines.phrases) > MOST_CLASSES:
        raise InputError(f"The scenes have over {MOST_CLASSES} different phrases. Name the classes.", "classes")
    verify = settings.given.get("verify", True)
    if not verify and settings.attempts > 1:
        raise InputError("More attempts need verification, which is off. Make one attempt.", "attempts")
    classes = settings.classes or [group[0] for group in spellings(lines.phrases)]
    return settings.over(Settings(seed=0, verify=verify, attempts=ATTEMPTS if verify else 1)).replace(classes=classes)
