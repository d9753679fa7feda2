"""Annotations to scenes."""

import json
import tempfile
from pathlib import Path

import pytest
from annotation_files import FORMATS, NAMES, SIZE, THINGS, coco, labelme, voc, written, yolo
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from reground import read_scenes
from reground.formats.annotations.reading import read_annotations
from reground.spec.phrases import counted

spans = [st.lists(st.integers(0, side), min_size=2, max_size=2, unique=True).map(sorted) for side in SIZE]
boxes = st.builds(lambda x, y: (x[0], y[0], x[1], y[1]), *spans).filter(lambda box: max(box) > 2)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(NAMES), boxes), min_size=1, max_size=5), st.booleans())
def test_every_format_gives_the_same_boxes_however_it_was_saved(things, windows):
    for form in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            [image] = read_annotations(written(folder, form(things), windows)).images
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
    found = read_annotations(written(tmp_path, labelme([], shapes)))
    [image] = found.images
    assert image.objects == [("ball", (0.2, 0.4, 0.3, 0.6)), ("cat", (0, 0, 0.5, 0.5))]
    assert found.left_out.counts.total() == 2


def test_yolo_takes_the_size_from_an_image_that_is_there_and_names_from_above(tmp_path):
    written(tmp_path, yolo([]) | {"labels/train/a.txt": "1 .1 .2 .5 .2 .3 .6\n0 .5 .5 .5 .5 .93"})
    (tmp_path / "images/train").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 20)).save(tmp_path / "images/train/a.JPG", exif=exif)
    [image] = read_annotations(tmp_path / "labels/train").images
    assert (image.name, image.size) == ("a.JPG", (20, 30))
    assert image.objects == [("no", (0.1, 0.2, 0.5, 0.6)), ("cat", (0.25, 0.25, 0.75, 0.75))]


BOMB = '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)) + "names: [*a12]"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (yolo([]) | {"labels/train/a.txt": "\n\n0 .5 .5 .1"}, "a.txt, line 3: It has 3 numbers"),
        (yolo([]) | {"labels/train/a.txt": "3 .5 .5 .1 .1"}, "line 1: The class is 3"),
        (yolo([]) | {"labels/train/a.txt": "0 50 50 10 10"}, "not fractions"),
        (yolo([]) | {"labels/train/a.txt": "0 0,5 0,5 0,1 0,1"}, '"0,5" is not a number'),
        ({"a.txt": "0 .5 .5 .1 .1"}, "no class names"),
        (yolo(THINGS) | {"classes.txt": "dog"}, "list different classes"),
        (voc([("cat", (9, 9, 1, 1))]), "a.xml, object 1: The box"),
        ({"a.xml": "<annotation>\n<size></annotation>"}, "line 2"),
        ({"a.xml": BOMB}, "cannot be read"),
        ({"a.json": coco(THINGS)["a.json"].replace('"image_id": 7', '"image_id": 8')}, "annotation 1: Its image_id"),
        (labelme([], [{"label": "cat"}]), "shape 1: It lacks 'points'"),
        (coco(THINGS) | voc(THINGS), "coco and voc. Choose one"),
        (coco([]), "no image with usable boxes"),
        ({"a.xml": '<?xml version="1.0" encoding="ANSI"?><annotation/>'}, "unknown encoding: ANSI"),
        ({"a.xml": '<?xml version="1.0" encoding="gb2312"?><annotation/>'}, "Save it as UTF-8"),
        (coco([("cat", (0.5, 0.5, 1.1, 0.8))]), "look like fractions"),
        (voc([("cat", (0.1, 0.1, 0.5, 0.5))]), "look like fractions"),
        (yolo(THINGS) | {"data.yaml": "names: " + "[" * 5000}, "nested too deeply"),
        (yolo(THINGS) | {"data.yaml": ALIASES}, "not a list of words"),
        (yolo(THINGS) | {"data.yaml": "#" * 2**21}, "over the limit"),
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


