"""On `shapes`: erasing, redrawing, upscaling, and painting onto backgrounds that the model never saw."""

import argparse
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image
from placement import pictures
from scipy import ndimage

from reground import Pipeline, Result, Scene, edit
from reground.shapes.world import BACKGROUNDS, COLOURS, Figure, describe, scene_of
from reground.spec.boxes import area, in_pixels, shared_area
from reground.spec.painting import painted_pixels
from reground.verification.shapes import detect

Pairs = list[tuple[Image.Image, Image.Image]]  # before and after


def erase(pipeline: Pipeline, made: list[Result]) -> Pairs:
    edited = list(pipeline.stream([edit(old.scene, old.image, erase=[0]) for old in made], seed=1000))
    clear = [
        not any(shared_area(found.box, old.scene.boxes[0]) > 0.3 * area(found.box) for found in detect(new.image))
        for old, new in zip(made, edited, strict=True)
    ]
    print(f"Erasing leaves no figure in {sum(clear)} of {len(made)}")
    return [(old.image, new.image) for old, new in zip(made, edited, strict=True)]


def redraw(pipeline: Pipeline, made: list[Result]) -> Pairs:
    edited = list(pipeline.stream([edit(old.scene, old.image, redraw=[0]) for old in made], seed=1000, verify=True))
    changed = 0
    for old, new in zip(made, edited, strict=True):
        others = np.array(painted_pixels(old.scene.replace(regions=old.scene.regions[1:]), old.image.size)) > 0
        changed += (np.array(old.image) != np.array(new.image))[others].any()
    found = sum(new.verification.regions[0].found is True for new in edited)
    print(
        f"Redrawing changes a pixel of another region in {changed} of {len(made)}; the new figure is found in {found}"
    )
    return [(old.image, new.image) for old, new in zip(made, edited, strict=True)]


def upscale(pipeline: Pipeline, made: list[Result]) -> Pairs:
    large = list(pipeline.stream([old.scene for old in made], seed=0, upscale=1.5, verify=True))
    still = [
        after.found
        for old, new in zip(made, large, strict=True)
        for before, after in zip(old.verification.regions, new.verification.regions, strict=True)
        if before.found
    ]
    print(f"After upscaling by 1.5, {sum(still)} of {len(still)} found regions are still found")
    return [(old.image, new.image) for old, new in zip(made, large, strict=True)]


def unseen_background(rng: Random, graded: bool) -> Image.Image:
    """Clear of every colour that the model knows, at both ends."""
    ends: list[np.ndarray] = []
    while len(ends) < 1 + graded:
        colour = np.array([rng.randrange(256) for _ in "rgb"])
        if np.abs(colour - [*BACKGROUNDS.values(), *COLOURS.values()]).max(1).min() > 40:
            ends.append(colour)
    levels = np.linspace(ends[0], ends[-1], 128)[:, None].repeat(128, 1)
    return Image.fromarray(np.rot90(levels, rng.randrange(4)).round().astype(np.uint8))


def paint(pipeline: Pipeline, figures: list[Figure], split: str, graded: bool) -> Pairs:
    """The painted background is what lies in the box, over three pixels from anything of the figure's colour."""
    rng = Random(f"{split} backgrounds {graded}")
    sources = [unseen_background(rng, graded) for _ in figures]
    scenes = [
        Scene(
            prompt=describe([figure.phrase], None),
            regions=[{"phrase": figure.phrase, "box": figure.box}],
            source_image=source,
        )
        for figure, source in zip(figures, sources, strict=True)
    ]
    images, gaps, filled = [result.image for result in pipeline.stream(scenes, seed=0)], [], []
    for figure, source, image in zip(figures, sources, images, strict=True):
        before, after = (np.array(one.crop(in_pixels(figure.box, one.size)), dtype=int) for one in (source, image))
        ink = np.abs(after - COLOURS[figure.colour]).max(-1) < 30
        filled.append(ink.mean() > 0.25)
        if (background := ~ndimage.binary_dilation(ink, iterations=3)).sum() >= 20:
            gaps.append(np.abs(after - before).mean(-1)[background].mean())
    print(
        f"On {'graded' if graded else 'flat'} backgrounds the painted one is off by {np.mean(gaps):.2f} levels "
        f"on average, and by at most 3 in {sum(gap <= 3 for gap in gaps)} of {len(gaps)}; "
        f"the figure is there in {sum(filled)} of {len(filled)}"
    )
    return list(zip(sources, images, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--split", default="test", help="any other name draws other layouts, for tuning")
    parser.add_argument("--sheet", type=Path, default=Path("build/editing.png"), help="the first six of each")
    options, pipeline = parser.parse_args(), Pipeline.from_pretrained("shapes")
    layouts = pictures(f"{options.split} editing", options.count, range(2, 5))
    made = list(pipeline.stream(map(scene_of, layouts), seed=0, verify=True))
    # A square leaves no background in its box.
    figures = [next((f for f in layout.figures if f.shape != "square"), layout.figures[0]) for layout in layouts]
    rows = [change(pipeline, made) for change in (erase, redraw, upscale)]
    rows += [paint(pipeline, figures, options.split, graded) for graded in (False, True)]
    sheet = Image.new("RGB", (12 * 132, len(rows) * 132))
    for row, pairs in enumerate(rows):
        for column, image in enumerate(image for pair in pairs[:6] for image in pair):
            sheet.paste(image.resize((128, 128)), (132 * column, 132 * row))
    options.sheet.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(options.sheet)


if __name__ == "__main__":
    main()
