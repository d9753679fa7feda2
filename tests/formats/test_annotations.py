"""Annotations to scenes, and random scenes."""

import json
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from reground import read_scenes
from reground.formats.annotations.finding import read_annotations
from reground.spec.boxes import area, iou, shared_area
from reground.spec.phrases import counted

NAMES, SIZE = ["cat", "no", "café table"], (400, 200)
THINGS = [("cat", (40, 20, 200, 100)), ("cat", (0, 100, 100, 200)), ("café table", (200, 50, 400, 150))]


def coco(things):
    boxes = [
        {"id": at, "image_id": 7, "category_id": 10 + NAMES.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for at, (name, (x0, y0, x1, y1)) in enumerate(things)
    ]
    images = [{"id": 7, "file_name": "a.jpg", "width": SIZE[0], "height": SIZE[1]}]
    categories = [{"id": 10 + at, "name": name} for at, name in enumerate(NAMES)]
    return {"a.json": json.dumps({"images": images, "annotations": boxes, "categories": categories}, indent=1)}


def voc(things):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    part = f"<part><name>head</name><bndbox>{corners.format(1, 1, 2, 2)}</bndbox></part>"
    objects = (
        f"<object>{part}<name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>\n" for name, box in things
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*SIZE)
    return {"Annotations/a.xml": f"<annotation>\n{size}\n{''.join(objects)}</annotation>", "ImageSets/cat.txt": "a 1\n"}


def labelme(things, more=()):
    shapes = [{"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for name, box in things]
    content = {"version": "5", "flags": {}, "shapes": [*shapes, *more], "imageWidth": SIZE[0], "imageHeight": SIZE[1]}
    return {"a.json": json.dumps(content, indent=1)}


def yolo(things):
    lines = (
        f"{NAMES.index(name)} {(x0 + x1) / 800} {(y0 + y1) / 400} {(x1 - x0) / 400} {(y1 - y0) / 200}\n"
        for name, (x0, y0, x1, y1) in things
    )
    names = "names:\n" + "".join(f"  {at}: {name}\n" for at, name in enumerate(NAMES))
    return {
        "labels/train/a.txt": "".join(lines),
        "data.yaml": names,
        "train.txt": "a.jpg\n",
        "README.dataset.txt": "Hi",
    }


FORMATS = [coco, voc, labelme, yolo]


def written(folder, files, windows=False):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if windows:
            path, text = path.with_suffix(path.suffix.upper()), "\ufeff" + text.replace("\n", "\r\n\r\n")
            path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
        path.write_bytes(text.encode())
    return Path(folder)


spans = [st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted) for side in SIZE]
boxes = st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), *spans)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(NAMES), boxes), min_size=1, max_size=5), st.booleans())
def test_every_format_gives_the_same_boxes_however_it_was_saved(things, windows):
    for form in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            [image] = read_annotations(written(folder, form(things), windows))
        assert [name for name, _ in image.objects] == [name for name, _ in things]
        for (_, ours), (_, theirs) in zip(image.objects, things, strict=True):
            assert [corner * side for corner, side in zip(ours, SIZE * 2, strict=True)] == pytest.approx(
                theirs, abs=1e-6
            )


def test_scenes_keep_the_images_shape_and_get_a_prompt(reground):
    written("in", voc(THINGS))
    status, output, _ = reground(
        "convert", "in", "--rename", "café table=desk", "--template", "{objects}, at dusk", "--json"
    )
    [scene] = read_scenes("scenes.jsonl")
    assert (status, json.loads(output)["boxes"]) == (0, 3)
    assert (scene.prompt, scene.canvas, scene.regions[0].box) == ("two cats and a desk, at dusk", SIZE, THINGS[0][1])
    assert reground("convert", "in")[0] == 2  # the file exists


