"""The flags that say what to draw, or what to change in an earlier picture."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from reground.cli.console import add_repeatable
from reground.errors import InputError
from reground.formats.scenes import scenes_by_place
from reground.formats.segments import read_segments
from reground.spec import rasters
from reground.spec.editing import edit
from reground.spec.scene import Scene
from reground.spec.values import quoted

CORNERS = ("X0", "Y0", "X1", "Y1")
REGION_FLAGS = ("box", "mask", "segments", "keep", "erase", "redraw", "move")


def add_scene_arguments(parser: ArgumentParser) -> None:
    scene = parser.add_argument_group("scene")
    scene.add_argument("prompt", nargs="?", metavar="PROMPT")
    add_box_arguments(scene)
    add_repeatable(scene, "--mask", ("PHRASE", "FILE"), "a region painted white on black, or one colour of FILE#rrggbb")
    scene.add_argument(
        "--segments", nargs="+", metavar=("FILE", "PHRASE"), help="a phrase for each colour, commonest first"
    )
    scene.add_argument("--negative-prompt", metavar="TEXT")
    add_repeatable(scene, "--reference", ("PHRASE", "FILE"), "what those regions look like, for a text-and-image model")
    scene.add_argument("--control-image", type=Path, metavar="FILE", help="for --controlnet")
    scene.add_argument(
        "--scene",
        type=Path,
        metavar="FILE",
        help="a .json scene or caption, a .jsonl file of them, or an earlier image",
    )
    editing = parser.add_argument_group("editing", "In the picture of --image, or in an earlier one given as --scene.")
    editing.add_argument("--image", dest="source_image", type=Path, metavar="FILE", help="paint the regions into this")
    add_repeatable(editing, "--keep", ("PHRASE", *CORNERS), "an object whose pixels stay")
    add_repeatable(editing, "--erase", CORNERS, "fill this with its surroundings")
    editing.add_argument("--redraw", nargs="+", type=int, default=[], metavar="N", help="these regions, counted from 1")
    add_repeatable(editing, "--move", ("N", *CORNERS), "erase a region, and draw it in this box")


def add_box_arguments(scene: Any) -> None:
    add_repeatable(scene, "--box", ("PHRASE", *CORNERS), "a region, in fractions of the image from its top left")
    scene.add_argument("--canvas", nargs=2, metavar=("W", "H"), help="boxes are pixels of a canvas of this size")


def edits_picture(options: Namespace) -> bool:
    if not options.scene:
        return False
    enlarges = options.upscale and not options.source_image and options.scene.suffix.lower() in rasters.SUFFIXES
    return bool(enlarges) or any(getattr(options, flag) for flag in REGION_FLAGS)


def read_scene_flags(options: Namespace) -> dict[str, Scene]:
    """By the place that messages name, which is "" for flags."""
    given = {name: getattr(options, name) for name in ("prompt", "negative_prompt", "control_image", "source_image")}
    fields = {name: value for name, value in given.items() if value is not None}
    if not options.scene:
        if options.redraw or options.move:
            raise InputError("--redraw and --move number the regions of an earlier picture. Add --scene old.png.")
        if options.prompt is None:
            raise InputError("There is nothing to draw. Give a PROMPT, or --scene FILE.")
        scenes = {"": _scene_of(_regions(options), options)}
    else:
        scenes = scenes_by_place(options.scene)
        if edits_picture(options):
            scenes = {place: _edited(scene, options) for place, scene in scenes.items()}
        elif options.canvas:
            raise InputError(
                f"--canvas says what the boxes of flags mean, and those of {options.scene} are its own. Drop it."
            )
    if options.source_image:
        fields["source_image"] = rasters.link_photo(options.source_image)  # once, however many scenes there are
    return {
        place: _with_references(scene.replace(**fields) if fields else scene, options)
        for place, scene in scenes.items()
    }


def _regions(options: Namespace) -> list[Any]:
    regions: list[Any] = [{"phrase": phrase, "box": box} for phrase, *box in options.box]
    regions += [{"phrase": phrase, "mask": path} for phrase, path in options.mask]
    if options.segments:
        regions += read_segments(options.segments[0], options.segments[1:])
    regions += [{"phrase": phrase, "box": box, "action": "keep"} for phrase, *box in options.keep]
    return regions + [{"box": box, "action": "erase"} for box in options.erase]


def _scene_of(regions: list[Any], options: Namespace) -> Scene:
    return Scene(prompt="", regions=regions, canvas=options.canvas)


def _edited(scene: Scene, options: Namespace) -> Scene:
    picture = options.source_image or options.scene
    if picture.suffix.lower() in (".json", ".jsonl"):
        flag = next(flag for flag in REGION_FLAGS if getattr(options, flag))
        raise InputError(
            f"--{flag} changes a picture, and {options.scene} is not one. Put the region in that file, "
            "or give the picture as --image."
        )
    if not all(number.isdecimal() for number, *_ in options.move):
        raise InputError("--move takes a region's number, counted from 1, and then its new box.")
    flagged = _scene_of(_regions(options), options)
    regions = [region.replace(box=region.box and box) for region, box in flagged.placed]
    targets = _scene_of([{"phrase": "moved", "box": box} for _, *box in options.move], options).boxes
    return edit(
        scene,
        picture,
        add=[region for region in regions if region.action != "erase"],
        redraw=[number - 1 for number in options.redraw],
        erase=[region.box for region in regions if region.action == "erase" and region.box],
        move={int(number) - 1: box for (number, *_), box in zip(options.move, targets, strict=True)},
    )


def _with_references(scene: Scene, options: Namespace) -> Scene:
    for phrase, path in options.reference:
        if all(region.phrase != phrase for region in scene.regions):
            raise InputError(f"--reference names {quoted(phrase)}, and no region has that phrase. Add its --box.")
        scene = scene.replace(regions=[r.replace(image=path) if r.phrase == phrase else r for r in scene.regions])
    return scene
