"""Exporting and topping up a data set: no image is made again, and none of the user's work is lost."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from painter import Painter
from pycocotools.coco import COCO

from reground import read_scenes
from reground.datasets.splits import Member, Splits

BOX, ELSEWHERE = (0.125, 0.125, 0.5, 0.5), (0.625, 0.625, 0.875, 0.875)
LABELS = Path("dataset/annotations.json")


@pytest.fixture
def painter(monkeypatch, shapes):
    monkeypatch.setattr("reground.runs.loader.Loader.load", lambda _: shapes)
    return Painter(monkeypatch)


@pytest.fixture
def dataset(reground, painter):
    """Runs the command on a scene for each phrase, and gives its warnings."""

    def run(phrases, *more, status=0):
        lines = (json.dumps({"prompt": phrase, "regions": [{"phrase": phrase, "box": BOX}]}) for phrase in phrases)
        Path("scenes.jsonl").write_text("\n".join(lines))
        result = reground("dataset", "scenes.jsonl", "--model", "shapes", *more)
        assert result[0] == status, result[2]
        return result[2]

    return run


def read(name):
    return Path("dataset", name).read_text()


def listed(name="annotations.json"):
    return [int(image["file_name"][:6]) for image in json.loads(read(name))["images"]]


def test_a_corrected_box_stays_and_reaches_yolo_and_a_deleted_image_stays_out(dataset, painter):
    dataset(["ring"] * 4)
    LABELS.write_text(corrected := LABELS.read_text().replace("[16.0, 16.0, 48.0, 48.0]", "[0, 0, 64, 32]", 1))
    Path("dataset/images/000002.png").unlink()
    assert "annotations.new.json" in dataset(["ring"] * 4, "--yolo")
    assert (LABELS.read_text(), painter.seeds) == (corrected, [0, 1, 2, 3])
    assert read("labels/000000.txt") == "0 0.250000 0.125000 0.500000 0.250000\n"
    assert sorted(path.stem for path in Path("dataset/labels").iterdir()) == ["000000", "000001", "000003"]
    assert json.loads(read("rejected.jsonl"))["reasons"] == ["deleted images/000002.png"]

    Path("dataset/annotations.new.json").replace(LABELS)
    assert dataset(["ring"] * 4) == dataset(["ring"] * 4) == ""
    assert (listed(), COCO(LABELS).anns[1]["bbox"]) == ([0, 1, 3], [0, 0, 64, 32])

    dataset(["ring"] * 4, "--force")
    assert (listed(), COCO(LABELS).anns[1]["bbox"]) == ([0, 1, 3], [16, 16, 48, 48])
    dataset(["ring"] * 4, "--remake")
    assert (listed(), painter.seeds[4:]) == ([0, 1, 2, 3], [2])


def test_a_corrected_box_gets_a_new_mask(dataset):
    dataset(["square"], "--masks", "--yolo")
    LABELS.write_text(LABELS.read_text().replace("[16.0, 16.0, 48.0, 48.0]", "[16, 16, 32, 48]"))
    dataset(["square"])
    assert max(map(float, read("labels/000000.txt").split()[1::2])) == 48 / 128


def test_an_image_taken_out_of_the_labels_stays_out_after_a_top_up(dataset):
    dataset(["ring"] * 3)
    coco = json.loads(LABELS.read_text())
    LABELS.write_text(json.dumps(coco | {key: coco[key][1:] for key in ("images", "annotations")}))
    for _ in range(2):
        dataset(["ring"] * 4)
        assert (listed(), listed("annotations.new.json")) == ([1, 2], [1, 2, 3])


@pytest.mark.parametrize("name", ["data.yaml", "labels/000000.txt", "train.txt", "train.json", "summary.json"])
def test_a_changed_file_is_replaced_only_by_force(dataset, name):
    dataset(["ring", "cross"], "--yolo")
    Path("dataset", name).write_text("mine")
    assert dataset(["ring", "cross"]) == ""
    again = (["ring", "cross", "ring"], "--classes", "ring", "cross")
    assert name in dataset(*again)
    assert read(name) == "mine"
    dataset(*again, "--force")
    assert read(name) != "mine"


@pytest.mark.parametrize("name", ["data.yaml", "labels/000000.txt"])
def test_a_changed_file_outlasts_the_deletion_of_an_image(dataset, name):
    dataset(["ring"] * 3, "--yolo")
    Path("dataset", name).write_text("mine")
    Path("dataset/images/000001.png").unlink()
    dataset(["ring"] * 3, "--yolo")
    assert read(name) == "mine"


def test_a_truncated_image_is_named_and_made_again(dataset, painter):
    dataset(["ring"] * 2)
    whole = (path := Path("dataset/images/000001.png")).read_bytes()
    path.write_bytes(whole[:-200])
    assert "000001.png is cut short" in dataset(["ring"] * 2)
    assert (path.read_bytes(), painter.seeds) == (whole, [0, 1, 1])


def test_another_order_split_or_format_is_an_export(dataset, monkeypatch):
    phrases = ["ring", "cross"] * 10
    dataset(phrases)
    assert "segmentation" not in LABELS.read_text()
    monkeypatch.setattr("reground.runs.loader.Loader.load", None)
    dataset(phrases, "--classes", "ring", "cross", "--yolo")
    assert yaml.safe_load(read("data.yaml")) == {
        "train": "train.txt",
        "val": "val.txt",
        "nc": 2,
        "names": ["ring", "cross"],
    }
    assert (read("labels/000001.txt")[0], COCO(LABELS).anns[2]["category_id"]) == ("1", 2)
    assert (len(few := listed("val.json")), sorted(few + listed("train.json"))) == (2, list(range(20)))
    dataset(phrases, "--val", 0.25)
    assert set(few) < set(listed("val.json"))
    assert read("val.txt").split() == [f"./images/{index:06}.png" for index in listed("val.json")]
    dataset(phrases, "--no-yolo")
    assert (len(listed("val.json")), list(Path("dataset").glob("**/*.txt"))) == (5, [])
    assert '"cross" is of none of the classes' in dataset(phrases, "--classes", "ring", status=2)


def test_more_lines_top_a_set_up_and_a_new_class_is_looked_for_in_the_old_images(dataset, painter):
    painter.extras[1] = [("cross", ELSEWHERE)]
    dataset(["ring"] * 3)
    assert listed() == [0, 1, 2]
    assert "1 earlier images" in dataset(["ring"] * 3 + ["cross"])
    assert (listed(), painter.seeds) == ([0, 2, 3], [0, 1, 2, 3])
    assert [path.name for path in Path("dataset/rejected").iterdir()] == ["000001.png"]
    assert "other scenes" in dataset(["cross"] * 5, status=2)


def test_until_makes_no_more_scenes_than_it_needs(dataset, painter):
    phrases, painter.fails = ["ring", "cross"] * 5, {2}
    dataset(phrases, "--until", "ring:2")
    assert (painter.seeds, listed()) == ([0, 1, 2, 3, 4], [0, 1, 3, 4])
    dataset(phrases, "--until", "ring:1")
    assert (len(painter.seeds), listed()) == (5, [0, 1, 3, 4])
    assert "only 4 of 9" in dataset(phrases, "--until", "ring:9")
    assert painter.seeds == list(range(10))


def test_an_image_with_a_doubtful_object_stays_out(dataset, painter):
    painter.extras[0] = [("cross", ELSEWHERE), ("triangle", (0.7, 0.55, 0.98, 0.8))]
    dataset(["ring"] * 2)
    assert (listed(), json.loads(read("rejected.jsonl"))["reasons"]) == ([1], ["doubtful red blob"])


def test_convert_reads_the_folder_with_its_splits(dataset, reground):
    dataset(["ring"] * 5, "--yolo")
    assert reground("convert", "dataset", "-o", "again.jsonl")[::2] == (0, "")
    assert [scene.split for scene in read_scenes("again.jsonl")] == ["train"] * 4 + ["val"]


@pytest.mark.parametrize(
    "flags", ["--val 1", "--merge", "--until ring", "--until cross:2", "--until ring:2 --shard 0/2", "--segmenter x"]
)
def test_flags_that_cannot_be_met_are_refused_before_any_work(dataset, flags):
    dataset(["ring"], *flags.split(), status=2)
    assert not Path("dataset").exists()


@given(st.integers(2, 300), st.integers(0, 100), st.floats(0.05, 0.5))
def test_a_split_has_its_share_and_holds_when_groups_are_added(count, more, share):
    def validation(total):
        splits = Splits((Member(group, None, True) for group in range(total)), share, needs_val=False)
        return {group for group in range(count) if splits.of(group) == "val"}

    assert 0 < len(validation(count)) == pytest.approx(count * share, abs=3)
    assert count < 20 or validation(count) == validation(count + more)
