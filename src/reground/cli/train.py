"""Train grounding layers or an adapter on annotated images, over a frozen model. Run it again to resume."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from random import Random
from typing import get_args

from reground.cli.console import add_output
from reground.cli.convert import add_annotation_arguments, read_images, read_templates
from reground.cli.request import add_weights_arguments, read_source
from reground.errors import InputError
from reground.formats.files import check_suffix, check_writable
from reground.spec.settings import Wiring


def add_arguments(parser: ArgumentParser) -> None:
    add_annotation_arguments(parser)
    parser.add_argument("--images", type=Path, metavar="DIR", help="by default the folder of the annotations")
    training = parser.add_argument_group("training", "For several GPUs, start it with: accelerate launch -m reground")
    training.add_argument("--steps", type=int, default=8000, metavar="N", help="default 8000")
    training.add_argument("--batch-size", type=int, default=8, metavar="N", help="on each device; default 8")
    training.add_argument("--learning-rate", type=float, metavar="N", help="by default it suits the model's width")
    training.add_argument("--wiring", choices=get_args(Wiring), default="sequential", help="default sequential")
    training.add_argument("--seed", type=int, default=0, metavar="N", help="default 0")
    add_weights_arguments(parser.add_argument_group("model"))
    add_output(parser, "FILE", "for --grounding", default="grounding.safetensors")
    parser.add_argument("--force", action="store_true", help="replace a file that exists")


def run(options: Namespace) -> int:
    for name in ("steps", "batch_size", "learning_rate"):
        if (value := getattr(options, name)) is not None and not 0 < value < float("inf"):
            raise InputError(f"--{name.replace('_', '-')} is {value}. Use a number above 0.")
    check_suffix(options.output, ".safetensors")
    check_writable(options.output, overwrite=options.force)
    templates, rng = read_templates(options), Random(0)
    images = read_images(options)
    if not images:
        raise InputError(f"{options.input} has no image with boxes. Check the path.")
    for image in images:
        image.caption = image.caption or templates.prompt([label for label, _ in image.objects], rng)

    from reground.training.fit import accelerator
    from reground.training.run import train

    logging.basicConfig(format="reground: %(message)s")
    logging.getLogger("reground.training").setLevel(logging.INFO)
    numbers = {name: getattr(options, name) for name in ("steps", "batch_size", "learning_rate", "wiring", "seed")}
    train(images, read_source(options), options.output, **numbers)
    if accelerator().is_main_process:
        print(f"saved {options.output}")
    return 0
