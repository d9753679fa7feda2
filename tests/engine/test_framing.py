import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from strategies import boxes
from support import FIGURES

from reground import Region, Scene, Settings
from reground.engine.framing import Frame, choose_window
from reground.spec.boxes import area, in_pixels, shared_area


@pytest.mark.parametrize("size", [(136, 136), (168, 104)])
def test_boxes_are_right_at_sizes_that_the_unet_does_not_halve_evenly(shapes, size):
    result = shapes(FIGURES, seed=0, width=size[0], height=size[1], verify=True)
    assert result.image.size == size
    for region, box in zip(result.verification.regions, FIGURES.boxes, strict=True):
        assert in_pixels(region.box, size) == pytest.approx(in_pixels(box, size), abs=4)


@pytest.mark.parametrize(("canvas", "size"), [((4, 3), (128, 96)), ((16, 9), (160, 96)), ((9, 16), (96, 160))])
def test_an_automatic_size_needs_no_padding(shapes, canvas, size):
    job = shapes.prepare(Scene(prompt="a ring", canvas=canvas), Settings())
    assert job.size == job.frame.canvas == size


def test_a_mask_and_its_box_move_together():
    mask = Image.new("1", (100, 100))
    mask.paste(1, (50, 20, 100, 70))
    [region] = Frame((100, 100), (200, 125)).scene(Scene(prompt="", regions=[Region(phrase="a", mask=mask)])).regions
    assert region.box == pytest.approx((0.25, 0.16, 0.5, 0.56))
    assert Scene(prompt="", regions=[region.replace(box=None)]).boxes[0] == pytest.approx(region.box)


PHOTO = Scene(prompt="", source_image=Image.new("RGB", (2000, 1000)))


@given(st.lists(boxes, min_size=1, max_size=3))
def test_a_crop_holds_its_regions_and_lies_in_the_picture(layout):
    window = choose_window(PHOTO.replace(regions=[Region(phrase="a", box=box) for box in layout]), (128, 64))
    assert all(-1e-9 <= corner <= 1 + 1e-9 for corner in window)
    assert window[2] - window[0] >= 128 / 2000 - 1e-9
    assert all(shared_area(window, box) == pytest.approx(area(box)) for box in layout)
