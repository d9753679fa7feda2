"""Make verified images with COCO labels from a file of scenes. Run it again to resume."""

import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reground.cli.console import add_output, progress_bar, warn
from reground.cli.convert import add_reading_arguments, read_renamed
from reground.cli.request import add_model_arguments, add_settings_arguments, read_loader, read_settings, read_source
from reground.errors import InputError
from reground.spec.source import BUNDLED_MODEL, BUNDLED_MODELS, ModelSource, split_weight
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.datasets.export import ExportOptions
    from reground.formats.annotations.record import AnnotationSet
    from reground.runs.runner import Runner


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scenes", type=Path, metavar="SCENES", help="a .jsonl file")
    add_output(parser, "FOLDER", default="dataset")
    parser.add_argument(
        "--until", nargs="+", default=[], metavar="CLASS:N", help="stop once there are N new labels of each class"
    )
    parser.add_argument("--remake", action="store_true", help="bring deleted images back; otherwise they stay out")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    export = parser.add_argument_group("export", "These make no image again. The folder remembers the first four.")
    export.add_argument("--yolo", action=BooleanOptionalAction, help="also write labels/ and data.yaml")
    export.add_argument(
        "--val",
        type=float,
        metavar="SHARE",
        help="of the source pictures; with --yolo, 0.1 if the set has no val split",
    )
    export.add_argument("--masks", action=BooleanOptionalAction, help="give each label an instance mask")
    export.add_argument("--segmenter", metavar="MODEL", help="for --masks; by default SAM, or silhouettes for shapes")
    export.add_argument("--force", action="store_true", help="replace files that you have changed")
    real = parser.add_argument_group("your own set")
    real.add_argument("--like", type=Path, metavar="ANNOTATIONS", help="use its class names, ids and splits")
    real.add_argument("--merge", action="store_true", help="copy its pictures and labels in too")
    real.add_argument("--images", type=Path, metavar="DIR", help="its pictures, if they are not with the annotations")
    add_reading_arguments(real)
    add_runner_arguments(parser)
    add_settings_arguments(parser, "Here verification is on, with 3 attempts, and the seed is 0, unless given.")
    add_model_arguments(parser)


def add_runner_arguments(parser: ArgumentParser) -> None:
    scale = parser.add_argument_group("scale", "Every machine must see the output folder at the same path.")
    scale.add_argument("--shard", metavar="I/N", help="do part I of N, from 0; the last to finish writes the results")
    scale.add_argument("--ray", metavar="ADDRESS", help="work on this Ray cluster, such as auto or HOST:6379")
    scale.add_argument("--workers", type=int, metavar="N", help="Ray actors; by default one a GPU, or else one a node")
    scale.add_argument("--batch-size", type=int, metavar="N", help="by default what suits the model and the device")


def read_runner(options: Namespace) -> "Runner":
    from reground.runs.folder import Shard
    from reground.runs.runner import Runner

    return Runner(Shard.parse(options.shard), options.ray, options.workers, options.batch_size)


def report_unfinished(options: Namespace) -> None:
    message = f"shard {options.shard} is done; the last one to finish writes the results"
    print(json.dumps({"finished": False}) if options.json else message)


def run(options: Namespace) -> int:
    from reground.datasets.dataset import Dataset

    settings, runner, source = read_settings(options), read_runner(options), read_source(options)
    export = _read_export(options, source)
    real_classes = [category["name"] for category in export.like.categories] if export.like else []
    dataset = Dataset.open(
        options.scenes, options.output, settings, source, not options.no_safety_checker, real_classes
    )
    targets = {dataset.spec.class_of(name): count for name, count in map(_read_target, options.until)}
    dataset = replace(dataset, targets=targets, remakes_deleted=options.remake)
    if real_classes and (new := [name for name in dataset.spec.settings.classes if name not in real_classes]):
        warn([f"{options.like} lacks the classes {quoted(new)}, so they get the next ids."])
    if (pending := dataset.pending(runner, warn)) or dataset.unchecked_classes():
        with progress_bar(sum(chunk.left() for chunk in pending), "scene") as bar:
            dataset.generate(read_loader(dataset.source, options), runner, pending, bar.update, warn)
    summary = dataset.finish(export, warn)
    if summary is None:
        report_unfinished(options)
    else:
        print(json.dumps({"finished": True} | summary) if options.json else _described(summary, options.output))
    return int(summary is not None and not summary["images"])


def _read_target(text: str) -> tuple[str, int]:
    name, count = split_weight(text)
    if name == text or count < 1 or count % 1:
        raise InputError(f'--until {quoted(text)} is not CLASS:N. Write, say, "forklift:500".')
    return name, int(count)


def _read_export(options: Namespace, source: ModelSource) -> "ExportOptions":
    from reground.datasets.export import ExportOptions
    from reground.verification.segmentation import DEFAULT_SEGMENTER

    chosen = {
        name: getattr(options, name) for name in ("merge", "yolo", "val", "masks", "segmenter", "device", "force")
    }
    export = ExportOptions(_read_like(options), **chosen).after(options.output)
    default = BUNDLED_MODEL if source.model in BUNDLED_MODELS else DEFAULT_SEGMENTER
    return replace(export, segmenter=export.segmenter or default)


def _read_like(options: Namespace) -> "AnnotationSet | None":
    from reground.formats.annotations.pictures import with_pictures

    if not options.like:
        if stray := [flag for flag in ("images", "format", "rename") if getattr(options, flag)]:
            raise InputError(f"--{stray[0]} describes the set of --like. Name that set, or leave it out.")
        return None
    theirs = options.like.parent if options.like.suffix.lower() in (".yaml", ".yml") else options.like
    if options.output.resolve().is_relative_to(theirs.resolve()) or theirs.resolve().is_relative_to(
        options.output.resolve()
    ):
        raise InputError(f"{options.output} and {theirs} would be read as one set. Keep them apart.", "output")
    found = read_renamed(options.like, options, need_pictures=True)
    # Without --merge, pictures only tell which are for validation, and need not be there.
    found.images = with_pictures(found) if options.merge else [image for image in found.images if image.picture]
    warn(found.left_out.warnings() if options.merge else ())
    if options.merge and not found.images:
        raise InputError(f"{options.like} has no picture to merge. Name their folder.", "images")
    return found


def _described(summary: dict[str, Any], folder: Path) -> str:
    width, lines = max(map(len, summary["classes"]), default=0), []
    for name, count in summary["classes"].items():
        if asked := count["requested"]:
            lines.append(f"{name:{width}}  {count['labelled']} of {asked} boxes ({count['labelled'] / asked:.0%})")
    lines += [f"left out, {reason}: {count}" for reason, count in summary["rejected"].items()]
    if splits := summary["splits"]:
        lines.append(", ".join(f"{split}: {count}" for split, count in splits.items()))
    kind = "verified" if summary["verified"] else "unverified"
    made = f"{summary['images']} {kind} images of {summary['scenes']} scenes"
    real = f", and {summary['real_images']} real ones" if summary["real_images"] else ""
    return "\n".join([*lines, f"saved {folder / 'annotations.json'} ({made}{real})"])
