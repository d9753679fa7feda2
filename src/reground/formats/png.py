"""PNG files that hold what made them."""

import io
import json
from pathlib import Path, PurePath
from typing import Any, BinaryIO, Literal, Self

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import model_validator

from reground.errors import InputError, blaming
from reground.formats import legacy
from reground.formats.files import atomic_write, check_writable, parse_json
from reground.formats.paths import refuse_paths
from reground.spec import painting
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import ModelSource
from reground.spec.values import Value, check_version

CHUNK = "reground"
RECORD_VERSION = 2
SOURCE_KEY = "source_difference"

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
    version: Literal[2] = 2
    scene: Scene
    settings: Settings
    model: ModelSource

    @classmethod
    def of(cls, scene: Scene, settings: Settings, model: ModelSource) -> Self:
        # The seed stands once, in the settings, where a new seed can override it.
        return cls(scene=scene.replace(seed=None), settings=settings, model=model)

    def makes_the_same_as(self, other: "Record") -> bool:
        ours, theirs = (one.replace(scene=painting.without_painted_pixels(one.scene)) for one in (self, other))
        return ours == theirs

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        return legacy.upgrade_record(check_version(fields, RECORD_VERSION, "The image's metadata"))


def check_png_path(path: Path, *, overwrite: bool) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"{path} would be a PNG file under another name. Use {path.stem or 'out'}.png.")
    check_writable(path, overwrite=overwrite)


def write_png(image: Image.Image, path: Path, record: Record | None = None, *, overwrite: bool) -> None:
    check_png_path(path, overwrite=overwrite)
    with atomic_write(path, overwrite=overwrite) as file:
        file.write(png_bytes(image, record, path.parent))


def png_bytes(image: Image.Image, record: Record | None, folder: Path) -> bytes:
    """A PNG that names local models by their paths from `folder`."""
    chunks = PngInfo()
    if record:
        stored = record.replace(model=record.model.relative_to(folder)).model_dump(mode="json", exclude_none=True)
        # The image is its own source outside the regions, and what was painted over must not travel with it.
        if stored["scene"].pop("source_image", None):
            stored[SOURCE_KEY] = painting.difference(record.scene, image)
        chunks.add_text("parameters", _parameters(record))
        chunks.add_text(CHUNK, json.dumps(stored))
    image.save(file := io.BytesIO(), "PNG", pnginfo=chunks)
    return file.getvalue()


def read_record(path: Path) -> Record:
    with blaming(path):
        record = parse_record(path)
    return record.replace(model=record.model.found_from(path.parent))


def parse_record(file: Path | BinaryIO) -> Record:
    try:
        with Image.open(file) as image:
            text = getattr(image, "text", {}).get(CHUNK)
            if text is None:
                raise InputError(
                    "It holds no scene. Use the file as ReGround wrote it: editors and web sites drop metadata."
                )
            fields = parse_json(text)
            refuse_paths(fields.get("scene"))
            change = fields.pop(SOURCE_KEY, None)
            record = Record(**fields)
            if change is None:
                return record
            return record.replace(scene=record.scene.replace(source_image=painting.restored_source(image, str(change))))
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read it: {getattr(error, 'strerror', None) or error}. Check the file.") from None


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
    } | ({"Clip skip": settings.clip_skip} if (settings.clip_skip or 1) > 1 else {})
    quoted = {key: json.dumps(value) if set(str(value)) & set(",:\n") else value for key, value in pairs.items()}
    lines = [scene.prompt, *([f"Negative prompt: {scene.negative_prompt}"] if scene.negative_prompt else [])]
    lines.append(", ".join(f"{key}: {value}" for key, value in quoted.items()))
    return "\n".join(lines)
