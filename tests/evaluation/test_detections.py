"""Average precision of results files."""

import json
from pathlib import Path
from random import Random

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import DATA

from reground.evaluation.average_precision import class_precisions

EXCERPT = DATA / "benchmarks" / "coco"
TRUTH, RESULTS = (json.loads((EXCERPT / name).read_text()) for name in ("instances_val2014.json", "results.json"))
EXPECTED = pytest.approx([0.67970858, 0.87056143, 0.79388791])


@pytest.fixture
def score(reground):
    """The report, or the message that refuses the files."""

    def run(**files):
        for name, content in files.items():
            Path(f"{name}.json").write_text(json.dumps(content))
        flags = (part for name in files for part in (f"--{name}", f"{name}.json"))
        status, output, errors = reground("evaluate", "detections", *flags, "--json")
        return errors if status else json.loads(output)

    return run


def overall(report):
    return [report[name] for name in ("ap", "ap50", "ap75")]


def pets(names):
    """A cat and a dog in each image."""
    return {
        "images": [{"id": at, "file_name": name} for at, name in enumerate(names)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}, {"id": 3, "name": "owl"}],
        "annotations": [
            {"image_id": at, "category_id": kind, "bbox": [30 * at, 30 * kind, 20, 20], "score": 0.9}
            for at in range(len(names))
            for kind in (1, 2)
        ],
    }


def test_the_mean_and_each_class_agree_with_pycocotools(score):
    report, truth = score(truth=TRUTH, detections=RESULTS), COCO(EXCERPT / "instances_val2014.json")
    reference = COCOeval(truth, truth.loadRes(str(EXCERPT / "results.json")), "bbox")
    reference.evaluate()
    reference.accumulate()
    precisions = reference.eval["precision"][..., 0, -1].mean((0, 1))
    expected = {
        truth.cats[kind]["name"]: ap for kind, ap in zip(sorted(truth.cats), precisions, strict=True) if ap >= 0
    }
    assert overall(report) == EXPECTED
    assert {name: scores["ap"] for name, scores in report["classes"].items()} == pytest.approx(expected)


def test_no_detections_score_zero_and_bad_ones_are_named(score):
    assert overall(score(truth=TRUTH, detections=[])) == [0, 0, 0]
    assert "image_id 1, which" in score(truth=TRUTH, detections=[RESULTS[0] | {"image_id": 1}])
    unscored = {key: RESULTS[0][key] for key in ("image_id", "category_id", "bbox")}
    assert "detections.json lacks 'score'. Give a COCO results file" in score(truth=TRUTH, detections=[unscored])


def test_a_whole_coco_file_is_joined_by_name(score):
    images = [image | {"id": image["id"] + 1} for image in TRUTH["images"]]
    annotations = [result | {"image_id": result["image_id"] + 1} for result in RESULTS]
    assert overall(score(truth=TRUTH, detections=TRUTH | {"images": images, "annotations": annotations})) == EXPECTED


def test_images_with_one_name_are_told_apart_by_id_or_refused(score):
    truth = pets(["a.jpg", "a.jpg"])
    assert overall(score(truth=truth, detections=truth)) == pytest.approx([1, 1, 1])
    assert 'file_name "a.jpg"' in score(truth=truth, detections=pets(["b.jpg", "a.jpg"]))


def test_a_difference_is_paired_and_has_the_interval_of_a_share(score, reground):
    """Both detectors miss the same cats, and one also misses some dogs. With no false boxes, AP is the recall."""
    truth, rng = pets([f"{at}.jpg" for at in range(200)]), Random(0)
    better = [box for box in truth["annotations"] if box["category_id"] == 2 or rng.random() < 0.5]
    worse = [box for box in better if box["category_id"] == 1 or box["image_id"] % 5]
    classes = score(truth=truth, detections=better, against=worse)["difference"]["classes"]
    assert (list(classes), classes["cat"]["ap"]) == (["cat", "dog"], {"value": 0, "interval": [0, 0]})
    low, high = classes["dog"]["ap"]["interval"]
    assert classes["dog"]["ap"]["value"] == pytest.approx(0.2, abs=0.01)
    assert 0.6 < (high - low) / (2 * 1.96 * (0.2 * 0.8 / 200) ** 0.5) < 1.7

    one = pets(["a.jpg"])
    assert score(truth=one, detections=one, against=[])["difference"]["ap"] == {
        "value": pytest.approx(1),
        "interval": None,
    }
    output = reground(
        "evaluate", "detections", "--truth=truth.json", "--detections=detections.json", "--against=against.json"
    )[1]
    assert {"ap 1.0", '"dog": ap 1.0, ap50 1.0, ap75 1.0', "difference in ap +1.0000"} < set(output.splitlines())


def test_leaving_images_out_scores_as_a_truth_without_them_does():
    rng = Random(0)

    def boxes(count):
        return [
            {"image_id": rng.randrange(6), "category_id": rng.randrange(2), "score": rng.randrange(5)}
            | {"bbox": [rng.randrange(6), rng.randrange(6), 20, 20]}
            for _ in range(count)
        ]

    truth = {"images": [{"id": at} for at in range(6)], "categories": [{"id": 0}, {"id": 1}], "annotations": boxes(20)}
    results, groups = boxes(50), [{0, 3}, {1}, set(range(6))]
    whole, *parts = class_precisions(truth, results, groups)
    for group, part in zip(groups, parts, strict=True):
        rest = truth | {"images": [image for image in truth["images"] if image["id"] not in group]}
        np.testing.assert_array_equal(part, next(class_precisions(rest, results)))
        assert not np.array_equal(part, whole)
