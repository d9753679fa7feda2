"""COCO-MIG (Zhou et al., 2024): two to six objects, each of which must be in its box and have its colour."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from reground.errors import InputError, blaming
from reground.evaluation.benchmark import Benchmark, Case, Evidence, Tally, find_file, percentages, reading
from reground.evaluation.benchmarks.boxes import by_size_and_overlap, success_tally
from reground.evaluation.benchmarks.hrs import opencv_hsv
from reground.formats.files import read_text
from reground.spec.boxes import Box, clipped, iou
from reground.spec.scene import Region, Scene
from reground.spec.values import quoted
from reground.verification.matching import LEAST_IOU

LEAST_COLOURED = 0.2  # of an object's mask
HUES = {"red": [(0, 6), (156, 180)], "brown": [(6, 25)], "yellow": [(20, 34)], "green": [(35, 77)], "blue": [(78, 124)]}
COLOURS = (*HUES, "black", "white")
GREY_SATURATION, BLACK_VALUE, WHITE_VALUE = 43, 35, 221


def load(data: Path | None) -> Benchmark[list[str]]:
    """A case's truth is the colour of each object. Cases are in the order of their ids."""
    path = find_file(data, "mig_bench_anno.yaml")
    with reading(path):
        try:
            layouts = yaml.safe_load(read_text(path))
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"The YAML is broken: {' '.join(str(error).split())}") from None
        cases = sorted((_case(prompt, layout) for prompt, layout in layouts.items()), key=lambda case: int(case.id))
    return Benchmark(cases, percentages, _score, needs=("masks",))


def _case(prompt: str, layout: dict[str, Any]) -> Case[list[str]]:
    regions, colours, names = [], [], []
    with blaming(quoted(prompt)):
        for phrase, boxes in layout.items():
            if phrase == "coco_id":
                continue
            colour, _, name = phrase.removeprefix("a ").removeprefix("an ").partition(" ")
            if colour not in COLOURS or not name:
                raise InputError(f'{quoted(phrase)} is not "a COLOUR CLASS". The colours are: {", ".join(COLOURS)}.')
            for x0, y0, x1, y1 in boxes:
                regions.append(Region(phrase=phrase, box=_on_canvas((float(x0), float(y0), float(x1), float(y1)))))
                colours.append(colour)
                names.append(name)
        scene = Scene(prompt=prompt, regions=regions)
    return Case(str(int(layout["coco_id"])), scene, tuple(dict.fromkeys(names)), colours, region_classes=tuple(names))


def _on_canvas(box: Box) -> Box:
    """Rounding is forgiven. A box in pixels stays as it is, and is refused."""
    return clipped(box) if max(box) < 1.01 else box


def _score(case: Case[list[str]], evidence: Evidence) -> Tally:
    """As in the authors' scorer, one detection may serve several objects, and the mask comes from the requested box."""
    ious = [
        max((iou(box, found.box) for found in evidence.detections if found.label == name), default=0.0)
        for name, box in case.objects
    ]
    placed, hsv = [at for at, overlap in enumerate(ious) if overlap >= LEAST_IOU], opencv_hsv(evidence.image)
    for at, mask in zip(placed, evidence.masks([case.objects[at][1] for at in placed]), strict=True):
        if not mask.any() or has_colour(hsv[mask], case.truth[at]).mean() < LEAST_COLOURED:
            ious[at] = 0.0
    return success_tally(ious) | success_tally(ious, f"{len(ious)} instances") | by_size_and_overlap(case, ious)


def has_colour(hsv: NDArray[np.float64], colour: str) -> NDArray[np.bool_]:
    """For each of the (pixels, 3) values."""
    hue, saturation, value = hsv.T
    if colour == "black":
        return value <= BLACK_VALUE
    if colour == "white":
        return (saturation <= GREY_SATURATION) & (value >= WHITE_VALUE)
    in_range = np.any([(low <= hue) & (hue <= high) for low, high in HUES[colour]], axis=0)
    return in_range & (saturation >= GREY_SATURATION) & (value >= BLACK_VALUE)
