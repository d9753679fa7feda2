"""The flags that say what to draw, how, and with which model. Commands share them."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from reground.cli.console import add_repeatable, warn
from reground.cli.scene_flags import add_scene_arguments, edits_picture, read_scene_flags
from reground.formats.scenes import record_of
from reground.runs.loader import Loader
from reground.spec.boxes import in_pixels
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import DEFAULT_MODEL, DTypeName, ModelSource

if TYPE_CHECKING:
    from reground.pipeline import Pipeline


@dataclass(frozen=True)
class Request:
    scenes: dict[str, Scene]  # by the place that messages name, which is "" for flags
    settings: Settings
    source: ModelSource

    @property
    def has_regions(self) -> bool:
        return any(scene.regions for scene in self.scenes.values())


def add_request_arguments(parser: ArgumentParser) -> None:
    add_scene_arguments(parser)
    add_settings_arguments(parser)
    add_model_arguments(parser)


def add_settings_arguments(parser: ArgumentParser, note: str = "") -> None:
    settings = parser.add_argument_group(
        "settings", f"A model may have its own defaults in place of those shown. {note}"
    )
    add_plugin_argument(settings)
    for name, field in Settings.model_fields.items():
        if name == "methods":
            settings.add_argument("--method", dest=name, action="append", metavar="METHOD", help=field.description)
        elif name == "classes":
            settings.add_argument("--classes", nargs="+", metavar="NAME", help=field.description)
        elif field.annotation is bool:
            settings.add_argument(f"--{name.replace('_', '-')}", action=BooleanOptionalAction, help=field.description)
        else:
            choices = _choices(field.annotation)
            notes = [
                f"one of {', '.join(choices)}" if choices else "",
                f"default {field.default}" * (field.default is not None),
            ]
            text = "; ".join(filter(None, [field.description, *notes]))
            settings.add_argument(f"--{name.replace('_', '-')}", metavar="NAME" if choices else "N", help=text)


def add_plugin_argument(group: Any) -> None:
    add_repeatable(group, "--plugin", "FILE", "a Python file that registers methods", Path)


def add_weights_arguments(model: Any) -> None:
    model.add_argument(
        "--model", help=f"a Hub id, a folder, a single file, or shapes, which is bundled; default {DEFAULT_MODEL}"
    )
    model.add_argument("--revision", help="a branch or commit of the model on the Hub")
    model.add_argument("--config", metavar="MODEL", help="for a single file: the model that it was tuned from")
    model.add_argument("--grounding", metavar="WEIGHTS", help="a GLIGEN checkpoint, a file of its layers, or none")
    add_repeatable(model, "--lora", "FILE[:WEIGHT]", "in Kohya or PEFT format")
    add_repeatable(model, "--embedding", "FILE", "a textual inversion, whose word is its file's name")
    model.add_argument("--vae", metavar="MODEL", help="a Hub id, a folder or a file, in place of the model's own")


def add_model_arguments(parser: ArgumentParser) -> None:
    add_weights_arguments(model := parser.add_argument_group("model"))
    model.add_argument("--controlnet", metavar="MODEL", help="a Hub id or a folder")
    model.add_argument("--detector", metavar="MODEL", help="for verification; by default OWLv2, or the model's own")
    model.add_argument("--device", help="cuda, cuda:N, mps or cpu; by default the fastest")
    model.add_argument("--dtype", choices=get_args(DTypeName), help="by default what suits the device")
    model.add_argument("--offload", action="store_true", help="keep only the part that is at work on the GPU")
    model.add_argument("--no-safety-checker", action="store_true", help="do not run the checkpoint's safety checker")


def read_request(options: Namespace) -> Request:
    settings, scenes = read_settings(options), read_scene_flags(options)
    if settings.seed is not None and any(scene.seed is not None for scene in scenes.values()):
        if len(scenes) == 1:
            scenes = {place: scene.replace(seed=None) for place, scene in scenes.items()}
        else:
            warn([f"The scenes of {options.scene} that have a seed keep it, whatever --seed says."])
    if not (record := options.scene and record_of(options.scene)):
        return Request(scenes, settings, read_source(options))

    earlier, source = record.settings, read_source(options, record.model)
    if _is_another_model(source, record.model):
        earlier, source = earlier.for_another_model(), read_source(options)
        size = record.settings.width, record.settings.height
        scenes = {place: _shaped(scene, size) for place, scene in scenes.items()}
    if edits_picture(options):
        earlier = earlier.for_an_edit()
    if options.source_image and record.scene.source_image != next(iter(scenes.values())).source_image:
        earlier = earlier.replace(width=None, height=None)
    return Request(scenes, settings.revising(earlier), source)


def _is_another_model(source: ModelSource, earlier: ModelSource) -> bool:
    """One that has only moved keeps its name or its contents."""
    if PurePath(source.model).name == PurePath(earlier.model).name:
        return False
    now, before = (
        (one.fingerprints or {}).get("model") for one in (ModelSource(model=source.model).canonical(), earlier)
    )
    return not now or now != before


def _shaped(scene: Scene, size: tuple[int | None, int | None]) -> Scene:
    """With a canvas, so that it keeps its aspect ratio at another model's size."""
    width, height = size
    if scene.canvas or scene.source_image or not width or not height or width == height:
        return scene
    regions = [region.replace(box=region.box and in_pixels(region.box, (width, height))) for region in scene.regions]
    return scene.replace(regions=regions, canvas=size)


def read_plugins(options: Namespace) -> None:
    if options.plugin:
        from reground.methods import load_plugins

        load_plugins(options.plugin)


def read_settings(options: Namespace) -> Settings:
    read_plugins(options)
    return Settings(**{name: getattr(options, name) for name in Settings.model_fields}).over(Settings())


def read_source(options: Namespace, earlier: ModelSource | None = None) -> ModelSource:
    given = {name: getattr(options, name) for name in ModelSource.model_fields if getattr(options, name, None)}
    return (earlier or ModelSource()).replace(**({"revision": None, "config": None} if options.model else {}) | given)


def read_loader(source: ModelSource, options: Namespace, has_regions: bool = True) -> Loader:
    return Loader(source, options.device, not options.no_safety_checker, options.offload, has_regions)


def load_pipeline(source: ModelSource, settings: Settings, options: Namespace, has_regions: bool = True) -> "Pipeline":
    from reground.methods.registry import build_methods  # needs PyTorch

    build_methods(settings.methods, {})  # a bad parameter should not have to wait for a download
    return read_loader(source, options, has_regions).load()


def _choices(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for option in get_args(annotation) for choice in _choices(option))
