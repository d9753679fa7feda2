"""A user's scenes as a benchmark. Each region's phrase is the class that the detector looks for."""

from collections.abc import Mapping

from reground.evaluation.benchmark import Benchmark, Case, percentages
from reground.evaluation.benchmarks.boxes import instance_success
from reground.spec.prompts import plain
from reground.spec.scene import Scene


def from_scenes(scenes: Mapping[str, Scene]) -> Benchmark[None]:
    """`scenes` are under the places that messages name. Their ids count from 0, as the images' names do."""
    cases = []
    for index, (place, scene) in enumerate(scenes.items()):
        names = tuple(plain(region.phrase) for region in scene.regions)
        drawn = dict.fromkeys(
            name for name, region in zip(names, scene.regions, strict=True) if region.action == "draw"
        )
        cases.append(Case(str(index), scene, tuple(drawn), None, region_classes=names, place=place))
    return Benchmark(cases, percentages, instance_success)
