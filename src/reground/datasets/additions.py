"""Copies of scenes with new objects in the free space, at sizes and heights like those in the data."""

import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from random import Random
from typing import NamedTuple

from reground.datasets.conversion import Templates, object_words, objects_in
from reground.datasets.sampling import DEFAULT_SIZES, STRETCH, are_apart, placed
from reground.errors import InputError
from reground.formats.annotations.record import LeftOut
from reground.spec import rasters
from reground.spec.boxes import Box, in_pixels
from reground.spec.phrases import class_of, counted
from reground.spec.scene import Region, Scene
from reground.spec.values import quoted

GAP = 0.02  # of the picture's sides, left free around a new object so that it blends in
SIZE_SPREAD = 0.1  # of the logarithm of a new object's size about its example's
LEAST_HEIGHT_SPREAD = 0.03
SIZE_TRIES, PLACE_TRIES = 8, 40


class Example(NamedTuple):
    size: float  # the square root of its share of the picture's area
    stretch: float  # the square root of its width over its height
    bottom: float


@dataclass(frozen=True)
class Placer:
    """Draws boxes like the examples of one class. With no examples, they are about square and lie anywhere."""

    examples: Sequence[Example]
    sizes: tuple[float, float] | None
    spread: float  # of a box's bottom edge about its example's

    @classmethod
    def like(cls, examples: Sequence[Example], sizes: tuple[float, float] | None) -> "Placer":
        """The spread is Scott's bandwidth, so that a few examples stand for a wider band than many do."""
        spread = statistics.pstdev(e.bottom for e in examples) * len(examples) ** -0.2 if examples else 0
        return cls(examples, sizes, max(LEAST_HEIGHT_SPREAD, spread))

    def boxes(self, rng: Random, aspect: float) -> Iterator[Box]:
        """Each size gets many tries, or a full picture would favour the small ones."""
        for _ in range(SIZE_TRIES):
            example = rng.choice(self.examples) if self.examples else None
            if example and not self.sizes:
                size = example.size * math.exp(rng.gauss(0, SIZE_SPREAD))
            else:
                size = rng.uniform(*self.sizes or DEFAULT_SIZES)
            stretch = (example.stretch if example else math.exp(rng.gauss(0, STRETCH))) / math.sqrt(aspect)
            width, height = size * stretch, size / stretch
            for _ in range(PLACE_TRIES if max(width, height) <= 1 else 0):
                top = rng.gauss(example.bottom, self.spread) - height if example else rng.uniform(0, 1 - height)
                yield placed(rng.uniform(0, 1 - width), min(max(top, 0), 1 - height), width, height)


class Additions:
    """Validation and test scenes play no part: they get no objects, and give no sizes."""

    def __init__(
        self,
        scenes: Mapping[str, Scene],
        weights: Mapping[str, float],
        sizes: tuple[float, float] | None,
        left_out: LeftOut,
    ) -> None:
        self._left_out, self.warnings, self._weights = left_out, list[str](), weights
        self._scenes = {place: scene for place, scene in scenes.items() if scene.split in (None, "train")}
        if not self._scenes:
            raise InputError("All the scenes are for validation or testing. Convert the training split.", "scene")
        for _ in range(len(scenes) - len(self._scenes)):
            self._left_out.add("validation and test scenes")
        examples, self._placers = _examples(list(self._scenes.values())), {}
        for phrase in weights:
            if name := class_of(phrase, examples):
                alike = examples[name]
            else:
                alike = [] if sizes else [example for group in examples.values() for example in group]
            if alike and not name:
                self.warnings.append(f"No scene has {quoted(phrase)}, so it gets the other classes' sizes and heights.")
            self._placers[phrase] = Placer.like(alike, sizes)

    def scenes(
        self, rng: Random, counts: tuple[int, int], overlap: float, templates: Templates | None
    ) -> Iterator[Scene]:
        """An endless stream, which takes the scenes in turn. One that has no room is counted and passed over."""
        turns, full, counted_places = cycle(rng.sample(list(self._scenes), len(self._scenes))), set(), set()
        while True:
            phrases = rng.choices(list(self._weights), list(self._weights.values()), k=rng.randint(*counts))
            for place in islice(turns, len(self._scenes)):
                scene, request = self._scenes[place], (place, *sorted(phrases))
                if request not in full and (regions := self._regions(rng, scene, phrases, overlap)):
                    prompt = _prompt(scene, phrases, templates, rng)
                    yield scene.replace(regions=[*scene.regions, *regions], prompt=prompt, seed=None)
                    break
                if place not in counted_places:
                    picture = f" ({scene.source_image})" if isinstance(scene.source_image, rasters.Linked) else ""
                    self._left_out.add("scenes with no room", f"{place}{picture} has none for {counted(phrases)}.")
                full.add(request)
                counted_places.add(place)
            else:
                raise InputError(
                    f"None of the {len(self._scenes)} scenes has room for {counted(phrases)}. Use smaller sizes.",
                    "sizes",
                )

    def _regions(self, rng: Random, scene: Scene, phrases: Sequence[str], overlap: float) -> list[Region] | None:
        gap, regions = 0 if overlap else GAP, []
        taken = [box for region, box in scene.placed if region.action != "erase"]
        for phrase in phrases:
            for box in self._placers[phrase].boxes(rng, scene.aspect):
                widened = (box[0] - gap, box[1] - gap, box[2] + gap, box[3] + gap)
                if all(are_apart(widened, other, overlap) for other in taken):
                    taken.append(box)
                    regions.append(Region(phrase=phrase, box=in_pixels(box, scene.canvas or (1, 1))))
                    break
            else:
                return None
        return regions


def _examples(scenes: Sequence[Scene]) -> dict[str, list[Example]]:
    found: dict[str, list[Example]] = {}
    for scene in scenes:
        for phrase, (x0, y0, x1, y1) in objects_in(scene):
            example = Example(math.sqrt((x1 - x0) * (y1 - y0)), math.sqrt(scene.aspect * (x1 - x0) / (y1 - y0)), y1)
            found.setdefault(phrase, []).append(example)
    return found


def _prompt(scene: Scene, added: Sequence[str], templates: Templates | None, rng: Random) -> str:
    """A prompt that a template made gets the longer list of objects. A caption gets the new ones at its end."""
    before = [phrase for phrase, _ in objects_in(scene)]
    if templates:
        return templates.prompt([*before, *added], rng)
    if listed := re.search(rf"(?<!\w){re.escape(object_words(before))}(?!\w)", scene.prompt):
        return scene.prompt[: listed.start()] + counted([*before, *added]) + scene.prompt[listed.end() :]
    return ", with ".join(filter(None, [scene.prompt.rstrip(". "), counted(added)]))
