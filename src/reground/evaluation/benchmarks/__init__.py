"""The benchmarks by name. Each loader takes the folder of the published files."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from reground.errors import InputError
from reground.evaluation.benchmark import Benchmark, Case
from reground.evaluation.benchmarks import coco, coco_mig, densediffusion, drawbench, hrs, nsr1k, shapes, tifa
from reground.evaluation.benchmarks.scenes import from_scenes
from reground.evaluation.layouts import read_layouts, with_layouts
from reground.formats.scenes import scenes_by_place
from reground.spec.prompts import escape
from reground.spec.scene import Scene
from reground.spec.values import quoted

Source = str | os.PathLike[str] | Sequence[Scene]  # a name below, a file of scenes, or scenes

LOADERS: dict[str, Callable[[Path | None], Benchmark]] = {
    "shapes": partial(shapes.load, dropped=False),
    "shapes-drop": partial(shapes.load, dropped=True),
    "coco2014": partial(coco.load, year=2014),
    "coco2017": partial(coco.load, year=2017),
    "coco-drop": partial(coco.load, year=2017, dropped=True),
    "coco-mig": coco_mig.load,
    "nsr1k-counting": nsr1k.load_counting,
    "nsr1k-spatial": nsr1k.load_spatial,
    "nsr1k-gpt-counting": partial(nsr1k.load_rewritten, task="counting"),
    "nsr1k-gpt-spatial": partial(nsr1k.load_rewritten, task="spatial"),
    "hrs-counting": hrs.load_counting,
    "hrs-spatial": hrs.load_spatial,
    "hrs-size": hrs.load_size,
    "hrs-color": hrs.load_color,
    "drawbench-counting": drawbench.load_counting,
    "drawbench-spatial": drawbench.load_spatial,
    "tifa": tifa.load,
    "densediffusion": densediffusion.load,
}


def load_benchmark(source: Source, data: Path | None = None, limit: int | None = None) -> Benchmark:
    if not isinstance(source, str | os.PathLike):
        scenes = [source] if isinstance(source, Scene) else list(source)
        if not scenes or not all(isinstance(scene, Scene) for scene in scenes):
            raise InputError(f"{quoted(scenes)} is not a list of scenes. Give at least one Scene.")
        benchmark: Benchmark = from_scenes({f"Scene {number}": scene for number, scene in enumerate(scenes, 1)})
    elif source in LOADERS:
        benchmark = replace(LOADERS[str(source)](data), name=str(source))
    elif Path(source).suffix:
        benchmark = from_scenes(scenes_by_place(Path(source)))
    else:
        raise InputError(
            f"Unknown benchmark {quoted(str(source))}. Give a .jsonl file of scenes, or one of: {', '.join(LOADERS)}."
        )
    if not benchmark.cases:
        raise InputError(f"The files of {source} in {data} have no cases. Use the published files.", "data")
    return replace(benchmark, cases=spread(benchmark.cases, limit))


def open_benchmark(source: Source, data: Path | None, layouts: Path | None, limit: int | None) -> Benchmark:
    """A benchmark whose cases can be drawn."""
    benchmark = load_benchmark(source, data, limit)
    if benchmark.has_layouts == bool(layouts):
        advice = "has layouts already. Leave out the others" if layouts else "has only prompts. Give a file of layouts"
        raise InputError(f"The benchmark {quoted(benchmark.name)} {advice}.", "layouts")
    benchmark = with_layouts(benchmark, read_layouts(layouts)) if layouts else benchmark
    return replace(benchmark, cases=list(map(_literal, benchmark.cases))) if benchmark.name in LOADERS else benchmark


def _literal(case: Case) -> Case:
    """Brackets in a published caption are text, and not a prompt's weights."""
    if all(escape(text) == text for text in case.scene.texts.values()):
        return case
    regions = [region.replace(phrase=escape(region.phrase)) for region in case.scene.regions]
    scene = case.scene.replace(prompt=escape(case.scene.prompt), regions=regions)
    return replace(case, scene=scene, region_classes=tuple(name for name, _ in case.objects))


def spread(cases: Sequence[Case], limit: int | None) -> Sequence[Case]:
    """At most `limit` cases, evenly spaced."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Use 1 or more.", "limit")
    return [cases[at * len(cases) // limit] for at in range(limit)] if limit and limit < len(cases) else cases
