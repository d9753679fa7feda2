"""What a U-Net fills in, refuses and warns of before sampling."""

from typing import TYPE_CHECKING

from reground.backbones.unet.samplers import choose_sampler
from reground.errors import InputError
from reground.spec import prompts
from reground.spec.scene import GROUNDING_SLOTS, Scene
from reground.spec.settings import Settings
from reground.spec.source import DEFAULT_GROUNDING
from reground.spec.values import quoted
from reground.weights.hub import names_a_file

if TYPE_CHECKING:
    from reground.backbones.unet.backbone import UNetBackbone

FEW_STEPS = 8  # the most that Turbo, Lightning and LCM models are made for


def resolve(model: "UNetBackbone", scene: Scene, settings: Settings) -> tuple[Settings, list[str]]:
    borrowed = model.source.grounding == DEFAULT_GROUNDING
    if borrowed and not scene.regions and "gamma" not in settings.given:
        settings = settings.replace(gamma=0, gamma_decay=0)  # the model as its makers meant it
    grounding = model.traits.grounded and any(settings.gates())
    if grounding and len(scene.regions) > GROUNDING_SLOTS:
        raise InputError(
            f"{scene.region_name(GROUNDING_SLOTS)} has no slot: the scene has {len(scene.regions)} regions and the "
            f"model takes {GROUNDING_SLOTS}. Remove some.",
            f"regions.{GROUNDING_SLOTS}",
        )
    _check_pictures(model, scene)
    layers = model.text.encoder.config.num_hidden_layers
    if (skip := settings.clip_skip or model.text.clip_skip) > layers:
        raise InputError(f"clip_skip is {skip}, and the text encoder has {layers} layers. Use fewer.", "clip_skip")

    warnings = _text_warnings(model, scene)
    if scene.negative_prompt and settings.guided and model.unet.module.config.time_cond_proj_dim:
        warnings.append("The negative prompt has no effect on a model that takes the guidance scale as an input.")
    if borrowed and grounding:
        warnings.append(f'The grounding layers are those of {DEFAULT_GROUNDING}. You can choose others, or "none".')
    if not grounding and any(region.image for region in scene.regions):
        warnings.append("Reference images have no effect while the grounding layers are off.")
    if names_a_file(model.source.model) and settings.steps <= FEW_STEPS:
        # A file borrows its base's spacing, which in so few steps starts far below the noise that it is given.
        settings = settings.replace(schedule=settings.schedule or "trailing")
    return settings.replace(clip_skip=skip, sampler=choose_sampler(settings, model.schedule)), warnings


def _text_warnings(model: "UNetBackbone", scene: Scene) -> list[str]:
    texts = [scene.prompt, scene.negative_prompt, *(region.phrase for region in scene.regions)]
    warnings = [
        f"Prompts cannot change between steps, so {quoted(editing)} is read as words in square brackets."
        for editing in filter(None, map(prompts.prompt_editing, texts))
    ]
    if model.source.embedding and not any(map(model.text.chunks.embedding_words.search, map(prompts.plain, texts))):
        warnings.append(f"No embedding had an effect. Put its word in a prompt: {', '.join(model.text.embeddings)}.")
    return warnings


def _check_pictures(model: "UNetBackbone", scene: Scene) -> None:
    if model.inpaints and not scene.source_image:
        raise InputError(
            "This is an inpainting model, and the scene has no picture to paint into. Give one.", "source_image"
        )
    for index, region in enumerate(scene.regions):
        if region.image and not model.references:
            raise InputError(
                f"{scene.region_name(index)} has a reference image, which this model cannot read. "
                "Use a text-and-image checkpoint, such as anhnct/Gligen_Text_Image.",
                f"regions.{index}.image",
            )
    if scene.control_image and not model.controlnet:
        raise InputError("The scene has a control image, but no ControlNet is loaded. Load one.", "controlnet")
    if model.controlnet and not scene.control_image:
        raise InputError("A ControlNet is loaded, but the scene has no control image. Give one.", "control_image")
