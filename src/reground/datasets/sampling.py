"""Random scenes: new layouts, or jittered copies of existing ones. A class's weight makes it commoner."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from random import Random

from reground.datasets.conversion import Templates
from reground.errors import InputError
from reground.spec.boxes import Box, area, in_pixels, shared_area
from reground.spec.scene import Region, Scene
from reground.spec.values import quoted

STRETCH = 0.15  # the spread of the logarithm of a box's sides about a square
TRIES = 200
DEFAULT_SIZES = (0.25, 0.55)


def new_layouts(
    rng: Random,
    weights: Mapping[str, float],
    counts: tuple[int, int],
    sizes: tuple[float, float],
    overlap: float,
    templates: Templates,
) -> Iterator[Scene]:
    """An endless stream. A size is the square root of a box's area, and `overlap` the share that another may cover."""
    while True:
        phrases = rng.choices(list(weights), list(weights.values()), k=rng.randint(*counts))
        boxes = _boxes(rng, len(phrases), sizes, overlap)
        regions = [Region(phrase=phrase, box=box) for phrase, box in zip(phrases, boxes, strict=True)]
        yield Scene(prompt=templates.prompt(phrases, rng), regions=regions)


def _boxes(rng: Random, count: int, sizes: tuple[float, float], overlap: float) -> list[Box]:
    for attempt in range(TRIES):
        boxes: list[Box] = []
        largest = sizes[1] - (sizes[1] - sizes[0]) * min(1, attempt / 20)  # a crowded layout gets smaller boxes
        for _ in range(count * 30):
            size, stretch = rng.uniform(sizes[0], largest), math.exp(rng.gauss(0, STRETCH))
            width, height = min(1, size * stretch), min(1, size / stretch)
            box = placed(rng.uniform(0, 1 - width), rng.uniform(0, 1 - height), width, height)
            if all(are_apart(box, other, overlap) for other in boxes):
                boxes.append(box)
            if len(boxes) == count:
                return boxes
    raise InputError(
        f"{count} boxes of size {sizes[0]:g} do not fit. Use fewer or smaller ones, or more overlap.", "overlap"
    )


def jittered_layouts(
    rng: Random, scenes: Sequence[Scene], weights: Mapping[str, float], jitter: float
) -> Iterator[Scene]:
    """An endless stream. A scene has the highest weight of its classes, which is 1 unless it is given."""
    present = {region.phrase for scene in scenes for region in scene.regions}
    if unknown := [name for name in weights if name not in present]:
        raise InputError(f"No scene has the class {quoted(unknown[0])}. The classes are: {quoted(sorted(present))}")
    chances = list(accumulate(max((weights.get(r.phrase, 1) for r in scene.regions), default=1) for scene in scenes))
    while True:
        [scene] = rng.choices(scenes, cum_weights=chances)
        regions = [
            region
            if region.mask or region.action != "draw"
            else region.replace(box=in_pixels(_moved(rng, box, jitter), scene.canvas or (1, 1)))
            for region, box in scene.placed
        ]
        yield scene.replace(regions=regions, seed=None)


def _moved(rng: Random, box: Box, jitter: float) -> Box:
    """Moved and scaled by up to `jitter` of its own size, and kept on the canvas."""
    scale = 1 + rng.uniform(-jitter, jitter)
    width, height = min(1, scale * (box[2] - box[0])), min(1, scale * (box[3] - box[1]))
    x = (box[0] + box[2] - width) / 2 + rng.uniform(-jitter, jitter) * (box[2] - box[0])
    y = (box[1] + box[3] - height) / 2 + rng.uniform(-jitter, jitter) * (box[3] - box[1])
    return placed(min(max(x, 0), 1 - width), min(max(y, 0), 1 - height), width, height)


def are_apart(a: Box, b: Box, overlap: float) -> bool:
    return shared_area(a, b) <= overlap * min(area(a), area(b))


def placed(x: float, y: float, width: float, height: float) -> Box:
    return round(x, 6), round(y, 6), round(x + width, 6), round(y + height, 6)
