import pytest
from PIL import Image

from reground import InputError, Region, Scene, edit
from reground.spec.painting import painted_pixels

IMAGE = Image.new("RGB", (8, 8))
BOXES = {"red ring": (0, 0, 0.25, 0.25), "cross": (0.5, 0.5, 0.75, 0.75), "blue square": (0, 0.5, 0.25, 1)}
SCENE = Scene(
    prompt="a red ring, a green cross and a blue square on snow",
    regions=[Region(phrase=phrase, box=[100 * corner for corner in box]) for phrase, box in BOXES.items()],
    canvas=(100, 100),
)


@pytest.mark.parametrize(
    ("erased", "prompt"),
    [
        (0, "a green cross and a blue square on snow"),
        ((0.45, 0.45, 0.8, 0.8), "a red ring and a blue square on snow"),
        (2, "a red ring, a green cross on snow"),
        ((0.9, 0, 1, 0.1), SCENE.prompt),
    ],
)
def test_what_is_erased_leaves_the_prompt(erased, prompt):
    assert edit(SCENE, IMAGE, erase=[erased]).prompt == prompt


@pytest.mark.parametrize(
    ("prompt", "left"),
    [
        ("a (red ring:1.2), a cross", "a cross"),
        ("a cross and (a red ring:1.2) on snow", "a cross and (a red ring:1.2) on snow"),
        ("a red ring on snow", "on snow"),
        ("a red ring's shadow and a cross", "a red ring's shadow and a cross"),
        ("a cross next to a red ring in a park", "a cross next to a red ring in a park"),
    ],
)
def test_only_a_whole_item_is_cut_from_the_prompt(prompt, left):
    assert edit(SCENE.replace(prompt=prompt), IMAGE, erase=[0]).prompt == left


def test_an_edit_clears_its_object_and_spares_its_neighbours():
    def painted(regions, **change):
        scene = edit(Scene(prompt="", regions=[dict(region, phrase="a") for region in regions]), IMAGE, **change)
        return painted_pixels(scene, (100, 100))

    overlapping = [{"box": (0.1, 0.1, 0.6, 0.6)}, {"box": (0.4, 0.4, 0.8, 0.8)}]
    assert painted(overlapping, erase=[1]).getpixel((50, 50)) == 255
    assert painted(overlapping, erase=[0]).getpixel((50, 50)) == 0
    beside = [{"box": (0.05, 0.2, 0.48, 0.7)}, {"box": (0.5, 0.2, 0.95, 0.7), "layer": 1}]
    assert painted(beside, redraw=[1]).crop((5, 20, 48, 70)).getbbox() is None
    assert painted(beside, add=[Region(phrase="b", box=beside[0]["box"])]).getpixel((20, 50)) == 255


def test_regions_keep_their_numbers_from_edit_to_edit():
    moved = edit(SCENE, IMAGE, move={1: (0.7, 0, 1, 0.3)})
    assert [region.action for region in moved.regions] == ["keep", "draw", "keep", "erase", "erase"]
    assert moved.boxes[4] == pytest.approx((0.47, 0.47, 0.78, 0.78))
    again = edit(moved, IMAGE, redraw=[2])
    assert [region.action for region in again.regions] == ["keep", "keep", "draw", "erase"]
    assert again.boxes[:3] == [BOXES["red ring"], (0.7, 0, 1, 0.3), BOXES["blue square"]]


@pytest.mark.parametrize("change", [{"redraw": [3]}, {"erase": [-1]}, {"move": {7: (0, 0, 1, 1)}}])
def test_a_region_that_is_not_there_is_named(change):
    with pytest.raises(InputError, match="There is no region"):
        edit(SCENE, IMAGE, **change)
