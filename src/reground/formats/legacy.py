"""Records and folders of version 1 (release 0.1.0) and version 2 (0.2.0). They keep the meaning that they had."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageChops

from reground.spec import rasters
from reground.spec.scene import Scene
from reground.spec.settings import Settings, format_method, parse_method
from reground.spec.source import BUNDLED_MODEL, ModelSource

_DEFAULTS: dict[str, Any] = {"allow_extras": True, "crop": False}
_SHAPES_DEFAULTS: dict[str, Any] = {"wiring": "sequential", "methods": (), "sampler": "ddim"}
_UNCONDITIONAL = 1e-9  # a scale of 0 gave the negative prompt's prediction, and now turns guidance off
_SINGLE_FILES = (".safetensors", ".ckpt", ".bin", ".pt", ".pth")
_SHAPES_DEFAULTS_2: dict[str, Any] = {"methods": ("bind",), "sampler": "euler_ancestral", "steps": 20}
_SHAPES_BIND_2 = {"rest": "0.0", "occlusion": "0.33333"}
# In an upgraded folder's record, by its first version: the model's name, on which the old defaults depend
_MARKS = {1: "version_1_model", 2: "version_2_model"}


def upgrade_settings(settings: Settings, model: str | None, version: int) -> Settings:
    """What these settings meant in that version, on the model of that name."""
    if version == 1:
        settings = _from_version_1(settings, model)
    if version > 2 or model != BUNDLED_MODEL:
        return settings
    settings = settings.over(Settings(**_SHAPES_DEFAULTS_2))
    return settings.replace(methods=[*map(_method_of_version_2, settings.methods)])


def _method_of_version_2(method: Any) -> Any:
    name, given = parse_method(method) if isinstance(method, str) else ("", {})
    if name != "bind":
        return method
    # The added parameters come last, as in a new record, since records are compared as text.
    return format_method(name, given | {key: value for key, value in _SHAPES_BIND_2.items() if key not in given})


def _from_version_1(settings: Settings, model: str | None) -> Settings:
    settings = settings.over(Settings(**_DEFAULTS, **_SHAPES_DEFAULTS if model == BUNDLED_MODEL else {}))
    if (model or "").lower().endswith(_SINGLE_FILES) and 2 <= settings.steps <= 8 and not settings.schedule:
        settings = settings.replace(schedule="checkpoint")  # so few steps are now spaced for distilled models
    if settings.seed is not None:
        settings = settings.replace(seed=settings.seed % 2**32)  # the higher bits had no effect
    return settings.replace(cfg=_UNCONDITIONAL) if settings.cfg == 0 else settings


def upgrade_record(fields: Any) -> Any:
    """An image's metadata, or a saved scene with its settings."""
    if not isinstance(fields, dict) or not isinstance(fields.get("settings"), dict) or not mark_of(fields):
        return fields
    return fields | {"version": 3, "settings": run_settings(fields, Settings(**fields["settings"]))}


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
    version = next((version for version, key in _MARKS.items() if key in mark), None)
    return upgrade_settings(settings, mark[_MARKS[version]], version) if version else settings


def mark_of(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """What keeps the old defaults in a folder's new record. An image's record serves for a folder that had none."""
    mark = {key: recorded[key] for key in _MARKS.values() if key in recorded}
    return mark or {key: _model_name(recorded) for version, key in _MARKS.items() if version == recorded.get("version")}


def _model_name(recorded: Mapping[str, Any]) -> str:
    return str(model.get("model")) if isinstance(model := recorded.get("model"), dict) else ""


def upgrade_run(
    recorded: Mapping[str, Any], folder: Path, run: Mapping[str, Any], described: Mapping[str, Any]
) -> dict[str, Any]:
    """A folder's record in today's form."""
    if recorded.get("version") == 1:
        return _run_of_version_1(recorded, folder, run, described)
    earlier = {**recorded, **mark_of(recorded)}
    if recorded.get("version") == 2 and "settings" in recorded:
        earlier["settings"] = run_settings(recorded, Settings(**recorded["settings"])).given_json()
    return earlier


def _run_of_version_1(
    recorded: Mapping[str, Any], folder: Path, run: Mapping[str, Any], described: Mapping[str, Any]
) -> dict[str, Any]:
    """0.1.0 recorded paths, so the files that are there now are taken on trust."""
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
