"""Data sets: their labels, and that no interruption or sharing-out changes them."""

import errno
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from ray_cluster import two_nodes
from support import DATA, levels_apart

from reground import Pipeline, Result
from reground.backbones.unet.backbone import UNetBackbone
from reground.cli import main
from reground.formats.images import read_record
from reground.runs import worker
from reground.runs.folder import Shard, working
from reground.shapes.world import SHAPES, Figure, Picture, render
from reground.spec.boxes import iou

QUICK = ["--model", "shapes", "--steps", "4", "--attempts", "2", "--batch-size", "8"]
COUNT = 100


def write_scenes(path, count, *more):
    templates = ["--template", "{objects} on snow", "--template", "{objects} at night"]
    assert main(["sample", "-n", str(count), "--classes", *SHAPES, *templates, "-o", str(path), *more]) == 0
    return path


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes") / "scenes.jsonl", COUNT)


@pytest.fixture(scope="module")
def whole(scenes):
    """The data set of a run that nothing interrupts."""
    assert main(["dataset", str(scenes), "-o", str(scenes.with_name("whole")), "--yolo", *QUICK]) == 0
    return scenes.with_name("whole")


def assert_same_set(folder, whole):
    for name in ("annotations.json", "rejected.jsonl", "summary.json"):
        ours, theirs = (comparable(each / name) for each in (Path(folder), whole))
        assert ours == theirs
    assert image_names(folder) == (names := image_names(whole))
    # Another number of threads rounds differently.
    assert (
        max(levels_apart(*(Image.open(Path(each, "images", name)) for each in (folder, whole))) for name in names) <= 1
    )


def image_names(folder):
    return sorted(path.name for path in Path(folder, "images").iterdir())


def comparable(path):
    """Without the scores, which rounding moves, and the splits, which come with --yolo."""
    return re.sub(r', "(detector_score": [\d.]+|split": "\w+"|splits": \{.*?\})', "", path.read_text())


def done(folder):
    return sum(len(json.loads(path.read_text())) for path in Path(folder).glob("records/*.json"))


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.01)


def shape_by_probing(ink):
    """From a few points of a box, so it shares nothing with the detector. A loose box gives another shape."""

    def covers(x, y):
        """The share of this point's four mirror images that have ink."""
        row, column = int(y * ink.shape[0]), int(x * ink.shape[1])
        return ink[np.ix_([row, -1 - row], [column, -1 - column])].mean()

    if not covers(0.5, 0.5):
        return "ring"
    if covers(0.09, 0.09) > 0.3:
        return "square" if covers(0.09, 0.09) > 0.7 else "triangle"
    return "circle" if covers(0.2, 0.2) > 0.5 else "cross" if covers(0.07, 0.37) > 0.4 else "diamond"


def test_the_labels_are_what_is_in_the_images_and_other_tools_read_them(whole):
    import supervision

    coco, summary = COCO(whole / "annotations.json"), json.loads((whole / "summary.json").read_text())
    rejected = (whole / "rejected.jsonl").read_text().splitlines()
    assert summary["images"] == len(coco.imgs) == len(image_names(whole)) == COUNT - len(rejected) > COUNT / 2
    assert sum(count["labelled"] for count in summary["classes"].values()) == len(coco.anns)
    right, unlabelled = [], []
    for image in coco.imgs.values():
        path = whole / "images" / image["file_name"]
        pixels = np.asarray(Image.open(path), dtype=int)
        ink = np.abs(pixels - np.median(pixels[[0, -1]], (0, 1))).max(-1) > 90
        outside = ink.copy()
        for label in coco.imgToAnns[image["id"]]:
            x, y, width, height = map(int, label["bbox"])
            right.append(
                shape_by_probing(ink[y : y + height, x : x + width]) == coco.cats[label["category_id"]]["name"]
            )
            outside[max(0, y - 2) : y + height + 2, max(0, x - 2) : x + width + 2] = False
        unlabelled.append(outside.sum())
        assert read_record(path).settings.seed == image["seed"] == image["scene"]
    assert np.mean(right) > 0.8  # figures are rough after four steps; guessing gives a sixth
    assert max(unlabelled) < 150  # the smallest figure has 500 pixels
    from_coco = supervision.DetectionDataset.from_coco(str(whole / "images"), str(whole / "annotations.json"))
    from_yolo = supervision.DetectionDataset.from_yolo(
        *(str(whole / name) for name in ("images", "labels", "data.yaml"))
    )
    assert from_coco.classes == from_yolo.classes == sorted(SHAPES)
    for path, detections in from_coco.annotations.items():
        assert detections.xyxy == pytest.approx(from_yolo.annotations[path].xyxy, abs=0.01)
        assert list(detections.class_id) == list(from_yolo.annotations[path].class_id)
    assert Image.open(whole / "sheet.png").width > 1000


