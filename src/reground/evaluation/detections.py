"""Scoring any detector's results against a COCO annotation file, and comparing two detectors' results."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from reground.errors import InputError
from reground.evaluation.average_precision import SCORES, Coco, Table, class_precisions
from reground.evaluation.benchmark import reading
from reground.formats.files import parse_any_json, read_bytes, read_json
from reground.spec.values import quoted

JACKKNIFE_GROUPS = 20
_LISTS = (("images", "file_name", "image_id"), ("categories", "name", "category_id"))


def score_detections(truth: Path, detections: Path, against: Path | None = None) -> dict[str, Any]:
    """`ap`, `ap50` and `ap75` as fractions, and the same under `classes` for each class that has a true box.

    With `against`, `difference` has for each of these a `value`, `detections` minus `against`, and its 95% `interval`.
    """
    labelled = _read_truth(truth)
    results = [_read_results(path, labelled, truth) for path in (detections, against) if path]
    groups = _jackknife_groups(labelled) if against else []
    tables = [[*class_precisions(labelled, found, groups)] for found in results]
    scores = _with_mean(tables[0][0])
    report = _by_class(labelled, scores, scores.tolist())
    if against:
        difference = scores - _with_mean(tables[1][0])
        margins = _jackknife_margins([_with_mean(ours - theirs) for ours, theirs in zip(*tables, strict=True)][1:])
        cells = [list(map(_estimate, *row)) for row in zip(difference.tolist(), margins.tolist(), strict=True)]
        report["difference"] = _by_class(labelled, scores, cells)
    return report


def _with_mean(classes: Table) -> Table:
    """A first row for the mean over the classes that have a true box."""
    return np.vstack([np.ma.masked_invalid(classes).mean(0).filled(np.nan), classes])


def _by_class(truth: Coco, scores: Table, cells: Sequence[Sequence[Any]]) -> dict[str, Any]:
    mean, *rows = (dict(zip(SCORES, row, strict=True)) for row in cells)
    counts = Counter(category.get("name") for category in truth["categories"])
    names = [
        category["name"] if "name" in category and counts[category["name"]] == 1 else f"category {category['id']}"
        for category in truth["categories"]
    ]
    return mean | {"classes": {name: row for name, row, ap in zip(names, rows, scores[1:, 0], strict=True) if ap >= 0}}


def _jackknife_groups(truth: Coco) -> list[set[Any]]:
    """A bootstrap would run the evaluator 2,000 times, and leaving out each of these runs it 40."""
    ids = [image["id"] for image in Random(0).sample(truth["images"], len(truth["images"]))]
    return [set(ids[start::JACKKNIFE_GROUPS]) for start in range(min(JACKKNIFE_GROUPS, len(ids)))]


def _jackknife_margins(differences: Sequence[Table]) -> Table:
    """Half of each difference's interval, from its value without each group."""
    from scipy.special import stdtrit  # Student's t, without the slow import of scipy.stats

    freedom = len(differences) - 1
    return stdtrit(freedom, 0.975) * np.sqrt(freedom * np.var(differences, axis=0))


def _estimate(value: float, margin: float) -> dict[str, Any]:
    """There is no interval for a class whose boxes all fell into one group."""
    interval = [max(-1.0, value - margin), min(1.0, value + margin)] if math.isfinite(margin) else None
    return {"value": value, "interval": interval}


def _read_truth(path: Path) -> Coco:
    with reading(path, "a COCO annotation file"):
        truth = read_json(path)
        for items, _, _ in _LISTS:
            if repeated := _repeated([item["id"] for item in truth[items]]):
                raise InputError(f"Two {items} have the id {quoted(repeated[0])}. Give each its own.")
        _check(truth["annotations"], truth, path)
        if all(int(annotation.get("iscrowd") or 0) for annotation in truth["annotations"]):
            raise InputError("It has no boxes, so precision is not defined. Give a file with labelled objects.")
    return truth


def _read_results(path: Path, truth: Coco, truth_path: Path) -> list[Coco]:
    with reading(path, "a COCO results file"):
        results = parse_any_json(read_bytes(path))
        results = _renumbered(results, truth) if isinstance(results, dict) else results
        _check(results, truth, truth_path)
        if unscored := [result for result in results if not math.isfinite(result["score"])]:
            raise InputError(f"A detection has the score {unscored[0]['score']}. Give a finite number.")
    return results


def _renumbered(detections: Coco, truth: Coco) -> list[Coco]:
    """A whole COCO file may number its images and classes in another way, so they are joined by name."""
    records = detections["annotations"]
    for items, name, key in _LISTS:
        names, true_names = ({item["id"]: item[name] for item in file[items]} for file in (detections, truth))
        if names.items() <= true_names.items():
            continue
        if repeated := _repeated([*names.values()]) + _repeated([*true_names.values()]):
            raise InputError(
                f"Two {items} have the {name} {quoted(repeated[0])}, and the two files number their {items} "
                "differently. Make the names unique, or use the ids of the truth."
            )
        ids = {text: number for number, text in true_names.items()}
        if unknown := [names[record[key]] for record in records if names[record[key]] not in ids]:
            raise InputError(f"{quoted(unknown[0])} is not among the {items} of the truth.")
        records = [record | {key: ids[names[record[key]]]} for record in records]
    return records


def _repeated(values: Sequence[Any]) -> list[Any]:
    return [value for value, count in Counter(values).items() if count > 1]


def _check(records: Sequence[Coco], truth: Coco, truth_path: Path) -> None:
    known = {key: {item["id"] for item in truth[items]} for items, _, key in _LISTS}
    for number, record in enumerate(records, 1):
        for key, ids in known.items():
            if record[key] not in ids:
                raise InputError(
                    f"Box {number} has the {key} {quoted(record[key])}, which {truth_path.name} does not list."
                )
        if len(record["bbox"]) != 4 or not all(map(math.isfinite, record["bbox"])) or min(record["bbox"][2:]) < 0:
            raise InputError(f"Box {number} is {quoted(record['bbox'])}. Give [x, y, width, height].")
