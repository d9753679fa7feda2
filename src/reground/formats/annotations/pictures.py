"""Pairing each annotated image with its picture."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PureWindowsPath

from reground.formats.annotations.finding import visible_files
from reground.formats.annotations.record import Annotated, AnnotationSet, LeftOut, Size, paired
from reground.formats.annotations.splits import picture_stem, split_of
from reground.spec import rasters
from reground.spec.boxes import in_pixels

MIRRORS = {"labels": ("images",), "annotations": ("JPEGImages", "images")}  # where a folder's pictures are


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
        for image in group:
            stems = [stem] if picture_stem(image.name) in namesakes else [stem, picture_stem(image.name)]
            near = _near(image, coco, stems, in_folder) if beside else []
            found = near or [path for stem in stems for path in anywhere().get(stem, ()) if _suits(image, coco, path)]
            image.picture = _closest(image, found, [] if near else group)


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


def _suits(image: Annotated, coco: bool, picture: Path) -> bool:
    """COCO files are often split after their pictures were put in folders, so a folder's name rules nothing out."""
    if coco:
        return PureWindowsPath(image.name).suffix.lower() in (picture.suffix.lower(), "")
    return len({split_of(picture.parent), split_of(image.file.absolute().parent)} - {None}) < 2


def _closest(image: Annotated, pictures: Sequence[Path], namesakes: Sequence[Annotated]) -> Path | None:
    """None if several are as close, or if each belongs more to another image of the same name."""
    rivals = [other for other in namesakes if other is not image]
    free = [
        picture
        for picture in pictures
        if all(
            (_closeness(image, picture), image.split == other.split) >= (_closeness(other, picture), True)
            for other in rivals
        )
    ]
    ranked = sorted(free, key=partial(_closeness, image), reverse=True)
    tied = len(ranked) > 1 and _closeness(image, ranked[0]) == _closeness(image, ranked[1])
    return ranked[0] if ranked and not tied else None


def _closeness(image: Annotated, picture: Path) -> tuple[bool, int, bool]:
    declared, folders = PureWindowsPath(image.name), picture.absolute().parent.parts
    ours = {*image.file.absolute().parent.parts, *declared.parent.parts}
    same_split = image.split is not None and image.split == split_of(picture.parent)
    return same_split, len(ours.intersection(folders)), declared.suffix.lower() == picture.suffix.lower()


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
