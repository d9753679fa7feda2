"""Check any picture against labelled boxes."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from reground.cli.console import FAILED_STATUS, add_output, warn
from reground.cli.scene_flags import add_box_arguments
from reground.errors import InputError
from reground.formats.images import check_image_path, read_record, write_image
from reground.formats.scenes import read_one_scene
from reground.spec.rasters import read_rgb, upright_size
from reground.spec.scene import Scene
from reground.spec.settings import Settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("picture", type=Path, metavar="IMAGE", help="from any generator or camera")
    scene = parser.add_argument_group("scene", "By default, the scene that IMAGE holds if ReGround made it.")
    add_box_arguments(scene)
    scene.add_argument("--scene", type=Path, metavar="FILE", help="a .json scene, or a PNG that ReGround made")
    scene.add_argument("--prompt", metavar="TEXT", help="says how many of each thing there may be; else the boxes do")
    check = parser.add_argument_group("check")
    check.add_argument("--detector", metavar="MODEL", help="a Hub id, a folder or shapes; by default OWLv2, or IMAGE's")
    check.add_argument("--threshold", metavar="N", help=Settings.model_fields["threshold"].description)
    check.add_argument("--allow-extras", action="store_true", help=Settings.model_fields["allow_extras"].description)
    check.add_argument(
        "--classes", nargs="+", default=(), metavar="NAME", help="fail an object of these classes that has no region"
    )
    check.add_argument("--device", help="cuda, cuda:N, mps or cpu; by default the fastest")
    output = parser.add_argument_group("output")
    output.add_argument("--overlay", action="store_true", help="write NAME.overlay.png, with the verdicts")
    add_output(output, "PNG", "write the overlay to this file")
    output.add_argument("--force", action="store_true", help="replace the overlay if it exists")
    output.add_argument("--json", action="store_true", help="print the report as a JSON object")


def run(options: Namespace) -> int:
    from reground.verification.standalone import verify  # NumPy would slow every command's --help

    upright_size(options.picture)  # a picture that cannot be read is the first thing to report
    scene, overlay = _scene(options), _overlay_path(options)
    choices = {name: getattr(options, name) for name in ("detector", "threshold", "allow_extras", "classes", "device")}
    report = verify(options.picture, scene, **choices)
    if overlay:
        write_image(report.overlay(read_rgb(options.picture), scene), overlay, overwrite=options.force)
    if report.passed is None:
        warn([f"{report.detector} cannot check every region. Reword those marked unchecked, or use another detector."])
    if options.json:
        paths = {"path": options.picture} | ({"overlay": overlay} if overlay else {})
        print(json.dumps(paths | {"verification": report.to_dict()}, default=str))
    else:
        verdict = {True: "passed", False: "failed", None: "unchecked"}[report.passed]
        print(f"{verdict} {options.picture}", *str(report).splitlines(), sep="\n  ")
    return FAILED_STATUS if report.passed is False else 0


def _scene(options: Namespace) -> Scene:
    if options.scene and (options.box or options.canvas):
        raise InputError("--box and --canvas cannot be combined with --scene. Give one or the other.")
    if options.scene:
        scene = read_one_scene(options.scene)
    elif options.box or options.canvas:
        regions: list[Any] = [{"phrase": phrase, "box": box} for phrase, *box in options.box]
        scene = Scene(prompt="", regions=regions, canvas=options.canvas)
    else:
        scene = _stored_scene(options)
    return scene if options.prompt is None else scene.replace(prompt=options.prompt)


def _stored_scene(options: Namespace) -> Scene:
    try:
        return read_record(options.picture).scene
    except InputError as error:
        if options.classes:
            return Scene(prompt="")
        raise InputError(f"There is nothing to check against. Give --box or --scene. {error}") from None


def _overlay_path(options: Namespace) -> Path | None:
    path = options.output or (options.picture.with_suffix(".overlay.png") if options.overlay else None)
    if path and path.exists() and any(map(path.samefile, filter(None, (options.picture, options.scene)))):
        raise InputError(f"The overlay would replace {path}, which is being read. Choose another file.", "output")
    if path:
        check_image_path(path, overwrite=options.force)
    return path
