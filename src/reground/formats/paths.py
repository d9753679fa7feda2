"""The fields of a scene's JSON that may name other files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reground.errors import InputError
from reground.spec.rasters import PREFIX
from reground.spec.values import quoted


def resolve_paths(scene: dict[str, Any], folder: Path) -> None:
    """Make the paths in a scene's JSON, which are relative to its `folder`, usable from anywhere."""
    for holder, key in _paths(scene):
        holder[key] = str(folder / holder[key].replace("\\", "/"))


def refuse_paths(scene: Any) -> None:
    """For JSON from someone else, which must not make us read this machine's files."""
    for holder, key in _paths(scene):
        raise InputError(f"The {key} names the file {quoted(holder[key])}. Only embedded pictures are read from here.")


def _paths(scene: Any) -> Iterator[tuple[dict[str, Any], str]]:
    regions = scene.get("regions") if isinstance(scene, dict) else None
    of_regions = [(region, key) for region in regions for key in ("mask", "image")] if isinstance(regions, list) else []
    for holder, key in [(scene, "control_image"), (scene, "source_image"), *of_regions]:
        if isinstance(holder, dict) and isinstance(holder.get(key), str) and not holder[key].startswith(PREFIX):
            yield holder, key
