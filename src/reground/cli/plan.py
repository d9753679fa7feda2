"""Have a language model lay a prompt out, or change a layout in words."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from reground.cli.console import add_output, progress_bar, say
from reground.errors import InputError
from reground.formats.files import check_suffix, check_writable
from reground.formats.images import check_image_path, write_image
from reground.formats.scene_lines import write_scene_lines
from reground.formats.scenes import read_one_scene, scene_json
from reground.planning.chat import DEFAULT_LLM, TIMEOUT_SECONDS
from reground.planning.plan import Plan
from reground.spec.scene import Scene
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.planning.planner import Planner

PICTURE_SIDE = 512


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="?", metavar="PROMPT")
    parser.add_argument("--prompts", type=Path, metavar="FILE", help="a text file with a prompt on each line")
    parser.add_argument("--scene", type=Path, metavar="FILE", help="the scene, or earlier PNG, that --edit changes")
    parser.add_argument("--edit", metavar="TEXT", help='such as "move the balloon right and add a sun on its left"')
    add_llm_arguments(parser)
    parser.add_argument("--device", help="for a local model; by default the fastest")
    output = parser.add_argument_group("output")
    add_output(output, "FILE", ".json, or .jsonl for --prompts, which then resumes; else printed")
    output.add_argument("--draw", type=Path, metavar="IMAGE", help="also draw the layout")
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


def report_repairs(plan: Plan) -> None:
    for repair in plan.repairs:
        say(f"repair: {repair}")


def run(options: Namespace) -> int:
    requests = sum(value is not None for value in (options.prompt, options.prompts, options.edit))
    if requests != 1 or bool(options.scene) != (options.edit is not None):
        raise InputError("Give one of these: a PROMPT, --prompts FILE, or --scene FILE with --edit TEXT.")
    return _plan_file(options) if options.prompts else _plan_one(options)


def _plan_one(options: Namespace) -> int:
    from reground.planning.planner import check_request

    scene = read_one_scene(options.scene) if options.scene else None
    request = check_request(options.edit if scene else options.prompt)
    if options.output:
        check_suffix(options.output, ".json")
        check_writable(options.output, overwrite=options.force)
    if options.draw:
        check_image_path(options.draw, overwrite=options.force)

    planner = load_planner(options)
    report_repairs(plan := planner.edit(scene, request) if scene else planner.plan(request))
    for change in plan.changes:
        say(change)
    if options.output:
        write_scene_lines(options.output, [plan.scene], overwrite=options.force)
    if options.draw:
        write_image(_picture(plan.scene), options.draw, overwrite=options.force)
    _show([plan], options)
    return 0


def _plan_file(options: Namespace) -> int:
    from reground.runs.plans import read_prompts, storing_plans

    if options.draw:
        raise InputError("--draw takes one scene. Leave it out, or leave out --prompts.")
    prompts = read_prompts(options.prompts)
    if not options.output:
        return int(_plan_all(prompts, options, lambda _, plan, __: _show([plan], options)) < len(prompts))

    with storing_plans(options.output, prompts, overwrite=options.force) as store:
        for model, count in store.earlier_models.items():
            say(f"resuming with {count} plans by {model}, from {store.folder}")
        done = store.plans
        try:
            if rest := {place: prompt for place, prompt in prompts.items() if place not in done}:
                _plan_all(rest, options, store.add)
        finally:
            if 0 < (count := len(store.plans)) < len(prompts):
                say(f"{count} of {len(prompts)} plans are kept. Run again for the rest.")
    if count:
        _show(store.plans.values(), options)
    return int(count < len(prompts))


def _plan_all(prompts: Mapping[str, str], options: Namespace, on_plan: Callable[[str, Plan, str], None]) -> int:
    """The number of prompts that got a plan. The others are named."""
    from reground.runs.plans import plan_each

    planner, planned = load_planner(options), 0
    with progress_bar(len(prompts), "prompt") as bar:
        for place, outcome in plan_each(planner, prompts):
            with bar.external_write_mode():
                if isinstance(outcome, Plan):
                    on_plan(place, outcome, planner.chat.name)
                    report_repairs(outcome)
                    planned += 1
                else:
                    say(f"{place}: {quoted(prompts[place])} is left out. {outcome}")
            bar.update()
    return planned


def _show(plans: Iterable[Plan], options: Namespace) -> None:
    if options.output and not options.json:
        print(f"saved {options.output}")
        return
    for plan in plans:
        scene = scene_json(plan.scene)
        record = {"scene": scene, "repairs": plan.repairs} if options.json else scene
        print(json.dumps(record, ensure_ascii=False), flush=True)


def _picture(scene: Scene) -> Image.Image:
    from reground.formats.drawing import contact_sheet, draw_regions

    sides = scene.canvas or (1, 1)
    width, height = (max(64, round(PICTURE_SIDE * side / max(sides))) for side in sides)
    return contact_sheet([[draw_regions(Image.new("RGB", (width, height), "#f1f1f1"), scene)]], [scene.prompt])
