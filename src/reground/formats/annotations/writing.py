"""Annotated images as COCO and YOLO files."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

import yaml

from reground.formats.annotations.record import Annotated, Label, Size

BLOCK_BYTES = 2**20


class CocoWriter:
    """The images and labels wait in two scratch files, so that a set of any size can be written in one pass."""

    def __init__(self, head: Mapping[str, Any], images: IO[bytes], annotations: IO[bytes]) -> None:
        self._head, self._lists = head, {"images": images, "annotations": annotations}
        self._ids = {category["name"]: category["id"] for category in head["categories"]}

    def add(self, image: Annotated) -> None:
        """The image and each of its labels must have an id among their fields."""
        assert image.size
        known = {"id": image.fields["id"], "file_name": image.name, "width": image.size[0], "height": image.size[1]}
        optional = {key: value for key, value in (("caption", image.caption), ("split", image.split)) if value}
        self._append("images", known | dict(image.fields) | known | optional)
        for label in image.labels:
            links = {"id": label.fields["id"], "image_id": known["id"], "category_id": self._ids[label.name]}
            self._append("annotations", links | _shape(label) | links)

    def blocks(self) -> Iterator[bytes]:
        yield json.dumps(self._head).encode()[:-1]
        for key, file in self._lists.items():
            file.seek(0)
            yield f', "{key}": ['.encode()
            yield from iter(partial(file.read, BLOCK_BYTES), b"")
            yield b"]"
        yield b"}\n"

    def _append(self, key: str, record: Mapping[str, Any]) -> None:
        file = self._lists[key]
        file.write((b",\n" if file.tell() else b"\n") + json.dumps(record).encode())


def _shape(label: Label) -> dict[str, Any]:
    """A label's own fields win. An empty mask is dropped, because pycocotools fails on it."""
    x0, y0, x1, y1 = label.box
    bbox = [round(value, 6) for value in (x0, y0, x1 - x0, y1 - y0)]
    given = {key: value for key, value in label.fields.items() if value or key not in ("bbox", "segmentation")}
    return {"bbox": bbox, "area": round(bbox[2] * bbox[3], 2), "iscrowd": 0} | given


def yolo_labels(image: Annotated, indices: Mapping[str, int], segments: bool) -> bytes:
    """YOLO has no crowds, so they are left out."""
    assert image.size
    lines = (
        " ".join(
            [
                str(indices[label.name]),
                *(f"{value:.6f}" for value in (_outline if segments else _box)(label, image.size)),
            ]
        )
        for label in image.labels
        if not label.crowd
    )
    return "".join(f"{line}\n" for line in lines).encode()


def _box(label: Label, size: Size) -> list[float]:
    (x0, y0, x1, y1), (width, height) = label.box, size
    return [(x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height]


def _outline(label: Label, size: Size) -> list[float]:
    """A mask that is empty or broken gives way to its box, since Ultralytics needs a polygon on every line."""
    from reground.formats.annotations.masks import as_one_polygon  # slow to import

    with suppress(TypeError, ValueError, LookupError):
        return (as_one_polygon(label.fields["segmentation"]) / size).clip(0, 1).ravel().tolist()
    x0, y0, x1, y1 = (corner / side for corner, side in zip(label.box, size * 2, strict=True))
    return [x0, y0, x1, y0, x1, y1, x0, y1]


def yolo_config(names: Sequence[str], splits: Sequence[str]) -> bytes:
    """Each split is a file that lists its pictures."""
    content = {split: f"{split}.txt" for split in splits} | {"nc": len(names), "names": list(names)}
    return yaml.safe_dump(content, encoding="utf-8", allow_unicode=True, sort_keys=False)
