"""COCO's validation sets (Lin et al., 2014), and COCO-Drop as the ReGround paper derives it."""

from pathlib import Path
from random import Random

from reground.errors import InputError
from reground.evaluation.benchmark import Benchmark, Case, find_file, percentages
from reground.evaluation.benchmarks.boxes import instance_success
from reground.formats.annotations.reading import read_annotations
from reground.spec.scene import GROUNDING_SLOTS, Region, Scene

MOST_IMAGES = 5000


def load(data: Path | None, year: int, dropped: bool = False) -> Benchmark:
    """The prompt is the caption with the lowest id. Crowds are left out, and layouts are stretched to a square."""
    path, captions = (find_file(data, f"{kind}_val{year}.json") for kind in ("instances", "captions"))
    found, cases = read_annotations(path, "coco", captions), []
    images = {image.fields["id"]: image for image in found.images}
    classes = tuple(category["name"] for category in found.categories)
    usable = sorted(number for number, image in images.items() if 0 < len(image.objects) <= GROUNDING_SLOTS)
    for number in sorted(Random(0).sample(usable, min(len(usable), MOST_IMAGES))):
        image = images[number]
        if image.caption is None:
            raise InputError(f"{captions} lacks a caption for image {number}. Use the published file.")
        present = sorted({label for label, _ in image.objects})
        gone = Random(number).sample(present, len(present) // 2) if dropped else []
        regions = [Region(phrase=label, box=box) for label, box in image.objects if label not in gone]
        cases.append(Case(str(number), Scene(prompt=image.caption, regions=regions), classes, None))
    note = f"{len(usable)} of {len(images)} images have 1 to {GROUNDING_SLOTS} boxes; {len(cases)} are taken."
    return Benchmark(cases, percentages, instance_success, notes=[note])
