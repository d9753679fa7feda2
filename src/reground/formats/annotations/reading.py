"""A file or a folder of annotations as one set."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reground.errors import InputError
from reground.formats.annotations import yolo
from reground.formats.annotations.coco import read_coco
from reground.formats.annotations.finding import files_by_format, root_of, visible_files
from reground.formats.annotations.labelme import read_labelme
from reground.formats.annotations.pictures import pair_pictures, take_size, unlabelled_pictures
from reground.formats.annotations.record import Annotated, AnnotationSet
from reground.formats.annotations.splits import assign_splits
from reground.formats.annotations.voc import read_voc
from reground.spec import rasters


def read_annotations(
    path: Path,
    format: str | None = None,
    captions: Path | None = None,
    pictures: Path | None = None,
    need_pictures: bool = False,
) -> AnnotationSet:
    """In the order of the files. `format` is needed only where a folder holds several.

    Pictures are looked for below `pictures`. Without it they are looked for beside their annotations, and with
    `need_pictures` in the rest of the set's folder too.
    """
    if not path.exists():
        raise InputError(f"There is no {path}. Give a COCO file, or a folder of YOLO, VOC or LabelMe annotations.")
    if pictures and not pictures.is_dir():
        raise InputError(f"There is no folder {pictures}. Give the one that holds the pictures.", "images")
    config = yolo.read_config([path]) if path.is_file() and yolo.may_list_names(path) else None
    if config:
        path, format = next(folder for folder in (path.parent / config.folder, path.parent) if folder.is_dir()), "yolo"
    if ".." in path.parts:
        path = Path(os.path.realpath(path))
    root, files = root_of(path), visible_files(path) if path.is_dir() else [path]
    format, chosen = _choose(path, files_by_format(files, root, format), format)
    if captions and format != "coco":
        raise InputError(f"Captions go with a COCO file, and {path} is {format}. Use a template.", "captions")

    if format == "yolo":
        found = yolo.read_yolo(chosen, config := config or _config_of(path, files))
    else:
        found = read_coco(chosen, captions) if format == "coco" else _read_each(chosen, format)
    texts = {*files, *root.glob("*.txt"), *root.glob("ImageSets/*/*.txt")} - {*chosen, *map(Path.absolute, chosen)}
    lists = sorted(file for file in texts if file.suffix.lower() == ".txt")
    assign_splits(found.images, root, lists, config.splits if config else {}, format == "coco")
    if need_pictures or not all(image.size for image in found.images):
        below = pictures or (root if need_pictures or path.is_dir() else None)
        pair_pictures(found.images, format == "coco", beside=not pictures, below=below)
    if format == "yolo" and config and need_pictures and path.is_dir():
        found.images += (backgrounds := unlabelled_pictures(found.images, chosen))
        assign_splits(backgrounds, root, lists, config.splits, coco=False)
    found.images = [image for image in found.images if _finish(image, format, found)]
    return found


def _choose(path: Path, by_format: dict[str, list[Path]], format: str | None) -> tuple[str, list[Path]]:
    kinds = [kind for kind in by_format if format in (None, kind)]
    if not kinds:
        raise InputError(f"{path} has no {format or 'COCO, YOLO, VOC or LabelMe'} annotations. Check the path.")
    if len(kinds) > 1:
        raise InputError(f"{path} has annotations in {' and '.join(sorted(kinds))}. Choose one.", "format")
    return kinds[0], by_format[kinds[0]]


def _config_of(path: Path, files: Sequence[Path]) -> yolo.Config:
    """The names may lie above the labels."""
    for folder in (None, *path.absolute().parents[:3]):
        near = sorted(folder.glob("[!.]*")) if folder else files
        if config := yolo.read_config([file for file in near if file.is_file() and yolo.may_list_names(file)]):
            return config
    raise InputError(f"{path} has YOLO labels, but no class names. Add data.yaml, obj.names or classes.txt.")


def _read_each(files: Sequence[Path], format: str) -> AnnotationSet:
    """VOC and LabelMe list no classes, so these are numbered in alphabetical order."""
    found = AnnotationSet()
    for file in files:
        with found.left_out.on_error("files that cannot be read"):
            found.images.append((read_voc if format == "voc" else read_labelme)(file, found.left_out))
    names = {label.name for image in found.images for label in image.labels}
    found.add_categories([{"name": name} for name in sorted(names)])
    return found


def _finish(image: Annotated, format: str, found: AnnotationSet) -> bool:
    """Take a missing size from the picture, and clip the boxes. False if the image is of no use without a size."""
    size = None
    if image.picture and not image.size:
        with suppress(InputError):
            size = rasters.upright_size(image.picture)
    if image.picture and format != "coco":
        image.name = image.picture.name
    if format == "yolo" and size:
        take_size(image, size)
    image.size = image.size or size
    if format != "yolo" and not image.size:
        found.left_out.add("images with no size", f"{image.file} has none for {image.name}. Put the picture beside it.")
        return False
    image.clip(found.left_out)
    return True
