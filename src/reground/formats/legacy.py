"""All that is known of release 0.1.0, whose records and folders have version 1. They keep the meaning that they had."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageChops

from reground.spec import rasters
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import BUNDLED_MODEL, ModelSource

_DEFAULTS: dict[str, Any] = {"allow_extras": True, "crop": False}
_SHAPES_DEFAULTS: dict[str, Any] = {"wiring": "sequential", "methods": (), "sampler": "ddim"}
_UNCONDITIONAL = 1e-9  # a scale of 0 gave the negative prompt's prediction, and now turns guidance off
_SINGLE_FILES = (".safetensors", ".ckpt", ".bin", ".pt", ".pth")
_MARK = "version_1_model"  # in an upgraded folder's record: the model's name, on which the old defaults depend


def upgrade_settings(settings: Settings, model: str | None) -> Settings:
    """What these settings meant to 0.1.0 on the model of that name."""
    settings = settings.over(Settings(**_DEFAULTS, **_SHAPES_DEFAULTS if model == BUNDLED_MODEL else {}))
    if (model or "").lower().endswith(_SINGLE_FILES) and 2 <= settings.steps <= 8 and not settings.schedule:
        settings = settings.replace(schedule="checkpoint")  # so few steps are now spaced for distilled models
    if settings.seed is not None:
        settings = settings.replace(seed=settings.seed % 2**32)  # the higher bits had no effect
    return settings.replace(cfg=_UNCONDITIONAL) if settings.cfg == 0 else settings


def upgrade_record(fields: Any) -> Any:
    """An image's metadata, in which 0.1.0 gave every setting that it had."""
    if not isinstance(fields, dict) or fields.get("version") != 1 or not isinstance(fields.get("settings"), dict):
        return fields
    return fields | {"version": 2, "settings": upgrade_settings(Settings(**fields["settings"]), _model_name(fields))}


def pop_source(fields: dict[str, Any], image: Image.Image) -> Image.Image | None:
    """The source of a painted image outside its regions. 0.1.0 blended a margin around them, and stored the change."""
    if "source_difference" not in fields:
        return None
    change = rasters.decode(str(fields.pop("source_difference")))
    if change.size != image.size:
        raise ValueError("it was resized after it was made")
    source = ImageChops.add_modulo(image, change)
    source.info = image.info
    return source


def run_settings(recorded: Mapping[str, Any], settings: Settings) -> Settings:
    """The settings of a command that continues the folder with this record."""
    mark = mark_of(recorded)
    return upgrade_settings(settings, mark[_MARK]) if mark else settings


def mark_of(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """What keeps the old defaults in a folder's new record. An image's record serves for a folder that had none."""
    if recorded.get("version") == 1:
        return {_MARK: _model_name(recorded)}
    return {_MARK: recorded[_MARK]} if _MARK in recorded else {}


def _model_name(recorded: Mapping[str, Any]) -> str:
    return str(model.get("model")) if isinstance(model := recorded.get("model"), dict) else ""


def upgrade_run(
    recorded: Mapping[str, Any], folder: Path, run: Mapping[str, Any], described: Mapping[str, Any]
) -> dict[str, Any]:
    """A folder's record in today's form. 0.1.0 recorded paths, so the files that are there now are taken on trust."""
    model = dict(recorded.get("model", {}))
    checker = model.pop("safety_checker", run.get("safety_checker"))
    earlier = {**recorded, "model": model, "safety_checker": checker, **mark_of(recorded)}
    if isinstance(settings := run.get("settings"), Settings):
        given = run_settings(recorded, Settings(**recorded.get("settings", {}))).given_json()
        earlier["classes"] = given.get("classes") if "classes" in settings.given else given.pop("classes", None)
        earlier["settings"] = given
    return earlier | {key: described[key] for key in run if key in earlier and _same(earlier[key], run[key], folder)}


def _same(stored: Any, value: Any, folder: Path) -> bool:
    match value:
        case ModelSource():
            return ModelSource(**stored).found_from(folder) == value.canonical().replace(fingerprints=None)
        case Path():
            return stored == value.name
        case Mapping() if isinstance(stored, dict):
            return stored.keys() == value.keys() and all(_same(stored[key], value[key], folder) for key in value)
        case [Scene(), *_]:
            return _shows(folder, value)
    return bytes.fromhex(stored) in value.text_digests if hasattr(value, "text_digests") else stored == value


def _shows(folder: Path, scenes: Sequence[Scene]) -> bool:
    """Whether an evaluation's images are of these scenes. Its hash of them depended on the code of the time."""
    if (results := folder / "results.json").exists() and json.loads(results.read_bytes())["cases"] != len(scenes):
        return False
    for index, path in {int(path.stem): path for path in folder.glob(f"*/{'[0-9]' * 6}.png")}.items():
        with Image.open(path) as image:
            shown = Scene(**json.loads(image.info["reground"])["scene"])
        if index >= len(scenes) or shown != scenes[index].replace(seed=None):
            return False
    return True
