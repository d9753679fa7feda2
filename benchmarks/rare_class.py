"""Does a detector gain from our additions of a rare class? It is trained three ways on rendered `shapes` pictures."""

import argparse
import json
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import small_detector
import torch
from data_sets import reground
from judge import shapes_in, train_judge
from PIL import Image

from reground.evaluation.detections import score_detections
from reground.shapes.world import SHAPES, random_picture, render
from reground.spec.boxes import in_fractions, in_pixels

RARE, RARE_PICTURES = "ring", 4
PICTURES, ADDITIONS, TEST_PICTURES = 400, 200, 300
SIZE = (128, 128)
ARMS = ("alone", "repeated", "added")


def rendered(folder: Path, count: int, rare_pictures: int | None) -> dict:
    """One to three figures a picture. Only the first `rare_pictures` have the rare class, unless that is None."""
    rng, common = Random(folder.name), [shape for shape in SHAPES if shape != RARE]
    coco = {
        "categories": [{"id": at, "name": shape} for at, shape in enumerate(SHAPES, 1)],
        "images": [],
        "annotations": [],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        picture = random_picture(rng, rng.randint(1, 3))
        if rare_pictures is not None:
            shapes = [RARE if number < rare_pictures and not at else rng.choice(common) for at in range(3)]
            figures = (replace(figure, shape=shape) for figure, shape in zip(picture.figures, shapes, strict=False))
            picture = replace(picture, figures=tuple(figures))
        render(picture).save(folder / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"{number}.png", "width": SIZE[0], "height": SIZE[1]})
        for figure in picture.figures:
            x0, y0, x1, y1 = in_pixels(figure.box, SIZE)
            label = {
                "id": len(coco["annotations"]) + 1,
                "image_id": number,
                "category_id": SHAPES.index(figure.shape) + 1,
            }
            coco["annotations"].append(
                label | {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
            )
    (folder / "instances.json").write_text(json.dumps(coco))
    return coco


def with_additions(real: Path, seed: int) -> Path:
    """By the commands of the guide, with their defaults."""
    kept, scenes, merged = (
        real.with_name(f"{name}-{seed}{suffix}")
        for name, suffix in [("kept", ".jsonl"), ("new", ".jsonl"), ("merged", "")]
    )
    reground("convert", real, "--keep", "--template", "{objects}", "-o", kept, "--force")
    reground("sample", "--scene", kept, "--add", RARE, "-n", ADDITIONS, "--seed", seed, "-o", scenes, "--force")
    reground("dataset", scenes, "-o", merged, "--like", real, "--merge", "--model", "shapes", "--seed", 1000 * seed)
    return merged


def train_arm(folder: Path, arm: str, seed: int, test: dict) -> Path:
    results, images = folder / f"{arm}-{seed}.json", folder / f"real-{seed}"
    if not results.exists():
        coco, rows = rendered(images, PICTURES, RARE_PICTURES), None
        if arm == "repeated":
            rows = [*range(PICTURES), *(number % RARE_PICTURES for number in range(ADDITIONS))]
        if arm == "added":
            merged = with_additions(images, seed)
            coco, images = json.loads((merged / "annotations.json").read_text()), merged / "images"
        small_detector.detect(small_detector.train(coco, images, seed, rows), test, folder / "test", results)
    return results


def audit(folder: Path, seeds: range) -> None:
    """New labels against the independent judge; old labels and pixels against the rendered set."""
    if not (folder / "judge.pt").exists():
        torch.save(train_judge(), folder / "judge.pt")
    judge, right, unchanged, identical = torch.load(folder / "judge.pt", weights_only=False), [], [], []
    for seed in seeds:
        real, merged = folder / f"real-{seed}", folder / f"merged-{seed}"
        before, after = (
            json.loads((real / "instances.json").read_text()),
            json.loads((merged / "annotations.json").read_text()),
        )
        for image in after["images"]:
            picture, source = Image.open(merged / "images" / image["file_name"]), image.get("source_id", image["id"])
            labels = [label for label in after["annotations"] if label["image_id"] == image["id"]]
            old = [label for label in before["annotations"] if label["image_id"] == source]
            kept = [label for label in labels if not label["synthetic"]]
            for ours, theirs in zip(kept, old, strict=True):
                unchanged.append(all(ours[key] == theirs[key] for key in ("category_id", "bbox", "area", "iscrowd")))
                x, y, width, height = theirs["bbox"]
                window = np.s_[int(y) : int(np.ceil(y + height)), int(x) : int(np.ceil(x + width))]
                if image["synthetic"]:
                    identical.append(
                        (np.asarray(picture)[window] == np.asarray(Image.open(real / f"{source}.png"))[window]).all()
                    )
            for x, y, width, height in (label["bbox"] for label in labels if label["synthetic"]):
                right.append(shapes_in(judge, picture, [in_fractions((x, y, x + width, y + height), SIZE)]) == [RARE])
    print(f"New labels that the judge agrees with: {sum(right)} of {len(right)}, from {ADDITIONS * len(seeds)} scenes")
    print(f"Old labels that are unchanged: {sum(unchanged)} of {len(unchanged)}")
    print(f"Old objects in new images whose pixels are identical: {sum(identical)} of {len(identical)}")


def main(folder: Path, arms: list[str], seeds: range) -> None:
    test = rendered(folder / "test", TEST_PICTURES, None)
    results = {arm: [train_arm(folder, arm, seed, test) for seed in seeds] for arm in arms}
    print(f"| Trained | {RARE} AP, each seed | Mean | AP50 | Other classes' AP |")
    for arm, paths in results.items():
        scores = [score_detections(folder / "test/instances.json", path)["classes"] for path in paths]
        rare, rare50 = ([100 * score[RARE][key] for score in scores] for key in ("ap", "ap50"))
        others = [100 * score[shape]["ap"] for score in scores for shape in SHAPES if shape != RARE]
        means = " | ".join(f"{statistics.mean(values):.1f}" for values in (rare, rare50, others))
        print(f"| {arm} | {', '.join(f'{value:.1f}' for value in rare)} | {means} |")
    if "added" in arms:
        audit(folder, seeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the work here, and resume from it")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(options.folder or Path(temporary), options.arms, range(options.seeds))
