"""What every annotation format comes down to."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from reground.errors import InputError, blaming
from reground.spec.boxes import Box, area, clipped, in_fractions, in_pixels
from reground.spec.scene import tidy_text
from reground.spec.values import quoted

Size = tuple[int, int]  # width, height
Split = Literal["train", "val", "test"]

MOST_EXAMPLES = 3


@dataclass(frozen=True)
class Label:
    name: str
    box: Box  # in pixels, or in fractions of an image whose size is unknown
    fields: Mapping[str, Any] = field(default_factory=dict)  # the rest, under COCO's keys: id, iscrowd, segmentation

    @property
    def crowd(self) -> bool:
        return self.fields.get("iscrowd") in (1, "1")


@dataclass
class LeftOut:
    """How many things were left out for each reason, and the first few of them."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, example: str = "") -> None:
        self.counts[reason] += 1
        if example and self.counts[reason] <= MOST_EXAMPLES:
            self.examples.setdefault(reason, []).append(example)

    @contextmanager
    def on_error(self, reason: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(reason, str(error))

    def warnings(self) -> list[str]:
        return [
            "\n  ".join([f"Left out {reason}: {count}.", *self.examples.get(reason, ())])
            for reason, count in self.counts.items()
        ]


@dataclass
class Annotated:
    """One image and its labels."""

    name: str  # of the picture, as the annotation gives it
    size: Size | None
    labels: list[Label] = field(default_factory=list)
    caption: str | None = None
    file: Path = Path()  # that annotates it
    picture: Path | None = None  # None if it was not looked for, or not found
    split: Split | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)  # the rest of a COCO image, such as its id
    complete: bool = True  # False if a record was lost, so that an object may have no label

    @property
    def objects(self) -> list[tuple[str, Box]]:
        """Each label but the crowds, with its box in fractions."""
        return [(label.name, in_fractions(label.box, self.size or (1, 1))) for label in self.labels if not label.crowd]

    def add(self, name: Any, corners: Sequence[Any], fields: Mapping[str, Any] | None = None) -> None:
        x0, y0, x1, y1 = values = [number(corner) for corner in corners]
        if x1 < x0 or y1 < y0:
            raise InputError(f"The box {quoted(values)} ends before it begins. Mend it.")
        self.labels.append(Label(class_name(name), (x0, y0, x1, y1), fields or {}))

    @contextmanager
    def reading(self, place: str, form: str, left_out: LeftOut) -> Iterator[None]:
        """Around one record. If it is broken, it is counted and reading goes on."""
        try:
            with structured(place, form):
                yield
        except InputError as error:
            self.complete = False
            left_out.add("broken records", str(error))

    def clip(self, left_out: LeftOut) -> None:
        """Clip the boxes to the image, and leave out those of which nothing usable remains."""
        size, labels, specks = self.size or (1, 1), [], 0
        for label in self.labels:
            x0, y0, x1, y1 = box = in_pixels(clipped(in_fractions(label.box, size)), size)
            if not area(box):
                left_out.add("boxes with no area on the image")
            elif min(size) > 16 and max(x0, y0, x1 - x0, y1 - y0) <= 1:
                specks += 1
                left_out.add(
                    "boxes that look like fractions",
                    f"{self.file}: {self.name} has the box {quoted(box)}. Multiply it by the width and height.",
                )
            else:
                labels.append(replace(label, box=box))
        self.labels, self.complete = labels, self.complete and bool(labels or not specks)


@dataclass
class AnnotationSet:
    images: list[Annotated] = field(default_factory=list)
    categories: list[dict[str, Any]] = field(default_factory=list)  # as COCO lists them, each with an id and a name
    licenses: list[Any] = field(default_factory=list)  # COCO's, to which its images refer
    left_out: LeftOut = field(default_factory=LeftOut)
    warnings: list[str] = field(default_factory=list)

    def add_categories(self, categories: Sequence[Mapping[str, Any]]) -> None:
        """Those with a new name. Each keeps its id, unless it has none or the id is taken."""
        names, ids = ({category[key] for category in self.categories} for key in ("name", "id"))
        for category in categories:
            if category["name"] not in names:
                number = category.get("id")
                number = number if isinstance(number, int) and number not in ids else max(ids, default=0) + 1
                ids.add(number)
                self.categories.append({"id": number, **category} | {"id": number})


def class_name(name: Any) -> str:
    if not isinstance(name, str | int | float) or not str(name).strip():
        raise InputError("An object has no class name. Give it one.")
    return tidy_text(str(name))


def number(value: Any) -> float:
    try:
        if math.isfinite(parsed := float(value)):
            return parsed
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{quoted(value)} is not a number. Write one with a decimal point.")


def image_size(width: Any, height: Any) -> Size | None:
    """None where a tool left the size out or wrote zeros. The picture then gives it."""
    size = round(number(width or 0)), round(number(height or 0))
    return size if min(size) > 0 else None


def around(points: Sequence[Sequence[Any]]) -> Box:
    xs, ys = zip(*((number(x), number(y)) for x, y in points), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def paired(values: Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(zip(values[::2], values[1::2], strict=True))


@contextmanager
def structured(place: Path | str, form: str) -> Iterator[None]:
    """Name the place at which a file does not have its format's structure."""
    with blaming(place):
        try:
            yield
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"It lacks {error}, which {form} needs.") from None
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            raise InputError(f"It does not have the structure of {form}: {error}.") from None
