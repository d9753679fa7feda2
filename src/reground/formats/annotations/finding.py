"""Finding annotation files in a folder, and telling their format."""

import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from reground.formats.annotations import yolo

LABEL_FOLDERS = ("labels", "annotations")
_COCO_KEY = re.compile(r'"(images|annotations|licenses|categories)"\s*:|"info"\s*:\s*\{')
_LABELME_KEY = re.compile(r'"(shapes|imagePath|imageData|flags)"\s*:')
_PREDICTIONS = re.compile(r"(^|/)runs/(detect|segment|pose|obb)/")  # Ultralytics writes these in its labels' format
_SAME_IMAGES = ("person_keypoints_", "panoptic_", "stuff_")  # COCO ships these beside its instances


def visible_files(folder: Path) -> list[Path]:
    """Without what macOS, Jupyter and git leave behind. Links are followed, and each folder is read once."""
    files, queue, seen = [], deque([folder]), set(folder.resolve().parents)
    while queue:
        if (real := (current := queue.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        for path in sorted(current.glob("*")):
            if path.name.startswith((".", "__MACOSX")):
                continue
            if path.is_dir():
                # Links wait, so that a folder is read under its own name if it has one.
                (queue.append if path.is_symlink() else queue.appendleft)(path)
            elif path.is_file():
                files.append(path)
    return sorted(files)


def root_of(path: Path) -> Path:
    """The folder of the whole set, which for `labels/train` or `annotations/a.json` lies above them."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    return next((inner.parent for inner in (folder, folder.parent) if inner.name.lower() in LABEL_FOLDERS), folder)


def files_by_format(files: Sequence[Path], root: Path, wanted: str | None) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    # A folder that `reground dataset` made has the same labels in several files, and other JSON.
    ours = {file.parent for file in files if file.name == "run.json" and file.with_name("annotations.json").exists()}
    for file in files:
        inner = file.absolute().relative_to(root)
        if ours and ours & set(file.parents) and wanted != "yolo" and file.name != "annotations.json":
            continue
        if not _PREDICTIONS.search(inner.as_posix()) and (kind := _format_of(file, inner, len(files) == 1)):
            found.setdefault(kind, []).append(file)
    if any(file.name.startswith("instances_") for file in found.get("coco", ())):
        found["coco"] = [file for file in found["coco"] if not file.name.startswith(_SAME_IMAGES)]
    if "yolo" in found and len(found) > 1 and not wanted and not any(map(yolo.may_list_names, files)):
        del found["yolo"]
    return found


def _format_of(file: Path, inner: Path, alone: bool) -> str | None:
    match file.suffix.lower():
        case ".json":
            start = yolo.start_of(file)
            if _COCO_KEY.search(start) and not (file.name == "notes.json" and not alone):  # Label Studio's classes
                return "coco"
            return "labelme" if _LABELME_KEY.search(start) else "coco" if alone else None
        case ".txt":
            return "yolo" if yolo.holds_labels(file, "labels" in map(str.lower, inner.parts)) else None
    return "voc" if file.suffix.lower() == ".xml" else None
