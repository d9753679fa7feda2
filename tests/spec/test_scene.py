import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import boxes, json_values

from reground import InputError, Region, Scene, Settings
from reground.spec.boxes import iou
from reground.spec.settings import format_method, parse_method


@pytest.mark.parametrize(
    ("region", "words"),
    [
        ({"box": [10, 20, 412, 300]}, ["x0 = 10", "give the canvas"]),
        ({"box": [0.6, 0.1, 0.2, 0.5]}, ["reversed", "x0 = 0.6", "x1 = 0.2"]),
        ({"box": [0.1, 0.5, 0.2, 0.5]}, ["empty", "y0 = 0.5"]),
        ({"box": [-0.1, 0.1, 0.2, 0.5]}, ["x0 = -0.1", "off the canvas"]),
        ({"box": [0.1, 0.1, 0.2, 1.01]}, ["y1 = 1.01", "off the canvas"]),
        ({"box": [0.1, math.nan, 0.2, 0.5]}, ["y0 = nan", "finite"]),
        ({"box": [0.1, 0.1, math.inf, 0.5]}, ["x1 = inf", "finite"]),
        ({"box": [0.1, 0.1, 0.5]}, ["[0.1, 0.1, 0.5]", "four numbers"]),
        ({"box": ["0,1", "0,1", "0,5", "0,5"]}, ["decimal point"]),
        ({"box": [False, False, True, True]}, ["four numbers"]),
        ({"bbox": [0, 0, 1, 1]}, ['Unknown key "bbox"', 'Did you mean "box"']),
        ({}, ["a box or a mask"]),
    ],
)
def test_a_bad_region_is_named_with_its_value_and_the_fix(region, words):
    with pytest.raises(InputError) as refusal:
        Scene(prompt="x", regions=[{"phrase": "cat", "box": [0, 0, 1, 1]}, {"phrase": "red kite", **region}])
    for word in ['Region 2 ("red kite")', *words]:
        assert word in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"regions": [{"phrase": " ", "box": [0, 0, 1, 1]}]}, "Region 1 .* phrase is empty"),
        ({"regions": [{"phrase": "cat", "box": [0, 0, 600, 9]}], "canvas": [512, 256]}, "x1 = 600.*512 x 256"),
        ({"regions": [{"phrase": "cat", "box": [0, 0, 0.5, 0.5]}], "canvas": [512, 256]}, "under a pixel"),
        ({"regions": ["cat"]}, 'Region 1 is "cat"'),
        ({"negative": "x"}, 'Did you mean "negative_prompt"'),
        ({"version": 3, "lighting": "soft"}, "version 3.*Upgrade"),
        ({"canvas": [0, 10]}, r"canvas = \[0, 10\]"),
        ({"prompt": "x" * 10_001}, "at most 10000"),
    ],
)
def test_a_bad_scene_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Scene(**{"prompt": "x"} | fields)


@given(boxes, st.integers(1, 16), st.integers(1, 16))
def test_a_box_in_pixels_is_the_same_box(box, width, height):
    pixels = [corner * side for corner, side in zip(box, (width, height) * 2, strict=True)]
    scene = Scene(prompt="", regions=[Region(phrase="cat", box=pixels)], canvas=(width, height))
    assert scene.boxes[0] == pytest.approx(box)


@given(boxes, st.text(min_size=1).filter(str.strip))
def test_a_scene_survives_json(box, text):
    scene = Scene(prompt=text, regions=[Region(phrase=text, box=box)])
    assert Scene(**json.loads(scene.model_dump_json())) == scene


@given(st.dictionaries(st.sampled_from(["prompt", "regions", "canvas", "seed", "version", "x"]), json_values))
def test_any_json_is_a_scene_or_a_clear_refusal(fields):
    try:
        scene = Scene(**{"prompt": "x"} | fields)
    except InputError as refusal:
        message = str(refusal)
    else:
        assert all(0 <= corner <= 1 for box in scene.boxes for corner in box)
        return
    assert "\n" not in message


@given(boxes, boxes)
def test_iou_is_a_symmetric_share(a, b):
    assert 0 <= iou(a, b) == pytest.approx(iou(b, a))
    assert iou(a, b) <= iou(a, a) + 1e-9 == pytest.approx(1)


def test_a_given_value_beats_the_preset_and_the_preset_beats_the_model():
    settled = Settings(preset="gligen", gamma=0.5, cfg=None).over(Settings(wiring="parallel", gamma=1, cfg=3))
    assert (settled.gamma, settled.wiring, settled.cfg, settled.steps) == (0.5, "sequential", 3, 50)


@pytest.mark.parametrize(("gamma", "steps", "grounded"), [(0.3, 50, 15), (0.01, 20, 1), (0, 20, 0), (1, 7, 7)])
def test_gamma_counts_whole_steps_and_at_least_one(gamma, steps, grounded):
    assert Settings(gamma=gamma, steps=steps).gates() == [1] * grounded + [0] * (steps - grounded)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gamma": 1.5}, "gamma = 1.5"),
        ({"cfg": math.nan}, "cfg = NaN"),
        ({"sampler": "plms"}, "'ddim', 'pndm'"),
        ({"width": 100_000}, "4096"),
        ({"seed": -1}, "seed = -1"),
        ({"step": 3}, 'Did you mean "steps"'),
        ({"gamma": 0.8, "gamma_decay": 0.5}, "exceed 1"),
        ({"methods": ["refocus:3"]}, "KEY=VALUE"),
        ({"methods": [3]}, "not a method"),
    ],
)
def test_a_bad_setting_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Settings(**fields)


@given(st.text().map(str.strip))
def test_a_method_parameter_may_hold_any_text(text):
    written = format_method("multidiffusion", {"background": text, "bootstrap": 3})
    assert parse_method(written) == ("multidiffusion", {"background": text, "bootstrap": "3"})
