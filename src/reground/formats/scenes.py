"""Scene files: one JSON object, or one a line in a `.jsonl` file."""

import os
from pathlib import Path

from reground.errors import InputError, blaming
from reground.formats.files import parse_json, read_bytes
from reground.formats.paths import resolve_paths
from reground.formats.png import read_record
from reground.scene import Scene


def read_scenes(path: str | os.PathLike[str]) -> list[Scene]:
    """The scenes of a `.json` or `.jsonl` file, or of a PNG that ReGround made."""
    return list(scenes_by_place(Path(path)).values())


def scenes_by_place(path: Path) -> dict[str, Scene]:
    """Each scene under the file and line that messages about it should name."""
    if path.suffix.lower() == ".png":
        return {str(path): read_record(path).scene}
    data = read_bytes(path)
    texts = {str(path): data}
    if path.suffix.lower() == ".jsonl":
        if b"\0" in data:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        texts = {f"{path}, line {number}": line for number, line in enumerate(data.splitlines(), 1) if line.strip()}
    if not data.strip():
        raise InputError(f'{path} is empty. Write a scene in it, such as {{"prompt": "a cat"}}.')
    return {place: _parse(text, place, path.parent) for place, text in texts.items()}


def _parse(text: bytes, place: str, folder: Path) -> Scene:
    with blaming(place):
        fields = parse_json(text)
        resolve_paths(fields, folder)
        return Scene(**fields)
