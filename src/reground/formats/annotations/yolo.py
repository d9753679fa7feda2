"""YOLO's text files, as Darknet, CVAT, LabelImg and Ultralytics write them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from reground.errors import InputError, blaming
from reground.formats.annotations.record import Annotated, Size, around, number, structured
from reground.formats.files import read_text
from reground.spec.values import quoted

NAME_LISTS = ("classes.txt", "_classes.txt", "labels.txt", "_darknet.labels")
OTHER_TEXTS = ("train", "val", "valid", "test", "trainval", "readme", "license", "licence")
MOST_OVERHANG = 0.5  # coordinates that are further off the image are not fractions


def lists_names(path: Path) -> bool:
    return path.suffix.lower() in (".names", ".yaml", ".yml") or path.name.lower() in NAME_LISTS


def holds_labels(path: Path) -> bool:
    return not lists_names(path) and path.name.lower().split(".")[0] not in OTHER_TEXTS


def read_names(path: Path) -> dict[int, str]:
    text = read_text(path)
    if path.suffix.lower() not in (".yaml", ".yml"):
        return dict(enumerate(line.strip() for line in text.split("\n") if line.strip()))
    with structured(path, "YOLO's data.yaml"):
        try:
            # Every value is read as text, or a class named "no" would be False.
            names = yaml.load(text, yaml.BaseLoader)["names"]
        except yaml.YAMLError as error:
            raise InputError(f"The YAML is broken: {' '.join(str(error).split())}") from None
        return dict(enumerate(names)) if isinstance(names, list) else {int(at): name for at, name in names.items()}


def read_yolo(path: Path, names: Mapping[int, str], image_name: str, size: Size | None) -> Annotated:
    image = Annotated(image_name, size)
    for position, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            with blaming(f"{path}, line {position}"):
                index, *values = map(number, line.split())
                if index not in names:
                    raise InputError(f"The class is {index:g}, and the list of names has {len(names)}, from 0.")
                image.add(names[int(index)], _corners(values), frame=(1, 1))
    return image


def _corners(values: Sequence[float]) -> tuple[float, ...]:
    """A centre and a size, perhaps with a score; or the points of a polygon or a rotated box."""
    if len(values) < 4 or (len(values) > 5 and len(values) % 2):
        raise InputError(f"It has {len(values)} numbers after the class. Give x y width height, or a polygon's points.")
    if not all(-MOST_OVERHANG <= value <= 1 + MOST_OVERHANG for value in values):
        raise InputError(f"{quoted(values)} are not fractions of the image. Divide pixels by its width and height.")
    if len(values) > 5:
        return around(list(zip(values[::2], values[1::2], strict=True)))
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
