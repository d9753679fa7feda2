"""Scene files: one JSON object or caption, one a line in a `.jsonl` file, or a saved image."""

import json
import os
from pathlib import Path
from typing import Any

from reground.errors import InputError, blaming
from reground.formats import captions
from reground.formats.files import parse_json, read_bytes, read_text
from reground.formats.images import read_record
from reground.formats.paths import relate_paths, resolve_paths
from reground.formats.record import Record
from reground.spec.rasters import SUFFIXES
from reground.spec.scene import Scene


def read_scenes(path: str | os.PathLike[str]) -> list[Scene]:
    """The scenes of a `.json` or `.jsonl` file, or of an image that ReGround made."""
    return list(scenes_by_place(Path(path)).values())


def record_of(path: Path) -> Record | None:
    """The scene with its settings and model, if the file holds those too."""
    if path.suffix.lower() in SUFFIXES:
        return read_record(path)
    if path.suffix.lower() == ".jsonl" or not (data := read_bytes(path)).strip():
        return None
    with blaming(path):
        fields = scene_fields(data)
        return Record.from_json(fields, path.parent) if is_record(fields) else None


def is_record(fields: dict[str, Any]) -> bool:
    return "scene" in fields and "prompt" not in fields


def read_one_scene(path: Path) -> Scene:
    scene, *others = read_scenes(path)
    if others:
        raise InputError(f"{path} has {1 + len(others)} scenes. Give a file with one.")
    return scene


def scenes_by_place(path: Path) -> dict[str, Scene]:
    """Each scene under the file and line that messages about it should name."""
    if record := record_of(path):
        return {str(path): record.scene}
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
        fields = scene_fields(text)
        resolve_paths(fields, folder)
        return Scene(**fields)


def scene_fields(data: str | bytes) -> dict[str, Any]:
    """From the JSON of a scene or record, or from another model's caption. JSON without a version has version 1."""
    try:
        text = data if isinstance(data, str) else data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError("This is not UTF-8 text. Save it as UTF-8.") from None
    if captions.is_flux_caption(text):
        return captions.from_flux(text)
    fields = parse_json(text)
    return captions.from_ideogram(fields) if captions.IDEOGRAM_KEY in fields else {"version": 1} | fields
