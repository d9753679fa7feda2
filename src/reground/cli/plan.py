"""Have a language model lay a prompt out, or change a layout in words."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from reground.cli.console import progress_bar
from reground.errors import InputError, NoLayoutError, blaming
from reground.formats.files import atomic_write, check_writable, read_text
from reground.formats.png import check_png_path, write_png
from reground.formats.scenes import read_one_scene, scene_json
from reground.planning.chat import DEFAULT_LLM, TIMEOUT_SECONDS
from reground.spec.scene import Scene
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.planning.planner import Plan, Planner

PICTURE_SIDE = 512


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="?", metavar="PROMPT")
    parser.add_argument("--prompts", type=Path, metavar="FILE", help="a text file with a prompt on each line")
    parser.add_argument("--scene", type=Path, metavar="FILE", help="the scene, or earlier PNG, that --edit changes")
    parser.add_argument("--edit", metavar="TEXT", help='such as "move the balloon right and add a sun on its left"')
    add_llm_arguments(parser)
    parser.add_argument("--device", help="for a local model; by default the fastest")
    output = parser.add_argument_group("output")
    output.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help=".json, or .jsonl for --prompts; else printed"
    )
    output.add_argument("--draw", type=Path, metavar="PNG", help="also draw the layout")
    output.add_argument("--force", action="store_true", help="replace files that exist")
    output.add_argument("--json", action="store_true", help="print each scene with its repairs")


def add_llm_arguments(parser: ArgumentParser) -> None:
    llm = parser.add_argument_group("language model", "A server's key is read from REGROUND_LLM_KEY.")
    llm.add_argument(
        "--llm", metavar="NAME", help=f"the server's model, or a local Hub id or folder; default {DEFAULT_LLM}"
    )
    llm.add_argument(
        "--llm-url", metavar="URL", help="an OpenAI-compatible server; without one, nothing is sent anywhere"
    )
    llm.add_argument(
        "--llm-timeout", type=float, default=TIMEOUT_SECONDS, metavar="S", help="for each question to a server"
    )


def load_planner(options: Namespace) -> "Planner":
    from reground.planning.planner import Planner

    if not options.llm_url:
        return Planner.from_pretrained(options.llm or DEFAULT_LLM, device=options.device)
    if not options.llm:
        raise InputError("--llm-url needs the name of the server's model. Add --llm NAME.")
    return Planner.from_server(options.llm_url, options.llm, timeout=options.llm_timeout)


def report_repairs(plan: "Plan") -> None:
    for repair in plan.repairs:
        print(f"reground: repair: {repair}", file=sys.stderr)


def run(options: Namespace) -> int:
    from reground.planning.planner import check_request

    if sum(value is not None for value in (options.prompt, options.prompts, options.edit)) != 1 or bool(
        options.scene
    ) != (options.edit is not None):
        raise InputError("Give one of these: a PROMPT, --prompts FILE, or --scene FILE with --edit TEXT.")
    scene = read_one_scene(options.scene) if options.scene else None
    requests = {"": options.edit if scene else options.prompt}
    if options.prompts:
        lines = enumerate(read_text(options.prompts).split("\n"), 1)
        requests = {f"{options.prompts}, line {number}": line.strip() for number, line in lines if line.strip()}
    _check_outputs(options, len(requests))
    for place, request in requests.items():
        with blaming(place):
            check_request(request)

    planner, plans = load_planner(options), []
    with progress_bar(len(requests), "prompt") as bar:
        for place, request in requests.items():
            try:
                plans.append(planner.edit(scene, request) if scene else planner.plan(request))
            except NoLayoutError as error:
                if not place:
                    raise
                print(f"reground: {place}: {quoted(request)} is left out. {error}", file=sys.stderr)
            else:
                with bar.external_write_mode():
                    report_repairs(plans[-1])
            bar.update()
    _deliver(plans, options)
    return int(len(plans) < len(requests))


def _check_outputs(options: Namespace, count: int) -> None:
    if not count:
        raise InputError(f"{options.prompts} has no prompts. Write one on each line.")
    if options.output:
        suffix = ".jsonl" if options.prompts else ".json"
        if options.output.suffix.lower() != suffix:
            raise InputError(
                f"{options.output} could not be read back by that name. Use {options.output.stem}{suffix}."
            )
        check_writable(options.output, overwrite=options.force)
    if options.draw:
        if options.prompts:
            raise InputError("--draw takes one scene. Leave it out, or leave out --prompts.")
        check_png_path(options.draw, overwrite=options.force)


def _deliver(plans: list["Plan"], options: Namespace) -> None:
    scenes = [scene_json(plan.scene) for plan in plans]
    text = "".join(json.dumps(scene, ensure_ascii=False) + "\n" for scene in scenes)
    if options.output and plans:
        with atomic_write(options.output, overwrite=options.force) as file:
            file.write(text.encode())
    if options.draw:
        write_png(_picture(plans[0].scene), options.draw, overwrite=options.force)
    if options.json:
        text = "".join(
            json.dumps({"scene": scene, "repairs": plan.repairs}) + "\n"
            for scene, plan in zip(scenes, plans, strict=True)
        )
    elif options.output:
        text = f"saved {options.output}\n" * bool(plans)
    print(text, end="")


def _picture(scene: Scene) -> Image.Image:
    from reground.formats.drawing import contact_sheet, draw_regions

    sides = scene.canvas or (1, 1)
    width, height = (max(64, round(PICTURE_SIDE * side / max(sides))) for side in sides)
    return contact_sheet([[draw_regions(Image.new("RGB", (width, height), "#f1f1f1"), scene)]], [scene.prompt])
