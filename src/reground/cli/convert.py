"""Turn COCO, YOLO, Pascal VOC or LabelMe annotations into a file of scenes."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reground.cli.console import add_output, add_repeatable, warn
from reground.datasets.conversion import DEFAULT_TEMPLATE, Templates, as_kept_scenes, as_scenes, rename
from reground.errors import InputError
from reground.formats.files import check_suffix, check_writable
from reground.formats.scene_lines import write_scene_lines
from reground.spec.phrases import spellings
from reground.spec.scene import GROUNDING_SLOTS
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.formats.annotations.record import Annotated, AnnotationSet


def add_arguments(parser: ArgumentParser) -> None:
    add_annotation_arguments(parser)
    parser.add_argument("--images", type=Path, metavar="DIR", help="the pictures, if they are not with the annotations")
    parser.add_argument("--ignore-splits", action="store_true", help="do not mark scenes as train, val or test")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--keep", action="store_true", help="name each picture, and keep its objects, for sample --add")
    either.add_argument(
        "--most-boxes",
        type=int,
        default=GROUNDING_SLOTS,
        metavar="N",
        help=f"leave out fuller images; default {GROUNDING_SLOTS}",
    )
    add_scenes_output_arguments(parser)


def add_annotation_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a COCO file, or a folder of annotations")
    parser.add_argument("--split", choices=("train", "val", "test"), help="take only this split of the set")
    parser.add_argument("--captions", type=Path, metavar="FILE", help="COCO captions, for the prompts")
    add_reading_arguments(parser)
    add_template_argument(parser)


def add_reading_arguments(parser: Any) -> None:
    parser.add_argument("--format", choices=("coco", "yolo", "voc", "labelme"), help="for a folder that has several")
    add_repeatable(parser, "--rename", "OLD=NEW", "a class; an empty NEW drops it")


def add_template_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--template",
        action="append",
        metavar="TEXT",
        help=f'for prompts; default "{DEFAULT_TEMPLATE}"; of several, one is picked at random',
    )


def add_scenes_output_arguments(parser: ArgumentParser) -> None:
    add_output(parser, "FILE", default="scenes.jsonl")
    parser.add_argument("--force", action="store_true", help="replace a file that exists")
    parser.add_argument("--json", action="store_true", help="print a JSON object that describes the file")


def read_templates(options: Namespace) -> Templates:
    return Templates(options.template or [DEFAULT_TEMPLATE])


def read_renamed(path: Path, options: Namespace, need_pictures: bool, captions: Path | None = None) -> "AnnotationSet":
    from reground.formats.annotations.reading import read_annotations

    if bad := [pair for pair in options.rename if "=" not in pair]:
        raise InputError(f'--rename {quoted(bad[0])} is not OLD=NEW. Write, say, "pottedplant=potted plant".')
    found = read_annotations(path, options.format, captions, options.images, need_pictures)
    rename(found, {old.strip(): new.strip() for old, _, new in (pair.partition("=") for pair in options.rename)})
    warn(found.warnings)
    return found


def read_set(options: Namespace, need_pictures: bool) -> "AnnotationSet":
    found = read_renamed(options.input, options, need_pictures, options.captions)
    if options.split:
        if options.split not in (splits := {image.split for image in found.images}):
            listed = ", ".join(sorted(filter(None, splits))) or "none"
            raise InputError(f"{options.input} has no {options.split} split. Its splits are: {listed}.", "split")
        found.images = [image for image in found.images if image.split == options.split]
    if repeats := len(found.images) - len({(image.split, image.picture or image.name) for image in found.images}):
        warn([f"{repeats} images have the name of another. If they are annotated twice, give one file or folder."])
    groups = spellings(label.name for image in found.images for label in image.labels)
    warn(f"The classes {quoted(group)} look like one. Join them with --rename." for group in groups if len(group) > 1)
    if options.captions and (bare := sum(not image.caption for image in found.images)):
        warn([f"{bare} of {len(found.images)} images have no caption, and get the template."])
    return found


def read_images(options: Namespace) -> list["Annotated"]:
    """For training: the images that have objects, each with its picture."""
    from reground.formats.annotations.pictures import missing

    found = read_set(options, need_pictures=True)
    warn(found.left_out.warnings())
    images = [image for image in found.images if image.objects]
    if lost := [image for image in images if not image.picture]:
        raise InputError(f"{len(lost)} of {len(images)} pictures are missing. {missing(lost[0])}", "images")
    return images


def run(options: Namespace) -> int:
    check_suffix(options.output, ".jsonl")
    check_writable(options.output, overwrite=options.force)
    templates = read_templates(options)
    found = read_set(options, need_pictures=options.keep)
    for image in found.images if options.ignore_splits else ():
        image.split = None
    scenes = list(as_kept_scenes(found, templates) if options.keep else as_scenes(found, templates, options.most_boxes))
    warn(found.left_out.warnings())
    if not scenes:
        raise InputError(f"{options.input} has no image with usable boxes. Check the path, and any warning above.")
    write_scene_lines(options.output, scenes, overwrite=options.force)
    boxes = sum(len(scene.regions) for scene in scenes)
    splits = Counter(scene.split for scene in scenes if scene.split)
    if options.json:
        counts = {"scenes": len(scenes), "boxes": boxes, "splits": splits, "left_out": found.left_out.counts}
        print(json.dumps({"path": str(options.output)} | counts))
    else:
        by_split = "".join(f"; {count} {split}" for split, count in splits.items())
        print(f"saved {options.output} ({len(scenes)} scenes, {boxes} boxes{by_split})")
    return 0
