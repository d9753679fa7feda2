"""Scene files: one JSON object, or one a line in a `.jsonl` file."""

import os
from pathlib import Path
from typing import Any

from reground.errors import InputError, blaming
from reground.formats.files import parse_json, read_bytes, read_text
from reground.formats.paths import relate_paths, resolve_paths
from reground.formats.png import read_record
from reground.spec.scene import Scene


def read_scenes(path: str | os.PathLike[str]) -> list[Scene]:
    """The scenes of a `.json` or `.jsonl` file, or of a PNG that ReGround made."""
    return list(scenes_by_place(Path(path)).values())


def read_one_scene(path: Path) -> Scene:
    scene, *others = read_scenes(path)
    if others:
        raise InputError(f"{path} has {1 + len(others)} scenes. Give a file with one.")
    return scene


def scenes_by_place(path: Path) -> dict[str, Scene]:
    """Each scene under the file and line that messages about it should name."""
    if path.suffix.lower() == ".png":
        return {str(path): read_record(path).scene}
    texts: dict[str, str | bytes]
    if path.suffix.lower() == ".jsonl":
        lines = enumerate(read_text(path).split("\n"), 1)
        texts = {f"{path}, line {number}": line for number, line in lines if line.strip()}
    else:
        texts = {str(path): read_bytes(path)}
    if not any(text.strip() for text in texts.values()):
        raise InputError(f'{path} is empty. Write a scene in it, such as {{"prompt": "a cat"}}.')
    return {place: parse_scene(text, place, path.parent) for place, text in texts.items()}


def scene_json(scene: Scene, folder: Path | None = None) -> dict[str, Any]:
    """For a file in `folder`, from which the path of a source image then starts."""
    fields = {"version": scene.version} | scene.model_dump(mode="json", exclude_defaults=True)
    if folder:
        relate_paths(fields, folder)
    return fields


def parse_scene(text: str | bytes, place: str, folder: Path) -> Scene:
    with blaming(place):
        fields = parse_json(text)
        resolve_paths(fields, folder)
        return Scene(**fields)
