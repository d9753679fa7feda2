"""YOLO's text files, as Darknet, CVAT, LabelImg and Ultralytics write them."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import yaml

from reground.errors import InputError
from reground.formats.annotations.record import Annotated, AnnotationSet, around, class_name, number, paired, structured
from reground.formats.annotations.splits import split_named
from reground.formats.files import read_bytes, read_text
from reground.spec.values import quoted

NAME_LISTS = ("classes.txt", "_classes.txt", "labels.txt", "_darknet.labels")
MOST_YAML_BYTES = 2**20
MOST_OVERHANG = 0.5  # coordinates that are further off the image are not fractions


@dataclass(frozen=True)
class Config:
    """What `data.yaml` says. Other lists of classes have only the names."""

    names: dict[int, str]
    keypoint_values: int = 0  # how many numbers follow the box on each line of a pose set
    splits: dict[str, list[str]] = field(default_factory=dict)  # each split's folders, or files that list its pictures
    folder: str = ""  # of the set, if it is not that of the file


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def may_list_names(path: Path) -> bool:
    if path.suffix.lower() == ".txt":
        return path.name.lower() in NAME_LISTS and not _has_numbers(path)
    return is_yaml(path) or path.suffix.lower() == ".names" or path.name.lower() in NAME_LISTS


def holds_labels(path: Path, in_labels: bool) -> bool:
    """Outside `labels/`, notes and lists of pictures are told from labels by their content."""
    if may_list_names(path):
        return False
    return in_labels or _has_numbers(path) or not (start_of(path).strip() or split_named(path.stem))


def start_of(path: Path) -> str:
    """Enough of a file to tell its format by. The reader then checks its encoding."""
    with path.open("rb") as file:
        return file.read(4096).decode("ascii", "ignore").replace("\0", "")


def _has_numbers(path: Path) -> bool:
    """Whether a line has a word and then three numbers, even in a form that `read_yolo` will refuse."""
    rows = (re.split(r"[\s,;\"]+", line.strip())[1:4] for line in start_of(path).splitlines())
    return any(len(row) == 3 and all(re.fullmatch(r"-?[\d.][\d.eE+-]*", word) for word in row) for row in rows)


def read_config(candidates: Sequence[Path]) -> Config | None:
    """From the files that list classes, which must agree. A broken one matters only if there is no other."""
    configs, errors = {}, []
    for path in sorted(candidates, key=lambda path: not is_yaml(path)):
        try:
            if config := _read_yaml(path) if is_yaml(path) else _read_list(path):
                configs[path] = config
        except InputError as error:
            errors.append(error)
    if errors and not configs:
        raise errors[0]
    first = next(iter(configs.values()), None)
    if first and any(config.names != first.names for config in configs.values()):
        raise InputError(
            f"{' and '.join(map(str, configs))} list different classes. Keep one, or give it as the input."
        )
    return first


def _read_list(path: Path) -> Config:
    return Config(dict(enumerate(class_name(line) for line in read_text(path).split("\n") if line.strip())))


def _read_yaml(path: Path) -> Config | None:
    data = read_bytes(path, MOST_YAML_BYTES)
    with structured(path, "YOLO's data.yaml"):
        try:
            # Every value is read as text, or a class named "no" would be False.
            content = yaml.load(data, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"The YAML is broken: {' '.join(str(error).split())}") from None
        except RecursionError:
            raise InputError("The YAML is nested too deeply. Give `names` as a plain list.") from None
        if not isinstance(content, dict) or "names" not in content:
            return None
        names = dict(enumerate(content["names"])) if isinstance(content["names"], list) else content["names"]
        # Nested values are never printed: a few aliases can stand for gigabytes of text.
        if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
            raise InputError("Its `names` are not a list of words. Write, say, names: [cat, dog].")
        return Config(
            {int(index): class_name(name) for index, name in names.items()},
            math.prod(map(int, _texts(content["kpt_shape"])[:2])) if content.get("kpt_shape") else 0,
            {split: _texts(content.get(split)) for split in ("train", "val", "test")},
            "".join(_texts(content.get("path"))[:1]),
        )


def _texts(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]


def read_yolo(paths: Sequence[Path], config: Config) -> AnnotationSet:
    """Boxes and polygons are in fractions, since the files do not give the image's size."""
    found = AnnotationSet()
    found.add_categories([{"id": index, "name": name} for index, name in sorted(config.names.items())])
    has_polygons = cache(
        lambda: any(_is_polygon(line.split()) for path in paths for line in start_of(path).splitlines())
    )
    for path in paths:
        with found.left_out.on_error("files that cannot be read"):
            image = Annotated(path.stem, None, file=path)
            for position, words in enumerate(map(str.split, read_text(path).split("\n")), 1):
                if words:
                    with image.reading(place := f"{path}, line {position}", "a YOLO label", found.left_out):
                        if _add_line(image, words, config, has_polygons) and not found.warnings:
                            found.warnings.append(
                                f"{place} is read as a box, a score and the track id 1, as are other lines like it. "
                                "If it is a triangle, write its last number as 1.0."
                            )
            found.images.append(image)
    return found


def _add_line(image: Annotated, words: Sequence[str], config: Config, has_polygons: Callable[[], bool]) -> bool:
    """A box or a polygon, then perhaps keypoints, a score and a track id. True if it could be read in two ways."""
    index, *values = map(number, words)
    if index not in config.names:
        raise InputError(f"The class is {index:g}, and the list of names has {len(config.names)}, from 0.")
    if len(values) < 4:
        raise InputError(f"It has {len(values)} numbers after the class. Give x y width height, or a polygon's points.")
    is_pose = 0 < config.keypoint_values <= len(values) - 4
    ambiguous = len(values) == 6 and words[-1] == "1" and not is_pose and not has_polygons()
    if is_pose or ambiguous:
        del values[4:]
    elif len(values) > 4 and words[-1].isdigit() and values[-1] > 1:
        values.pop()  # a track id
    del values[len(values) // 2 * 2 :]  # a score
    if not all(-MOST_OVERHANG <= value <= 1 + MOST_OVERHANG for value in values):
        way_out = "Divide pixels by its width and height" + ", or give kpt_shape in data.yaml" * (len(values) > 4)
        raise InputError(f"{quoted(values)} are not fractions of the image. {way_out}.")
    if len(values) > 4:
        image.add(config.names[int(index)], around(paired(values)), {"segmentation": [values]})
    else:
        x, y, width, height = values
        image.add(config.names[int(index)], (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    return ambiguous


def _is_polygon(words: Sequence[str]) -> bool:
    return len(words) > 7 or (len(words) == 7 and not words[-1].isdigit())