def only_boxes(found):
    return [box for image in found.images for _, box in image.objects]


SMALL, TRIANGLE = (0.75, 0.75, 0.85, 0.85), (0.1, 0.1, 0.91, 1)


@pytest.mark.parametrize(
    ("line", "config", "box"),
    [
        ("0 .8 .8 .1 .1" + " .1 .2" * 4, "kpt_shape: [4, 2]", SMALL),
        ("0 .8 .8 .1 .1" + " .1 .2 2" * 17, "kpt_shape: [17, 3]", SMALL),
        ("0 .8 .8 .1 .1 .91 1", "", SMALL),
        ("0 .8 .8 .1 .1 .91 37", "", SMALL),
        ("0 .8 .8 .1 .1 37", "", SMALL),
        ("0 .8 .8 .1 .1 .91 1.0", "", TRIANGLE),
        ("0 .8 .8 .1 .1 .91 1\n0 0 0 1 0 1 1 0 1", "", TRIANGLE),
        ("0 .1 .1 .4 .1 .4 .4 .91", "", (0.1, 0.1, 0.4, 0.4)),
        ("0 .1 .1 .4 .1 .4 .4 .91 5", "", (0.1, 0.1, 0.4, 0.4)),
    ],
)
def test_what_follows_a_yolo_box_is_not_taken_for_points(tmp_path, line, config, box):
    found = read_annotations(written(tmp_path, {"labels/a.txt": line, "data.yaml": f"names: [cat]\n{config}"}))
    assert only_boxes(found)[0] == pytest.approx(box)
    assert any("track id" in warning and "triangle" in warning for warning in found.warnings) == line.endswith(".91 1")


LINE = "0 .5 .5 .2 .2"


@pytest.mark.parametrize("given", ["", "labels", "data.yaml"])
def test_a_yolo_label_is_told_by_its_place_and_content(tmp_path, given):
    labels = {f"labels/{name}.txt": LINE for name in ("a", "test", "train.1", "license.plate.1", "classes")}
    clutter = {
        "train2017.txt": "./images/a.jpg",
        "notes.txt": "2 more to do",
        "._data.yaml": "\0\5",
        "runs/detect/train/args.yaml": "task: detect",
        "runs/detect/predict/labels/a.txt": LINE,
        "docker.yml": "[",
        "package.json": "{}",
    }
    found = read_annotations(written(tmp_path, labels | clutter | {"data.yaml": "names: [cat]"}) / given)
    assert (len(only_boxes(found)), found.left_out.counts) == (5, {})


@pytest.mark.parametrize(
    "clutter", [{"runs/detect/train/args.yaml": "task: detect"}, {"train2017.txt": "./a.jpg"}, {"._data.yaml": "\0\5"}]
)
@pytest.mark.parametrize("given", ["in", "in/labels"])
def test_another_file_beside_yolo_labels_is_passed_over(reground, clutter, given):
    written("in", {"labels/a.txt": LINE, "data.yaml": "names: [cat]"} | clutter)
    assert (reground("convert", given)[::2], len(read_scenes("scenes.jsonl"))) == ((0, ""), 1)


def test_a_linked_folder_is_read_once(tmp_path):
    written(tmp_path, {"set/data.yaml": "names: [cat]", "set/labels/train/a.txt": LINE, "elsewhere/b.txt": LINE})
    for name, target in (("val", "elsewhere"), ("again", "set/labels/train"), ("loop", "set"), ("above", "")):
        (tmp_path / "set/labels" / name).symlink_to(tmp_path / target)
    assert [(image.name, image.split) for image in read_annotations(tmp_path / "set").images] == [
        ("a", "train"),
        ("b", "val"),
    ]


COCO, VOC, NAMED = coco(THINGS)["a.json"], voc(THINGS)["Annotations/a.xml"], {"data.yaml": "names: [cat]"}


def voc_of(name):
    return VOC.replace("<size>", f"<filename>{name}</filename><size>")


