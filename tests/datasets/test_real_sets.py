"""Adding a class to the user's own labelled pictures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from annotation_files import THINGS, labelme, voc, written, yolo
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from painter import Painter
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from reground import read_scenes
from reground.formats.annotations.masks import as_one_polygon, as_runs
from reground.shapes.world import Figure, Picture, render, silhouette
from reground.spec.boxes import in_fractions, shared_area

SIZE = (128, 128)
CATEGORIES = [
    {"id": 3, "name": "square", "supercategory": "angular"},
    {"id": 8, "name": "circle"},
    {"id": 20, "name": "ring"},
]
CROWD = {"iscrowd": 1, "segmentation": {"size": [128, 128], "counts": [0, 5, 128 * 128 - 5]}}
PICTURES = {  # both splits count their pictures and labels from 1, as Roboflow's do
    "train/a.png": [("square", (8, 8, 44, 44), {"segmentation": [[8, 8, 44, 8, 44, 44, 8, 44]], "area": 1234})],
    "train/b.png": [("circle", (80, 4, 120, 44), CROWD), ("ring", (8, 72, 56, 120), {"attributes": {"by": "me"}})],
    "train/empty.png": [],
    "valid/a.png": [("circle", (70, 70, 120, 120), {"segmentation": []})],
}


def write_set(folder):
    sets = {}
    for name, objects in PICTURES.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        render(
            Picture(tuple(Figure(shape, "blue", in_fractions(box, SIZE)) for shape, box, _ in objects), "snow")
        ).save(path)
        coco = sets.setdefault(path.parent, {"categories": CATEGORIES, "images": [], "annotations": []})
        coco["images"].append({"id": len(coco["images"]) + 1, "file_name": path.name, "width": 128, "height": 128})
        for shape, (x0, y0, x1, y1), fields in objects:
            category = next(category["id"] for category in CATEGORIES if category["name"] == shape)
            label = {"id": len(coco["annotations"]) + 1, "image_id": len(coco["images"]), "category_id": category}
            coco["annotations"].append(label | {"bbox": [x0, y0, x1 - x0, y1 - y0]} | fields)
    for split, coco in sets.items():
        (split / "_annotations.coco.json").write_text(json.dumps(coco))


@pytest.fixture
def run(reground, monkeypatch, shapes):
    """Runs a command in a folder that has the real set and its kept scenes, and gives its warnings."""

    def run(command, status=0):
        result = reground(*command.split())
        assert result[0] == status, result[2]
        return result[2]

    monkeypatch.setattr("reground.runs.loader.Loader.load", lambda _: shapes)
    write_set("real")
    run("convert real --keep --template {objects} -o kept.jsonl")
    return run


@pytest.fixture
def painter(monkeypatch):
    return Painter(monkeypatch)


def only(pattern):
    [path] = Path("dataset").glob(pattern)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_kept_scenes_name_their_picture_and_hold_its_labels(run):
    lines = [json.loads(line) for line in Path("kept.jsonl").read_text().splitlines()]
    assert [(line["source_image"].removeprefix("./"), line["split"]) for line in lines] == [
        (f"real/{name}", "val" if "valid" in name else "train") for name in PICTURES
    ]
    for scene, objects in zip(read_scenes("kept.jsonl"), PICTURES.values(), strict=True):
        for region, (shape, box, fields) in zip(scene.regions, objects, strict=True):
            assert (region.phrase, region.box, region.action) == (shape, box, "keep")
            assert fields.items() <= region.annotation.items()


def test_bad_pictures_are_named_and_counted_before_any_sampling(run, painter):
    run("sample --scene kept.jsonl --add ring -n 3")
    Image.new("RGB", (64, 64)).save("real/train/a.png")
    assert "size of 1 pictures disagrees" in (errors := run("dataset scenes.jsonl --model shapes", 2))
    assert "a.png is 64 x 64, not 128 x 128" in errors
    Path("real/train/b.png").unlink()
    assert "missing, 1 in all" in run("dataset scenes.jsonl --model shapes", 2)
    assert (painter.seeds, Path("dataset").exists()) == ([], False)
    errors = run("convert real --keep -o again.jsonl")
    assert all(words in errors for words in ("labels: 1.", "a.png is 64 x 64", "missing: 1.", "named b.png"))
    assert len(read_scenes("again.jsonl")) == 2


def test_a_picture_that_lost_a_label_is_not_kept(reground):
    files = voc([*THINGS, ("cat", (9, 9, 1, 1))]) | {"Annotations/b.xml": voc(THINGS)["Annotations/a.xml"]}
    errors = reground("convert", written("in", files | {"a.jpg": None, "b.jpg": None}), "--keep")[2]
    assert "lost a label: 1" in errors
    assert [Path(scene.source_image).name for scene in read_scenes("scenes.jsonl")] == ["b.jpg"]


def test_additions_lie_in_the_free_space_like_their_class_and_the_prompt_follows(run):
    assert "validation and test scenes: 1" in run("sample --scene kept.jsonl --add ring -n 90")
    scenes = read_scenes("scenes.jsonl")
    assert {scene.prompt for scene in scenes} == {"a square and a ring", "two rings", "a ring"}
    assert [sum(scene.prompt == prompt for scene in scenes) for prompt in ("a ring", "two rings")] == [30, 30]
    assert not any(shared_area(scene.boxes[-1], box) for scene in scenes for box in scene.boxes[:-1])
    x0, y0, x1, y1 = np.array([scene.regions[-1].box for scene in scenes]).T
    assert (np.mean(x1 - x0), np.mean(y1 - y0), np.mean(y1)) == pytest.approx((48, 48, 120), abs=2)
    assert y1.std() < 8 < x0.std()
    run("sample --scene kept.jsonl --add ring -n 9 -o fewer.jsonl")
    assert read_scenes("fewer.jsonl") == scenes[:9]


def test_sizes_captions_and_scenes_with_no_room(reground):
    roomy, full = (
        {"prompt": "A cat.", "canvas": [400, 100], "regions": [{"phrase": "dog", "box": [0, 0, x, 100]}]}
        for x in (40, 390)
    )
    Path("a.jsonl").write_text(f"{json.dumps(roomy)}\n{json.dumps(full)}")
    status, output, errors = reground(
        "sample", "--scene", "a.jsonl", "--add", "owl", "--sizes", 0.2, 0.2, "-n", 5, "--json"
    )
    assert (status, json.loads(output)["left_out"], "a.jsonl, line 2" in errors) == (
        0,
        {"scenes with no room": 1},
        True,
    )
    for scene in read_scenes("scenes.jsonl"):
        x0, y0, x1, y1 = scene.regions[1].box
        assert (scene.prompt, (x1 - x0) * (y1 - y0)) == ("A cat, with an owl", pytest.approx(1600, abs=1))
        assert 0.4 < (x1 - x0) / (y1 - y0) < 2.5
    status, _, errors = reground("sample", "--scene", "a.jsonl", "--add", "owl", "--sizes", 1, 1, "-o", "b.jsonl")
    assert (status, "None of the 2 scenes has room" in errors, Path("b.jsonl").exists()) == (2, True, False)


def test_the_model_adds_rings_and_leaves_the_old_objects_alone(run):
    before = contents("real")
    run("sample --scene kept.jsonl --add ring -n 3")
    run("dataset scenes.jsonl --model shapes --like real --merge")
    coco = COCO("dataset/annotations.json")
    made = [image for image in coco.imgs.values() if image["synthetic"]]
    assert (len(made) >= 2, contents("real")) == (True, before)
    for image in made:
        new, old = (
            np.array(Image.open(f"dataset/images/{coco.imgs[image[key]]['file_name']}")) for key in ("id", "source_id")
        )
        for label in coco.imgToAnns[image["id"]]:
            x, y, width, height = map(int, label["bbox"])
            changed = np.mean(new[y : y + height, x : x + width] != old[y : y + height, x : x + width])
            assert changed > 0.4 if label["synthetic"] else changed == 0


def test_a_merged_set_has_every_old_label_unchanged_and_no_clash(run, painter):
    run("sample --scene kept.jsonl --add ring cross -n 6")
    assert 'lacks the classes ["cross"]' in run("dataset scenes.jsonl --model shapes --like real --merge --yolo")
    merged = json.loads(Path("dataset/annotations.json").read_text())
    assert merged["categories"] == [*CATEGORIES, {"id": 21, "name": "cross", "supercategory": ""}]
    for key, field in (("images", "id"), ("images", "file_name"), ("annotations", "id")):
        assert len({record[field] for record in merged[key]}) == len(merged[key])
    coco, originals = COCO("dataset/annotations.json"), COCO("real/train/_annotations.coco.json")
    assert sum(label["synthetic"] for label in coco.anns.values()) == len(painter.seeds) == 6
    for number, label in originals.anns.items():
        assert label.items() <= coco.anns[number].items()
    for image in (image for image in coco.imgs.values() if image["synthetic"]):
        kept = [label for label in coco.imgToAnns[image["id"]] if not label["synthetic"]]
        for copy, label in zip(kept, originals.imgToAnns[image["source_id"]], strict=True):
            assert label.items() <= (copy | {"id": copy["source_id"], "image_id": image["source_id"]}).items()
    [val] = Path("dataset/val.txt").read_text().split()
    assert Path("dataset", val).read_bytes() == Path("real/valid/a.png").read_bytes()
    assert yaml.safe_load(Path("dataset/data.yaml").read_text())["names"] == ["square", "circle", "ring", "cross"]
    assert only("labels/real-b-*").read_text() == "2 0.250000 0.750000 0.375000 0.375000\n"
    assert only("labels/real-empty-*").read_text() == ""

    assert "exported with a real set" in run("dataset scenes.jsonl --model shapes", 2)
    assert "Keep them apart" in run("dataset scenes.jsonl --model shapes --like real -o real/more", 2)
    only("images/real-empty-*").unlink()
    shutil.rmtree("real/valid")
    assert Path(val).name in run("dataset scenes.jsonl --model shapes --like real --merge")
    assert (Path("dataset", val).exists(), list(Path("dataset").glob("*/real-empty-*"))) == (True, [])


@pytest.mark.parametrize("flags", ["--val .4", "--like real --val .4", "--like real --merge --val .4"])
def test_nothing_made_from_a_validation_picture_enters_training(run, painter, flags):
    if "--like" in flags:  # then the set itself says which pictures are for validation
        run("convert real --keep --template {objects} --ignore-splits -o kept.jsonl --force")
    run("sample --scene kept.jsonl --add cross --sizes .25 .3 -n 8")
    run(f"dataset scenes.jsonl --model shapes {flags}")
    scenes, coco = read_scenes("scenes.jsonl"), COCO("dataset/annotations.json")

    def sources(split):
        images = COCO(f"dataset/{split}.json").imgs.values()
        paths = (
            scenes[i["scene"]].source_image if i["synthetic"] else f"dataset/images/{i['file_name']}" for i in images
        )
        return {Path(path).read_bytes() for path in paths}

    assert len(sources("train")) == 2
    assert sources("train").isdisjoint({*sources("val"), Path("real/valid/a.png").read_bytes()})
    assert sum(image["synthetic"] for image in coco.imgs.values()) == 8
    assert {image["synthetic"] for image in COCO("dataset/val.json").imgs.values()} == {"--merge" not in flags}


@pytest.mark.parametrize(("flags", "status"), [("", 1), ("--like real", 1), ("--classes ring", 0)])
def test_an_object_of_the_picture_that_has_no_label_keeps_the_image_out(run, painter, flags, status):
    scene = {
        "prompt": "a ring",
        "source_image": "real/train/a.png",
        "regions": [{"phrase": "ring", "box": [0.5, 0.5, 0.9, 0.9]}],
    }
    Path("scenes.jsonl").write_text(json.dumps(scene))
    run(f"dataset scenes.jsonl --model shapes {flags}", status)
    assert ("unlabelled blue square" in Path("dataset/rejected.jsonl").read_text()) == bool(status)


@pytest.mark.parametrize(("form", "ids"), [(yolo, [0, 1, 2, 3]), (voc, [1, 2, 3]), (labelme, [1, 2, 3])])
def test_other_formats_merge_with_classes_that_the_detector_cannot_know(run, painter, form, ids):
    written("other", form(THINGS[:1] + THINGS[2:]) | {"images/train/a.jpg": None})
    run("convert other --keep -o kept.jsonl --force")
    run("sample --scene kept.jsonl --add ring --sizes .2 .2 --template a")
    Path("scenes.jsonl").write_text(Path("scenes.jsonl").read_text().splitlines()[0])
    assert "cannot know" in run("dataset scenes.jsonl --model shapes --like other --merge")
    coco = COCO("dataset/annotations.json")
    assert list(coco.cats) == ids
    assert [(coco.cats[label["category_id"]]["name"], label["bbox"]) for label in coco.anns.values()][:4] == [
        ("cat", [40, 20, 160, 80]),
        ("café table", [200, 50, 200, 100]),
    ] * 2


def test_pycocotools_and_supervision_read_the_masks_and_splits(run, painter, monkeypatch):
    import supervision

    run("sample --scene kept.jsonl --add ring -n 3")
    command = "dataset scenes.jsonl --model shapes --like real --merge --yolo"
    run(command)
    run(f"{command} --masks")
    coco = COCO("dataset/annotations.json")
    masks = {number: coco.annToMask(label) > 0 for number, label in coco.anns.items()}
    assert (len(painter.seeds), coco.anns[1]["segmentation"]) == (3, PICTURES["train/a.png"][0][2]["segmentation"])
    for number, label in coco.anns.items():
        if not label["iscrowd"]:
            x, y, width, height = label["bbox"]
            box = in_fractions((x, y, x + width, y + height), SIZE)
            assert (
                overlap(masks[number], np.array(silhouette(coco.cats[label["category_id"]]["name"], box, SIZE)) > 127)
                > 0.9
            )
    from_yolo = supervision.DetectionDataset.from_yolo(
        "dataset/images", "dataset/labels", "dataset/data.yaml", force_masks=True
    )
    for split, count in (("train", 6), ("val", 1)):
        from_coco = supervision.DetectionDataset.from_coco("dataset/images", f"dataset/{split}.json", force_masks=True)
        assert len(from_coco) == count
        for path, ours in from_coco.annotations.items():
            if len(ours):
                ours, theirs = (
                    ours[ours.data["iscrowd"] == 0],
                    from_yolo.annotations[f"dataset/images/{Path(path).name}"],
                )
                assert list(ours.class_id) == list(theirs.class_id)
                assert min(map(overlap, ours.mask, theirs.mask)) > 0.8
    monkeypatch.setattr("reground.datasets.masking.load_segmenter", None)
    assert run(command) == ""


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


@settings(max_examples=30)
@given(arrays(bool, (4, 5)).filter(np.any))
def test_one_polygon_covers_a_mask_with_holes_and_parts(cells):
    mask = np.kron(cells, np.ones((12, 12), bool))
    filled = rle.decode(rle.frPyObjects([as_one_polygon(as_runs(mask)).ravel().tolist()], *mask.shape))[..., 0]
    assert overlap(filled > 0, mask) > 0.95
