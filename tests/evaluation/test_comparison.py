"""Contact sheets, variants and their labels."""

import json

from support import DATA, FIGURES, levels_apart

from reground import Settings, compare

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
