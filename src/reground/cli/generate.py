"""Draw a scene, or a file of scenes."""

import json
import textwrap
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from reground.cli.console import check_count, progress_bar, warn
from reground.cli.plan import add_llm_arguments, load_planner, report_repairs
from reground.cli.request import Request, add_request_arguments, load_pipeline, read_request
from reground.errors import InputError, blaming
from reground.formats.png import Record, check_png_path, read_record, write_png
from reground.spec.scene import Scene
from reground.spec.settings import random_seed

if TYPE_CHECKING:
    from reground.result import Result

MOST_PER_SCENE = 10_000
MISSED_STATUS = 3  # every image was saved, but one has a region that was not found


@dataclass(frozen=True)
class Target:
    place: str
    scene: Scene
    path: Path
    earlier: Record | None  # of the file that an interrupted run left at `path`


def add_arguments(parser: ArgumentParser) -> None:
    add_request_arguments(parser)
    parser.add_argument("--plan", action="store_true", help="have a language model lay the prompt out")
    add_llm_arguments(parser)
    output = parser.add_argument_group("output")
    output.add_argument(
        "-o", "--output", type=Path, metavar="PATH", help="a PNG, or a folder for several; default out.png"
    )
    output.add_argument(
        "-n", "--count", type=int, default=1, metavar="N", help="images of each scene, with rising seeds"
    )
    output.add_argument("--overlay", action="store_true", help="also write NAME.overlay.png, with the labelled regions")
    output.add_argument(
        "--attention", action="store_true", help="also write NAME.attention.png, with each phrase's map"
    )
    output.add_argument("--batch-size", type=int, metavar="N", help="by default what suits the model and the device")
    output.add_argument("--force", action="store_true", help="replace files that exist")
    output.add_argument("--json", action="store_true", help="print a JSON object for each image")


def run(options: Namespace) -> int:
    check_count(options.count, MOST_PER_SCENE)
    request = read_request(options)
    targets = _targets(request, options)
    if options.plan:
        targets = _targets(request := _planned(request, options), options)
    elif options.llm or options.llm_url:
        raise InputError("A language model is named, but nothing uses it. Add --plan.")
    settings = request.settings.replace(seed=_first_seed(request, targets))

    pipeline, pending = load_pipeline(request.source, settings, options, request.has_regions), []
    for index, target in enumerate(targets):
        with blaming(target.place):
            job = pipeline.prepare(target.scene, settings, index)
        if target.earlier is None:
            pending.append((target, job))
        elif not target.earlier.makes_the_same_as(Record.of(job.scene, job.settings, pipeline.model.source)):
            raise InputError(
                f"{target.path} exists and was made otherwise. Choose another folder, or replace it with --force."
            )
    warn(f"{target.place}: {warning}".removeprefix(": ") for target, job in pending for warning in job.warnings)
    if done := len(targets) - len(pending):
        warn([f"{done} of {len(targets)} images are there already, and are kept."])

    jobs, flagged, missed = [job for _, job in pending], False, False
    with progress_bar(sum(job.settings.steps for job in jobs)) as bar:
        results = pipeline.run(jobs, batch_size=options.batch_size, attention=options.attention, progress=bar.update)
        for (target, job), result in zip(pending, results, strict=True):
            with bar.external_write_mode():
                warn(f"{target.path}: {warning}" for warning in result.warnings if warning not in job.warnings)
                _deliver(result, target.path, options)
            flagged |= result.flagged
            missed |= result.verification is not None and result.verification.passed is False
    return 1 if flagged else MISSED_STATUS if missed else 0


def _planned(request: Request, options: Namespace) -> Request:
    scene = request.scenes.get("")
    if scene is None or scene.regions or scene.canvas:
        raise InputError(
            "--plan takes a PROMPT alone, and makes its regions. To change a layout, use reground plan --edit."
        )
    plan = load_planner(options).plan(scene.prompt)
    report_repairs(plan)
    negative = ", ".join(filter(None, [scene.negative_prompt, plan.scene.negative_prompt]))
    return replace(
        request,
        scenes={"": scene.replace(prompt=plan.scene.prompt, regions=plan.scene.regions, negative_prompt=negative)},
    )


def _targets(request: Request, options: Namespace) -> list[Target]:
    """Every image to make, with a path that is free or holds a finished image of an earlier run."""
    many_scenes = bool(options.scene) and options.scene.suffix.lower() == ".jsonl"
    output = options.output or Path("out" if many_scenes else "out.png")
    named_png = output.suffix.lower() == ".png"
    if many_scenes and named_png:
        raise InputError(f"A .jsonl file makes a folder of images, not {output}. Use -o {output.with_suffix('')}.")
    to_folder = many_scenes or (options.count > 1 and not named_png)
    targets: list[Target] = []
    for place, scene in request.scenes.items():
        for copy in range(options.count):
            path = output / f"{len(targets):06}.png" if to_folder else output
            if options.count > 1 and not to_folder:
                path = output.with_stem(f"{output.stem}-{copy}")
            earlier = _earlier_record(path) if to_folder and not options.force else None
            if earlier is None:
                for file in (path, *_extras(path, options).values()):
                    check_png_path(file, overwrite=options.force)
            targets.append(
                Target(place, scene if scene.seed is None else scene.replace(seed=scene.seed + copy), path, earlier)
            )
    return targets


def _earlier_record(path: Path) -> Record | None:
    try:
        return read_record(path)
    except InputError:
        return None


def _first_seed(request: Request, targets: list[Target]) -> int:
    """The given seed, else that of the run being resumed, else a random one."""
    if request.settings.seed is not None:
        return request.settings.seed
    for index, target in enumerate(targets):
        if target.earlier and target.scene.seed is None:
            return max(0, (target.earlier.settings.seed or 0) - index)
    return random_seed()


def _extras(path: Path, options: Namespace) -> dict[str, Path]:
    return {kind: path.with_suffix(f".{kind}.png") for kind in ("overlay", "attention") if getattr(options, kind)}


def _deliver(result: "Result", path: Path, options: Namespace) -> None:
    extras = {} if result.flagged else _extras(path, options)
    if not result.flagged:
        result.save(path, overwrite=options.force)
    for kind, target in extras.items():
        write_png(
            result.overlay() if kind == "overlay" else result.attention_overlay(), target, overwrite=options.force
        )
    if options.json:
        report: dict[str, object] = {
            "path": None if result.flagged else path,
            **extras,
            "seed": result.seed,
            "flagged": result.flagged,
        }
        report |= {"warnings": result.warnings, "settings": result.settings.model_dump(mode="json")}
        if result.verification:
            report["verification"] = {"passed": result.verification.passed, **asdict(result.verification)}
        print(json.dumps(report, default=str), flush=True)
    else:
        print(f"{'flagged, not saved:' if result.flagged else 'saved'} {path} (seed {result.seed})", flush=True)
        if result.verification:
            print(textwrap.indent(str(result.verification), "  "), flush=True)
