"""From a scene and settings to a job that the model can do in full, or to a refusal that says why not."""

import math

from reground.backbones.unet.backbone import Model
from reground.backbones.unet.grounding import SLOTS
from reground.backbones.unet.samplers import choose_sampler
from reground.engine.job import Job
from reground.errors import InputError
from reground.methods import Layout, Method
from reground.methods.base import Splitter
from reground.methods.layout import lay_out
from reground.methods.maps import coarsest_layers
from reground.methods.registry import as_setting, build_methods, name_of
from reground.spec import rasters
from reground.spec.phrases import complete
from reground.spec.scene import Scene
from reground.spec.settings import Settings, random_seed
from reground.spec.values import quoted

MOST_ENLARGEMENT = 4  # a side may be this many times the model's own


def prepare(model: Model, scene: Scene, settings: Settings, index: int = 0) -> Job:
    """The job for scene number `index` of a run."""
    if not isinstance(scene, Scene):
        raise InputError(f"{quoted(scene)} is not a scene. Give Scene(prompt=..., regions=[...]).")
    settings = settings.over(model.defaults.settings)
    if model.grounded_unasked and not scene.regions:
        settings = settings.replace(gamma=0, gamma_decay=0)  # the model as its makers meant it
    methods = build_methods(settings.methods, model.defaults.methods)
    seed = scene.seed if scene.seed is not None else (random_seed() if settings.seed is None else settings.seed) + index
    width, height = _size(model, scene, settings)
    settings = Settings(**dict(settings)).replace(
        seed=seed,
        verify=settings.given.get("verify", bool(settings.classes)) or settings.attempts > 1,
        width=width,
        height=height,
        clip_skip=_clip_skip(model, settings),
        sampler=choose_sampler(settings.sampler, model.schedule),
        methods=[as_setting(method) for method in methods],
    )

    _check_regions(model, scene, settings, methods)
    _check_pictures(model, scene)
    prompt, appended = scene.prompt, list[str]()
    if any(method.finds_phrases for method in methods):
        prompt, appended = complete(prompt, [region.phrase for region in scene.regions])
    _check_text(model, scene, prompt, methods)
    layout = lay_out(scene.replace(prompt=prompt) if appended else scene, model.text.spans(prompt), model.device)

    warnings = [
        f"The prompt lacks {quoted(phrase)}, so it was appended for the methods to act on." for phrase in appended
    ]
    if model.grounded_unasked and any(settings.gates()):
        warnings.append(
            f"The model has no grounding layers, so it was given those of {model.source.grounding}. "
            'Choose other grounding, or "none".'
        )
    warnings += _unheeded(model, scene, settings, methods)
    warnings += _too_small(model, scene, layout, (height // model.vae.factor, width // model.vae.factor), methods)
    if (sides := model.defaults.trained_sides) and not sides[0] <= min(width, height) <= max(width, height) <= sides[1]:
        warnings.append(
            f"The model was trained on sides of {sides[0]} to {sides[1]} pixels, not on {width} x {height}."
        )
    return Job(scene, prompt, settings, seed, (width, height), methods, layout, tuple(warnings))


def _size(model: Model, scene: Scene, settings: Settings) -> tuple[int, int]:
    """A side that is not given follows the picture's or canvas's shape, with the model's own area if neither is."""
    native, unit = model.native_side, model.vae.factor
    width, height = settings.width, settings.height
    if frame := rasters.decode(scene.source_image).size if scene.source_image else scene.canvas:
        aspect = frame[0] / frame[1]
        exact = width or (height * aspect if height else native * math.sqrt(aspect))
        width, height = width or unit * round(exact / unit), height or unit * round(exact / aspect / unit)
    else:
        width, height = width or native, height or native
    least, most = unit * 2 ** (len(model.unet.module.down_blocks) - 1), MOST_ENLARGEMENT * native
    for name, side in (("width", width), ("height", height)):
        if side % unit or not least <= side <= most:
            origin = "" if getattr(settings, name) else " (from the aspect ratio of the canvas or picture)"
            raise InputError(
                f"The {name} is {side}{origin}, but this model makes multiples of {unit} from {least} to {most}. "
                f"Use {min(most, max(least, unit * round(side / unit)))}.",
                name,
            )
    return width, height


def _clip_skip(model: Model, settings: Settings) -> int:
    layers = model.text.encoder.config.num_hidden_layers
    if (settings.clip_skip or 0) > layers:
        raise InputError(
            f"clip_skip is {settings.clip_skip}, and the text encoder has {layers} layers. Use fewer.", "clip_skip"
        )
    return settings.clip_skip or model.text.clip_skip


def _check_regions(model: Model, scene: Scene, settings: Settings, methods: tuple[Method, ...]) -> None:
    if scene.regions and not model.grounded and not methods:
        raise InputError(
            f"{scene.region_name(0)} would be ignored: this model has no grounding layers. "
            "Load some, or add a method such as refocus.",
            "grounding",
        )
    if model.grounded and any(settings.gates()) and len(scene.regions) > SLOTS:
        raise InputError(
            f"{scene.region_name(SLOTS)} has no slot: the scene has {len(scene.regions)} regions and the model "
            f"takes {SLOTS}. Remove some.",
            f"regions.{SLOTS}",
        )


def _check_pictures(model: Model, scene: Scene) -> None:
    if model.inpaints and not scene.source_image:
        raise InputError(
            "This is an inpainting model, and the scene has no picture to paint into. Give one.", "source_image"
        )
    if scene.source_image and not scene.regions:
        raise InputError("The scene has a picture to paint into, but no region to paint. Add one.", "regions")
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


def _check_text(model: Model, scene: Scene, prompt: str, methods: tuple[Method, ...]) -> None:
    model.text.check(scene.prompt, "The prompt", "prompt")
    model.text.check(scene.negative_prompt, "The negative prompt", "negative_prompt")
    for index, region in enumerate(scene.regions):
        model.text.check(region.phrase, scene.region_name(index), f"regions.{index}.phrase")
    if prompt != scene.prompt:
        model.text.check(prompt, "The prompt, with the phrases that it lacks appended,", "prompt")
    for method in methods:
        for part in method.parts(scene) if isinstance(method, Splitter) else ():
            model.text.check(part.prompt, f"A prompt of {name_of(method)}", "methods")


def _unheeded(model: Model, scene: Scene, settings: Settings, methods: tuple[Method, ...]) -> list[str]:
    """Warnings for what was asked and will have no effect."""
    warnings = []
    if not any(method.places_regions for method in methods):
        if scene.regions and not (model.grounded and any(settings.gates())):
            names = ", ".join(quoted(region.phrase) for region in scene.regions)
            warnings.append(f"Nothing places {names}: no grounding layers are on, and no method uses boxes.")
        else:
            warnings += [
                f"{scene.region_name(index)} is placed by its box only. Masks need a method, such as refocus."
                for index, region in enumerate(scene.regions)
                if region.mask
            ]
    if not any(settings.gates()) and any(region.image for region in scene.regions):
        warnings.append("Reference images have no effect while the grounding layers are off.")
    if methods and not scene.regions:
        warnings.append(f"The scene has no regions, so {', '.join(map(name_of, methods))} had nothing to act on.")
    if scene.negative_prompt and (settings.cfg == 1 or not settings.cfg_share):
        warnings.append("The negative prompt has no effect without classifier-free guidance.")
    return warnings


def _too_small(
    model: Model, scene: Scene, layout: Layout, latent: tuple[int, int], methods: tuple[Method, ...]
) -> list[str]:
    placing = [method for method in methods if method.places_regions]
    if not placing:
        return []
    on_maps = any(not isinstance(method, Splitter) for method in placing)
    rows, columns = coarsest_layers(model.unet.layers)[0].grid(latent) if on_maps else latent
    return [
        f"{scene.region_name(area.slot)} is smaller than a cell of the {columns} x {rows} grid that methods "
        "work on, so they place it only roughly."
        for area in layout.areas
        if min((area.box[2] - area.box[0]) * columns, (area.box[3] - area.box[1]) * rows) < 1 - 1e-9
    ]
