"""What the page needs to know about the loaded model."""

from pathlib import PurePath

from reground.backbones.protocol import Backbone
from reground.formats.scenes import scene_json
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


def describe(model: Backbone) -> About:
    vocabulary = model.defaults.vocabulary
    example = scene_json(SHAPES_EXAMPLE if vocabulary == VOCABULARY else PHOTO_EXAMPLE)
    return About(
        model=PurePath(model.source.model).name,
        vocabulary=list(vocabulary) if vocabulary else None,
        example={
            "scene": example,
            "settings": {"verify": True} | ({} if model.traits.grounded else {"methods": ["refocus"]}),
        },
        defaults=model.defaults.settings.model_dump(mode="json"),
        presets={str(name): values for name, values in PRESETS.items()},
        settings_schema=Settings.model_json_schema()["properties"],
        limits=Limits(side=2 * model.traits.native_side),
    )
