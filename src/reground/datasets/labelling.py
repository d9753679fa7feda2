"""Deciding whether an image joins a data set, and with which labels."""

from collections.abc import Sequence
from functools import cache

from reground.datasets.spec import DatasetSpec
from reground.engine.job import Job
from reground.errors import InputError, blaming
from reground.pipeline import Pipeline
from reground.result import Result
from reground.runs.chunk import Chunk, Entry
from reground.runs.worker import Worker
from reground.spec.phrases import is_a, same_thing
from reground.spec.values import quoted

MOST_WARNINGS = 10


class Labeller(Worker[DatasetSpec]):
    threads = 8  # the model waits while PNG files are compressed and synced

    def __init__(self, pipeline: Pipeline, config: DatasetSpec, batch_size: int | None = None) -> None:
        super().__init__(pipeline, config, batch_size)
        self._class_of = cache(self._find_class)

    def check(self, chunks: Sequence[Chunk]) -> list[str]:
        """Refuse a scene that cannot be made or labelled. Returns the first few different warnings."""
        warnings: dict[str, None] = {}
        for chunk in chunks:
            for job in self.jobs(chunk).values():
                warnings |= dict.fromkeys(job.warnings if len(warnings) < MOST_WARNINGS else ())
        self.pipeline.check_classes(self.config.settings)
        return list(warnings)

    def jobs(self, chunk: Chunk) -> dict[int, Job]:
        jobs = {}
        for index, (place, scene) in zip(chunk.indices, self.config.lines.read(chunk.indices), strict=True):
            with blaming(place):
                jobs[index] = self.pipeline.prepare(scene, self.config.settings, index)
                for region in scene.regions:
                    self._class_of(region.phrase)
        return jobs

    def keep(self, chunk: Chunk, index: int, result: Result) -> Entry:
        """A verified image's labels are the detector's boxes. Without verification they are the requested ones."""
        file, report, scene = f"images/{index:06}.png", result.verification, result.scene
        classes = [self._class_of(region.phrase) for region in scene.regions]
        entry: Entry = {"seed": result.seed, "attempts": report.attempts if report else 1, "classes": classes}
        if faults := _faults(result):
            (chunk.folder / file).unlink(missing_ok=True)  # from a run that was killed before it could record it
            return entry | {"file": None, "faults": faults}
        result.save(chunk.folder / file)
        boxes = [region.box for region in report.regions] if report else scene.boxes
        scores = [region.score for region in report.regions] if report else None
        return entry | {
            "file": file,
            "size": result.image.size,
            "prompt": scene.prompt,
            "boxes": boxes,
            "scores": scores,
        }

    def _find_class(self, phrase: str) -> str:
        """The class of that name, or else the most exact one that the phrase is a kind of."""
        classes = self.config.settings.classes
        if self.config.settings.verify and not self.pipeline.detector.labels_for(phrase):
            raise InputError(
                f"The detector cannot know {quoted(phrase)}. Reword it, or choose another detector.", "detector"
            )
        if phrase in classes:
            return phrase
        if not (fitting := [name for name in classes if is_a(phrase, name)]):
            raise InputError(
                f"{quoted(phrase)} is of none of the classes, so it would have no label. Add it to them.", "classes"
            )
        return max(fitting, key=lambda name: (same_thing(phrase, name), len(name)))


def _faults(result: Result) -> list[tuple[str, str]]:
    """Each reason to leave the image out, and what it concerns."""
    faults = [("flagged", "")] if result.flagged else []
    if report := result.verification:
        faults += [("missing", region.phrase) for region in report.regions if not region.found]
        faults += [("unlabelled", stray.label) for stray in report.strays]
    return faults
