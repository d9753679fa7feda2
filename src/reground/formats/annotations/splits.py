"""Which split each image is in, by the habits of COCO, Roboflow, Ultralytics and Pascal VOC."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import cast

from reground.errors import InputError
from reground.formats.annotations.record import Annotated, Split
from reground.formats.files import read_text
from reground.spec import rasters

_WORD = r"(train|val|test)(?:ing|id|idation)?\d*"


def split_named(name: str) -> Split | None:
    """As in "valid", "train2017" or "instances_val2017"."""
    found = re.search(rf"(?<![a-z]){_WORD}(?![a-z])", name.lower())
    return cast(Split, found[1]) if found else None


def split_of(folder: Path) -> Split | None:
    """Of a folder that is named for a split and nothing else, such as `images/val` or `valid/images`."""
    name = folder.parent.name if folder.name.lower() in ("images", "labels") else folder.name
    return split_named(name) if re.fullmatch(_WORD, name.lower()) else None


def picture_stem(name: str) -> str:
    """A picture's name without its folder, suffix and case."""
    path = PureWindowsPath(name.strip().casefold())
    return path.stem if path.suffix in rasters.SUFFIXES else path.name


def assign_splits(
    images: Sequence[Annotated], root: Path, texts: Iterable[Path], declared: Mapping[str, Sequence[str]], coco: bool
) -> None:
    """From a text file that lists a split's pictures, the folders `declared` in data.yaml, or the names in a path."""
    places = _by_place(declared)
    listed = _listed(texts, places)
    stems = [picture_stem(image.name if coco else image.file.stem) for image in images]
    repeats, top = Counter(stems), [root.name] if _is_one_of_several_splits(root) else []
    for image, stem in zip(images, stems, strict=True):
        folders = [*top, *image.file.absolute().parent.relative_to(root).parts]
        names = [*PureWindowsPath(image.name).parent.parts[-2:], *folders, image.file.stem] if coco else folders
        guesses = [
            image.split,
            listed.get(stem) if repeats[stem] == 1 else None,
            *(split for parts, split in places.items() if set(parts) <= set(folders)),
            *map(split_named, reversed(names)),
        ]
        image.split = next(filter(None, guesses), None)


def _by_place(declared: Mapping[str, Sequence[str]]) -> dict[tuple[str, ...], Split]:
    """The split of each declared path, by the parts that its labels' path shares. The first to name a path has it."""
    places: dict[tuple[str, ...], Split] = {}
    for split, paths in declared.items():
        for path in paths:
            if parts := tuple(part for part in PureWindowsPath(path).parts[-2:] if part not in ("..", "images")):
                places.setdefault(parts, cast(Split, split))
    return places


def _listed(texts: Iterable[Path], places: Mapping[tuple[str, ...], Split]) -> dict[str, Split]:
    """A picture in several lists stays out of training."""
    by_name, listed = {parts[-1]: split for parts, split in places.items()}, dict[str, Split]()
    for path in texts:
        if split := by_name.get(path.name) or split_named(path.stem):
            with suppress(InputError):
                stems = map(picture_stem, read_text(path).split("\n"))
                listed |= {stem: split for stem in stems if listed.get(stem, "train") == "train"}
    return listed


def _is_one_of_several_splits(folder: Path) -> bool:
    """A lone folder named "test" is more likely someone's experiment."""
    return bool(split_of(folder)) and any(other != folder and split_of(other) for other in folder.parent.glob("*/"))
