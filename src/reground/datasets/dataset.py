"""A data set from a file of scenes, in a folder that can be resumed and topped up."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reground.datasets.export import Export, ExportOptions
from reground.datasets.spec import DatasetSpec
from reground.errors import InputError
from reground.formats.files import check_writable
from reground.formats.scene_lines import SceneLines
from reground.runs.chunk import CHUNK_SCENES, Chunk, chunks_of, entries_of
from reground.runs.folder import Shard, alone, check_folder, claim_folder, resumed_settings, working
from reground.runs.loader import Loader
from reground.runs.runner import Runner
from reground.spec.phrases import class_of
from reground.spec.prompts import plain
from reground.spec.settings import Settings
from reground.spec.source import ModelSource
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.pipeline import Pipeline

Warn = Callable[[Iterable[str]], object]


@dataclass(frozen=True)
class Dataset:
    """Opening one reads the scenes and checks the folder. Only `generate` needs a model."""

    folder: Path
    spec: DatasetSpec
    run: dict[str, Any]  # what makes this data set the same as one that was begun before
    source: ModelSource
    targets: Mapping[str, int] = field(default_factory=dict)  # stop at this many new labels of each of these classes
    remakes_deleted: bool = False

    @classmethod
    def open(
        cls,
        scenes: Path,
        folder: Path,
        settings: Settings,
        source: ModelSource,
        safety_checker: bool,
        real_classes: Sequence[str] = (),
    ) -> Self:
        folder, source = folder.absolute(), source.canonical()
        check_writable(folder / "run.json", overwrite=True)
        lines = SceneLines.index(scenes.absolute(), CHUNK_SCENES)
        spec = DatasetSpec.of(lines, resumed_settings(folder, settings), real_classes)
        # The classes decide labels, not pixels, so they may change.
        fixed = spec.settings.replace(classes=None)
        run: dict[str, Any] = {"scenes": lines, "settings": fixed, "model": source, "safety_checker": safety_checker}
        if settings.methods:
            from reground.methods.registry import source_digests  # needs PyTorch

            run["method_source"] = source_digests(settings.methods)
        # A model on the Hub may change between two runs, so the first run's commit is used.
        commit = check_folder(folder, run).get("commit")
        return cls(folder, spec, run, source.replace(revision=commit or source.revision))

    @property
    def chunks(self) -> list[Chunk]:
        return chunks_of(self.folder, self.spec.lines.count, remakes_deleted=self.remakes_deleted)

    def pending(self, runner: Runner, warn: Warn) -> list[Chunk]:
        """A second run on the same work is refused here, before it has loaded a model."""
        if self.targets and runner.shard != Shard():
            raise InputError("A shard cannot count what the others make. Use Ray, or no target.", "until")
        with working(self.folder, runner.shard) if (self.folder / "run.json").exists() else nullcontext():
            for chunk in runner.shard.share(self.chunks):
                warn(f"{path} is cut short, so it is made again." for path in chunk.forget_truncated())
            return runner.pending(self._needed())

    def unchecked_classes(self) -> list[str]:
        """Those that the images already in the folder were not searched for."""
        if not self.spec.settings.verify or not (earlier := check_folder(self.folder, self.run)):
            return []
        before = earlier.get("classes") or ()
        return [name for name in self.spec.settings.classes if name not in before and not class_of(name, before)]

    def generate(
        self,
        model: "Pipeline | Loader",
        runner: Runner,
        pending: Sequence[Chunk],
        progress: Callable[[int], object],
        warn: Warn,
    ) -> None:
        """Nothing is written until every pending scene has been checked."""
        from reground.datasets.labelling import Labeller  # needs PyTorch

        with runner.pool(Labeller, self.spec, model) as pool:
            warnings, source = pool.ask(lambda worker: (worker.check(pending), worker.pipeline.model.source))
            warn(warnings)
            self._labelled()  # refuses classes that would leave earlier labels without one
            with alone(self.folder):
                chunks, new = self.chunks, self.unchecked_classes()
                if new and (count := pool.ask(lambda worker: worker.recheck(chunks, new))):
                    warn([f"{count} earlier images show {quoted(new)} with no label, and were moved to rejected/."])
            claim_folder(self.folder, self.run, commit=source.revision, classes=list(self.spec.settings.classes))
            with working(self.folder, runner.shard):
                while pending:
                    pool.run(pending, progress)
                    pending = runner.pending(self._needed()) if self.targets else []

    def finish(self, options: ExportOptions, warn: Warn) -> dict[str, Any] | None:
        """Write the labels and return the summary, or None while other shards have scenes left."""
        if not (self.folder / "run.json").exists():
            return None
        with alone(self.folder):
            if any(chunk.left() for chunk in self._needed()):
                return None
            labelled = self._labelled()
            export = Export(self.folder, self.chunks, self.spec, options)
            summary = export.run()
        warn(export.warnings)
        warn(
            f"The scenes gave only {labelled[name]} of {count} labels of {quoted(name)}. Add lines, and run again."
            for name, count in self.targets.items()
            if labelled[name] < count
        )
        return summary

    def _labelled(self) -> Counter[str]:
        made = (entry for _, entry in entries_of(self.chunks) if entry["file"])
        return Counter(self.spec.class_of(name) for entry in made for name in entry["classes"])

    def _needed(self) -> list[Chunk]:
        """All the chunks; or with targets, the first scenes that would meet them if each came out right."""
        if not self.targets:
            return self.chunks
        counts, stop = self._labelled(), 0
        for chunk in self.chunks:
            done = chunk.entries()
            for index, _, scene in self.spec.lines.read(chunk.indices):
                if all(counts[name] >= count for name, count in self.targets.items()):
                    return chunks_of(self.folder, stop, remakes_deleted=self.remakes_deleted)
                drawn = (plain(region.phrase) for region in scene.regions if region.action == "draw")
                counts.update(() if index in done else map(self.spec.class_of, drawn))
                stop = index + 1
        return self.chunks
