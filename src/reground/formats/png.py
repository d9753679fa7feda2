"""PNG files that hold what made them."""

import json
from pathlib import Path, PurePath
from typing import Any, Literal, Self

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import model_validator

from reground.errors import InputError, blaming
from reground.formats.files import atomic_write, check_writable, parse_json
from reground.formats.paths import refuse_paths
from reground.scene import Scene
from reground.settings import Settings
from reground.source import ModelSource
from reground.values import Value, check_version

CHUNK = "reground"
RECORD_VERSION = 1

# AUTOMATIC1111's names
_SAMPLER_TITLES = {
    "ddim": "DDIM",
    "pndm": "PLMS",
    "dpmpp_2m": "DPM++ 2M",
    "dpmpp_2m_sde": "DPM++ 2M SDE",
    "euler": "Euler",
    "euler_ancestral": "Euler a",
    "lms": "LMS",
}


class Record(Value):
    version: Literal[1] = 1
    scene: Scene
    settings: Settings
    model: ModelSource

    @classmethod
    def of(cls, scene: Scene, settings: Settings, model: ModelSource) -> Self:
        # The seed stands once, in the settings, where --seed can override it.
        return cls(scene=scene.replace(seed=None), settings=settings, model=model)

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, fields: Any) -> Any:
        return check_version(fields, RECORD_VERSION, "The image's metadata")


def check_png_path(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"{path} would be a PNG file under another name. Use {path.stem or 'out'}.png.")
    check_writable(path, overwrite=overwrite)


def write_png(image: Image.Image, path: Path, record: Record | None = None, *, overwrite: bool) -> None:
    check_png_path(path, overwrite=overwrite)
    chunks = PngInfo()
    if record:
        stored = record.replace(model=record.model.relative_to(path.parent))
        chunks.add_text("parameters", _parameters(record))
        chunks.add_text(CHUNK, json.dumps(stored.model_dump(mode="json", exclude_none=True)))
    with atomic_write(path, overwrite=overwrite) as file:
        image.save(file, "PNG", pnginfo=chunks)


def read_record(path: Path) -> Record:
    try:
        with Image.open(path) as image:
            text = getattr(image, "text", {}).get(CHUNK)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. Check the file.") from None
    if text is None:
        raise InputError(
            f"{path} holds no scene. Use the file as ReGround wrote it: editors and web sites drop metadata."
        )
    with blaming(path):
        fields = parse_json(text)
        refuse_paths(fields.get("scene"))
        record = Record(**fields)
    return record.replace(model=record.model.found_from(path.parent))


def _parameters(record: Record) -> str:
    """The text that AUTOMATIC1111, and the tools that follow it, read."""
    scene, settings = record.scene, record.settings
    pairs = {
        "Steps": settings.steps,
        "Sampler": _SAMPLER_TITLES[settings.sampler or "ddim"],
        "CFG scale": f"{settings.cfg:g}",
        "Seed": settings.seed,
        "Size": f"{settings.width}x{settings.height}",
        "Model": PurePath(record.model.model).name,
    }
    quoted = {key: json.dumps(value) if set(str(value)) & set(",:\n") else value for key, value in pairs.items()}
    lines = [scene.prompt, *([f"Negative prompt: {scene.negative_prompt}"] if scene.negative_prompt else [])]
    lines.append(", ".join(f"{key}: {value}" for key, value in quoted.items()))
    return "\n".join(lines)
