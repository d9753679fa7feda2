"""What every benchmark is: cases, a tally for each, and scores from the tallies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reground.errors import InputError, ReGroundError
from reground.spec.boxes import Box
from reground.spec.scene import Scene
from reground.verification.detection import Detection

Tally = dict[str, float]  # counts that add up over cases, so that they can be resampled
Scores = dict[str, float]


@dataclass(frozen=True)
class Case[Truth]:
    """`scene` has no regions if the benchmark has no layouts of its own."""

    id: str
    scene: Scene
    classes: tuple[str, ...]  # what a detector looks for
    truth: Truth  # what the benchmark's scorer needs beyond the scene. JSON can hold it
    level: int = 0  # of difficulty
    region_classes: tuple[str, ...] = ()  # one for each region, if the phrases say more than a class
    place: str = ""  # in the user's file, for messages

    @cached_property
    def objects(self) -> list[tuple[str, Box]]:
        """The class and box of everything that is to be drawn."""
        regions = self.scene.regions
        names = self.region_classes or [region.phrase for region in regions]
        return [(names[at], box) for at, box in enumerate(self.scene.boxes) if regions[at].action == "draw"]


@dataclass(frozen=True)
class Evidence:
    """What a scorer may ask about one generated image."""

    image: Image.Image
    detections: list[Detection]  # those at or above the detector's threshold, best first
    judges: Mapping[str, Any]  # the loaded models, by role

    def masks(self, boxes: Sequence[Box]) -> list[NDArray[np.bool_]]:
        """Of the object in each box."""
        return list(self.judges["masks"](self.image, boxes))

    def answer(self, question: str, choices: Sequence[str]) -> str:
        return self.judges["answers"](self.image, question, choices)


@dataclass(frozen=True)
class Benchmark[Truth]:
    cases: Sequence[Case[Truth]]
    summarize: Callable[[Tally], Scores]
    score_image: Callable[[Case[Truth], Evidence], Tally]
    score_layout: Callable[[Case[Truth], list[Detection]], Tally] | None = None  # boxes as written, in pixels
    has_layouts: bool = True
    needs: tuple[str, ...] = ()  # models beyond the detector
    notes: list[str] = field(default_factory=list)  # what was left out or changed, for the report
    name: str = "scenes"


def total(tallies: Sequence[Mapping[str, float]]) -> Tally:
    sums: Tally = {}
    for tally in tallies:
        for key, count in tally.items():
            sums[key] = sums.get(key, 0) + count
    return sums


def share(name: str, part: float, whole: float = 1) -> Tally:
    """The tally of a score that is a percentage."""
    return {name: float(part), f"{name}/of": float(whole)}


def percentages(tally: Tally) -> Scores:
    """The scores that `share` tallied."""
    return {name: 100 * part / tally[f"{name}/of"] for name, part in tally.items() if tally.get(f"{name}/of")}


def find_file(data: Path | None, *names: str) -> Path:
    """The first of `names` in the folder `data` or one folder below it."""
    if data is None:
        raise InputError(f"This benchmark needs its published files. Give the folder with {names[0]}.", "data")
    for name in names:
        if found := [*data.glob(name), *sorted(data.glob(f"*/{name}"))]:
            return found[0]
    raise InputError(f"{data} has no {names[0]}. Give the folder of the published files.", "data")


@contextmanager
def reading(path: Path, kind: str = "the benchmark's published file") -> Iterator[None]:
    """Name the file in which a record does not have the structure of its `kind`."""
    try:
        yield
    except ReGroundError as error:
        raise type(error)(str(error) if str(path) in str(error) else f"{path}: {error}", error.field) from None
    except KeyError as error:
        raise InputError(f"{path} lacks {error}. Give {kind}.") from None
    except (TypeError, ValueError, IndexError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{path} has another structure than expected: {error}. Give {kind}.") from None
