"""Turn COCO, YOLO, Pascal VOC or LabelMe annotations into a file of scenes."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from reground.cli.console import warn
from reground.datasets.conversion import DEFAULT_TEMPLATE, MOST_BOXES, Templates, as_scenes, renamed
from reground.errors import InputError
from reground.formats.files import check_writable
from reground.formats.scene_lines import check_lines_path, write_scene_lines
from reground.spec.phrases import spellings
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.formats.annotations.record import Annotated


def add_arguments(parser: ArgumentParser) -> None:
    add_annotation_arguments(parser)
    parser.add_argument(
        "--most-boxes", type=int, default=MOST_BOXES, metavar="N", help=f"leave out fuller images; default {MOST_BOXES}"
    )
    add_scenes_output_arguments(parser)


def add_annotation_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a COCO file, or a folder of annotations")
    parser.add_argument("--format", choices=("coco", "yolo", "voc", "labelme"), help="for a folder that has several")
    parser.add_argument("--captions", type=Path, metavar="FILE", help="COCO captions, for the prompts")
    parser.add_argument(
        "--rename", action="append", default=[], metavar="OLD=NEW", help="a class; an empty NEW drops it; repeatable"
    )
    add_template_argument(parser)


def add_template_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--template",
        action="append",
        metavar="TEXT",
        help=f'for prompts; default "{DEFAULT_TEMPLATE}"; of several, one is picked at random',
    )


def add_scenes_output_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("scenes.jsonl"), metavar="FILE", help="default scenes.jsonl"
    )
    parser.add_argument("--force", action="store_true", help="replace a file that exists")
    parser.add_argument("--json", action="store_true", help="print a JSON object that describes the file")


def read_templates(options: Namespace) -> Templates:
    return Templates(options.template or [DEFAULT_TEMPLATE])


def read_images(options: Namespace) -> list["Annotated"]:
    from reground.formats.annotations.finding import read_annotations

    if bad := [pair for pair in options.rename if "=" not in pair]:
        raise InputError(f'--rename {quoted(bad[0])} is not OLD=NEW. Write, say, "pottedplant=potted plant".')
    images = read_annotations(options.input, options.format, options.captions)
    renamed(images, {old.strip(): new.strip() for old, _, new in (pair.partition("=") for pair in options.rename)})
    if repeats := len(images) - len({image.name for image in images}):
        warn([f"{repeats} images have the name of another. If they are annotated twice, give one file or folder."])
    groups = spellings(label for image in images for label, _ in image.objects)
    warn(f"The classes {quoted(group)} look like one. Join them with --rename." for group in groups if len(group) > 1)
    if options.captions and (bare := sum(not image.caption for image in images)):
        warn([f"{bare} of {len(images)} images have no caption, and get the template."])
    return images


def run(options: Namespace) -> int:
    check_lines_path(options.output)
    check_writable(options.output, overwrite=options.force)
    templates = read_templates(options)
    scenes, left_out = as_scenes(read_images(options), templates, options.most_boxes)
    warn(f"Left out {reason}: {count}." for reason, count in left_out.items())
    if not scenes:
        raise InputError(f"{options.input} has no image with usable boxes. Check the path.")
    write_scene_lines(options.output, scenes, overwrite=options.force)
    boxes = sum(len(scene.regions) for scene in scenes)
    if options.json:
        print(json.dumps({"path": str(options.output), "scenes": len(scenes), "boxes": boxes, "left_out": left_out}))
    else:
        print(f"saved {options.output} ({len(scenes)} scenes, {boxes} boxes)")
    return 0
