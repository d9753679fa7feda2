"""Deciding whether an image joins a data set, and with which labels."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from reground.datasets.spec import DatasetSpec
from reground.engine.job import Job
from reground.errors import InputError, blaming
from reground.formats.annotations.record import MOST_EXAMPLES
from reground.result import Result
from reground.runs.chunk import Chunk, Entry
from reground.runs.worker import Worker
from reground.spec import rasters
from reground.spec.fingerprints import fingerprint
from reground.spec.prompts import plain
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.values import quoted
from reground.verification.checking import check_classes, check_image

MOST_WARNINGS = 10
NOTHING_ADDED = "A scene adds no object to its picture, so all that it does not keep is drawn anew."


class Labeller(Worker[DatasetSpec]):
    threads = 8  # the model waits while PNG files are compressed and synced

    def check(self, chunks: Sequence[Chunk]) -> list[str]:
        """Refuse a scene that cannot be made or labelled. Returns the first few different warnings."""
        warnings, resized = dict[str, None](), []
        for chunk in chunks:
            for job in self.checked_jobs(chunk).values():
                warnings |= dict.fromkeys(job.warnings if len(warnings) < MOST_WARNINGS else ())
                resized += _size_conflict(job.scene)
                if job.scene.source_image and not job.scene.paints:
                    warnings[NOTHING_ADDED] = None
        if resized := list(dict.fromkeys(resized)):
            raise InputError(
                f"The size of {len(resized)} pictures disagrees with their labels: "
                f"{'; '.join(resized[:MOST_EXAMPLES])}. Convert their annotations again."
            )
        if self._settings.verify:
            check_classes(self.pipeline.detector, self.config.named_classes)
        if unknown := [name for name in self.config.settings.classes if name not in self._settings.classes]:
            warnings[f"The detector cannot know {quoted(unknown)}, so it would miss one that has no label."] = None
        return list(warnings)

    def jobs(self, chunk: Chunk) -> dict[int, Job]:
        jobs = {}
        for index, place, scene in self.config.lines.read(chunk.indices):
            with blaming(place):
                jobs[index] = self.pipeline.prepare(scene, self._settings, index)
                for region in scene.regions:
                    if region.action == "draw" and not self._can_verify(plain(region.phrase)):
                        raise InputError(
                            f"The detector cannot know {quoted(region.phrase)}. Reword it, or choose another detector.",
                            "detector",
                        )
                    if region.action != "erase":
                        self.config.class_of(plain(region.phrase))
        return jobs

    def keep(self, chunk: Chunk, index: int, result: Result) -> Entry:
        """A verified image's new labels are the detector's boxes. Without verification they are the requested ones."""
        file, report, scene = f"images/{index:06}.png", result.verification, result.scene
        drawn = [at for at, region in enumerate(scene.regions) if region.action == "draw"]
        entry = {"seed": result.seed, "attempts": report.attempts if report else 1, **_origin(scene)}
        entry["classes"] = [self.config.class_of(plain(scene.regions[at].phrase)) for at in drawn]
        if faults := list(self._faults(result)):
            (chunk.folder / file).unlink(missing_ok=True)  # from a run that was killed before it could record it
            return entry | {"file": None, "faults": faults}
        result.save(chunk.folder / file)
        return entry | {
            "file": file,
            "size": result.image.size,
            "prompt": scene.prompt,
            "boxes": [report.regions[at].box if report else scene.boxes[at] for at in drawn],
            "scores": [report.regions[at].score for at in drawn] if report else None,
            "kept": [
                {"class": plain(region.phrase), "box": box, "fields": region.annotation or {}}
                for region, box in scene.placed
                if region.action == "keep"
            ],
        }

    def recheck(self, chunks: Sequence[Chunk], classes: Sequence[str]) -> int:
        """Move images that show an unlabelled object of these new classes to `rejected/`. Returns how many."""
        settings, count = self._settings.replace(classes=list(filter(self._can_verify, classes)), allow_extras=True), 0
        for chunk in chunks if settings.classes else ():
            entries = chunk.entries()
            for index, _, scene in self.config.lines.read(chunk.indices):
                if not (file := entries.get(index, {}).get("file")):
                    continue
                image = rasters.read_rgb(chunk.folder / file)
                if strays := check_image(image, scene, self.pipeline.detector, settings).strays:
                    (chunk.folder / "rejected").mkdir(exist_ok=True)
                    (chunk.folder / file).replace(chunk.folder / "rejected" / Path(file).name)
                    faults = [("unlabelled", stray.label) for stray in strays]
                    chunk.write({index: entries[index] | {"file": None, "faults": faults}})
                    count += 1
        return count

    @cached_property
    def _settings(self) -> Settings:
        """A class of the user's own pictures need not be one that the detector knows."""
        return self.config.settings.replace(classes=list(filter(self._can_verify, self.config.settings.classes)))

    def _can_verify(self, phrase: str) -> bool:
        return not self.config.settings.verify or bool(self.pipeline.detector.labels_for(phrase))

    def _faults(self, result: Result) -> Iterator[tuple[str, str]]:
        """Each reason to leave the image out, and what it concerns."""
        if result.flagged:
            yield "flagged", ""
        if not (report := result.verification):
            return
        for region in report.regions:
            if region.action == "draw" and not region.found:
                yield "missing", region.phrase
            if region.action == "erase" and region.found is False:
                yield "not erased", region.phrase
        # Until the user says which classes matter, any object of their picture may be of one.
        extras = report.extras if result.scene.source_image and not self.config.has_all_classes else ()
        for found in dict.fromkeys(report.unwanted + extras):
            yield "doubtful" if found in report.doubtful else "unlabelled", found.label


def _origin(scene: Scene) -> Entry:
    """What decides the image's split."""
    origin: Entry = {"split": scene.split} if scene.split else {}
    if picture := scene.source_image:
        is_file = isinstance(picture, rasters.Linked)
        origin["source"] = fingerprint(Path(picture)) if is_file else rasters.content_hash(picture)
    return origin


def _size_conflict(scene: Scene) -> list[str]:
    """Kept labels are in pixels of the canvas."""
    if not (scene.source_image and scene.canvas and any(region.action == "keep" for region in scene.regions)):
        return []
    size, name = rasters.size_of(scene.source_image), "a picture"
    name = scene.source_image if isinstance(scene.source_image, rasters.Linked) else name
    return [] if size == scene.canvas else ["{} is {} x {}, not {} x {}".format(name, *size, *scene.canvas)]
