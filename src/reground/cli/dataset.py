"""Make verified images with COCO labels from a file of scenes. Run it again to resume."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reground.cli.console import progress_bar, warn
from reground.cli.request import add_model_arguments, add_settings_arguments, read_settings, read_source
from reground.runs.loader import Loader

if TYPE_CHECKING:
    from reground.runs.runner import Runner


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("scenes", type=Path, metavar="SCENES", help="a .jsonl file")
    parser.add_argument("-o", "--output", type=Path, default=Path("dataset"), metavar="FOLDER", help="default dataset")
    parser.add_argument("--yolo", action="store_true", help="also write labels/ and data.yaml")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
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

    settings, runner = read_settings(options), read_runner(options)
    dataset = Dataset.open(
        options.scenes, options.output, settings, read_source(options), not options.no_safety_checker
    )
    if pending := dataset.pending(runner):
        loader = Loader(dataset.source, options.device, not options.no_safety_checker, options.offload)
        with progress_bar(sum(chunk.left() for chunk in pending), "scene") as bar:
            dataset.generate(loader, runner, pending, bar.update, warn)
    summary = dataset.finish(options.yolo)
    if summary is None:
        report_unfinished(options)
    else:
        print(json.dumps({"finished": True} | summary) if options.json else _described(summary, options.output))
    return int(summary is not None and not summary["images"])


def _described(summary: dict[str, Any], folder: Path) -> str:
    width = max(map(len, summary["classes"]), default=0)
    lines = [
        f"{name:{width}}  {count['labelled']} of {count['requested']} boxes ({count['labelled'] / count['requested']:.0%})"
        for name, count in summary["classes"].items()
        if count["requested"]
    ]
    lines += [f"left out, {reason}: {count}" for reason, count in summary["rejected"].items()]
    kind = "verified" if summary["verified"] else "unverified"
    return "\n".join(
        [
            *lines,
            f"saved {folder / 'annotations.json'} ({summary['images']} {kind} images of {summary['scenes']} scenes)",
        ]
    )
