"""What verification and retries buy on hard `shapes` scenes, judged by a network that they never see."""

import argparse
import time
from dataclasses import replace
from random import Random

import numpy as np
from judge import ink_outside, shapes_in, train_judge
from PIL import Image
from torch import nn

from reground import Pipeline, Region, Scene
from reground.engine.retry import attempt_seed
from reground.shapes.world import Picture, random_picture, render, scene_of


def hard_pictures(split: str, count: int) -> list[Picture]:
    rng = Random(f"{split} hard layouts")
    return [random_picture(rng, 5 + index % 2) for index in range(count)]


def hard_scene(picture: Picture) -> Scene:
    return scene_of(picture).replace(
        regions=[Region(phrase=figure.shape, box=figure.box) for figure in picture.figures]
    )


def is_wrong(judge: nn.Module, scene: Scene, image: Image.Image) -> bool:
    asked = [region.phrase for region in scene.regions]
    return shapes_in(judge, image, scene.boxes) != asked or ink_outside(image, scene.boxes)


def reseeded(pipeline: Pipeline, scenes: list[Scene], attempts: int) -> list:
    """The plain alternative: a failed image is drawn again whole."""
    best = list(pipeline.stream(scenes, seed=0, verify=True))
    for number in range(1, attempts):
        failed = [row for row, result in enumerate(best) if not result.verification.passed]
        again = pipeline.stream([scenes[row].replace(seed=attempt_seed(row, number)) for row in failed], verify=True)
        for row, result in zip(failed, again, strict=True):
            better = max(best[row], result, key=lambda own: own.verification.merit)
            best[row] = replace(better, verification=replace(better.verification, attempts=number + 1))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--attempts", type=int, default=4)
    parser.add_argument("--split", default="test", help="any other name draws other layouts, for tuning")
    parser.add_argument("--model", default="shapes")
    options = parser.parse_args()

    judge, pipeline = train_judge(), Pipeline.from_pretrained(options.model)
    pictures = hard_pictures(options.split, options.count)
    scenes = [hard_scene(picture) for picture in pictures]
    floor = sum(is_wrong(judge, scene, render(picture)) for scene, picture in zip(scenes, pictures, strict=True))
    print(f"The judge faults {floor} of the {len(scenes)} rendered pictures.\n")
    print("| | Wrong, by the judge | Failed verification | Attempts an image | Seconds an image | Verified a second |")
    ways = {
        "No verification": lambda: list(pipeline.stream(scenes, seed=0)),
        "Redraw the failed regions": lambda: list(pipeline.stream(scenes, seed=0, attempts=options.attempts)),
        "Redraw the whole image": lambda: reseeded(pipeline, scenes, options.attempts),
    }
    for label, run in ways.items():
        started, results = time.perf_counter(), run()
        seconds = time.perf_counter() - started
        wrong = np.mean([is_wrong(judge, result.scene, result.image) for result in results])
        cells = ["", "1", f"{seconds / len(scenes):.2f}", ""]
        if reports := [result.verification for result in results if result.verification]:
            passed = sum(report.passed for report in reports)
            attempts = np.mean([report.attempts for report in reports])
            cells = [f"{1 - passed / len(reports):.1%}", f"{attempts:.2f}", cells[2], f"{passed / seconds:.2f}"]
        print(f"| {label} | {wrong:.1%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
