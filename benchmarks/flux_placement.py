"""How well `shapes-flux` places figures in each way, on layouts that it was not trained or tuned on."""

import argparse
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image, ImageDraw
from placement import SIZES, Row, counts, pictures
from torch import Tensor

from reground import Pipeline, Scene, Settings
from reground.backbones.flux import masks
from reground.backbones.flux.attention import Pattern
from reground.backbones.flux.masks import HIDDEN, pattern
from reground.shapes.world import scene_of
from reground.spec.boxes import in_pixels

PARALLEL = "The adapter alone, with two softmaxes"
# Each row's `grounding` and settings.
ROWS = {
    "The adapter and `bind` (the default)": (None, Settings()),
    "`bind` alone": ("none", Settings()),
    "The adapter alone": (None, Settings(methods=[])),
    PARALLEL: (None, Settings(methods=[])),
    "`regional` alone": ("none", Settings(methods=["regional"])),
    "`bind:boost=0` alone": ("none", Settings(methods=["bind:boost=0"])),
    "`gamma=0`, no method": (None, Settings(gamma=0, methods=[])),
}
SHEET = ("The adapter and `bind` (the default)", "`bind` alone", "`regional` alone", "`gamma=0`, no method")


def two_softmaxes(to_prompt: Tensor, to_phrases: Tensor, *rest: Tensor) -> Pattern:
    """Like parallel wiring: a region's cells take half from a softmax with the prompt, and half with phrases."""
    [bias], _, kinds = pattern(to_prompt, to_phrases, *rest)
    prompt, cells = 1 + to_phrases.shape[1], 1 + to_phrases.shape[1] + to_prompt.shape[1]
    with_prompt, with_phrases, share = bias.clone(), bias.clone(), torch.zeros(len(bias))
    with_prompt[cells:, :prompt] = with_phrases[cells:, prompt:cells] = HIDDEN
    share[cells:] = 0.5 * bias[cells:, :prompt].isfinite().any(1)
    return Pattern(torch.stack([with_prompt, with_phrases]), torch.stack([1 - share, share]), kinds)


def draw_sheet(pipelines: dict[str | None, Pipeline], scenes: list[Scene], path: Path) -> None:
    sheet = Image.new("RGB", (132 * len(scenes), 132 * len(SHEET)), "grey")
    for row, (grounding, settings) in enumerate(ROWS[label] for label in SHEET):
        for column, result in enumerate(pipelines[grounding].stream(scenes, settings, seed=0)):
            for box in result.scene.boxes:
                ImageDraw.Draw(result.image).rectangle(in_pixels(box, result.image.size), outline="grey")
            sheet.paste(result.image, (132 * column + 2, 132 * row + 2))
    sheet.save(path, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test", help="any other name draws other layouts, for tuning")
    parser.add_argument("--model", default="shapes-flux")
    parser.add_argument("--layouts", type=int, default=SIZES["wirings"][0], help="how many")
    parser.add_argument("--sheet", type=Path, help="also draw the first six layouts into this picture")
    options = parser.parse_args()

    pipelines = {name: Pipeline.from_pretrained(options.model, grounding=name) for name in (None, "none")}
    scenes = [*map(scene_of, pictures(options.split, options.layouts, SIZES["wirings"][1]))]
    if options.sheet:
        draw_sheet(pipelines, scenes[:6], options.sheet)
    print(f"{len(scenes)} layouts, {sum(len(scene.regions) for scene in scenes)} regions\n")
    print("| | Centred | Filled | Right figure | Surplus |\n| --- | --- | --- | --- | --- |")
    for label, (grounding, settings) in ROWS.items():
        with patch.object(masks, "pattern", two_softmaxes) if label == PARALLEL else nullcontext():
            rows = [
                counts(result.scene, result.image) for result in pipelines[grounding].stream(scenes, settings, seed=0)
            ]
        print(f"| {label} | {Row(np.array(rows))} |", flush=True)


if __name__ == "__main__":
    main()
