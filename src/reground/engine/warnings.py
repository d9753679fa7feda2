"""Warnings for what was asked of a job and will have little or no effect."""

import re
from collections.abc import Iterator

from reground.backbones.maps import coarsest_layers
from reground.backbones.protocol import Backbone
from reground.engine.job import Job
from reground.methods import Editor, Loss, Masker
from reground.methods.base import Prompter
from reground.methods.registry import name_of
from reground.spec.scene import Scene
from reground.spec.settings import GROUNDING_SETTINGS, Settings
from reground.spec.values import quoted

_ESCAPED_WEIGHT = re.compile(r": ?\d*\.\d+\\\)")


def warnings_for(model: Backbone, job: Job) -> Iterator[str]:
    yield from _unplaced(model, job)
    yield from _unused_settings(model, job)
    if model.traits.layers and any(isinstance(m, Loss | Editor) and m.places_regions for m in job.methods):
        rows, columns = coarsest_layers(model.traits.layers)[0].grid(job.frame.grid(model.traits.factor))
        for area in job.layout.areas:
            if min((area.box[2] - area.box[0]) * columns, (area.box[3] - area.box[1]) * rows) < 1 - 1e-9:
                yield (
                    f"{job.model_scene.region_name(area.slot)} is smaller than a cell of the {columns} x {rows} grid "
                    "that methods work on, so they place it only roughly."
                )
    if any(_ESCAPED_WEIGHT.search(text) for text in job.scene.texts.values()):
        yield 'A weight such as (cat:1.2) is read as text: its brackets are escaped, or its file lacks "version": 2.'
    sides, (width, height) = model.defaults.trained_sides, job.size
    if sides and not sides[0] <= min(width, height) <= max(width, height) <= sides[1]:
        yield f"The model was trained on sides of {sides[0]} to {sides[1]} pixels, not on {width} x {height}."


def needs_bind(scene: Scene) -> bool:
    return any(region.layer or region.weight != 1 or region.action == "erase" for region in scene.regions)


def _unplaced(model: Backbone, job: Job) -> Iterator[str]:
    scene, methods = job.model_scene, job.methods
    if not any(method.places_regions for method in methods):
        if scene.regions and not (model.traits.grounded and any(job.settings.gates())):
            names = ", ".join(quoted(region.phrase) for region in scene.regions)
            yield f"Nothing places {names}: no grounding layers are on, and no method uses boxes."
        elif not model.traits.follows_masks:
            for index, region in enumerate(scene.regions):
                if region.mask:
                    yield f"{scene.region_name(index)} is placed by its box only. Masks need a method, such as bind."
    if needs_bind(scene) and not any(isinstance(m, Masker | Prompter) for m in methods):
        yield "A region's layer and weight have no effect without the method bind."
    asked = [name for name in map(name_of, methods) if name not in model.defaults.settings.methods]
    if asked and not job.scene.regions:
        yield f"The scene has no regions, so {', '.join(asked)} had nothing to act on."


def _unused_settings(model: Backbone, job: Job) -> Iterator[str]:
    settings = job.settings
    for name, field in Settings.model_fields.items():
        absent = name not in model.traits.settings and name not in GROUNDING_SETTINGS
        if absent and getattr(settings, name) not in (field.default, getattr(model.defaults.settings, name)):
            yield f"{name} has no effect on the model as it is loaded."
    if job.scene.negative_prompt and not settings.guided:
        yield "The negative prompt has no effect without classifier-free guidance."
    if not settings.verify and settings.threshold is not None:
        yield "The threshold has no effect without verification."
    if not settings.verify and model.source.detector:
        yield "The detector is not used without verification."
