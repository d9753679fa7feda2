"""One scene under several settings, on shared seeds."""

from dataclasses import dataclass
from functools import partial

from PIL import Image

from reground.engine.job import Job
from reground.engine.loop import Watcher
from reground.engine.rendering import StepCallback
from reground.errors import InputError, blaming
from reground.evaluation.variants import Variants, labelled
from reground.formats.drawing import contact_sheet, draw_regions
from reground.pipeline import Pipeline
from reground.result import Result
from reground.spec.scene import Region, Scene
from reground.spec.settings import random_seed

Columns = dict[str, list[Job]]  # under each label, a job for each seed


@dataclass(frozen=True)
class Comparison:
    columns: dict[str, list[Result]]  # under each label, a result for each seed

    def sheet(self) -> Image.Image:
        """A column for each setting and a row for each seed. A flagged image is left out, and marked."""
        rows = list(zip(*self.columns.values(), strict=True))
        panels = [[_panel(result) for result in row] for row in rows]
        headings = [label.replace(" + ", "\n+ ") for label in self.columns]
        return contact_sheet(panels, headings, [f"seed {row[0].seed}" for row in rows], rows[0][0].scene.prompt)


def compare(
    pipeline: Pipeline,
    scene: Scene,
    variants: Variants,
    *,
    seed: int | None = None,
    count: int = 1,
    progress: StepCallback | None = None,
) -> Comparison:
    """Draw `scene` under each variant, with seeds `seed` to `seed + count - 1`."""
    return draw_columns(pipeline, prepare_columns(pipeline, scene, variants, seed=seed, count=count), progress)


def prepare_columns(
    pipeline: Pipeline, scene: Scene, variants: Variants, *, seed: int | None = None, count: int = 1
) -> Columns:
    if not variants or count < 1:
        raise InputError("There is nothing to compare. Give at least one variant and one seed.")
    variants, columns = labelled(pipeline, [scene], variants), {}
    known = (scene.seed, seed, *(settings.seed for settings in variants.values()), random_seed())
    seed, scene = next(seed for seed in known if seed is not None), scene.replace(seed=None)
    for label, settings in variants.items():
        with blaming(label):
            columns[label] = [pipeline.prepare(scene, settings.replace(seed=seed), index) for index in range(count)]
    return columns


def draw_columns(
    pipeline: Pipeline, columns: Columns, progress: StepCallback | None = None, watcher: Watcher | None = None
) -> Comparison:
    run = partial(pipeline.run, progress=progress, watcher=watcher)
    return Comparison({label: list(run(jobs)) for label, jobs in columns.items()})


def _panel(result: Result) -> Image.Image:
    if not result.flagged:
        return result.overlay()
    notice = Scene(prompt="", regions=[Region(phrase="flagged by the safety checker", box=(0, 0, 1, 1))])
    return draw_regions(Image.new("RGB", result.image.size, "#dddddd"), notice)
