"""Scenes under several settings, on shared seeds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import Any

from PIL import Image

from reground.engine.job import Job
from reground.engine.loop import Watcher
from reground.engine.rendering import StepCallback
from reground.errors import InputError, blaming
from reground.evaluation.variants import Variants, labelled, try_user_methods
from reground.formats.drawing import contact_sheet, draw_regions, legible, stacked, write_sheet
from reground.pipeline import Pipeline
from reground.result import Result
from reground.spec.scene import Region, Scene
from reground.spec.settings import first_seed

MOST_PANELS = 1024
PICTURES: Any = {"source_image": True, "control_image": True, "regions": {"__all__": {"image", "mask"}}}

Columns = dict[str, list[Job]]  # under each label, a job for each seed of one scene after another


@dataclass(frozen=True)
class Comparison:
    columns: dict[str, list[Result]]  # under each label, a result for each seed of one scene after another

    def sheet(self, boxes: bool = True) -> Image.Image:
        """For each scene, a column for each variant and a row for each seed. A flagged image is left out."""
        headings, sheets = [label.replace(" + ", "\n+ ") for label in self.columns], []
        for scene, group in groupby(zip(*self.columns.values(), strict=True), lambda row: row[0].scene):
            rows = list(group)
            seeds = ["seed " + ", ".join(dict.fromkeys(str(result.seed) for result in row)) for row in rows]
            panels = [[_panel(result, boxes) for result in row] for row in rows]
            sheets.append(contact_sheet(panels, headings, seeds, scene.prompt))
        return stacked(sheets)

    def save(self, path: str | os.PathLike[str], *, boxes: bool = True, overwrite: bool = True) -> None:
        """Write the sheet as a PNG that holds the model's name, the scenes without their pictures, and the settings."""
        path, first = Path(path), next(iter(self.columns.values()))
        record = {
            "version": 1,
            "model": first[0].model.relative_to(path.parent).model_dump(mode="json", exclude_none=True),
            "rows": [result.scene.model_dump(mode="json", exclude=PICTURES, exclude_defaults=True) for result in first],
            "columns": {
                label: [result.settings.model_dump(mode="json", exclude_none=True) for result in results]
                for label, results in self.columns.items()
            },
        }
        write_sheet(self.sheet(boxes), path, record, overwrite=overwrite)


def compare(
    pipeline: Pipeline,
    scene: Scene | Sequence[Scene],
    variants: Variants,
    *,
    seed: int | None = None,
    count: int = 1,
    progress: StepCallback | None = None,
) -> Comparison:
    """Draw one scene or several under each variant, with seeds `seed` to `seed + count - 1`."""
    return draw_columns(pipeline, prepare_columns(pipeline, scene, variants, seed=seed, count=count), progress)


def prepare_columns(
    pipeline: Pipeline, scene: Scene | Sequence[Scene], variants: Variants, *, seed: int | None = None, count: int = 1
) -> Columns:
    """The first seed is the scene's, or `seed`, or the variant's, or another variant's, or else random."""
    scenes = [scene] if isinstance(scene, Scene) else scene
    if not variants or not scenes or count < 1:
        raise InputError("There is nothing to compare. Give at least one scene, one variant and one seed.")
    if (panels := len(scenes) * len(variants) * count) > MOST_PANELS:
        raise InputError(f"That makes {panels} images, and a sheet holds {MOST_PANELS}. Use fewer scenes or seeds.")
    variants, columns = labelled(pipeline, scenes, variants), Columns()
    shared = first_seed(*(settings.seed for settings in variants.values()))
    for (label, settings), (number, one) in product(variants.items(), enumerate(scenes, 1)):
        seeded = settings.replace(seed=first_seed(one.seed, seed, settings.seed, shared))
        unseeded = one.replace(seed=None)
        with blaming(f"Scene {number}" if scenes[1:] else ""), blaming(label if len(variants) > 1 else ""):
            columns.setdefault(label, []).extend(pipeline.prepare(unseeded, seeded, index) for index in range(count))
    return columns


def steps_of(columns: Columns) -> int:
    return sum(job.settings.steps for jobs in columns.values() for job in jobs)


def draw_columns(
    pipeline: Pipeline, columns: Columns, progress: StepCallback | None = None, watcher: Watcher | None = None
) -> Comparison:
    for jobs in list(columns.values())[1:]:
        try_user_methods(pipeline, jobs[0])
    run = partial(pipeline.run, progress=progress, watcher=watcher)
    return Comparison({label: list(run(jobs)) for label, jobs in columns.items()})


def _panel(result: Result, boxes: bool) -> Image.Image:
    if not result.flagged:
        return result.overlay() if boxes else legible(result.image)
    notice = Scene(prompt="", regions=[Region(phrase="flagged by the safety checker", box=(0, 0, 1, 1))])
    return draw_regions(Image.new("RGB", result.image.size, "#dddddd"), notice)
