import pytest
from PIL import Image

from reground import InputError, Region, Scene, edit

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


def test_regions_keep_their_numbers_from_edit_to_edit():
    moved = edit(SCENE, IMAGE, move={1: (0.7, 0, 1, 0.3)})
    assert [region.action for region in moved.regions] == ["keep", "draw", "keep", "erase"]
    assert moved.boxes[3] == pytest.approx((0.47, 0.47, 0.78, 0.78))
    again = edit(moved, IMAGE, redraw=[2])
    assert [region.action for region in again.regions] == ["keep", "keep", "draw", "erase"]
    assert again.boxes[:3] == [BOXES["red ring"], (0.7, 0, 1, 0.3), BOXES["blue square"]]


@pytest.mark.parametrize("change", [{"redraw": [3]}, {"erase": [-1]}, {"move": {7: (0, 0, 1, 1)}}])
def test_a_region_that_is_not_there_is_named(change):
    with pytest.raises(InputError, match="There is no region"):
        edit(SCENE, IMAGE, **change)
