"""What the page needs to know about the loaded model."""

from pathlib import PurePath
from typing import Any

from reground.backbones.protocol import Backbone
from reground.errors import InputError
from reground.formats.scenes import scene_json
from reground.methods.registry import METHODS
from reground.shapes.world import VOCABULARY
from reground.spec.scene import Region, Scene
from reground.spec.settings import PRESETS, Settings
from reground.studio.schemas import About, Limits

SHAPES_EXAMPLE = Scene(
    prompt="a red circle, a blue square and a yellow triangle on snow",
    regions=[
        Region(phrase="red circle", box=(0.08, 0.12, 0.44, 0.48)),
        Region(phrase="blue square", box=(0.58, 0.2, 0.9, 0.52)),
        Region(phrase="yellow triangle", box=(0.26, 0.58, 0.66, 0.94)),
    ],
)
PHOTO_EXAMPLE = Scene(
    prompt="a photo of a teddy bear and a red apple on a wooden table",
    regions=[
        Region(phrase="a teddy bear", box=(0.08, 0.2, 0.55, 0.88)),
        Region(phrase="a red apple", box=(0.62, 0.58, 0.9, 0.88)),
    ],
)


def model_name(model: Backbone) -> str:
    return PurePath(model.source.model).name


def _takes(model: Backbone, name: str, choice: Any) -> bool:
    settings = Settings(**{name: choice})
    try:
        model.resolve(Scene(prompt=""), settings.over(model.defaults.settings))
    except InputError as error:
        if error.field == name:
            return False
    return settings.over(Settings()).given.keys() <= model.traits.settings


def describe(model: Backbone) -> About:
    vocabulary, traits = model.defaults.vocabulary, model.traits
    methods = [name for name, method in METHODS.items() if method.hook in traits.hooks]
    example = scene_json(SHAPES_EXAMPLE if vocabulary == VOCABULARY else PHOTO_EXAMPLE)
    placed = traits.grounded or model.defaults.settings.methods
    method = None if placed else "refocus" if "refocus" in methods else methods[0]
    schema = {
        name: field for name, field in Settings.model_json_schema()["properties"].items() if name in traits.settings
    }
    for name, field in list(schema.items()):
        if "enum" in (kind := field.get("anyOf", [field])[0]):
            kind["enum"] = [choice for choice in kind["enum"] if _takes(model, name, choice)]
            if len(kind["enum"]) < (1 if name == "preset" else 2):
                del schema[name]
    return About(
        model=model_name(model),
        vocabulary=list(vocabulary) if vocabulary else None,
        example={"scene": example, "settings": Settings(verify=True).replace(methods=method).given_json()},
        defaults=model.defaults.settings.model_dump(mode="json"),
        presets={name: Settings(**values).given_json() for name, values in PRESETS.items()},
        methods=methods,
        settings_schema=schema,
        limits=Limits(side=2 * traits.native_side, enlarged_side=4 * traits.native_side),
    )
