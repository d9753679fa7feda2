import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import FIGURES
from verified import LEFT, PICTURE, RIGHT, scene_of

from reground.shapes.world import Figure, Picture, render

CHECK = ("verify", "photo.png", "--detector", "shapes")
SQUARES = render(Picture((Figure("square", "blue", LEFT), Figure("square", "blue", RIGHT)), "snow"))


@pytest.mark.parametrize(
    ("arguments", "status", "line"),
    [
        (("--box", "square", *LEFT, "--box", "square", *RIGHT), 0, "passed photo.png"),
        (("--box", "square", *LEFT), 3, '  surplus "blue square" at 0.55'),
        (("--box", "square", *LEFT, "--prompt", "two squares"), 0, '  extra "blue square" at 0.55'),
        (("--box", "square", 6, 38, 58, 90, "--canvas", 128, 128, "--allow-extras"), 0, '  found "square"'),
        (("--box", "ring", *LEFT), 3, '  missing "ring"'),
        (("--box", "cat", *LEFT), 0, "unchecked photo.png"),
        (("--classes", "square"), 3, '  stray "blue square" at 0.05'),
        (("--scene", "scene.json", "--prompt", "squares"), 0, "passed photo.png"),
    ],
)
def test_the_status_is_3_when_the_picture_fails(reground, arguments, status, line):
    SQUARES.save("photo.png")
    Path("scene.json").write_text(scene_of(("square", LEFT), prompt="a square").model_dump_json())
    result, output, errors = reground(*CHECK, *arguments)
    assert (result, line in output, "cannot check" in errors) == (status, True, "unchecked" in line), output


def test_the_threshold_flag_reaches_the_detector(reground):
    PICTURE.save("photo.png")
    assert [reground(*CHECK, "--box", "circle", *LEFT, "--threshold", least)[0] for least in (0.5, 1)] == [0, 3]


def test_the_overlay_and_the_json_show_the_copy(reground):
    SQUARES.save("photo.png")
    _, output, _ = reground(*CHECK, "--box", "square", *LEFT, "--overlay", "--json")
    printed = json.loads(output)
    assert (printed["overlay"], printed["verification"]["passed"]) == ("photo.overlay.png", False)
    assert printed["verification"]["surplus"][0]["box"] == pytest.approx(RIGHT, abs=0.01)
    red = (np.asarray(Image.open("photo.overlay.png")) == (0xFF, 0x6B, 0x5E)).all(-1)
    assert (red[100:, :128].any(), red[100:, 128:].any()) == (False, True)
    assert reground(*CHECK, "--box", "square", *LEFT, "--overlay")[0] == 2


def test_a_cameras_picture_is_checked_upright(reground):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PICTURE.transpose(Image.Transpose.ROTATE_90).save("photo.jpg", exif=exif, quality=95)
    assert reground("verify", "photo.jpg", "--detector", "shapes", "--box", "red circle", *LEFT)[0] == 0


def test_our_own_image_brings_its_scene_and_detector_and_needs_no_pytorch(shapes, tmp_path):
    shapes(FIGURES, seed=0, attempts=4).save(tmp_path / "made.png")
    code = "import sys, reground.cli; assert reground.cli.main(sys.argv[1:]) == 0 and 'torch' not in sys.modules"
    output = subprocess.check_output([sys.executable, "-c", code, "verify", tmp_path / "made.png"], text=True)
    assert output.count("  found ") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("verify", "absent.png", "--box", "ring", *LEFT), "Cannot read absent.png"),
        (CHECK, "Give --box or --scene"),
        ((*CHECK, "--box", "ring", 6, 38, 58, 90), "give the canvas"),
        ((*CHECK, "--box", "ring", *LEFT, "--threshold", 50), "(--threshold)"),
        ((*CHECK, "--box", "ring", *LEFT, "--scene", "photo.png"), "cannot be combined"),
        ((*CHECK, "--classes", "cat"), 'cannot know the class "cat"'),
        ((*CHECK, "--box", "ring", *LEFT, "-o", "photo.png", "--force"), "would replace photo.png"),
    ],
)
def test_bad_input_is_refused_and_the_picture_is_left_alone(reground, arguments, message):
    PICTURE.save("photo.png")
    before = Path("photo.png").read_bytes()
    status, _, errors = reground(*arguments)
    assert (status, message in errors, Path("photo.png").read_bytes() == before) == (2, True, True), errors
