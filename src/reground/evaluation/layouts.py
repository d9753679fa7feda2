"""Layouts that a language model wrote: their format, validity and correctness."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reground.errors import InputError
from reground.evaluation.benchmark import Benchmark, Case, reading, total
from reground.formats.annotations.record import number
from reground.formats.files import parse_any_json, read_bytes
from reground.formats.scenes import read_scenes
from reground.planning.repair import repair
from reground.planning.replies import CANVAS, as_phrase
from reground.spec.boxes import in_fractions
from reground.spec.scene import GROUNDING_SLOTS, Region, Scene
from reground.spec.values import quoted
from reground.verification.detection import Detection

RawLayout = list[tuple[str, tuple[float, ...]]]  # labels, and coordinates on the 512 canvas, as they were written


@dataclass(frozen=True)
class Layouts:
    """The layouts for each prompt or, in LayoutGPT's files, for each id."""

    written: Mapping[str, Sequence[RawLayout]]
    by_id: bool = False

    def key(self, case: Case) -> str:
        return case.id if self.by_id else case.scene.prompt


def read_layouts(path: Path) -> Layouts:
    """Scenes in a `.jsonl` file, Attention Refocusing's {prompt: {labels, boxes}}, or LayoutGPT's list of records."""
    if path.suffix.lower() == ".jsonl":
        return Layouts({scene.prompt: [as_written(scene)] for scene in read_scenes(path)})
    with reading(path, 'scenes in a .jsonl file, {prompt: {"labels": ..., "boxes": ...}}, or LayoutGPT\'s output'):
        content = parse_any_json(read_bytes(path))
        if isinstance(content, dict):
            return Layouts(
                {
                    Scene(prompt=prompt).prompt: [_written(zip(layout["labels"], layout["boxes"], strict=True), 1)]
                    for prompt, layout in content.items()
                }
            )
        written = defaultdict(list)
        for record in content:
            written[str(record["query_id"])].append(_written(record["object_list"], CANVAS))
        return Layouts(written, by_id=True)


def as_written(scene: Scene) -> RawLayout:
    return _written(zip((region.phrase for region in scene.regions), scene.boxes, strict=True), CANVAS)


def _written(things: Any, scale: float) -> RawLayout:
    return [(str(label or ""), tuple(scale * number(value) for value in box or ())) for label, box in things]


def well_formed(layout: RawLayout) -> bool:
    return all(label.strip() and len(box) == 4 for label, box in layout)


def is_valid(layout: RawLayout) -> bool:
    """By the Attention Refocusing paper's rule, which allows a box of no area."""
    return well_formed(layout) and all(
        0 <= box[0] <= box[2] <= CANVAS and 0 <= box[1] <= box[3] <= CANVAS for _, box in layout
    )


def as_detections(layout: RawLayout) -> list[Detection]:
    """Labels lose their case, digits and separators. Boxes are neither clipped nor reordered."""
    return [
        Detection(
            " ".join(re.sub(r"\d", "", re.sub("[_-]", " ", label.lower())).split()),
            (box[0], box[1], box[2], box[3]),
            1.0,
        )
        for label, box in layout
        if len(box) == 4
    ]


def score_layouts(benchmark: Benchmark, layouts: Layouts) -> dict[str, Any]:
    """Scores, format and validity in percent. A case with no layout counts as wrong, and is named under `missing`."""
    if benchmark.score_layout is None:
        raise InputError(
            "This benchmark has no rule for layouts. Use one of hrs-*, drawbench-*, nsr1k-counting or nsr1k-spatial."
        )
    missing = _missing(benchmark, layouts)
    tallies = [
        benchmark.score_layout(case, as_detections(layout))
        for case in benchmark.cases
        for layout in layouts.written.get(layouts.key(case), [[]])
    ]
    used = [
        layout for key in dict.fromkeys(map(layouts.key, benchmark.cases)) for layout in layouts.written.get(key, ())
    ]
    return benchmark.summarize(total(tallies)) | {
        "format": 100 * sum(map(well_formed, used)) / len(used),
        "validity": 100 * sum(map(is_valid, used)) / len(used),
        "cases": len(benchmark.cases),
        "layouts": len(used),
        "missing": [case.scene.prompt for case in missing],
    }


def with_layouts(benchmark: Benchmark, layouts: Layouts) -> Benchmark:
    """The benchmark with each case's first layout as its regions, put on the canvas where need be."""
    cases, notes, mended = [], list(benchmark.notes), 0
    for case in benchmark.cases:
        written = layouts.written.get(layouts.key(case), [[]])[0]
        things = [(label, box) for label, box in written if label.strip() and len(box) == 4][:GROUNDING_SLOTS]
        boxes = [in_fractions((box[0], box[1], box[2], box[3]), (CANVAS, CANVAS)) for _, box in things]
        placed = repair(boxes) or []
        mended += placed != boxes or len(things) < len(written)
        regions = [Region(phrase=as_phrase(label), box=box) for (label, _), box in zip(things, placed, strict=True)]
        cases.append(replace(case, scene=case.scene.replace(regions=regions)))
    if mended:
        notes.append(
            f"{mended} layouts were moved onto the canvas, or lost boxes that were malformed or over {GROUNDING_SLOTS}."
        )
    notes += [
        f"{quoted(case.scene.prompt)} has no layout, and is drawn without one." for case in _missing(benchmark, layouts)
    ]
    return replace(benchmark, cases=cases, notes=notes)


def _missing(benchmark: Benchmark, layouts: Layouts) -> list[Case]:
    missing = [case for case in benchmark.cases if layouts.key(case) not in layouts.written]
    if len(missing) == len(benchmark.cases):
        raise InputError(
            f"There is no layout for any case, such as {quoted(missing[0].scene.prompt)}. Use this benchmark's layouts."
        )
    return missing
