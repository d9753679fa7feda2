"""Pairing each annotated image with its picture."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from reground.formats.annotations.finding import visible_files
from reground.formats.annotations.record import Annotated, AnnotationSet, LeftOut, Size, Split, paired
from reground.formats.annotations.splits import picture_stem, split_of
from reground.spec import rasters
from reground.spec.boxes import in_pixels

MIRRORS = {"labels": ("images",), "annotations": ("JPEGImages", "images")}  # where a folder's pictures are

Closeness = tuple[bool, int, bool]


class _Place(NamedTuple):
    """What tells pictures of one name apart, such as the first frames of many clips. An annotation has one too."""

    split: Split | None
    folders: frozenset[str]
    suffix: str

    def closeness(self, other: "_Place") -> Closeness:
        same_split = self.split is not None and self.split == other.split
        return same_split, len(self.folders & other.folders), self.suffix == other.suffix


def pair_pictures(images: Sequence[Annotated], coco: bool, beside: bool, below: Path | None) -> None:
    """Look `beside` each annotation, and then anywhere `below` a folder.

    A file that annotates one image goes by its own name first: the name inside is stale once files are renamed.
    """
    in_folder = cache(lambda folder: _by_stem(folder.glob("*")))
    anywhere = cache(lambda: _by_stem(visible_files(below) if below else ()))
    namesakes = defaultdict(list)
    for image in images:
        namesakes[picture_stem(image.name if coco else image.file.stem)].append(image)
    for stem, group in namesakes.items():
        places = list(map(_declared_place, group))
        place_of = cache(_place_of)
        claim_on = cache(partial(_claim, places))
        for image, place in zip(group, places, strict=True):
            stems = [stem] if picture_stem(image.name) in namesakes else [stem, picture_stem(image.name)]
            if beside and (near := _near(image, coco, stems, in_folder)):
                image.picture = _closest({path: place.closeness(place_of(path)) for path in near})
                continue
            found = {path: place_of(path) for stem in stems for path in anywhere().get(stem, ())}
            suited = {path: place.closeness(found[path]) for path in _suited(image, coco, found)}
            # A picture is not free if it belongs more to another image of the same name.
            free = {path: score for path, score in suited.items() if claim_on(found[path]) == (score, {image.split})}
            image.picture = _closest(free)


def _by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for file in files:
        if file.suffix.lower() in rasters.SUFFIXES and not file.name.startswith("."):
            found[picture_stem(file.name)].append(file)
    return found


def _near(
    image: Annotated, coco: bool, stems: Sequence[str], in_folder: Callable[[Path], dict[str, list[Path]]]
) -> list[Path]:
    folders = _picture_folders(image.file.absolute().parent)
    if coco:
        return [path for folder in folders if (path := folder / PureWindowsPath(image.name).as_posix()).is_file()][:1]
    return next(filter(None, (in_folder(folder).get(stem) for stem in stems for folder in folders)), [])


def _picture_folders(folder: Path) -> list[Path]:
    parts = folder.parts
    last = max((at for at, part in enumerate(parts) if part.lower() in MIRRORS), default=None)
    if last is None:
        return [folder, folder / "images"]
    mirrors = [Path(*parts[:last], name, *parts[last + 1 :]) for name in MIRRORS[parts[last].lower()]]
    return [folder, *mirrors]


def _place_of(picture: Path) -> _Place:
    return _Place(split_of(picture.parent), frozenset(picture.absolute().parent.parts), picture.suffix.lower())


def _declared_place(image: Annotated) -> _Place:
    declared = PureWindowsPath(image.name)
    folders = frozenset([*image.file.absolute().parent.parts, *declared.parent.parts])
    return _Place(image.split, folders, declared.suffix.lower())


def _suited(image: Annotated, coco: bool, pictures: Mapping[Path, _Place]) -> list[Path]:
    """COCO files are often split after their pictures were put in folders, so a folder's name rules nothing out."""
    if coco:
        suffix = PureWindowsPath(image.name).suffix.lower()
        return [path for path, place in pictures.items() if suffix in (place.suffix, "")]
    split = split_of(image.file.absolute().parent)
    return [path for path, place in pictures.items() if not split or place.split in (split, None)]


def _claim(images: Sequence[_Place], picture: _Place) -> tuple[Closeness, set[Split | None]]:
    """How close the closest of these images are to a picture, and their splits."""
    scores = [image.closeness(picture) for image in images]
    best = max(scores)
    return best, {image.split for image, score in zip(images, scores, strict=True) if score == best}


def _closest(pictures: Mapping[Path, Closeness]) -> Path | None:
    """None if several are as close."""
    best = max(pictures.values(), default=None)
    closest = [path for path, score in pictures.items() if score == best]
    return closest[0] if len(closest) == 1 else None


def unlabelled_pictures(images: Sequence[Annotated], label_files: Sequence[Path]) -> list[Annotated]:
    """To Ultralytics, a picture in `images/` with no file in `labels/` is an empty background."""
    labelled, backgrounds = {(file.parent, picture_stem(file.stem)) for file in label_files}, []
    for labels, folder in sorted({(image.file.parent, image.picture.parent) for image in images if image.picture}):
        if "images" in folder.parts[-2:]:
            backgrounds += [
                Annotated(picture.name, None, file=labels / f"{picture.stem}.txt", picture=picture)
                for stem, [picture, *_] in sorted(_by_stem(folder.glob("*")).items())
                if (labels, stem) not in labelled
            ]
    return backgrounds


def take_size(image: Annotated, size: Size) -> None:
    """Turn labels in fractions into pixels."""
    image.size = size
    for at, label in enumerate(image.labels):
        polygons = [
            [round(value * side, 3) for point in paired(polygon) for value, side in zip(point, size, strict=True)]
            for polygon in label.fields.get("segmentation", ())
        ]
        fields = {"segmentation": polygons} if polygons else {}
        image.labels[at] = replace(label, box=in_pixels(label.box, size), fields=fields)


def with_pictures(found: AnnotationSet) -> list[Annotated]:
    """The images whose picture is there, at the size of its labels. The others are named and counted."""
    return [image for image in found.images if _has_picture(image, found.left_out)]


def _has_picture(image: Annotated, left_out: LeftOut) -> bool:
    if not image.picture:
        left_out.add("images whose picture is missing", missing(image))
        return False
    with left_out.on_error("pictures that cannot be read"):
        if (size := rasters.upright_size(image.picture)) == image.size:
            return True
        labelled = "{} x {}".format(*image.size or "??")
        left_out.add(
            "pictures whose size disagrees with their labels",
            f"{image.picture} is {size[0]} x {size[1]}, and {image.file} says {labelled}.",
        )
    return False


def missing(image: Annotated) -> str:
    return f"For {image.file}, there are no images named {image.name}, or there are several. Name their folder."
