"""COCO's validation sets (Lin et al., 2014), and COCO-Drop as the ReGround paper derives it."""

from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any

from reground.evaluation.benchmark import Benchmark, Case, find_file, percentages, published
from reground.evaluation.benchmarks.grounded import instance_success
from reground.formats.files import read_json
from reground.relations import area, clipped, in_fractions
from reground.scene import Region, Scene

MOST_BOXES, MOST_IMAGES = 30, 5000


def load(data: Path | None, year: int, dropped: bool = False) -> Benchmark:
    """The prompt is the caption with the lowest id. Crowds are left out, and layouts are stretched to a square."""
    path = find_file(data, f"instances_val{year}.json")
    with published(path):
        instances = read_json(path)
        names = {category["id"]: category["name"] for category in instances["categories"]}
        regions = _regions(instances, names)
    usable = sorted(image for image, own in regions.items() if len(own) <= MOST_BOXES)
    chosen = sorted(Random(0).sample(usable, min(len(usable), MOST_IMAGES)))

    path, classes, cases = find_file(data, f"captions_val{year}.json"), tuple(names.values()), []
    with published(path):
        latest_first = sorted(read_json(path)["annotations"], key=lambda caption: -caption["id"])
        captions = {f"a caption for image {caption['image_id']}": caption["caption"] for caption in latest_first}
        for image in chosen:
            present = sorted({region.phrase for region in regions[image]})
            gone = Random(image).sample(present, len(present) // 2) if dropped else []
            scene = Scene(
                prompt=captions[f"a caption for image {image}"],
                regions=[r for r in regions[image] if r.phrase not in gone],
            )
            cases.append(Case(str(image), scene, classes))
    note = f"{len(usable)} of {len(instances['images'])} images have 1 to {MOST_BOXES} boxes; {len(cases)} are taken."
    return Benchmark(cases, percentages, instance_success, notes=[note])


def _regions(instances: dict[str, Any], names: dict[int, str]) -> dict[int, list[Region]]:
    sizes = {image["id"]: (image["width"], image["height"]) for image in instances["images"]}
    regions = defaultdict(list)
    for annotation in instances["annotations"]:
        x, y, width, height = annotation["bbox"]
        box = clipped(in_fractions((x, y, x + width, y + height), sizes[annotation["image_id"]]))
        if area(box) and not annotation.get("iscrowd"):
            regions[annotation["image_id"]].append(Region(phrase=names[annotation["category_id"]], box=box))
    return regions
