"""FLUX.3's prompt with boxes."""

import pytest
from diffusers.modular_pipelines.flux3.prompt_upsampler import split_caption, valid_canvas_box
from flux_families import loaded
from hypothesis import given
from strategies import boxes

from reground import InputError, Region, Scene, Settings
from reground.backbones.flux.captions import caption_with_boxes


def scene(prompt, *regions):
    return Scene(prompt=prompt, regions=[Region(phrase=phrase, box=box) for phrase, box in regions])


def test_the_line_has_flux3s_format():
    line = caption_with_boxes(scene("Photograph of a red fox on snow.", ("red fox", (0.1, 0.4, 0.55, 0.9))))
    table = '[{"id": "fox_1", "bbox": [400, 100, 900, 550], "desc": "red fox"}]'
    assert line == f"Photograph of a red fox <fox_1> on snow. {table}"


LEFT, RIGHT = (0, 0.5, 0.4, 1), (0.6, 0, 1, 0.5)


@pytest.mark.parametrize(
    ("prompt", "phrases", "caption"),
    [
        ("two cats on a wall", ("cat", "cat"), "two cats <cat_1> <cat_2> on a wall"),
        ("a cat chases a cat", ("cat", "cat"), "a cat <cat_1> chases a cat <cat_2>"),
        ("a grey cat and a black cat", ("grey cat", "black cat"), "a grey cat <cat_2> and a black cat <cat_1>"),
        ("a street", ("café", "man in a hat"), "a street, café <café_1>, man in a hat <man_1>"),
    ],
)
def test_the_caption_cites_every_region_counted_from_the_left(prompt, phrases, caption):
    line = caption_with_boxes(scene(prompt, *zip(phrases, (RIGHT, LEFT), strict=True)))
    text, rows = split_caption(line)
    assert (text, [row["desc"] for row in rows]) == (caption, list(phrases[::-1]))
    assert "\\u" not in line


@given(boxes)
def test_any_box_is_one_that_flux3_accepts(box):
    [row] = split_caption(caption_with_boxes(scene("a cat", ("cat", box))))[1]
    assert valid_canvas_box(row["bbox"]) or row["bbox"] == [0, 0, 1, 1]


def test_a_table_past_the_encoders_limit_is_refused():
    with pytest.raises(InputError, match="with its table of boxes, has"):
        loaded("flux3").prepare(scene("cats", *[("cat", LEFT)] * 150), Settings())
