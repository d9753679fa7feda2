"""On `shapes`: whether the nearer of two squares gets their overlap, and how far edges are off at each size."""

import argparse
from random import Random

import numpy as np
from placement import pictures

from reground import Pipeline, Region, Scene
from reground.shapes.world import COLOURS, scene_of
from reground.spec.boxes import in_pixels


def overlapping(rng: Random) -> Scene:
    """The first square is the nearer. Each covers a quarter to a half of the other's width and height."""
    side, colours = rng.uniform(0.4, 0.55), rng.sample(list(COLOURS), 2)
    shifts = [side * rng.uniform(0.5, 0.75) for _ in "xy"]
    xs, ys = (rng.sample([start := rng.uniform(0, 1 - side - shift), start + shift], 2) for shift in shifts)
    regions = [
        Region(phrase=f"{colour} square", box=(x, y, x + side, y + side), layer=layer)
        for colour, x, y, layer in zip(colours, xs, ys, (1, 0), strict=True)
    ]
    first, second = rng.sample(colours, 2)
    return Scene(prompt=f"a {first} square and a {second} square on snow", regions=regions)


def depth(pipeline: Pipeline, split: str, count: int) -> None:
    rng = Random(f"{split} overlaps")
    scenes = [overlapping(rng) for _ in range(count)]
    for label, methods in {"with bind": None, "without": []}.items():
        shares = []
        for result in pipeline.stream(scenes, seed=0, methods=methods):
            boxes = np.round([in_pixels(box, result.image.size) for box in result.scene.boxes]).astype(int)
            pixels = np.array(result.image.crop(boxes[:, :2].max(0).tolist() + boxes[:, 2:].min(0).tolist()), dtype=int)
            colour = COLOURS[result.scene.regions[0].phrase.split()[0]]
            shares.append((np.linalg.norm(pixels - colour, axis=-1) < 70).mean())
        print(f"Overlap in the nearer square's colour, {label}: {np.mean(shares):.1%}", flush=True)


def edges(pipeline: Pipeline, split: str, count: int) -> None:
    scenes = [scene_of(picture) for picture in pictures(split, count, range(1, 4))]
    for size in [(side, side) for side in range(96, 193, 8)] + [(168, 96), (104, 184)]:
        errors = [
            np.abs(np.subtract(in_pixels(found.box, size), in_pixels(box, size))).mean()
            for result in pipeline.stream(scenes, seed=0, width=size[0], height=size[1], verify=True)
            for found, box in zip(result.verification.regions, result.scene.boxes, strict=True)
            if found.box
        ]
        regions = sum(len(scene.regions) for scene in scenes)
        print(
            f"{size[0]} x {size[1]}: {np.mean(errors):.2f} pixels, over {len(errors)} of {regions} regions", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test", help="any other name draws other layouts, for tuning")
    parser.add_argument("--layouts", type=int, default=12, help="at each size")
    options, shapes = parser.parse_args(), Pipeline.from_pretrained("shapes")
    depth(shapes, options.split, 50)
    edges(shapes, options.split, options.layouts)