@pytest.mark.parametrize(
    ("files", "given", "pairs"),
    [
        (
            NAMED | {"labels/train/a.txt": LINE, "labels/val/a.txt": LINE},
            "",
            {"images/train/a.jpg": "train", "images/val/a.png": "val"},
        ),
        (
            {"train/_annotations.coco.json": COCO, "valid/_annotations.coco.json": COCO},
            "",
            {"train/a.jpg": "train", "valid/a.jpg": "val"},
        ),
        ({"train/_annotations.coco.json": COCO, "valid/_annotations.coco.json": COCO}, "valid", {"valid/a.jpg": "val"}),
        (
            {"annotations/instances_train2017.json": COCO, "annotations/instances_val2017.json": COCO},
            "annotations",
            {"train2017/a.jpg": "train", "val2017/a.jpg": "val"},
        ),
        ({"annotations/val.json": COCO}, "annotations/val.json", {"train2017/a.jpg": "val"}),
        ({"test/a.json": COCO}, "test", {"test/a.jpg": None}),
        ({"1.xml": voc_of("2.jpg"), "2.xml": voc_of("1.jpg")}, "", {"1.jpg": None, "2.jpg": None}),
        ({"1.xml": voc_of("b.jpg")}, "", {"photos/b.jpg": None}),
        (
            {"Annotations/a.xml": VOC, "Annotations/b.xml": VOC, "SegmentationClass/a.png": None}
            | {"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b", "ImageSets/Main/trainval.txt": "a\nb"},
            "Annotations",
            {"JPEGImages/a.jpg": "train", "JPEGImages/b.jpg": "val"},
        ),
        (
            {"data.yaml": "names: [cat]\ntrain: images/monday\nval: [images/friday]"}
            | {"labels/friday/a.txt": LINE, "labels/monday/a.txt": LINE},
            "data.yaml",
            {"images/friday/a.jpg": "val", "images/monday/a.jpg": "train", "images/friday/empty.jpg": "val"},
        ),
        (
            NAMED
            | {"labels/a.txt": LINE, "labels/b.txt": "", "train.txt": "./images/a.jpg", "val.txt": "C:\\x\\b.JPG"},
            "",
            {"images/a.jpg": "train", "images/b.jpg": "val"},
        ),
    ],
)
def test_each_label_has_its_own_picture_and_split(tmp_path, files, given, pairs):
    found = read_annotations(written(tmp_path, files | dict.fromkeys(pairs)) / given, need_pictures=True)
    assert [(image.picture, image.split) for image in found.images] == [(tmp_path / p, s) for p, s in pairs.items()]


@pytest.mark.parametrize(
    ("files", "pictures"),
    [
        (NAMED | {"labels/train/a.txt": LINE, "labels/val/a.txt": LINE}, [None, "images/val/a.jpg"]),
        (NAMED | {"monday/a.txt": LINE, "tuesday/a.txt": LINE}, [None, "tuesday/a.jpg"]),
        ({"train/x.json": COCO, "valid/x.json": COCO}, [None, "valid/a.jpg"]),
        ({"1.xml": voc_of("2.jpg"), "2.xml": voc_of("2.jpg")}, [None, "2.jpg"]),
        ({"train.json": COCO, "val.json": COCO, "all/a.jpg": None}, [None, None]),
    ],
)
@pytest.mark.parametrize("named", [False, True])
def test_a_missing_picture_is_not_replaced_by_its_namesake(tmp_path, files, pictures, named):
    written(tmp_path, files | dict.fromkeys(filter(None, pictures)))
    found = read_annotations(tmp_path, pictures=tmp_path if named else None, need_pictures=True)
    assert [image.picture for image in found.images] == [name and tmp_path / name for name in pictures]


def test_pictures_in_another_folder(tmp_path):
    written(tmp_path, {"ann/a.txt": LINE, "ann/classes.txt": "ring", "pics/a.jpg": None})
    [image] = read_annotations(tmp_path / "ann", pictures=tmp_path / "pics").images
    assert (image.picture, image.size, image.labels[0].box) == (tmp_path / "pics/a.jpg", SIZE, (160, 80, 240, 120))


