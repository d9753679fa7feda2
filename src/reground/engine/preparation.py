"""From a scene and settings to a job that the model can do in full, or to a refusal that says why not."""

import math
from dataclasses import replace

from reground.backbones.protocol import Backbone
from reground.engine.framing import WHOLE, Frame, choose_size, choose_window, result_size
from reground.engine.job import Job
from reground.engine.prompting import find_phrases, lay_out
from reground.engine.warnings import needs_bind, warnings_for
from reground.errors import InputError
from reground.formats.record import require_pictures
from reground.methods import Method
from reground.methods.base import Splitter
from reground.methods.registry import as_setting, build_methods, name_of
from reground.spec import rasters
from reground.spec.mentions import complete
from reground.spec.painting import is_hidden
from reground.spec.phrases import words_of
from reground.spec.scene import Scene
from reground.spec.settings import Settings, first_seed
from reground.spec.values import quoted


def prepare(model: Backbone, scene: Scene, settings: Settings, index: int = 0) -> Job:
    """The job for scene number `index` of a run."""
    if not isinstance(scene, Scene):
        raise InputError(f"{quoted(scene)} is not a scene. Give Scene(prompt=..., regions=[...]).")
    require_pictures(scene, of_kept=False)
    _check_source(scene, settings)
    _check_texts(model, scene)
    placed, warnings = _without_backgrounds(model, scene)
    drawn = placed.only_drawn()
    settings, remarks = model.resolve(drawn, settings.over(model.defaults.settings))
    if "methods" not in settings.given and "mask" in model.traits.hooks and needs_bind(scene):
        settings = settings.replace(methods=["bind"])
    methods = build_methods(settings.methods, model.defaults.methods)
    _check_methods(model, drawn, methods)
    size = choose_size(model.traits, scene, settings)
    settings = Settings(**vars(settings)).replace(
        seed=first_seed(settings.seed) + index if scene.seed is None else scene.seed,
        verify=settings.verifies,
        width=size[0],
        height=size[1],
        methods=[as_setting(method) for method in methods],
    )
    if settings.upscale and math.prod(result_size(scene, size)) * settings.upscale**2 > rasters.MOST_PIXELS:
        raise InputError(f"The enlarged picture would have over {rasters.MOST_PIXELS:,} pixels. Use less.", "upscale")
    window = choose_window(scene, size) if settings.crop else WHOLE
    frame = Frame.padded(size, model.traits.stride if drawn.regions else model.traits.factor, window)
    job = framed_job(model, scene, settings, methods, frame)
    if added := job.model_scene.prompt.removeprefix(scene.prompt.rstrip("., ")).strip("., "):
        model.check_text(job.model_scene.prompt, "The prompt, with the phrases that it lacks appended,", "prompt")
        warnings.append(f"The prompt lacks {quoted(added)}, so it was appended.")
    return replace(job, warnings=(*warnings, *remarks, *warnings_for(model, job)))


def framed_job(model: Backbone, scene: Scene, settings: Settings, methods: tuple[Method, ...], frame: Frame) -> Job:
    """The job that draws the part of the scene that is in `frame`."""
    framed = frame.scene(_without_backgrounds(model, scene)[0])
    regions = sorted(framed.regions, key=lambda region: region.action != "draw")
    append, grounded = any(method.finds_phrases for method in methods), model.traits.grounded and any(settings.gates())
    prompt, mentions = find_phrases(framed.prompt, regions, append=append, grounded=grounded)
    framed = framed.replace(prompt=prompt, regions=regions, source_image=None)
    layout = lay_out(framed, mentions, model.spans(prompt), model.device)
    assert settings.seed is not None
    return Job(scene, framed.only_drawn(), settings, settings.seed, frame, methods, layout)


def _without_backgrounds(model: Backbone, scene: Scene) -> tuple[Scene, list[str]]:
    """A model that has learned only objects' boxes would fill a background's box with one, so it goes in the prompt."""
    backgrounds = {
        index: region.phrase
        for index, region in enumerate(scene.regions)
        if set(words_of(region.phrase)[-1:]) & set(model.defaults.backgrounds)
    }
    if not backgrounds:
        return scene, []
    regions = [region for index, region in enumerate(scene.regions) if index not in backgrounds]
    warnings = [
        f"{scene.region_name(index)} is a background, which this model draws everywhere."
        for index in backgrounds
        if scene.boxes[index] != WHOLE
    ]
    return scene.replace(prompt=complete(scene.prompt, list(backgrounds.values()))[0], regions=regions), warnings


def _check_source(scene: Scene, settings: Settings) -> None:
    if scene.source_image:
        if not settings.strength and not settings.upscale and not scene.paints:
            raise InputError(
                "The scene has a picture to paint into, but no region to paint. Add one, or give a strength to "
                "redraw the whole picture.",
                "regions",
            )
        if (settings.strength or 1) < 1 and settings.steps == 1 and not settings.upscale:
            raise InputError("One step starts from pure noise, whatever the strength. Use more steps.", "steps")
        for index, region in enumerate(scene.regions):
            if region.action == "draw" and is_hidden(scene, index, 0.9):
                raise InputError(
                    f"{scene.region_name(index)} lies behind kept regions. Move it, or raise its layer.",
                    f"regions.{index}.box",
                )
        return
    for index, region in enumerate(scene.regions):
        if region.action != "draw":
            raise InputError(
                f"{scene.region_name(index)} has no picture to {region.action} it in. Give one.", "source_image"
            )
    if settings.strength and not settings.upscale:
        raise InputError(
            "strength is how much of a picture is redrawn, and the scene has none. Give one.", "source_image"
        )


def _check_texts(model: Backbone, scene: Scene) -> None:
    model.check_text(scene.prompt, "The prompt", "prompt")
    model.check_text(scene.negative_prompt, "The negative prompt", "negative_prompt")
    for index, region in enumerate(scene.regions):
        if region.action == "draw":
            model.check_text(region.phrase, scene.region_name(index), f"regions.{index}.phrase")


def _check_methods(model: Backbone, scene: Scene, methods: tuple[Method, ...]) -> None:
    for method in methods:
        if method.hook not in model.traits.hooks:
            raise InputError(f"{name_of(method)} does not work on this kind of model. Choose another.", "methods")
        for part in method.parts(scene) if isinstance(method, Splitter) else ():
            model.check_text(part.prompt, f"A prompt of {name_of(method)}", "methods")
    if scene.regions and not model.traits.grounded and not methods:
        raise InputError(
            f"{scene.region_name(0)} would be ignored: this model has no grounding layers. "
            "Load some, or add a method such as bind or refocus.",
            "grounding",
        )
