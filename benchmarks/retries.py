"""What verification and retries buy on hard `shapes` scenes, judged by a network that they never see."""

import argparse
import time
from dataclasses import replace
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from reground import Pipeline, Region, Scene
from reground.relations import Box, iou
from reground.sampling.retry import attempt_seed
from reground.shapes.world import SHAPES, Picture, random_picture, render, scene_of
from reground.training.fit import fit

SIDE, CONTEXT = 32, 1.5  # of the crop that the judge sees, in pixels and in box sizes
NOTHING = len(SHAPES)


def crops(image: Image.Image, boxes: list[Box], wobble: float = 0) -> Tensor:
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1
    frames = [
        [[CONTEXT * (x1 - x0), 0, x0 + x1 - 1], [0, CONTEXT * (y1 - y0), y0 + y1 - 1]] for x0, y0, x1, y1 in boxes
    ]
    grid = F.affine_grid(torch.tensor(frames), [len(boxes), 3, SIDE, SIDE], align_corners=False)
    grid += wobble * F.interpolate(torch.randn(len(boxes), 2, 5, 5), SIDE, mode="bicubic").permute(0, 2, 3, 1)
    return F.grid_sample(pixels.expand(len(boxes), -1, -1, -1), grid, padding_mode="border", align_corners=False)


def train_judge(steps: int = 1500) -> nn.Module:
    """A small CNN that names the shape that fills a box at an IoU of 0.5. It learns from rendered pictures only."""
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(3, 24, 3, 2, 1), nn.Conv2d(24, 48, 3, 2, 1), nn.Conv2d(48, 48, 3, 2, 1)]
    layers = [layer for convolution in convolutions for layer in (convolution, nn.GELU())]
    judge = nn.Sequential(*layers, nn.Flatten(), nn.Linear(48 * 16, 64), nn.GELU(), nn.Linear(64, NOTHING + 1))

    def losses_at(step: int) -> dict[str, Tensor]:
        rng, seen, labels = Random(step), [], []
        for picture in (random_picture(rng, rng.randint(3, 6), overlap=0.1) for _ in range(5)):
            errors = [rng.choice([0.01, 0.03, 0.07]) for _ in range(12)]
            boxes = [
                tuple(corner + rng.gauss(0, error) for corner in rng.choice(picture.figures).box) for error in errors
            ]
            seen.append(crops(render(picture), boxes, wobble=0.015))
            labels += [
                next((SHAPES.index(f.shape) for f in picture.figures if iou(f.box, box) >= 0.5), NOTHING)
                for box in boxes
            ]
        return {"shape": F.cross_entropy(judge(torch.cat(seen)), torch.tensor(labels))}

    fit(judge, losses_at, steps=steps, learning_rate=4e-3)
    return judge.requires_grad_(False)


def hard_scene(picture: Picture) -> Scene:
    return scene_of(picture).replace(
        regions=[Region(phrase=figure.shape, box=figure.box) for figure in picture.figures]
    )


def has_a_wrong_region(judge: nn.Module, scene: Scene, image: Image.Image) -> bool:
    return judge(crops(image, scene.boxes)).argmax(1).tolist() != [
        SHAPES.index(region.phrase) for region in scene.regions
    ]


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

    rng, judge, pipeline = (
        Random(f"{options.split} hard layouts"),
        train_judge(),
        Pipeline.from_pretrained(options.model),
    )
    pictures = [random_picture(rng, 5 + index % 2) for index in range(options.count)]
    scenes = [hard_scene(picture) for picture in pictures]
    floor = sum(
        has_a_wrong_region(judge, scene, render(picture)) for scene, picture in zip(scenes, pictures, strict=True)
    )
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
        wrong = np.mean([has_a_wrong_region(judge, result.scene, result.image) for result in results])
        cells = ["", "1", f"{seconds / len(scenes):.2f}", ""]
        if reports := [result.verification for result in results if result.verification]:
            passed = sum(report.passed for report in reports)
            attempts = np.mean([report.attempts for report in reports])
            cells = [f"{1 - passed / len(reports):.1%}", f"{attempts:.2f}", cells[2], f"{passed / seconds:.2f}"]
        print(f"| {label} | {wrong:.1%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
