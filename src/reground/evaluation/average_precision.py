"""COCO's average precision: the papers' "YOLO score", for any detector."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reground.errors import InputError
from reground.evaluation.benchmark import Case, Scores, reading
from reground.formats.files import parse_any_json, read_bytes, read_json
from reground.spec.boxes import Box, in_pixels
from reground.spec.values import quoted
from reground.verification.detection import Detection

Coco = dict[str, Any]


def score_detections(truth: Path, detections: Path) -> Scores:
    """`ap`, `ap50` and `ap75` as fractions, from a COCO annotation file and a COCO results file."""
    with reading(truth):
        labelled = read_json(truth)
        known = {"image_id": {image["id"] for image in labelled["images"]}}
        known["category_id"] = {category["id"] for category in labelled["categories"]}
        _check(labelled["annotations"], known, truth)
        if all(annotation.get("iscrowd") for annotation in labelled["annotations"]):
            raise InputError("It has no boxes, so precision is not defined.")
    with reading(detections):
        results = parse_any_json(read_bytes(detections))
        results = _renumbered(results, labelled) if isinstance(results, dict) else results
        _check(results, known, truth)
        if unscored := [result for result in results if not math.isfinite(result["score"])]:
            raise InputError(f"A detection has the score {unscored[0]['score']}. Give a finite number.")
    return average_precision(labelled, results)


def _renumbered(detections: Coco, truth: Coco) -> list[Coco]:
    """Detections in a whole COCO file have ids of their own, so they are joined by file name and class name."""
    records = detections["annotations"]
    for items, name, key in (("images", "file_name", "image_id"), ("categories", "name", "category_id")):
        names, ids = (
            {item["id"]: item[name] for item in detections[items]},
            {item[name]: item["id"] for item in truth[items]},
        )
        if unknown := [names[record[key]] for record in records if names[record[key]] not in ids]:
            raise InputError(f"{quoted(unknown[0])} is not among the {items} of the truth.")
        records = [record | {key: ids[names[record[key]]]} for record in records]
    return records


def _check(records: Sequence[Coco], known: dict[str, set[Any]], truth: Path) -> None:
    for number, record in enumerate(records, 1):
        for key, ids in known.items():
            if record[key] not in ids:
                raise InputError(f"Box {number} has the {key} {quoted(record[key])}, which {truth.name} does not list.")
        if len(record["bbox"]) != 4 or not all(map(math.isfinite, record["bbox"])) or min(record["bbox"][2:]) < 0:
            raise InputError(f"Box {number} is {quoted(record['bbox'])}. Give [x, y, width, height].")


def average_precision(truth: Coco, results: Sequence[Coco]) -> Scores:
    from faster_coco_eval import COCO, COCOeval_faster  # slow to import

    # The evaluator wants whole-number ids from 1 and an area, which not every export has.
    images, classes = (
        {item["id"]: at for at, item in enumerate(sorted(truth[key], key=lambda item: item["id"]), 1)}
        for key in ("images", "categories")
    )

    def plain(record: Coco) -> Coco:
        return {
            "image_id": images[record["image_id"]],
            "category_id": classes[record["category_id"]],
            "bbox": record["bbox"],
        }

    annotations = [
        plain(record)
        | {"id": at, "iscrowd": int(record.get("iscrowd", 0)), "area": record["bbox"][2] * record["bbox"][3]}
        for at, record in enumerate(truth["annotations"], 1)
    ]
    ids = {
        key: [{"id": at, "name": str(at)} for at in numbers.values()]
        for key, numbers in (("images", images), ("categories", classes))
    }
    labelled = COCO(ids | {"annotations": annotations})
    evaluation = COCOeval_faster(
        labelled, labelled.loadRes([plain(record) | {"score": record["score"]} for record in results]), "bbox"
    )
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return dict(zip(("ap", "ap50", "ap75"), map(float, evaluation.stats), strict=False))


def coco_truth(cases: Sequence[Case], size: tuple[int, int]) -> Coco:
    """The requested boxes as COCO annotations for the images 000000.png, 000001.png and so on."""
    classes = _class_ids(cases)
    boxes = [
        (at, region.phrase, box)
        for at, case in enumerate(cases)
        for region, box in zip(case.scene.regions, case.scene.boxes, strict=True)
    ]
    records = [_record(at, classes[phrase], box, size) for at, phrase, box in boxes]
    return {
        "images": [
            {"id": at, "file_name": f"{at:06}.png", "width": size[0], "height": size[1]} for at in range(len(cases))
        ],
        "categories": [{"id": number, "name": name} for name, number in classes.items()],
        "annotations": [
            record | {"id": at, "iscrowd": 0, "area": record["bbox"][2] * record["bbox"][3]}
            for at, record in enumerate(records, 1)
        ],
    }


def coco_results(cases: Sequence[Case], detections: Sequence[Sequence[Detection]], size: tuple[int, int]) -> list[Coco]:
    classes = _class_ids(cases)
    return [
        _record(at, classes[found.label], found.box, size) | {"score": found.score}
        for at, in_image in enumerate(detections)
        for found in in_image
    ]


def _class_ids(cases: Sequence[Case]) -> dict[str, int]:
    names = (name for case in cases for name in (*case.classes, *(region.phrase for region in case.scene.regions)))
    return {name: number for number, name in enumerate(dict.fromkeys(names), 1)}


def _record(image: int, category: int, box: Box, size: tuple[int, int]) -> Coco:
    x0, y0, x1, y1 = in_pixels(box, size)
    return {"image_id": image, "category_id": category, "bbox": [x0, y0, x1 - x0, y1 - y0]}
