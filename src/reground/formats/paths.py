"""The fields of a scene's JSON that may name other files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reground.errors import InputError
from reground.spec.rasters import PREFIX, WITHHELD
from reground.spec.source import relative_path
from reground.spec.values import quoted


def resolve_paths(scene: Any, folder: Path) -> None:
    """Make the paths in a scene's JSON, which are relative to its `folder`, usable from anywhere."""
    for holder, key in named_files(scene):
        holder[key] = str(found_from(folder, holder[key]))


def relate_paths(scene: dict[str, Any], folder: Path) -> None:
    """The reverse of `resolve_paths`."""
    for holder, key in named_files(scene):
        holder[key] = relative_path(holder[key], folder)


def refuse_paths(scene: Any) -> None:
    """For JSON from someone else, which must not make us read this machine's files."""
    for holder, key in named_files(scene):
        raise InputError(f"The {key} names the file {quoted(holder[key])}. Only embedded pictures are read from here.")


def found_from(folder: Path, name: str) -> Path:
    return folder / name.replace("\\", "/")


def named_files(scene: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """The picture fields that hold a path."""
    return ((holder, key) for holder, key in picture_fields(scene) if not holder[key].startswith((PREFIX, WITHHELD)))


def picture_fields(scene: Any) -> Iterator[tuple[dict[str, Any], str]]:
    """Each object and key under which a scene's JSON has text for a mask or picture."""
    regions = scene.get("regions") if isinstance(scene, dict) else None
    of_regions = [(region, key) for region in regions for key in ("mask", "image")] if isinstance(regions, list) else []
    for holder, key in [(scene, "control_image"), (scene, "source_image"), *of_regions]:
        if isinstance(holder, dict) and isinstance(holder.get(key), str):
            yield holder, key
