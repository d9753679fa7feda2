"""A check of `shapes` pictures that shares nothing with the detector, and that no retry ever sees."""

from pathlib import Path
from random import Random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import ndimage
from torch import Tensor, nn

from reground.shapes.world import SHAPES, random_picture, render
from reground.spec.boxes import Box, in_pixels, iou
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

    fit(judge, losses_at, steps=steps, learning_rate=4e-3, checkpoint=Path(f"build/judge-{steps}.pt"))
    return judge.requires_grad_(False)


def shapes_in(judge: nn.Module, image: Image.Image, boxes: list[Box]) -> list[str | None]:
    return [(*SHAPES, None)[index] for index in judge(crops(image, boxes)).argmax(1).tolist()]


def ink_outside(image: Image.Image, boxes: list[Box], margin: int = 4) -> bool:
    """Whether a patch at least five pixels across stands out from the background, clear of every box."""
    pixels = np.array(image, dtype=int)
    outside = np.ones(pixels.shape[:2], bool)
    for x0, y0, x1, y1 in (np.round(in_pixels(box, image.size)).astype(int) for box in boxes):
        outside[max(0, y0 - margin) : y1 + margin, max(0, x0 - margin) : x1 + margin] = False
    if not outside.any():
        return False
    ink = np.abs(pixels - np.median(pixels[outside], 0)).max(-1) > 60
    return bool(ndimage.binary_erosion(ink & outside, np.ones((5, 5))).any())
