"""Contact sheets, variants and their labels."""

import json
from pathlib import Path

import pytest
from flux_families import saved
from PIL import Image
from support import DATA, FIGURES, KITE, PETS, levels_apart

from reground import InputError, Settings, compare
from reground.cli import build_parser
from reground.cli.request import read_settings
from reground.cli.variants import read_variants, usual_variants
from reground.formats.drawing import legible

TINY = ("--model", DATA / "gligen-2023", "--steps", 2, "--device", "cpu", "--dtype", "float32")
CAT = ("a cat", "--box", "cat", 0.1, 0.2, 0.45, 0.8)


def test_compare_has_a_column_for_each_distinct_setting(reground):
    status, output, _ = reground("compare", *CAT, *TINY, "--seed", 4, "--json")
    report = json.loads(output)
    assert (status, report["seeds"], len(report["columns"])) == (0, [4, 5], 5)
    assert report["columns"][::4] == ["no grounding", "ReGround (parallel), gamma 1"]

    methods = ("--methods", "none", "a-star:step_size=1e+1+dense-diffusion")
    _, output, _ = reground("compare", *CAT, *TINY, "--gamma", 0, *methods, "-n", 1, "--json", "--force")
    assert json.loads(output)["columns"] == ["no grounding", "no grounding + a-star:step_size=10 + dense-diffusion"]


def test_a_sheets_panels_are_the_images_of_shared_seeds(shapes):
    variants = {"early": Settings(gamma=0.5, steps=2), "none": Settings(gamma=0, steps=2)}
    comparison = compare(shapes, FIGURES, variants, seed=9, count=2)
    for label, settings in variants.items():
        assert levels_apart(comparison.columns[label][1].image, shapes(FIGURES, settings, seed=10).image) <= 1
    sheet, last = comparison.sheet(), comparison.columns["none"][1].overlay()
    right, bottom = sheet.width - 8, sheet.height - 8
    assert levels_apart(sheet.crop((right - last.width, bottom - last.height, right, bottom)), last) == 0


def test_a_sheet_of_several_scenes_holds_its_settings_but_no_pictures(reground, gligen):
    painted = KITE.replace(source_image=Image.new("RGB", (64, 64), "red"), seed=7)
    Path("scenes.jsonl").write_text(f"{PETS.model_dump_json()}\n{painted.model_dump_json()}")
    flags = ("--scene", "scenes.jsonl", *TINY, "--sweep", "cfg=2,3", "-n", 1, "--seed", 4, "--no-boxes", "--json")
    assert json.loads(reground("compare", *flags)[1])["seeds"] == [4, 7]
    sheet = Image.open("compare.png")
    record = json.loads(sheet.text["reground-comparison"])
    assert [row["prompt"] for row in record["rows"]] == [PETS.prompt, KITE.prompt]
    assert "data:" not in str(record)
    assert [[(cell["cfg"], cell["seed"]) for cell in cells] for cells in record["columns"].values()] == [
        [(2, 4), (2, 7)],
        [(3, 4), (3, 7)],
    ]
    last = legible(gligen(painted, steps=2, cfg=3).image)
    right, bottom = sheet.width - 8, sheet.height - 8
    assert levels_apart(sheet.crop((right - last.width, bottom - last.height, right, bottom)), last) <= 2


def variants(*flags, traits=None):
    settings = read_settings(options := build_parser().parse_args(["compare", *flags]))
    return read_variants(settings, options) or usual_variants(settings, options, traits)


def test_a_transformer_is_compared_on_the_axes_that_it_has(reground):
    tiny = ("--model", saved("klein"), "--width", 16, "--height", 16, "--steps", 1, "-n", 1, "--json")
    status, output, errors = reground("compare", *CAT, *tiny)
    assert status == 0, errors
    assert json.loads(output)["columns"] == ["no grounding + bind", "no grounding + regional"]


@pytest.mark.parametrize(
    ("flags", "field", "expected"),
    [
        ("--preset gligen", "gamma", [0.3]),
        ("--preset fast --wiring parallel", "gamma", [0, 0.3, 1]),
        ("--gammas 1", "methods", [None]),
        ("--preset refocus --methods none boxdiff", "methods", [(), ("boxdiff",)]),
        ("--method a-star --methods none boxdiff", "methods", [("a-star",), ("a-star", "boxdiff")]),
        ("--sweep cfg-share=0.5,1 --sweep tiled_vae=true,false", "cfg_share", [0.5, 0.5, 1, 1]),
        ("--sweep refocus.sar=0,2", "methods", [("refocus:sar=0",), ("refocus:sar=2",)]),
        ("--sweep top=.1,.2 --methods none boxdiff:top=.5", "methods", [(), ("boxdiff:top=.1",), ("boxdiff:top=.2",)]),
    ],
)
def test_the_flags_that_make_variants(shapes, flags, field, expected):
    assert [settings.given.get(field) for settings in variants(*flags.split(), traits=shapes.model.traits)] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sweep cfgg=1,2", 'unknown field "cfgg"'),
        ("--sweep refocus.top=1,2", "one of: refocus.step_size"),
        ("--sweep nothing.top=1,2", 'Unknown method "nothing"'),
        ("--sweep refocus.until=5,500", 'until = "500"'),
        ("--sweep steps=2,x", 'steps = "x"'),
        ("--sweep cfg", "FIELD=A,B"),
        ("--sweep gamma=0,1 --gammas 1", "varied twice"),
        ("--sweep cfg=1,2 --cfg 3", "contradict"),
        ("--sweep cfg=1,2,3,4,5,6 --sweep steps=1,2,3,4,5,6", "more than 32 variants"),
    ],
)
def test_a_bad_sweep_is_named_before_a_model_is_loaded(flags, message):
    with pytest.raises(InputError, match=message):
        variants(*flags.split())
