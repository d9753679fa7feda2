"""COCO's average precision: the papers' "YOLO score", for any detector."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reground.evaluation.benchmark import Case, Scores
from reground.spec.boxes import Box, in_pixels
from reground.verification.detection import Detection

Coco = dict[str, Any]
Table = NDArray[np.float64]  # a row of `SCORES` for each category, which is NaN without a true box
SCORES = ("ap", "ap50", "ap75")


def average_precision(truth: Coco, results: Sequence[Coco]) -> Scores:
    return dict(zip(SCORES, np.nanmean(next(class_precisions(truth, results)), axis=0).tolist(), strict=True))


def class_precisions(truth: Coco, results: Sequence[Coco], without: Iterable[set[Any]] = ()) -> Iterator[Table]:
    """A table over the images that `truth` lists, and then one `without` each of these sets of image ids."""
    from faster_coco_eval import COCO, COCOeval_faster  # slow to import

    # The evaluator wants whole-number ids from 1 and an area, which not every export has.
    images = {number: at for at, number in enumerate(sorted(image["id"] for image in truth["images"]), 1)}
    classes = {category["id"]: at for at, category in enumerate(truth["categories"], 1)}

    def indexed(records: Sequence[Coco]) -> Any:
        annotations = [
            {
                "id": at,
                "image_id": images[record["image_id"]],
                "category_id": classes[record["category_id"]],
                "bbox": record["bbox"],
                "area": record["bbox"][2] * record["bbox"][3],
                "iscrowd": int(record.get("iscrowd") or 0) if records is not results else 0,
                "score": record["score"] if records is results else 1.0,
            }
            for at, record in enumerate(records, 1)
            if record["image_id"] in images
        ]
        lists = {"images": images, "categories": classes}
        return COCO(
            {key: [{"id": at} for at in ids.values()] for key, ids in lists.items()} | {"annotations": annotations}
        )

    class Evaluation(COCOeval_faster):
        computeIoU = cache(COCOeval_faster.computeIoU)  # most of a pass, and the same whichever images are left out

    evaluation = Evaluation(indexed(truth["annotations"]), indexed(results), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
    for left_out in (set(), *without):
        evaluation.params.imgIds = [at for number, at in images.items() if number not in left_out]
        if not evaluation.params.imgIds:
            yield np.full((len(classes), len(SCORES)), np.nan)
            continue
        evaluation.evaluate()
        evaluation.accumulate()
        by_iou = np.asarray(evaluation.eval["precision"])[..., 0, 0].mean(1)  # (IoU 0.5, 0.55, ... 0.95; classes)
        scores = np.stack([by_iou.mean(0), by_iou[0], by_iou[5]], axis=1)
        yield np.where(scores < 0, np.nan, scores)


def coco_truth(cases: Sequence[Case], sizes: Sequence[tuple[int, int]]) -> Coco:
    """The requested boxes as COCO annotations for the images 000000.png, 000001.png and so on."""
    classes = _class_ids(cases)
    records = [
        _record(at, classes[name], box, sizes[at]) for at, case in enumerate(cases) for name, box in case.objects
    ]
    return {
        "images": [
            {"id": at, "file_name": f"{at:06}.png", "width": width, "height": height}
            for at, (width, height) in enumerate(sizes)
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
    names = (name for case in cases for name in (*case.classes, *dict(case.objects)))
    return {name: number for number, name in enumerate(dict.fromkeys(names), 1)}


def _record(image: int, category: int, box: Box, size: tuple[int, int]) -> Coco:
    x0, y0, x1, y1 = in_pixels(box, size)
    return {"image_id": image, "category_id": category, "bbox": [x0, y0, x1 - x0, y1 - y0]}
