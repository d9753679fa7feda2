"""Flags over an earlier image or scene."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import DATA, FIGURES, levels_apart

from reground import Region, verify
from reground.cli import build_parser
from reground.cli.request import read_request


@pytest.fixture
def old(reground, shapes):
    shapes(FIGURES, seed=0, steps=10, width=160, height=96, attempts=2).save("old.png")
    shapes(FIGURES, seed=0, steps=1).save("unverified.png")


def request(*arguments):
    return read_request(build_parser().parse_args(["generate", *map(str, arguments)]))


def test_each_flag_changes_what_an_earlier_image_only_implied(old, shapes):
    def settings(*arguments):
        asked = request("--scene", *arguments)
        return shapes.prepare(*asked.scenes.values(), asked.settings).settings

    assert settings("unverified.png", "--classes", "ring").verify
    assert not settings("old.png", "--no-verify").verify
    assert settings("old.png", "--width", 320).height == 192
    Image.new("RGB", (500, 300)).save("wide.png")
    painted = settings("unverified.png", "--image", "wide.png")
    assert (painted.width, painted.height) == (160, 96)


def test_the_seed_flag_beats_a_single_scenes_and_is_warned_of_for_many(reground, capsys):
    Path("one.json").write_text(json.dumps({"prompt": "a ring", "seed": 5}))
    assert [scene.seed for scene in request("--scene", "one.json", "--seed", 99).scenes.values()] == [None]
    Path("two.jsonl").write_text('{"prompt": "a ring", "seed": 5}\n{"prompt": "a cross"}')
    assert [scene.seed for scene in request("--scene", "two.jsonl", "--seed", 99).scenes.values()] == [5, None]
    assert "--seed" in capsys.readouterr().err


def test_another_model_keeps_the_scene_its_shape_and_the_seed(old):
    asked = request("--scene", "old.png", "--model", DATA / "gligen-2023")
    [scene] = asked.scenes.values()
    assert (scene.canvas, asked.settings.seed) == ((160, 96), 0)
    assert scene.boxes[1] == pytest.approx(FIGURES.boxes[1])
    assert not {"sampler", "steps", "cfg", "methods", "width"} & asked.settings.given.keys()
    assert request("--scene", "old.png", "--model", "shapes").settings.steps == 10


RING, MOVED = ("green ring", 0.6, 0.05, 0.85, 0.42), (0.1, 0.55, 0.4, 0.98)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--redraw", 1), FIGURES.regions),
        (("--erase", 0, 0.05, 0.5, 0.55), FIGURES.regions[1:]),
        (("--move", 1, *MOVED), [Region(phrase="red circle", box=MOVED), FIGURES.regions[1]]),
        (("--box", *RING), [*FIGURES.regions, Region(phrase=RING[0], box=RING[1:])]),
    ],
)
def test_an_edit_changes_one_thing(old, reground, flags, expected):
    status, _, errors = reground("generate", "--scene", "old.png", *flags, "--seed", 1, "-o", "new.png")
    assert status == 0, errors
    before, after = Image.open("old.png"), Image.open("new.png")
    report = verify(after, FIGURES.replace(prompt="", regions=expected), detector="shapes")
    assert (report.passed, report.extras) == (True, ())
    assert (
        levels_apart(after.crop((88, 48, 152, 86)), before.crop((88, 48, 152, 86))) == 0 < levels_apart(after, before)
    )
    assert reground("generate", "--scene", "new.png", "-o", "again.png")[0] == 0
    assert levels_apart(Image.open("again.png"), after) <= 1


def test_upscaling_enlarges_the_picture_that_is_there_and_checks_it(old, reground):
    assert reground("generate", "--scene", "old.png", "--redraw", 1, "--seed", 1, "-o", "edited.jpg")[0] == 0
    status, output, _ = reground("generate", "--scene", "edited.jpg", "--upscale", 1.2, "--steps", 1, "--seed", 0)
    assert (status, output.count("IoU"), Image.open("out.png").size) == (0, 2, (192, 115))
    assert np.abs(np.subtract(Image.open("out.png"), Image.open("edited.jpg").resize((192, 115)), dtype=int)).mean() < 8


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--scene", "old.png", "--redraw", 3), "no region 3"),
        (("--scene", "old.png", "--move", "circle", 0, 0, 1, 1), "region's number"),
        (("a ring", "--redraw", 1), "Add --scene"),
        (("a ring", "--erase", 0, 0, 1, 1, "--model", "shapes"), "(--image)"),
    ],
)
def test_an_edit_that_cannot_be_made_is_named(old, reground, arguments, words):
    status, _, errors = reground("generate", *arguments)
    assert (status, words in errors) == (2, True), errors


def test_boxes_over_an_earlier_image_are_not_sent_into_its_file(reground):
    reground("generate", "a ring", "--model", "shapes", "--steps", 1, "-o", "base.png")
    assert "in base.png" not in reground("generate", "--scene", "base.png", "--box", "ring", 0, 0, 1, 1)[2]
    assert "in base.png" not in reground("verify", "base.png", "--scene", "base.png", "--box", "ring", 0, 0, 1, 1)[2]
