"""Finding the annotations in a file or a folder, and telling their format."""

import re
from collections.abc import Sequence
from pathlib import Path

from reground.errors import InputError
from reground.formats.annotations import yolo
from reground.formats.annotations.coco import read_coco
from reground.formats.annotations.labelme import read_labelme
from reground.formats.annotations.record import Annotated
from reground.formats.annotations.voc import read_voc
from reground.spec import rasters

_LABELME_KEY = re.compile(r'"(shapes|imagePath|imageData|flags)"\s*:')


def read_annotations(path: Path, format: str | None = None, captions: Path | None = None) -> list[Annotated]:
    """In the order of the files. `format` is needed only where a folder holds several."""
    if not path.exists():
        raise InputError(f"There is no {path}. Give a COCO file, or a folder of YOLO, VOC or LabelMe annotations.")
    files = visible_files(path) if path.is_dir() else [path]
    by_format: dict[str, list[Path]] = {}
    for file in files:
        if kind := _format_of(file):
            by_format.setdefault(kind, []).append(file)
    if "yolo" in by_format and len(by_format) > 1 and not format and not any(map(yolo.lists_names, files)):
        del by_format["yolo"]  # lists of image sets, or notes
    found = [kind for kind in by_format if format in (None, kind)]
    if not found:
        raise InputError(f"{path} has no {format or 'COCO, YOLO, VOC or LabelMe'} annotations. Check the path.")
    if len(found) > 1:
        raise InputError(f"{path} has annotations in {' and '.join(sorted(found))}. Choose one.", "format")
    if captions and found != ["coco"]:
        raise InputError(f"Captions go with a COCO file, and {path} is {found[0]}. Use a template.", "captions")
    match found[0], by_format[found[0]]:
        case "coco", chosen:
            return [image for file in chosen for image in read_coco(file, captions).values()]
        case "yolo", chosen:
            return _read_yolo(path, chosen, files)
        case kind, chosen:
            return [(read_voc if kind == "voc" else read_labelme)(file) for file in chosen]


def visible_files(folder: Path) -> list[Path]:
    """Without what macOS, Jupyter and git leave behind."""
    parts = {file: file.relative_to(folder).parts for file in folder.rglob("*") if file.is_file()}
    return sorted(
        file for file, names in parts.items() if not any(part.startswith((".", "__MACOSX")) for part in names)
    )


def _format_of(file: Path) -> str | None:
    if file.suffix.lower() == ".json":
        with file.open("rb") as stream:
            start = stream.read(4096).decode("ascii", "ignore").replace("\0", "")
        if re.search(r'"(images|annotations|licenses)"\s*:|"info"\s*:\s*\{', start) or not _LABELME_KEY.search(start):
            return None if file.name in ("notes.json", "run.json", "summary.json") else "coco"
        return "labelme"
    if file.suffix.lower() == ".txt":
        return "yolo" if yolo.holds_labels(file) else None
    return "voc" if file.suffix.lower() == ".xml" else None


def _read_yolo(path: Path, labels: Sequence[Path], files: Sequence[Path]) -> list[Annotated]:
    """The names may lie above the labels, and the images beside them or in `images/` for `labels/`."""
    path = path.absolute()
    lists = [file for file in files if yolo.lists_names(file)]
    for folder in path.parents[:3]:
        lists = lists or sorted(file for file in folder.glob("*") if yolo.lists_names(file))
    if not lists:
        raise InputError(f"{path} has YOLO labels, but no class names. Add data.yaml, obj.names or classes.txt.")
    names, *others = map(yolo.read_names, lists)
    if any(other != names for other in others):
        raise InputError(f"{' and '.join(map(str, lists))} list different classes. Keep one.")
    pictures: dict[Path, Path] = {}
    for folder in {folder for file in labels for folder in (file.parent, _images_for(file.parent))}:
        pictures |= {file.with_suffix(""): file for file in folder.glob("*") if file.suffix.lower() in rasters.SUFFIXES}
    images = []
    for file in labels:
        picture = pictures.get(file.with_suffix("")) or pictures.get(_images_for(file.parent) / file.stem)
        size = rasters.upright_size(picture) if picture else None
        images.append(yolo.read_yolo(file, names, picture.name if picture else file.stem, size))
    return images


def _images_for(labels: Path) -> Path:
    before, found, after = f"/{labels.absolute().as_posix()}/".rpartition("/labels/")
    return Path(f"{before[1:]}/images/{after}") if found else labels
