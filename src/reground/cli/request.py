"""The flags that say what to draw, how, and with which model. Commands share them."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

from reground.errors import InputError
from reground.formats.png import read_record
from reground.formats.scenes import scenes_by_place
from reground.formats.segments import read_segments
from reground.spec.rasters import link_photo
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import DEFAULT_MODEL, DTypeName, ModelSource
from reground.spec.values import quoted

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
    scene = parser.add_argument_group("scene")
    scene.add_argument("prompt", nargs="?", metavar="PROMPT")
    scene.add_argument(
        "--box",
        nargs=5,
        action="append",
        default=[],
        metavar=("PHRASE", "X0", "Y0", "X1", "Y1"),
        help="a region, in fractions of the image from its top left; repeatable",
    )
    scene.add_argument("--canvas", nargs=2, metavar=("W", "H"), help="boxes are pixels of a canvas of this size")
    scene.add_argument(
        "--mask",
        nargs=2,
        action="append",
        default=[],
        metavar=("PHRASE", "FILE"),
        help="a region painted white on black, or one colour of FILE#rrggbb; repeatable",
    )
    scene.add_argument(
        "--segments", nargs="+", metavar=("FILE", "PHRASE"), help="a phrase for each colour, commonest first"
    )
    scene.add_argument("--negative-prompt", metavar="TEXT")
    scene.add_argument("--image", dest="source_image", type=Path, metavar="FILE", help="paint the regions into this")
    scene.add_argument(
        "--reference",
        nargs=2,
        action="append",
        default=[],
        metavar=("PHRASE", "FILE"),
        help="what the regions with this phrase look like, for a text-and-image model; repeatable",
    )
    scene.add_argument("--control-image", type=Path, metavar="FILE", help="for --controlnet")
    scene.add_argument(
        "--scene", type=Path, metavar="FILE", help="a .json scene, a .jsonl file of them, or an earlier PNG"
    )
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
    group.add_argument(
        "--plugin",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file that registers methods; repeatable",
    )


def add_weights_arguments(model: Any) -> None:
    model.add_argument(
        "--model", help=f"a Hub id, a folder, a single file, or shapes, which is bundled; default {DEFAULT_MODEL}"
    )
    model.add_argument("--revision", help="a branch or commit of the model on the Hub")
    model.add_argument("--config", metavar="MODEL", help="for a single file: the model that it was tuned from")
    model.add_argument("--grounding", metavar="WEIGHTS", help="a GLIGEN checkpoint, a file of its layers, or none")
    model.add_argument("--lora", action="append", metavar="FILE[:WEIGHT]", help="in Kohya or PEFT format; repeatable")
    model.add_argument(
        "--embedding",
        action="append",
        metavar="FILE",
        help="a textual inversion, whose word is its file's name; repeatable",
    )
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
    settings, scenes = read_settings(options), _scenes(options)
    if options.scene and options.scene.suffix.lower() == ".png":
        record = read_record(options.scene)
        return Request(scenes, settings.over(record.settings), read_source(options, record.model))
    return Request(scenes, settings, read_source(options))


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


def load_pipeline(source: ModelSource, settings: Settings, options: Namespace, has_regions: bool = True) -> "Pipeline":
    from reground.backbones.loading import load_model
    from reground.methods.registry import build_methods
    from reground.pipeline import Pipeline

    build_methods(settings.methods, {})  # a bad parameter should not have to wait for a download
    return Pipeline(load_model(source, options.device, not options.no_safety_checker, options.offload, has_regions))


def _scenes(options: Namespace) -> dict[str, Scene]:
    given = {name: getattr(options, name) for name in ("prompt", "negative_prompt", "control_image", "source_image")}
    fields = {name: value for name, value in given.items() if value is not None}
    if options.source_image:
        fields["source_image"] = link_photo(options.source_image)  # once, however many scenes there are
    if options.scene:
        for flag in ("box", "mask", "segments", "canvas", "reference"):
            if getattr(options, flag):
                raise InputError(
                    f"--{flag} cannot be combined with --scene. Put it in {options.scene}, or drop --scene."
                )
        return {
            place: scene.replace(**fields) if fields else scene
            for place, scene in scenes_by_place(options.scene).items()
        }
    if options.prompt is None:
        raise InputError("There is nothing to draw. Give a PROMPT, or --scene FILE.")
    regions: list[Any] = [{"phrase": phrase, "box": box} for phrase, *box in options.box]
    regions += [{"phrase": phrase, "mask": path} for phrase, path in options.mask]
    if options.segments:
        regions += map(dict, read_segments(options.segments[0], options.segments[1:]))
    for phrase, path in options.reference:
        if not (named := [region for region in regions if region["phrase"] == phrase]):
            raise InputError(f"--reference names {quoted(phrase)}, and no region has that phrase. Add its --box.")
        for region in named:
            region["image"] = path
    return {"": Scene(**fields, regions=regions, canvas=options.canvas)}


def _choices(annotation: Any) -> tuple[str, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for option in get_args(annotation) for choice in _choices(option))
