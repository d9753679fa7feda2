"""What makes a run the same as an earlier one: the contents of its inputs, and not where they lie."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reground.formats.scene_lines import SceneLines
from reground.spec import rasters
from reground.spec.fingerprints import fingerprint
from reground.spec.scene import Region, Scene
from reground.spec.settings import Settings
from reground.spec.source import ModelSource, split_weight
from reground.spec.values import Value

_PICTURES = ("mask", "image", "control_image", "source_image")


def describe(value: Any) -> Any:
    """As JSON, with a hash in place of each file, picture and scene. A field that was left alone plays no part."""
    match value:
        case ModelSource():
            return _weights(value.canonical())
        case Settings():
            return value.given_json()
        case SceneLines():
            return value.digest
        case Scene() | Region():
            return digest(changed_fields(value))
        case Path():
            return fingerprint(value)
        case Mapping():
            return {str(key): describe(item) for key, item in value.items()}
        case list() | tuple():
            items = [describe(item) for item in value]
            return digest(items) if value and isinstance(value[0], Scene) else items
    return value


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(describe(value), sort_keys=True).encode()).hexdigest()[:12]


def _weights(source: ModelSource) -> dict[str, Any]:
    parts: dict[str, Any] = source.names | (source.fingerprints or {})
    parts |= {f"lora.{index}.weight": split_weight(text)[1] for index, text in enumerate(source.lora or ())}
    parts |= {f"embedding.{index}.word": Path(name).stem for index, name in enumerate(source.embedding or ())}
    return parts | source.model_dump(include={"revision", "dtype"}, exclude_none=True)


def changed_fields(value: Value) -> dict[str, Any]:
    """The fields that differ from their defaults. It identifies a job's settings, in which every field is given."""
    fields = value.model_dump(mode="json") if isinstance(value, Settings) else dict(value)
    changed = {name: fields[name] for name, field in value if field != type(value).model_fields[name].default}
    return {name: rasters.content_hash(field) if name in _PICTURES else field for name, field in changed.items()}