BOX = (0.1, 0.1, 0.5, 0.5)
RING, ELSEWHERE = Figure("ring", "red", (0.125, 0.125, 0.5, 0.5)), (0.6, 0.6, 0.9, 0.9)


@pytest.mark.parametrize(
    ("figures", "flagged", "reasons"),
    [
        ([RING], False, None),
        ([RING, Figure("square", "blue", ELSEWHERE)], False, None),
        ([RING, Figure("cross", "blue", ELSEWHERE)], False, ["unlabelled blue cross"]),
        ([replace(RING, box=ELSEWHERE)], False, ["missing red ring", "unlabelled red ring"]),
        ([RING], True, ["flagged"]),
    ],
)
def test_what_joins_the_set_and_why_the_rest_does_not(reground, monkeypatch, figures, flagged, reasons):
    monkeypatch.setattr(
        "reground.backbones.autoencoder.Autoencoder.decode", lambda *_: [render(Picture(figures, "snow"))]
    )
    monkeypatch.setattr(UNetBackbone, "safety_check", property(lambda _: lambda images: [flagged], lambda *_: None))
    monkeypatch.setattr(UNetBackbone, "__setattr__", object.__setattr__)
    Path("a.jsonl").write_text(json.dumps({"prompt": "a ring", "regions": [{"phrase": "red ring", "box": BOX}]}))
    status, output, _ = reground("dataset", "a.jsonl", "--classes", "ring", "cross", *QUICK, "--steps", 1)
    coco = json.loads(Path("dataset/annotations.json").read_text())
    if reasons:
        assert (status, coco["images"], list(Path().glob("dataset/images/*"))) == (1, [], [])
        assert json.loads(Path("dataset/rejected.jsonl").read_text())["reasons"] == reasons
    else:
        [label] = coco["annotations"]
        assert (status, label["category_id"], label["bbox"]) == (0, 1, [16, 16, 48, 48])
        assert iou(BOX, RING.box) < 0.9  # so the label is not the requested box
        assert "ring   1 of 1 boxes (100%)" in output


def test_a_run_killed_three_times_makes_the_same_set(scenes, whole, reground):
    command = [sys.executable, "-m", "reground", "dataset", scenes, *QUICK]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    for stop, count in [(signal.SIGKILL, 2), (signal.SIGINT, 34), (signal.SIGKILL, 60)]:
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            wait_until(
                lambda count=count: any(int(path.stem) >= count for path in Path().glob("dataset/images/*.png")),
                process,
            )
            process.send_signal(stop)
        assert done("dataset") < COUNT
    finished = {
        path: path.stat().st_mtime_ns for path in sorted(Path().glob("dataset/images/*.png")) if int(path.stem) < 56
    }
    assert reground("dataset", scenes, *QUICK)[0] == 0
    assert_same_set("dataset", whole)
    assert finished == {path: path.stat().st_mtime_ns for path in finished}


@pytest.mark.parametrize("name", ["000090.png", "annotations.json"])
def test_a_full_disk_loses_nothing(scenes, whole, reground, monkeypatch, name):
    def cut_short(draft, target, move=Path.replace):
        if target.name >= name and target.suffix == Path(name).suffix:
            raise OSError(errno.ENOSPC, "No space left on device")
        return move(draft, target)

    shutil.copytree(whole, "dataset", ignore=shutil.ignore_patterns("00009?.png", "annotations.json"))
    with monkeypatch.context() as full:
        full.setattr(Path, "replace", cut_short)
        status, _, errors = reground("dataset", scenes, "--remake", *QUICK)
    assert (status, "No space left" in errors, Path("dataset/annotations.json").exists()) == (1, True, False)
    assert reground("dataset", scenes, "--remake", *QUICK)[0] == 0
    assert_same_set("dataset", whole)


def test_shards_make_the_same_set(scenes, whole, reground):
    for shard, finished in [("4/5", False), ("1/2", False), ("0/2", True)]:
        assert json.loads(reground("dataset", scenes, "--shard", shard, "--json", *QUICK)[1])["finished"] == finished
    assert_same_set("dataset", whole)


def test_too_little_memory_halves_the_batch(tmp_path, reground, monkeypatch):
    sizes, room = [], 3

    def run(pipeline, jobs, real=Pipeline.run, **options):
        sizes.append(len(jobs))
        if len(jobs) > room:
            raise torch.OutOfMemoryError
        return real(pipeline, jobs, **options)

    monkeypatch.setattr(Pipeline, "run", run)
    arguments = ["dataset", write_scenes(tmp_path / "a.jsonl", 13), "--model", "shapes", "--steps", 1, "--no-verify"]
    assert reground(*arguments, "--batch-size", 8)[0] == 0
    assert (sizes, done("dataset")) == ([8, 4, 2, 2, 2, 2, 2, 2, 1], 13)
    assert "are not verified" in Path("dataset/annotations.json").read_text()
    room = 0
    assert "--offload" in reground(*arguments, "-o", "other")[2]


