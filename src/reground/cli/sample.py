"""Write a file of scenes: random layouts, or copies of existing ones, jittered or with new objects."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from random import Random

from reground.cli.console import check_count, warn
from reground.cli.convert import add_scenes_output_arguments, add_template_argument, read_templates
from reground.datasets.additions import Additions
from reground.datasets.sampling import DEFAULT_SIZES, jittered_layouts, new_layouts
from reground.errors import InputError
from reground.formats.annotations.record import LeftOut
from reground.formats.files import check_suffix
from reground.formats.scene_lines import write_scene_lines
from reground.formats.scenes import read_scenes, scenes_by_place
from reground.spec.prompts import escape
from reground.spec.scene import GROUNDING_SLOTS, Scene
from reground.spec.source import split_weight
from reground.spec.values import quoted

MOST_SCENES = 10_000_000


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-n", "--count", type=int, default=100, metavar="N", help="scenes; default 100")
    parser.add_argument(
        "--classes", nargs="+", default=[], metavar="NAME[:WEIGHT]", help="the weight is 1 unless given"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default 0")
    new = parser.add_argument_group("new layouts and added objects")
    new.add_argument(
        "--objects", nargs=2, type=int, metavar=("LEAST", "MOST"), help="in a scene; default 1 3, or 1 1 with --add"
    )
    new.add_argument(
        "--sizes",
        nargs=2,
        type=float,
        metavar=("LEAST", "MOST"),
        help="a box's side, as a fraction; default 0.25 0.55, or with --add as in the scenes",
    )
    new.add_argument("--overlap", type=float, metavar="SHARE", help="of a box that another may cover; default 0")
    add_template_argument(parser)
    old = parser.add_argument_group("copies of layouts")
    old.add_argument("--scene", type=Path, metavar="FILE", help="the scenes to copy")
    old.add_argument(
        "--add", nargs="+", action="extend", default=[], metavar="NAME[:WEIGHT]", help="put these where there is room"
    )
    old.add_argument(
        "--jitter", type=float, metavar="SHARE", help="of a box's size, by which it moves and grows; default 0.1"
    )
    add_scenes_output_arguments(parser)


def run(options: Namespace) -> int:
    check_count(options.count, MOST_SCENES)
    check_suffix(options.output, ".jsonl")
    weights = {escape(name): weight for name, weight in map(split_weight, options.add or options.classes)}
    left_out = LeftOut()
    if bad := [name for name, weight in weights.items() if weight <= 0]:
        raise InputError(f"The class {quoted(bad[0])} has the weight {weights[bad[0]]:g}. Use one above 0.")
    if options.add:
        scenes = _additions(options, Random(options.seed), weights, left_out)
    else:
        scenes = (_copies if options.scene else _new)(options, Random(options.seed), weights)
    write_scene_lines(options.output, islice(scenes, options.count), overwrite=options.force)
    warn(left_out.warnings())
    described = json.dumps({"path": str(options.output), "scenes": options.count, "left_out": left_out.counts})
    print(described if options.json else f"saved {options.output} ({options.count} scenes)")
    return 0


def _new(options: Namespace, rng: Random, weights: dict[str, float]) -> Iterator[Scene]:
    if not weights or options.jitter is not None:
        raise InputError("Give --classes for new layouts, or --scene FILE for copies with --jitter or --add.")
    _check_placement(options)
    counts, sizes = options.objects or (1, 3), options.sizes or DEFAULT_SIZES
    return new_layouts(rng, weights, counts, sizes, options.overlap or 0, read_templates(options))


def _additions(options: Namespace, rng: Random, weights: dict[str, float], left_out: LeftOut) -> Iterator[Scene]:
    if not options.scene or options.classes or options.jitter is not None:
        raise InputError(
            "--add needs --scene FILE, as from reground convert --keep, and neither --classes nor --jitter."
        )
    _check_placement(options)
    additions = Additions(scenes_by_place(options.scene), weights, options.sizes, left_out)
    warn(additions.warnings)
    templates = read_templates(options) if options.template else None
    return additions.scenes(rng, options.objects or (1, 1), options.overlap or 0, templates)


def _check_placement(options: Namespace) -> None:
    _check_range("--objects", options.objects or [1], 1, GROUNDING_SLOTS)
    _check_range("--sizes", options.sizes or [1], 0.001, 1)
    _check_range("--overlap", [options.overlap or 0], 0, 1)


def _copies(options: Namespace, rng: Random, weights: dict[str, float]) -> Iterator[Scene]:
    for flag in ("objects", "sizes", "overlap", "template"):
        if getattr(options, flag) is not None:
            raise InputError(f"--{flag} is for new layouts or --add. Jittered copies keep theirs, so leave it out.")
    jitter = 0.1 if options.jitter is None else options.jitter
    _check_range("--jitter", [jitter], 0, 0.5)
    return jittered_layouts(rng, read_scenes(options.scene), weights, jitter)


def _check_range(flag: str, values: list[float] | tuple[float, ...], least: float, most: float) -> None:
    if not least <= values[0] <= values[-1] <= most:
        order = ", the smaller first" * (len(values) > 1)
        raise InputError(f"{flag} is {' '.join(f'{value:g}' for value in values)}. Use {least} to {most}{order}.")
