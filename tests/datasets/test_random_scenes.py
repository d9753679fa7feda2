"""`reground sample`."""

import json
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from annotation_files import SIZE, THINGS, written
from PIL import Image

from reground import read_scenes
from reground.spec.boxes import area, iou, shared_area


def test_new_layouts_follow_their_weights_sizes_and_counts(reground):
    arguments = ["sample", "-n", 300, "--classes", "rare bird:9", "cat", "--objects", 2, 4, "--sizes", 0.2, 0.4]
    assert reground(*arguments)[0] == reground(*arguments, "-o", "again.jsonl")[0] == 0
    scenes = read_scenes("scenes.jsonl")
    classes = Counter(region.phrase for scene in scenes for region in scene.regions)
    assert scenes == read_scenes("again.jsonl")
    assert 0.85 < classes["rare bird"] / classes.total() < 0.95
    assert {len(scene.regions) for scene in scenes} == {2, 3, 4}
    assert all(0.199 < area(box) ** 0.5 < 0.401 for scene in scenes for box in scene.boxes)
    assert not any(shared_area(a, b) for scene in scenes for a, b in combinations(scene.boxes, 2))


def test_copies_oversample_a_rare_class_and_stay_near_their_originals(reground):
    common, rare = (
        {"prompt": name, "regions": [{"phrase": name, "box": box}], "canvas": SIZE} for name, box in THINGS[1:]
    )
    written(".", {"real.jsonl": "\n".join(map(json.dumps, [common] * 9 + [rare]))})
    assert reground("sample", "--scene", "real.jsonl", "--classes", "café table:9", "-n", 200)[0] == 0
    copies = [scene.regions[0].box for scene in read_scenes("scenes.jsonl") if scene.prompt == "café table"]
    assert 80 < len(set(copies)) < 120
    assert min(iou(box, THINGS[2][1]) for box in copies) > 0.6


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "--classes cat:0",
        "--classes cat --objects 3 1",
        "--classes cat --objects 9 9 --sizes .6 .9",
        "--classes a --template {x}",
    ],
)
def test_sampling_that_cannot_be_done_is_refused(reground, arguments):
    assert (reground("sample", *arguments.split())[0], Path("scenes.jsonl").exists()) == (2, False)


def test_copies_of_a_scene_refer_to_its_photo(reground):
    Image.effect_noise((256, 256), 64).save("photo.png")
    scene = {
        "prompt": "a cat",
        "regions": [{"phrase": "cat", "box": [0.2, 0.2, 0.6, 0.6]}],
        "source_image": "photo.png",
    }
    Path("one.json").write_text(json.dumps(scene))
    assert reground("sample", "--scene", "one.json", "-n", 20)[0] == 0
    assert Path("scenes.jsonl").stat().st_size < Path("photo.png").stat().st_size
    assert {json.loads(line)["source_image"] for line in Path("scenes.jsonl").read_text().splitlines()} == {"photo.png"}
