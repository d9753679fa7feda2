"""Draw a scene, or a file of scenes."""

import json
import textwrap
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from reground.cli.console import FAILED_STATUS, add_output, check_count, progress_bar, warn
from reground.cli.plan import add_llm_arguments, load_planner, report_repairs
from reground.cli.request import Request, add_request_arguments, load_pipeline, read_request
from reground.cli.scene_flags import edits_picture
from reground.errors import InputError, blaming
from reground.formats.images import check_image_path
from reground.formats.record import replaced_pictures, require_pictures
from reground.formats.scenes import record_of
from reground.runs.chunk import CHUNK_SCENES, Entry, entries_of
from reground.runs.generation import Generation, GenerationSpec, Target, targets_for, verification_of
from reground.spec.rasters import SUFFIXES

if TYPE_CHECKING:
    from reground.pipeline import Pipeline

MOST_PER_SCENE = 10_000


def add_arguments(parser: ArgumentParser) -> None:
    add_request_arguments(parser)
    parser.add_argument("--plan", action="store_true", help="have a language model lay the prompt out")
    add_llm_arguments(parser)
    output = parser.add_argument_group("output")
    add_output(output, "PATH", "a .png, .jpg or .webp file, or a folder; default out.png")
    output.add_argument(
        "-n", "--count", type=int, default=1, metavar="N", help="images of each scene, with rising seeds"
    )
    output.add_argument("--overlay", action="store_true", help="also write NAME.overlay.png, with the labelled regions")
    output.add_argument(
        "--attention", action="store_true", help="also write NAME.attention.png, with each phrase's map"
    )
    output.add_argument(
        "--embed-pictures", action="store_true", help="keep reference and control pictures inside the image's metadata"
    )
    output.add_argument("--batch-size", type=int, metavar="N", help="by default what suits the model and the device")
    output.add_argument("--force", action="store_true", help="replace files that exist")
    output.add_argument("--json", action="store_true", help="print a JSON object for each image")


def run(options: Namespace) -> int:
    check_count(options.count, MOST_PER_SCENE)
    if options.batch_size is not None and options.batch_size < 1:
        raise InputError(f"The batch size is {options.batch_size}. Use 1 or more.", "batch_size")
    request = read_request(options)
    spec = _spec(request, options)
    if options.plan:
        for target in () if spec.folder else spec.targets:  # before a plan is paid for
            check_image_path(target.path, overwrite=options.force)
        spec = _spec(request := _planned(request, options), options)
    elif options.llm or options.llm_url:
        raise InputError("A language model is named, but nothing uses it. Add --plan.")

    with Generation(spec) as generation:
        generation.resume()
        warn(generation.warnings)
        report = _Report(generation, options.json)
        if generation.pending:
            spec = generation.spec
            pipeline = load_pipeline(spec.source, spec.settings, options, request.has_regions)
            _make(generation, pipeline, options.batch_size, report)
        else:
            report.begin([])
    return report.status


def _make(generation: Generation, pipeline: "Pipeline", batch_size: int | None, report: "_Report") -> None:
    from reground.runs.generator import GenerationWorker  # needs PyTorch

    worker = GenerationWorker(pipeline, generation.spec, batch_size)
    found, steps, warnings = worker.check(generation.pending)
    generation.begin(pipeline.model.source.revision, found)
    report.begin(warnings)
    with progress_bar(steps) as bar:

        def show(_: int) -> None:
            with bar.external_write_mode():
                report.advance()

        worker.on_steps = bar.update
        for chunk in generation.pending:
            worker(chunk, show)


class _Report:
    """Prints each image in the order of the scenes, whether it is made now or was there."""

    def __init__(self, generation: Generation, as_json: bool) -> None:
        self._generation, self._as_json, self._next, self.status = generation, as_json, 0, 0

    def begin(self, warnings: list[str]) -> None:
        self._chunks = self._generation.chunks
        self._warned, self._kept = set(warnings), {index for index, _ in entries_of(self._chunks)}
        warn(warnings)
        if self._kept:
            warn([f"{len(self._kept)} of {len(self._generation.spec.targets)} images are there already, and are kept."])
        self.advance()

    def advance(self) -> None:
        for chunk in self._chunks[self._next // CHUNK_SCENES :]:
            entries = chunk.entries()
            for index in range(self._next, chunk.indices.stop):
                if index not in entries:
                    return
                self._print(self._generation.spec.targets[index], entries[index], index in self._kept)
                self._next += 1

    def _print(self, target: Target, entry: Entry, kept: bool) -> None:
        self._generation.draw_overlay(target, entry)
        flagged, verification = entry["flagged"], entry.get("verification", {})
        self.status = 1 if flagged else self.status or FAILED_STATUS * (verification.get("passed") is False)
        if not kept:
            unsaid = (text for text in entry["warnings"] if target.about(text) not in self._warned)
            warn(f"{target.path}: {text}" for text in unsaid)
        if self._as_json:
            extras = {} if flagged else {kind: target.beside(kind) for kind in self._generation.spec.extras}
            facts = {
                key: entry[key] for key in ("seed", "flagged", "warnings", "settings", "verification") if key in entry
            }
            print(json.dumps({"path": None if flagged else target.path} | extras | facts, default=str), flush=True)
        else:
            outcome = "flagged, not saved:" if flagged else "kept" if kept else "saved"
            print(f"{outcome} {target.path} (seed {entry['seed']})", flush=True)
            if verification:
                print(textwrap.indent(str(verification_of(entry)), "  "), flush=True)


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


def _spec(request: Request, options: Namespace) -> GenerationSpec:
    many_scenes = bool(options.scene) and options.scene.suffix.lower() == ".jsonl"
    output = options.output or Path("out" if many_scenes else "out.png")
    names_an_image = output.suffix.lower() in (*SUFFIXES, ".gif") and not output.is_dir()
    if many_scenes and names_an_image:
        raise InputError(f"A .jsonl file makes a folder of images, not {output}. Use -o {output.with_suffix('')}.")
    to_folder = many_scenes or (options.count > 1 and not names_an_image)
    if not to_folder:
        check_image_path(output, overwrite=True)
    earlier = record_of(options.scene) if options.scene and not edits_picture(options) else None
    for place, scene in request.scenes.items():
        with blaming(place):
            require_pictures(scene)
        warn(replaced_pictures(earlier.scene, scene) if earlier else ())
    method_sources = None
    if to_folder and request.settings.methods:
        from reground.methods.registry import source_digests  # needs PyTorch

        method_sources = source_digests(request.settings.methods)
    return GenerationSpec(
        targets_for(request.scenes, options.count, output, to_folder),
        request.settings,
        request.source,
        folder=output if to_folder else None,
        extras=tuple(kind for kind in ("overlay", "attention") if getattr(options, kind)),
        safety_checker=not options.no_safety_checker,
        method_sources=method_sources,
        embed_pictures=options.embed_pictures,
        overwrite=options.force,
    )
