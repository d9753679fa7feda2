"""How well `shapes` places figures under each setting, on layouts that it was not trained or tuned on."""

import argparse
from dataclasses import dataclass
from random import Random

import numpy as np
from judge import shapes_in, train_judge
from PIL import Image
from torch import nn

from reground import Pipeline, Scene, Settings
from reground.shapes.world import Picture, random_picture, render, scene_of
from reground.spec.boxes import iou
from reground.spec.settings import METHOD_NAMES
from reground.verification.checking import check_image
from reground.verification.detection import Detection
from reground.verification.matching import best_pairs
from reground.verification.shapes import ShapesDetector, detect

TABLES = {
    "wirings": {
        "Parallel with `bind` (the default)": Settings(),
        "Sequential with `bind`": Settings(wiring="sequential"),
        "Parallel (ReGround)": Settings(wiring="parallel", methods=[]),
        "Sequential (GLIGEN)": Settings(wiring="sequential", methods=[]),
        "The default with `--preset fast`": Settings(preset="fast"),
        "`gamma=0`, no method": Settings(gamma=0, methods=[]),
    },
    "defaults": {"The model's defaults": Settings()},
    "methods": {
        f"`{methods}`": Settings(gamma=0, sampler="ddim", steps=20, methods=methods.split("+"))
        for methods in ["none", *METHOD_NAMES, "refocus:sar=0", "refocus:car=0", "layout-guidance+refocus"]
        if methods != "regional"
    },
}
# Layouts, and figures in each
SIZES = {"wirings": (200, range(1, 7)), "defaults": (1000, range(1, 7)), "methods": (100, range(1, 4))}


def pictures(split: str, count: int, figures: range) -> list[Picture]:
    rng = Random(f"{split} layouts")
    return [random_picture(rng, figures[index % len(figures)]) for index in range(count)]


def counts(scene: Scene, image: Image.Image) -> list[int]:
    """Regions; those with a patch of their colour centred in them, or filling them; with the right figure; surplus."""
    found = detect(image)
    wanted = [(region.phrase.split()[0], box) for region, box in zip(scene.regions, scene.boxes, strict=True)]
    centred = best_pairs([[d.label.startswith(colour) and _centred(d, box) for d in found] for colour, box in wanted])
    filled = best_pairs(
        [[d.label.startswith(colour) and iou(d.box, box) >= 0.5 for d in found] for colour, box in wanted]
    )
    report = check_image(image, scene, ShapesDetector())
    right = sum(bool(region.found) for region in report.regions)
    return [len(wanted), len(centred), len(filled), right, max(0, len(found) - len(wanted))]


def judged(scene: Scene, image: Image.Image, judge: nn.Module) -> list[int]:
    """`counts`, and last the regions with the right shape by the independent judge."""
    named = zip(shapes_in(judge, image, scene.boxes), scene.regions, strict=True)
    return [*counts(scene, image), sum(shape == region.phrase.split()[-1] for shape, region in named)]


def _centred(detection: Detection, box: tuple[float, ...]) -> bool:
    return all(box[axis] <= (detection.box[axis] + detection.box[axis + 2]) / 2 <= box[axis + 2] for axis in (0, 1))


@dataclass
class Row:
    counts: np.ndarray  # a row for each layout

    def __str__(self) -> str:
        """Percentages of regions, with 95% intervals from resampling whole layouts."""
        samples = self.counts[np.random.default_rng(0).integers(len(self.counts), size=(2000, len(self.counts)))].sum(1)
        low, high = np.percentile(100 * samples[:, 1:] / samples[:, :1], [2.5, 97.5], axis=0)
        shares = 100 * self.counts[:, 1:].sum(0) / self.counts[:, 0].sum()
        cells = [f"{share:.1f} ({a:.0f}-{b:.0f})" for share, a, b in zip(shares, low, high, strict=True)]
        return " | ".join(cells)


def measure(pipeline: Pipeline, scenes: list[Scene], settings: Settings, judge: nn.Module) -> Row:
    results = pipeline.stream(scenes, settings, seed=0)
    return Row(np.array([judged(result.scene, result.image, judge) for result in results]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--split", default="test", help="any other name draws other layouts, for tuning")
    parser.add_argument("--model", default="shapes")
    parser.add_argument("--layouts", type=int, help="how many")
    options = parser.parse_args()

    count, figures = SIZES[options.table]
    pipeline, layouts = (
        Pipeline.from_pretrained(options.model),
        pictures(options.split, options.layouts or count, figures),
    )
    judge = train_judge()
    scenes = [scene_of(picture) for picture in layouts]
    print(f"{len(scenes)} layouts, {sum(len(scene.regions) for scene in scenes)} regions\n")
    print(
        "| | Centred | Filled | Right figure | Surplus | Right shape, by the judge |\n"
        "| --- | --- | --- | --- | --- | --- |"
    )
    ideal = [judged(scene, render(picture), judge) for scene, picture in zip(scenes, layouts, strict=True)]
    print(f"| The renderer, as a check of the detector | {Row(np.array(ideal))} |")
    for label, settings in TABLES[options.table].items():
        print(f"| {label} | {measure(pipeline, scenes, settings, judge)} |", flush=True)


if __name__ == "__main__":
    main()
