"""The benchmarks by name. Each loader takes the folder of the published files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from reground.errors import InputError
from reground.evaluation.benchmark import Benchmark
from reground.evaluation.benchmarks import coco, densediffusion, drawbench, hrs, nsr1k, shapes, tifa
from reground.spec.values import quoted

LOADERS: dict[str, Callable[[Path | None], Benchmark]] = {
    "shapes": partial(shapes.load, dropped=False),
    "shapes-drop": partial(shapes.load, dropped=True),
    "coco2014": partial(coco.load, year=2014),
    "coco2017": partial(coco.load, year=2017),
    "coco-drop": partial(coco.load, year=2017, dropped=True),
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


def load_benchmark(name: str, data: Path | None = None) -> Benchmark:
    if name not in LOADERS:
        raise InputError(f"Unknown benchmark {quoted(name)}. The benchmarks are: {', '.join(LOADERS)}.")
    benchmark = LOADERS[name](data)
    if not benchmark.cases:
        raise InputError(f"The files of {name} in {data} have no cases. Use the published files.")
    return benchmark
