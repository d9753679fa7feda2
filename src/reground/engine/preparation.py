"""From a scene and settings to a job that the model can do in full, or to a refusal that says why not."""

import math

from reground.backbones.maps import coarsest_layers
from reground.backbones.protocol import Backbone
from reground.engine.job import Job
from reground.errors import InputError
from reground.methods import Layout, Method
from reground.methods.base import Splitter
from reground.methods.layout import lay_out
from reground.methods.registry import as_setting, build_methods, name_of
from reground.spec import rasters
from reground.spec.mentions import complete
from reground.spec.scene import Scene
from reground.spec.settings import Settings, random_seed
from reground.spec.values import quoted

MOST_ENLARGEMENT = 4  # a side may be this many times the model's own


def prepare(model: Backbone, scene: Scene, settings: Settings, index: int = 0) -> Job:
    """The job for scene number `index` of a run."""
    if not isinstance(scene, Scene):
        raise InputError(f"{quoted(scene)} is not a scene. Give Scene(prompt=..., regions=[...]).")
    settings, warnings = model.resolve(scene, settings.over(model.defaults.settings))
    methods = build_methods(settings.methods, model.defaults.methods)
    seed = scene.seed if scene.seed is not None else (random_seed() if settings.seed is None else settings.seed) + index
    width, height = _size(model, scene, settings)
    settings = Settings(**dict(settings)).replace(
        seed=seed,
        verify=settings.given.get("verify", bool(settings.classes)) or settings.attempts > 1,
        width=width,
        height=height,
        methods=[as_setting(method) for method in methods],
    )

    _check_methods(model, scene, methods)
    prompt, appended = scene.prompt, list[str]()
    if any(method.finds_phrases for method in methods):
        prompt, appended = complete(prompt, [region.phrase for region in scene.regions])
    _check_text(model, scene, prompt, methods)
    model_scene = scene.replace(prompt=prompt) if appended else scene
    layout = lay_out(model_scene, model.spans(prompt), model.device)

    warnings += [
        f"The prompt lacks {quoted(phrase)}, so it was appended for the methods to act on." for phrase in appended
    ]
    warnings += _without_effect(model, scene, settings, methods)
    warnings += _too_small(model, scene, layout, (height // model.traits.factor, width // model.traits.factor), methods)
    if (sides := model.defaults.trained_sides) and not sides[0] <= min(width, height) <= max(width, height) <= sides[1]:
        warnings.append(
            f"The model was trained on sides of {sides[0]} to {sides[1]} pixels, not on {width} x {height}."
        )
    return Job(scene, model_scene, settings, seed, (width, height), methods, layout, tuple(warnings))


def _size(model: Backbone, scene: Scene, settings: Settings) -> tuple[int, int]:
    """A side that is not given follows the picture's or canvas's shape, with the model's own area if neither is."""
    native, unit = model.traits.native_side, model.traits.factor
    width, height = settings.width, settings.height
    if frame := rasters.decode(scene.source_image).size if scene.source_image else scene.canvas:
        aspect = frame[0] / frame[1]
        exact = width or (height * aspect if height else native * math.sqrt(aspect))
        width, height = width or unit * round(exact / unit), height or unit * round(exact / aspect / unit)
    else:
        width, height = width or native, height or native
    least, most = model.traits.stride, MOST_ENLARGEMENT * native
    for name, side in (("width", width), ("height", height)):
        if side % unit or not least <= side <= most:
            origin = "" if getattr(settings, name) else " (from the aspect ratio of the canvas or picture)"
            raise InputError(
                f"The {name} is {side}{origin}, but this model makes multiples of {unit} from {least} to {most}. "
                f"Use {min(most, max(least, unit * round(side / unit)))}.",
                name,
            )
    return width, height


def _check_methods(model: Backbone, scene: Scene, methods: tuple[Method, ...]) -> None:
    for method in methods:
        if method.hook not in model.traits.hooks:
            raise InputError(f"{name_of(method)} does not work on this kind of model. Choose another.", "methods")
    if scene.regions and not model.traits.grounded and not methods:
        raise InputError(
            f"{scene.region_name(0)} would be ignored: this model has no grounding layers. "
            "Load some, or add a method such as refocus.",
            "grounding",
        )
    if scene.source_image and not scene.regions:
        raise InputError("The scene has a picture to paint into, but no region to paint. Add one.", "regions")


def _check_text(model: Backbone, scene: Scene, prompt: str, methods: tuple[Method, ...]) -> None:
    model.check_text(scene.prompt, "The prompt", "prompt")
    model.check_text(scene.negative_prompt, "The negative prompt", "negative_prompt")
    for index, region in enumerate(scene.regions):
        model.check_text(region.phrase, scene.region_name(index), f"regions.{index}.phrase")
    if prompt != scene.prompt:
        model.check_text(prompt, "The prompt, with the phrases that it lacks appended,", "prompt")
    for method in methods:
        for part in method.parts(scene) if isinstance(method, Splitter) else ():
            model.check_text(part.prompt, f"A prompt of {name_of(method)}", "methods")


def _without_effect(model: Backbone, scene: Scene, settings: Settings, methods: tuple[Method, ...]) -> list[str]:
    """Warnings for what was asked and will have no effect."""
    warnings = []
    if not any(method.places_regions for method in methods):
        if scene.regions and not (model.traits.grounded and any(settings.gates())):
            names = ", ".join(quoted(region.phrase) for region in scene.regions)
            warnings.append(f"Nothing places {names}: no grounding layers are on, and no method uses boxes.")
        else:
            warnings += [
                f"{scene.region_name(index)} is placed by its box only. Masks need a method, such as refocus."
                for index, region in enumerate(scene.regions)
                if region.mask
            ]
    if methods and not scene.regions:
        warnings.append(f"The scene has no regions, so {', '.join(map(name_of, methods))} had nothing to act on.")
    if scene.negative_prompt and (settings.cfg == 1 or not settings.cfg_share):
        warnings.append("The negative prompt has no effect without classifier-free guidance.")
    return warnings


def _too_small(
    model: Backbone, scene: Scene, layout: Layout, latent: tuple[int, int], methods: tuple[Method, ...]
) -> list[str]:
    placing = [method for method in methods if method.places_regions]
    if not placing:
        return []
    on_maps = any(not isinstance(method, Splitter) for method in placing)
    rows, columns = coarsest_layers(model.traits.layers)[0].grid(latent) if on_maps else latent
    return [
        f"{scene.region_name(area.slot)} is smaller than a cell of the {columns} x {rows} grid that methods "
        "work on, so they place it only roughly."
        for area in layout.areas
        if min((area.box[2] - area.box[0]) * columns, (area.box[3] - area.box[1]) * rows) < 1 - 1e-9
    ]
