"""COCO-MIG, on made-up layouts of figures, which the `shapes` detector and segmenter can judge."""

import numpy as np
import pytest
import yaml
from PIL import Image

from reground import InputError
from reground.evaluation.api import evaluate
from reground.evaluation.benchmarks import load_benchmark
from reground.evaluation.benchmarks.coco_mig import COLOURS, has_colour
from reground.evaluation.benchmarks.hrs import opencv_hsv
from reground.shapes.world import Figure, Picture, render

A, B, C = [0.05, 0.05, 0.4, 0.4], [0.5, 0.5, 0.95, 0.95], [0.05, 0.6, 0.35, 0.9]
LAYOUTS = {
    "a red circle and a blue square": {"a red circle": [A], "a blue square": [B], "coco_id": "12"},
    "a green ring and a red circle and a red circle": {"a green ring": [A], "a red circle": [B, C], "coco_id": "3"},
}


def test_an_instance_needs_its_place_and_its_colour(shapes, tmp_path):
    (tmp_path / "mig_bench_anno.yaml").write_text(yaml.safe_dump(LAYOUTS))
    pictures = {
        "right_420_12.png": [("circle", "red", A), ("square", "blue", B)],
        "one colour wrong and one missing_420_3.png": [("ring", "green", A), ("circle", "blue", B)],
    }
    for name, figures in pictures.items():
        render(Picture(tuple(Figure(*figure) for figure in figures), "snow"), (256, 256)).save(tmp_path / name)
    [row] = evaluate(
        shapes, "coco-mig", output=tmp_path / "run", data=tmp_path, images=tmp_path, judges={"masks": "shapes"}
    )
    expected = {"instance_success": 60, "image_success": 50, "mean_iou": 60, "image_success 2 instances": 100}
    expected |= {
        "instance_success 3 instances": 100 / 3,
        "instance_success large": 50,
        "instance_success no overlap": 60,
    }
    assert {name: row["scores"][name]["value"] for name in expected} == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize("colour", COLOURS)
def test_each_colour_is_told_from_the_others(colour):
    hsv = opencv_hsv(Image.new("RGB", (1, 1), "saddlebrown" if colour == "brown" else colour))[0]
    assert [name for name in COLOURS if np.all(has_colour(hsv, name))] == [colour]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p: {a pink cat: [[0, 0, 1, 1]], coco_id: '1'}", '"a pink cat" is not "a COLOUR CLASS"'),
        ("p: {a red cat: [[0, 0, 300, 200]], coco_id: '1'}", "fractions"),
        ("p: {a red cat: [[0, 0, 1, 1]]}", "lacks 'coco_id'"),
        ("p: [", "YAML is broken"),
        ("", "another structure"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "mig_bench_anno.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"mig_bench_anno\.yaml.*{message}"):
        load_benchmark("coco-mig", tmp_path)
