"""One scene under several settings, on shared seeds."""

from collections.abc import Mapping
from dataclasses import dataclass

from PIL import Image

from reground.engine.job import Job
from reground.engine.rendering import Progress
from reground.errors import InputError, blaming
from reground.formats.drawing import contact_sheet, draw_regions
from reground.pipeline import Pipeline
from reground.result import Result
from reground.spec.scene import Region, Scene
from reground.spec.settings import Settings, random_seed


@dataclass(frozen=True)
class Comparison:
    columns: dict[str, list[Result]]  # under each label, a result for each seed

    def sheet(self) -> Image.Image:
        """A column for each setting and a row for each seed. A flagged image is left out, and marked."""
        rows = list(zip(*self.columns.values(), strict=True))
        panels = [[_panel(result) for result in row] for row in rows]
        return contact_sheet(
            panels, list(self.columns), [f"seed {row[0].seed}" for row in rows], rows[0][0].scene.prompt
        )


def compare(
    pipeline: Pipeline,
    scene: Scene,
    variants: Mapping[str, Settings],
    *,
    seed: int | None = None,
    count: int = 1,
    progress: Progress | None = None,
) -> Comparison:
    """Draw `scene` under each labelled variant, with seeds `seed` to `seed + count - 1`."""
    if not variants or count < 1:
        raise InputError("There is nothing to compare. Give at least one variant and one seed.")
    known = (scene.seed, seed, *(settings.seed for settings in variants.values()), random_seed())
    seed, scene = next(seed for seed in known if seed is not None), scene.replace(seed=None)
    jobs: dict[str, list[Job]] = {}
    for label, settings in variants.items():
        with blaming(" ".join(label.split())):
            jobs[label] = [pipeline.prepare(scene, settings.replace(seed=seed), index) for index in range(count)]
    if len({own[0].size for own in jobs.values()}) > 1:
        raise InputError("The variants have different sizes, so their seeds would not be shared. Use one size.")
    return Comparison({label: list(pipeline.run(own, progress=progress)) for label, own in jobs.items()})


def _panel(result: Result) -> Image.Image:
    if not result.flagged:
        return result.overlay()
    notice = Scene(prompt="", regions=[Region(phrase="flagged by the safety checker", box=(0, 0, 1, 1))])
    return draw_regions(Image.new("RGB", result.image.size, "#dddddd"), notice)