@pytest.mark.parametrize("form", [coco, voc, labelme])
def test_a_size_of_zero_comes_from_the_picture(tmp_path, form):
    files = {name: text.replace("400", "0") for name, text in form(THINGS[:1]).items()}
    assert read_annotations(written(tmp_path, files)).left_out.counts == {"images with no size": 1}
    assert only_boxes(read_annotations(written(tmp_path, {"a.jpg": None}))) == [(0.1, 0.1, 0.5, 0.5)]


@pytest.mark.parametrize(
    ("record", "box"),
    [
        ({"bbox": [0, 0, 1, 1]}, None),
        ({"bbox": [], "segmentation": []}, None),
        ({"bbox": [9, 9, -5, 5]}, None),
        ({"bbox": [9, None, 5, 5]}, None),
        ({"bbox": [9, 9, 5, 5], "category_id": 99}, None),
        ({"bbox": [9, 9, 5, 5], "image_id": "7"}, (9, 9, 14, 14)),
        ({"segmentation": {"size": [200, 400], "counts": [405, 5, 79590]}}, (2, 5, 3, 10)),
        ({"segmentation": {"size": [200, 400], "counts": "e<5Vg]2"}}, (2, 5, 3, 10)),
        ({"bbox": [12, 20, 40, 8], "attributes": {"rotation": 90.0}}, (28, 4, 36, 44)),
    ],
)
def test_an_odd_coco_record_is_read_or_counted(reground, record, box):
    content = json.loads(coco(THINGS[:1])["a.json"])
    content["annotations"].append({"id": 9, "image_id": 7, "category_id": 10} | record)
    status, output, _ = reground("convert", written("in", {"a.json": json.dumps(content)}), "--json")
    assert (status, sum(json.loads(output)["left_out"].values())) == (0, box is None)
    assert [region.box for region in read_scenes("scenes.jsonl")[0].regions] == [THINGS[0][1], *filter(None, [box])]


@pytest.mark.parametrize(
    ("files", "place"),
    [
        (yolo(THINGS) | {"labels/train/b.txt": "0 .5 x .1 .1"}, "b.txt, line 1"),
        (voc(THINGS) | {"Annotations/b.xml": "<annotation>"}, "b.xml"),
        (voc([*THINGS, ("cat", (9, 9, 1, 1))]), "a.xml, object 4"),
        (labelme(THINGS, [{"label": "cat", "points": []}]), "a.json, shape 4"),
        (coco(THINGS) | {"b.json": '{"images": ['}, "b.json"),
    ],
)
def test_one_broken_record_or_file_does_not_stop_a_conversion(reground, files, place):
    status, output, errors = reground("convert", written("in", files))
    assert (status, "(1 scenes, 3 boxes" in output, place in errors) == (0, True, True)


def test_cocos_own_folder_gives_scenes_with_its_captions(reground):
    captions = {"images": [{"id": 7, "file_name": "a.jpg"}], "annotations": [{"id": 1, "image_id": 7, "caption": "Hi"}]}
    files = {"captions_val.json": json.dumps(captions), "instances_val.json": COCO, "person_keypoints_val.json": COCO}
    assert reground("convert", written("in", files))[0] == 0
    assert [scene.prompt for scene in read_scenes("scenes.jsonl")] == ["Hi"]


def test_frames_of_one_name_in_many_clips_each_find_their_own(tmp_path):
    clips = [f"clip{number}" for number in range(30)]
    files = {f"set/{clip}/1.txt": "0 .5 .5 .2 .2" for clip in clips} | {f"frames/{clip}/1.jpg": None for clip in clips}
    folder = written(tmp_path, files | {"set/classes.txt": "cat"})
    found = read_annotations(folder / "set", pictures=folder / "frames", need_pictures=True)
    assert [image.picture.parent.name for image in found.images] == sorted(clips)