def test_a_finished_folder_needs_no_model_and_keeps_edited_labels(scenes, whole, reground, monkeypatch):
    shutil.copytree(whole, "dataset")
    Path("dataset/annotations.json").write_text("edited")
    Path("windows.jsonl").write_bytes(b"\xef\xbb\xbf" + scenes.read_bytes().replace(b"\n", b"\r\n\r\n"))
    monkeypatch.setattr("reground.backbones.loading.load_model", None)
    assert reground("dataset", "windows.jsonl", *QUICK)[0] == 0
    assert Path("dataset/annotations.json").read_text() == "edited"


def test_other_work_in_a_folder_is_refused(scenes, whole, tmp_path, reground):
    def refusal(*more, scenes=scenes, folder=whole):
        status, _, errors = reground("dataset", scenes, "-o", folder, *QUICK, *more)
        assert status == 2
        return errors

    assert "other settings: steps was 4, and is now 5" in refusal("--steps", 5)
    assert "other model" in refusal("--grounding", "none")
    assert "other scenes" in refusal(scenes=write_scenes(tmp_path / "other.jsonl", COUNT, "--seed", "1"))
    assert "did not make" in refusal(folder=tmp_path)
    with working(whole, Shard(1, 2)):
        assert "Another run" in refusal()
        assert "Another run" in refusal("--shard", "1/2")
        assert reground("dataset", scenes, "-o", whole, *QUICK, "--shard", "0/2")[0] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"prompt": "a cat"}', '"cat", which this model does not know'),
        ('{"prompt": ', "The JSON is broken"),
        ('{"prompt": "a ring", "regions": [{"phrase": "ring", "box": [0, 0, 9, 9]}]}', "Region 1"),
        ('{"prompt": "a ring", "regions": [{"phrase": "sand", "box": [0, 0, 1, 1]}]}', 'cannot know "sand"'),
    ],
)
def test_one_bad_scene_is_named_before_the_run_starts(scenes, reground, line, message):
    Path("a.jsonl").write_text(f"\n{scenes.read_text()}{line}\n")
    status, _, errors = reground("dataset", "a.jsonl", *QUICK)
    assert (status, Path("dataset").exists()) == (2, False)
    assert f"a.jsonl, line {COUNT + 2}: " in errors
    assert message in errors


def test_a_folder_of_the_first_release_opens_whole(reground, monkeypatch):
    shutil.copytree(DATA / "stored/dataset-1", "old")
    labels = Path("old/dataset/annotations.json").read_text()
    Path("old/dataset/summary.json").unlink()
    monkeypatch.setattr(Result, "save", None)
    assert reground("dataset", "old/scenes.jsonl", "-o", "old/dataset", "--model", "shapes")[0] == 0
    assert Path("old/dataset/annotations.json").read_text() == labels
    assert reground("dataset", "old/scenes.jsonl", "-o", "old/dataset", "--model", "shapes", "--force")[0] == 0
    old, new = json.loads(labels), json.loads(Path("old/dataset/annotations.json").read_text())
    assert new["categories"] == old["categories"]
    for key in ("images", "annotations"):
        assert [record | {"segmentation": []} for record in new[key]] == [
            record | {"segmentation": [], "synthetic": True} for record in old[key]
        ]


@pytest.fixture
def cluster(tmp_path):
    with two_nodes(tmp_path) as started:
        yield started


def test_a_ray_cluster_that_loses_a_worker_makes_the_same_set(scenes, whole, cluster, reground):
    address, environment, nodes = cluster

    def actors():
        return [
            [child for child in node.children(recursive=True) if "_Actor" in " ".join(child.cmdline())]
            for node in nodes
        ]

    with subprocess.Popen(
        [sys.executable, "-m", "reground", "dataset", scenes, "--ray", address, *QUICK], env=environment
    ) as driver:
        wait_until(lambda: len(list(Path().glob("dataset/records/*.json"))) >= 2, driver)
        [_], [victim] = actors()
        victim.kill()
        assert done("dataset") < COUNT
    assert driver.returncode == 0
    assert_same_set("dataset", whole)


@pytest.mark.parametrize(("room", "times"), [(worker.CHECKED_BYTES, 1), (0, 2)])
@pytest.mark.parametrize("command", [["dataset"], ["generate", "--scene"]])
def test_a_scene_is_prepared_once_while_there_is_room_to_hold_its_job(tmp_path, monkeypatch, command, room, times):
    prepared, prepare = [], Pipeline.prepare
    monkeypatch.setattr(Pipeline, "prepare", lambda *arguments: prepared.append(arguments[-1]) or prepare(*arguments))
    monkeypatch.setattr(worker, "CHECKED_BYTES", room)
    scenes, out = write_scenes(tmp_path / "scenes.jsonl", 3), tmp_path / "out"
    assert main([*command, str(scenes), "-o", str(out), "--model", "shapes", "--steps", "1", "--no-verify"]) == 0
    assert prepared == [0, 1, 2] * times
