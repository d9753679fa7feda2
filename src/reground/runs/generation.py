"""Scenes into image files. In a folder the run can be resumed, and keeps its records in the subfolder `.run`."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import TypeAdapter

from reground.errors import InputError
from reground.formats import legacy
from reground.formats.images import check_image_path, read_record, stored_fields, write_image
from reground.runs.chunk import Chunk, Entry, chunks_of
from reground.runs.folder import Shard, check_folder, claim_folder, recorded_run, working
from reground.runs.identity import digest
from reground.spec.rasters import is_whole, read_rgb
from reground.spec.scene import Scene
from reground.spec.settings import Settings, first_seed
from reground.spec.source import ModelSource

if TYPE_CHECKING:
    from reground.verification.report import Verification

STATE = ".run"


class Target(NamedTuple):
    place: str  # of its scene, for messages
    scene: Scene
    path: Path

    def beside(self, kind: str) -> Path:
        return self.path.with_suffix(f".{kind}.png")

    def about(self, warning: str) -> str:
        return f"{self.place}: {warning}".removeprefix(": ")

    def made_otherwise(self) -> InputError:
        return InputError(
            f"{self.path} exists and was made otherwise. Delete it, choose another folder, or have it replaced.",
            "overwrite",
        )


def targets_for(scenes: Mapping[str, Scene], count: int, output: Path, to_folder: bool) -> list[Target]:
    targets: list[Target] = []
    for place, scene in scenes.items():
        for copy in range(count):
            numbered = output.with_stem(f"{output.stem}-{copy}") if count > 1 and not to_folder else output
            path = output / f"{len(targets):06}.png" if to_folder else numbered
            targets.append(Target(place, scene if scene.seed is None else scene.replace(seed=scene.seed + copy), path))
    return targets


def verification_of(entry: Entry) -> "Verification":
    from reground.verification.report import Verification  # slow to import

    return TypeAdapter(Verification).validate_python(entry["verification"])


@dataclass(frozen=True)
class GenerationSpec:
    targets: Sequence[Target]
    settings: Settings
    source: ModelSource
    folder: Path | None = None  # of the targets, if the run can be resumed
    extras: tuple[str, ...] = ()  # "overlay" and "attention"
    safety_checker: bool = True
    method_sources: Mapping[str, str] | None = None
    embed_pictures: bool = False
    overwrite: bool = False


class Generation(ExitStack):
    """A run's records and lock, for a `with` block. Each entry has its scene's digest, so the scenes may grow."""

    def __init__(self, spec: GenerationSpec) -> None:
        super().__init__()
        self.spec, self.warnings, self._notes, self._locked = spec, list[str](), dict[str, Any](), False
        if spec.folder and not self._starts_afresh():
            self._state = spec.folder / STATE
        else:  # the records of a folder that starts afresh stay until `begin`
            self._state = Path(self.enter_context(TemporaryDirectory()))

    @property
    def chunks(self) -> list[Chunk]:
        return chunks_of(self._state, len(self.spec.targets))

    @property
    def pending(self) -> list[Chunk]:
        return [chunk for chunk in self.chunks if chunk.left()]

    def resume(self) -> None:
        """Settle the seed, and refuse what is in the way. It needs no model, and a new folder is not yet made."""
        spec = self.spec
        if spec.folder and (spec.folder / STATE / "run.json").exists():
            self._lock(spec.folder)
        recorded = recorded_run(self._state) or self._run_of_images()
        settings = legacy.run_settings(recorded, spec.settings)
        seed = first_seed(settings.seed, recorded.get("seed"))
        self.spec = spec = replace(spec, settings=settings.replace(seed=seed))
        self._run = {"settings": spec.settings, "model": spec.source, "safety_checker": spec.safety_checker}
        self._run |= {"methods": spec.method_sources}
        self._notes = {"seed": seed} | legacy.mark_of(recorded)
        if recorded_run(self._state):
            try:
                check_folder(self._state, self._run, called=spec.folder)
            except InputError as error:
                raise InputError(f"{error} Or have its images replaced.", "overwrite") from None
            self.spec = replace(spec, source=spec.source.replace(revision=recorded["commit"] or spec.source.revision))
        for chunk in self.chunks:
            self._check(chunk)

    def begin(self, commit: str | None, found: Mapping[int, Entry]) -> None:
        """Claim the folder, once every scene has been checked, and record the images that were `found` in it."""
        if folder := self.spec.folder:
            self._lock(folder)
            self._state = folder / STATE
            if self._starts_afresh():
                shutil.rmtree(self._state / "records", ignore_errors=True)
                (self._state / "run.json").unlink(missing_ok=True)
            claim_folder(self._state, self._run, **self._notes, commit=commit)
        for chunk in self.chunks:
            if entries := {index: found[index] for index in chunk.indices if index in found}:
                chunk.write(entries)

    def draw_overlay(self, target: Target, entry: Entry) -> None:
        """From the saved image, if it is asked for and missing."""
        if "overlay" in self.spec.extras and entry["file"] and not target.beside("overlay").exists():
            from reground.formats.drawing import draw_regions  # slow to import

            draw = verification_of(entry).overlay if "verification" in entry else draw_regions
            overlay = draw(read_rgb(target.path), target.scene)
            write_image(overlay, target.beside("overlay"), overwrite=False)

    def _starts_afresh(self) -> bool:
        """Records mean nothing once their images are gone."""
        return self.spec.overwrite or not self.spec.folder or not any(self.spec.folder.glob(f"{'[0-9]' * 6}.png"))

    def _lock(self, folder: Path) -> None:
        if not self._locked:
            self.enter_context(working(folder / STATE, Shard(), called=folder))
            self._locked = True

    def _run_of_images(self) -> dict[str, Any]:
        """What the images say of their run, in a folder that has no record of it."""
        run: dict[str, Any] = {}
        for index, target in enumerate(() if self._starts_afresh() else self.spec.targets):
            with suppress(InputError):
                seed = read_record(target.path).settings.seed or 0
                run = legacy.mark_of(stored_fields(target.path))
                if target.scene.seed is None:
                    return run | {"seed": max(0, seed - index)}
        return run

    def _check(self, chunk: Chunk) -> None:
        spec, entries = self.spec, chunk.entries()
        for index in chunk.indices:
            target, entry = spec.targets[index], entries.get(index)
            if not spec.folder or spec.overwrite or not (self._locked or target.path.exists()):
                for path in (target.path, *map(target.beside, spec.extras)):
                    check_image_path(path, overwrite=spec.overwrite)
            elif entry and entry["file"] and not is_whole(target.path):
                self.warnings.append(f"{target.path} is cut short, and is made again.")
                target.path.unlink()
            elif entry and entry["scene"] != digest(target.scene):
                if entry["file"]:
                    raise target.made_otherwise()
                chunk.forget([index])
            elif entry and entry["file"] and "attention" in spec.extras and not target.beside("attention").exists():
                chunk.forget([index])
