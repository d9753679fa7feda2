"""The bundled model draws what it is asked to. The figures in the docs come from benchmarks/placement.py."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from support import FIGURES

from reground import Region, Scene
from reground.shapes.world import BACKGROUNDS, VOCABULARY, Figure, Picture, random_picture, render, scene_of
from reground.spec.boxes import iou
from reground.verification.checking import check_image
from reground.verification.shapes import ShapesDetector, detect, find_background
from reground.weights.hub import BUNDLED_FOLDER


def pictures(count, figures, **options):
    rng = Random(f"tests {figures}")
    return [random_picture(rng, figures, **options) for _ in range(count)]


def overlaps(scene, image):
    return [region.iou for region in check_image(image, scene, ShapesDetector()).regions]


def share_right(scenes, images):
    return np.mean(
        [overlap >= 0.5 for scene, image in zip(scenes, images, strict=True) for overlap in overlaps(scene, image)]
    )


def drawn(pipeline, scenes, **settings):
    return [result.image for result in pipeline.stream(scenes, seed=0, **settings)]


def test_the_detector_reads_rendered_pictures_and_rejects_wrong_ones():
    truth = pictures(30, 4)
    scenes = [scene_of(picture) for picture in truth]
    assert share_right(scenes, map(render, truth)) >= 0.98
    for change in ({"shape": "ring"}, {"colour": "red"}):
        wrong = [
            replace(p, figures=[replace(f, **change) for f in p.figures if f != replace(f, **change)]) for p in truth
        ]
        assert share_right(scenes, map(render, wrong)) == 0


@pytest.mark.parametrize(
    "boxes",
    [
        {"ring": (0.1, 0.1, 0.5, 0.5), "cross": (0.49, 0.1, 0.89, 0.5)},
        {"triangle": (0.3, 0.1, 0.85, 0.55), "square": (0.2, 0.54, 0.6, 0.95)},
    ],
)
def test_figures_of_one_colour_that_touch_are_told_apart(boxes):
    found = detect(render(Picture([Figure(shape, "red", box) for shape, box in boxes.items()], "snow")))
    assert [figure.label for figure in found] == [f"red {shape}" for shape in boxes]
    assert min(iou(figure.box, box) for figure, box in zip(found, boxes.values(), strict=True)) > 0.85


def test_a_thin_tail_is_no_part_of_a_figure_but_a_missing_piece_is_a_fault():
    triangle = Figure("triangle", "red", (0.2, 0.2, 0.6, 0.6))
    [found] = detect(render(Picture([triangle, Figure("square", "red", (0.5, 0.59, 0.53, 0.7))], "snow")))
    assert (found.label, iou(found.box, triangle.box) > 0.85) == ("red triangle", True)
    broken = render(Picture([replace(triangle, shape="ring")], "snow"))
    broken.paste(BACKGROUNDS["snow"], (55, 35, 128, 68))
    assert [found.label for found in detect(broken)] == ["red blob"]


def test_one_figure_cannot_fill_two_regions():
    [picture] = pictures(1, 1)
    scene = scene_of(picture)
    doubled = scene.replace(regions=scene.regions * 2)
    assert sorted(overlap > 0.5 for overlap in overlaps(doubled, render(picture))) == [False, True]


def test_the_model_fits_in_12_mb_and_knows_the_worlds_words(shapes):
    assert sum(path.stat().st_size for path in BUNDLED_FOLDER.rglob("*") if path.is_file()) < 12e6
    assert shapes.model.defaults.vocabulary == VOCABULARY
    assert all(len(shapes.model.text.spans(word)) == 3 for word in VOCABULARY)


def test_the_first_command_draws_what_it_says(shapes):
    image = shapes(FIGURES, seed=0).image
    assert min(overlaps(FIGURES, image)) > 0.8
    assert (len(detect(image)), find_background(image)[0]) == (2, "snow")


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [
        ({"wiring": "sequential"}, 0.9, 1),
        ({}, 0.9, 1),
        ({"preset": "fast"}, 0.85, 1),
        ({"gamma": 0, "methods": []}, 0, 0.2),
    ],
)
def test_boxes_hold_their_figures_only_with_grounding(shapes, settings, least, most):
    scenes = [scene_of(picture) for picture in pictures(16, 4)]
    assert least <= share_right(scenes, drawn(shapes, scenes, **settings)) <= most


@pytest.mark.parametrize(("width", "height"), [(192, 128), (96, 160)])
def test_boxes_hold_at_other_aspect_ratios(shapes, width, height):
    scenes = [scene_of(picture) for picture in pictures(8, 3, aspect=width / height)]
    assert share_right(scenes, drawn(shapes, scenes, width=width, height=height)) >= 0.8


def test_the_prompt_alone_carries_the_background_and_the_style(shapes):
    regions = [Region(phrase="triangle", box=(0.2, 0.2, 0.8, 0.8))]
    images = drawn(shapes, [Scene(prompt=f"a green triangle on {name}", regions=regions) for name in BACKGROUNDS])
    assert [find_background(image)[0] for image in images] == list(BACKGROUNDS)
    assert [[found.label for found in detect(image)] for image in images] == [["green triangle"]] * 4
    styled = shapes(Scene(prompt="a triangle on snow in black and white", regions=regions), seed=0).image
    assert [found.label for found in detect(styled)] == ["black triangle"]


def test_a_large_picture_is_read_at_a_reduced_size(monkeypatch):
    figure, sizes = Figure("ring", "red", (0.5, 0.5, 0.56, 0.58)), []
    monkeypatch.setattr("reground.verification.shapes.detect", lambda image: sizes.append(image.size) or detect(image))
    [found] = ShapesDetector()(render(Picture([figure], "sand"), (400, 300)).resize((4000, 3000)))
    assert (found.label, iou(found.box, figure.box) > 0.85, sizes) == ("red ring", True, [(400, 300)])
