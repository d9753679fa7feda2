"""The files of a finished data set, written from its records a chunk at a time."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import yaml
from PIL import Image, ImageOps

from reground.datasets.spec import DatasetSpec
from reground.formats.drawing import LEGIBLE_SIDE, contact_sheet, draw_regions
from reground.formats.files import atomic_write, read_json, write_json
from reground.formats.png import write_png
from reground.runs.chunk import Chunk, Entry, entries_of
from reground.spec.boxes import in_pixels
from reground.spec.scene import Region, Scene

SHEET_ROWS, SHEET_COLUMNS = 4, 6


def export(folder: Path, chunks: list[Chunk], plan: DatasetSpec, yolo: bool) -> dict[str, Any]:
    """The summary is written last. While it is there, files that the user may have edited are left alone."""
    fresh, classes = not (folder / "summary.json").exists(), plan.settings.classes
    if fresh:
        for draft in folder.glob("*/.*.part"):  # of runs that were killed
            draft.unlink()
    if fresh or not (folder / "annotations.json").exists():
        _write_coco(folder, chunks, classes, plan.settings.verify)
    has_yolo = (folder / "data.yaml").exists()
    if (yolo and not has_yolo) or (fresh and has_yolo):
        _write_yolo(folder, chunks, classes)
    if fresh:
        _write_rejected(folder, chunks)
        _write_sheet(folder, chunks)
        write_json(folder / "summary.json", _summary(chunks, classes) | {"verified": plan.settings.verify})
    return read_json(folder / "summary.json")


def _kept(chunks: list[Chunk]) -> Iterator[tuple[int, Entry]]:
    return ((index, entry) for index, entry in entries_of(chunks) if entry["file"])


def _write_coco(folder: Path, chunks: list[Chunk], classes: Sequence[str], verified: bool) -> None:
    ids = {name: number for number, name in enumerate(classes, 1)}
    labels = "Labels are a detector's boxes." if verified else "Labels are the requested boxes, and are not verified."
    head = {
        "info": {"description": f"Made by ReGround. {labels}"},
        "licenses": [],
        "categories": [{"id": number, "name": name, "supercategory": ""} for name, number in ids.items()],
    }

    def images() -> Iterator[dict[str, Any]]:
        for index, entry in _kept(chunks):
            size = dict(zip(("width", "height"), entry["size"], strict=True))
            origin = {"caption": entry["prompt"], "scene": index, "seed": entry["seed"]}
            yield {"id": index + 1, "file_name": Path(entry["file"]).name} | size | origin

    def annotations() -> Iterator[dict[str, Any]]:
        for index, entry in _kept(chunks):
            for at, (name, box) in enumerate(zip(entry["classes"], entry["boxes"], strict=True)):
                x0, y0, x1, y1 = in_pixels(box, entry["size"])
                bbox = [round(value, 2) for value in (x0, y0, x1 - x0, y1 - y0)]
                score = {"detector_score": round(entry["scores"][at], 3)} if entry["scores"] else {}
                shape = {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0, "segmentation": []}
                yield {"image_id": index + 1, "category_id": ids[name]} | shape | score

    with atomic_write(folder / "annotations.json", overwrite=True) as file:
        file.write(json.dumps(head).encode()[:-1])
        _write_list(file, "images", images())
        _write_list(file, "annotations", ({"id": number} | label for number, label in enumerate(annotations(), 1)))
        file.write(b"}\n")


def _write_list(file: BinaryIO, key: str, items: Iterable[Any]) -> None:
    file.write(f', "{key}": ['.encode())
    for at, item in enumerate(items):
        file.write((",\n" if at else "\n").encode() + json.dumps(item).encode())
    file.write(b"]")


def _write_yolo(folder: Path, chunks: list[Chunk], classes: Sequence[str]) -> None:
    """`data.yaml` comes last, so labels that were cut short are written again."""
    (folder / "data.yaml").unlink(missing_ok=True)
    (folder / "labels").mkdir(exist_ok=True)
    for index, entry in _kept(chunks):
        lines = (
            f"{classes.index(name)} {(x0 + x1) / 2:.6f} {(y0 + y1) / 2:.6f} {x1 - x0:.6f} {y1 - y0:.6f}\n"
            for name, (x0, y0, x1, y1) in zip(entry["classes"], entry["boxes"], strict=True)
        )
        (folder / "labels" / f"{index:06}.txt").write_text("".join(lines))
    with atomic_write(folder / "data.yaml", overwrite=True) as file:
        content = {"train": "images", "val": "images", "nc": len(classes), "names": list(classes)}
        yaml.safe_dump(content, file, encoding="utf-8", allow_unicode=True, sort_keys=False)


def _write_rejected(folder: Path, chunks: list[Chunk]) -> None:
    with atomic_write(folder / "rejected.jsonl", overwrite=True) as file:
        for index, entry in entries_of(chunks):
            if not entry["file"]:
                reasons = [f"{kind} {what}".strip() for kind, what in entry["faults"]]
                line = {"scene": index, "seed": entry["seed"], "attempts": entry["attempts"], "reasons": reasons}
                file.write(json.dumps(line).encode() + b"\n")


def _write_sheet(folder: Path, chunks: list[Chunk]) -> None:
    panels = []
    for _, entry in islice(_kept(chunks), SHEET_ROWS * SHEET_COLUMNS):
        regions = [Region(phrase=name, box=box) for name, box in zip(entry["classes"], entry["boxes"], strict=True)]
        with Image.open(folder / entry["file"]) as image:
            drawn = draw_regions(image.convert("RGB"), Scene(prompt="", regions=regions))
        panels.append(ImageOps.pad(drawn, (LEGIBLE_SIDE, LEGIBLE_SIDE), color="white"))
    if panels:
        rows = [panels[at : at + SHEET_COLUMNS] for at in range(0, len(panels), SHEET_COLUMNS)]
        sheet = contact_sheet(rows, [""] * len(rows[0]), title="The first images, with their labels")
        write_png(sheet, folder / "sheet.png", overwrite=True)


def _summary(chunks: list[Chunk], classes: Sequence[str]) -> dict[str, Any]:
    totals, asked, labelled, reasons = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
    for _, entry in entries_of(chunks):
        totals.update(scenes=1, images=int(bool(entry["file"])), attempts=entry["attempts"])
        asked.update(entry["classes"])
        labelled.update(entry["classes"] if entry["file"] else ())
        reasons.update({kind for kind, _ in entry.get("faults", ())})
    by_class = {name: {"requested": asked[name], "labelled": labelled[name]} for name in classes}
    return {**totals, "rejected": dict(sorted(reasons.items())), "classes": by_class}