def test_captions_crowds_polygons_and_boxes_off_the_image(reground):
    content = json.loads(coco([*THINGS, ("no", (390, 0, 450, 50)), ("no", (500, 0, 550, 50))])["a.json"])
    content["annotations"][0]["iscrowd"] = 1
    content["annotations"][1] |= {"bbox": [], "segmentation": [[0, 0, 10, 0, 5, 8], [20, 20, 30, 20, 25, 40]]}
    captions = [{"id": 5, "image_id": 1, "caption": "later"}, {"id": 2, "image_id": 1, "caption": "A cat.\n"}]
    other_ids = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": captions}
    written(".", {"a.json": json.dumps(content), "captions.json": json.dumps(other_ids)})
    _, _, errors = reground("convert", "a.json", "--captions", "captions.json")
    [scene] = read_scenes("scenes.jsonl")
    assert scene.prompt == "A cat."
    assert [region.box for region in scene.regions] == [(0, 0, 30, 40), THINGS[2][1], (390, 0, 400, 50)]
    assert "crowds: 1" in errors
    assert "no area on the image: 1" in errors


def test_labelmes_other_shapes(tmp_path):
    shapes = [
        {"label": "ball", "points": [[100, 100], [112, 116]], "shape_type": "circle"},
        {"label": "cat", "points": [[0, 0], [40, 0], [20, 20]], "shape_type": "polygon", "group_id": 0},
        {"label": "cat", "points": [[160, 80], [200, 100], [180, 90]], "group_id": 0},
        {"label": "__ignore__", "points": [[0, 0], [9, 9]], "shape_type": "rectangle"},
        {"label": "eye", "points": [[5, 5]], "shape_type": "point"},
    ]
    [image] = read_annotations(written(tmp_path, labelme([], shapes)))
    assert image.objects == [("ball", (0.2, 0.4, 0.3, 0.6)), ("cat", (0, 0, 0.5, 0.5))]
    assert len(image.left_out) == 2


def test_yolo_takes_the_size_from_an_image_that_is_there_and_names_from_above(tmp_path):
    written(tmp_path, yolo([]) | {"labels/train/a.txt": "1 .1 .2 .5 .2 .3 .6\n0 .5 .5 .5 .5 .93"})
    (tmp_path / "images/train").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 20)).save(tmp_path / "images/train/a.JPG", exif=exif)
    [image] = read_annotations(tmp_path / "labels/train")
    assert (image.name, image.size) == ("a.JPG", (20, 30))
    assert image.objects == [("no", (0.1, 0.2, 0.5, 0.6)), ("cat", (0.25, 0.25, 0.75, 0.75))]


BOMB = '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (yolo([]) | {"labels/train/a.txt": "0 .5 .5 .1 .1\n\n0 .5 .5 .1"}, "a.txt, line 3: It has 3 numbers"),
        (yolo([]) | {"labels/train/a.txt": "3 .5 .5 .1 .1"}, "line 1: The class is 3"),
        (yolo([]) | {"labels/train/a.txt": "0 50 50 10 10"}, "not fractions"),
        (yolo([]) | {"labels/train/a.txt": "0 0,5 0,5 0,1 0,1"}, '"0,5" is not a number'),
        ({"a.txt": "0 .5 .5 .1 .1"}, "no class names"),
        (yolo(THINGS) | {"classes.txt": "dog"}, "list different classes"),
        (voc([("cat", (9, 9, 1, 1))]), "a.xml: Object 1: The box"),
        ({"a.xml": "<annotation>\n<size></annotation>"}, "line 2"),
        ({"a.xml": BOMB}, "cannot be read"),
        ({"a.json": coco(THINGS)["a.json"].replace('"image_id": 7', '"image_id": 8')}, "annotation 1: Its image_id"),
        (labelme([], [{"label": "cat"}]), "shape 1: It lacks 'points'"),
        (coco(THINGS) | voc(THINGS), "coco and voc. Choose one"),
        (coco([]), "no image with usable boxes"),
        ({"a.jpg": ""}, "has no COCO, YOLO, VOC or LabelMe"),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(reground, files, message):
    status, _, errors = reground("convert", written("in", files))
    assert (status, Path("scenes.jsonl").exists()) == (2, False)
    assert message in errors


def test_classes_that_differ_only_in_spelling_are_pointed_out(reground):
    things = [(name, THINGS[0][1]) for name in ("Cat.", "cat", "café", "cafe\u0301")]
    assert reground("convert", written("in", labelme(things)))[2].count("look like one") == 1
    assert read_scenes("scenes.jsonl")[0].prompt.endswith("two cafés")


def test_things_are_counted_in_words():
    things = ["person", "knife", "skis", "bus", "person", "apple", "knife", "bus"]
    assert counted(things) == "two people, two knives, skis, two buses and an apple"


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
