"""Variants: settings that are compared with each other, and the labels that tell them apart."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from reground.spec.scene import Scene
from reground.spec.settings import WIRING_TITLES, Settings, format_method, parse_method

if TYPE_CHECKING:
    from reground.pipeline import Pipeline

Variants = Mapping[str, Settings] | Sequence[Settings]  # under the caller's labels, or to be labelled
ALWAYS_NAMED = {"preset", "wiring", "gamma", "methods"}  # a preset is named by the settings that it stands for


def labelled(pipeline: "Pipeline", scenes: Sequence[Scene], variants: Variants) -> dict[str, Settings]:
    """Variants that would make the same images get the same label, and so appear once."""
    if isinstance(variants, Mapping):
        return dict(variants)
    scene = next((scene for scene in scenes if scene.regions), scenes[0]).replace(seed=None)
    resolved = [pipeline.prepare(scene, settings.replace(seed=settings.seed or 0)).settings for settings in variants]
    return dict(zip(labels_of(pipeline, resolved), variants, strict=True))


def labels_of(pipeline: "Pipeline", variants: Sequence[Settings]) -> list[str]:
    """Each variant's wiring, gamma and methods, and then every other setting in which the variants differ."""
    values = [settings.model_dump(mode="json") for settings in variants]
    keys = [key for key in values[0] if key not in ALWAYS_NAMED and any(row[key] != values[0][key] for row in values)]
    labels = []
    for settings, row in zip(variants, values, strict=True):
        grounded = pipeline.model.traits.grounded and any(settings.gates())
        grounding = f"{WIRING_TITLES[settings.wiring]}, gamma {settings.gamma:g}" if grounded else "no grounding"
        methods = [_method_label(method, pipeline.model.defaults.methods) for method in row["methods"]]
        labels.append(", ".join([" + ".join([grounding, *methods]), *(f"{key} {_text(row[key])}" for key in keys)]))
    return labels


def _method_label(method: str, defaults: Mapping[str, Mapping[str, Any]]) -> str:
    """Without the parameters that are the model's defaults."""
    name, given = parse_method(method)
    usual = {key: _text(value) for key, value in defaults.get(name, {}).items()}
    chosen = {key: _text(value) for key, value in given.items() if _text(value) != usual.get(key)}
    return format_method(name, chosen) if given else method


def _text(value: Any) -> str:
    text = " + ".join(value) if isinstance(value, list) else "" if value is None else str(value)
    return re.sub(r"^(-?\d+)\.0$", r"\1", text) or "none"
