"""Repair on recorded layouts, and a language model end to end, on the HRS benchmark."""

import argparse
from dataclasses import replace
from pathlib import Path

from reground import Planner
from reground.errors import NoLayoutError
from reground.evaluation.benchmark import Benchmark, Case
from reground.evaluation.benchmarks import load_benchmark
from reground.evaluation.layouts import (
    Layouts,
    Written,
    as_detections,
    as_written,
    is_valid,
    read_layouts,
    score_layouts,
)
from reground.planning.repair import repair
from reground.planning.replies import CANVAS, Fault, read_reply
from reground.spec.boxes import Relation

TASKS = ("counting", "spatial", "size", "color")


def repaired(case: Case, layout: Written, task: str) -> Written:
    """The layout repaired with the benchmark's own relations, if it has all the objects that they are about."""
    layout = [(label, box) for label, box in layout if len(box) == 4]
    boxes = [tuple(corner / CANVAS for corner in box) for _, box in layout]
    last = {detection.label: index for index, detection in enumerate(as_detections(layout))}
    relations: list[Relation] = []
    if task in ("spatial", "size") and last.keys() >= set(case.classes):
        number = [last[name] for name in case.classes]
        for requirement in case.truth:
            options = [[Relation(number[r.subject], r.kind, number[r.other]) for r in option] for option in requirement]
            possible = [option for option in options if repair(boxes, relations + option)] or options
            relations += max(possible, key=lambda option: sum(relation.holds(boxes) for relation in option))
    placed = repair(boxes, relations) or repair(boxes)
    return [(label, tuple(CANVAS * corner for corner in box)) for (label, _), box in zip(layout, placed, strict=True)]


def upper_bound(data: Path) -> None:
    print("| Task | Layouts valid | After | Rows with all objects | Correct | After | Good layouts changed |")
    for task in TASKS:
        benchmark, recorded = (
            load_benchmark(f"hrs-{task}", data),
            read_layouts(data / f"gpt4_layouts_{task}.json").written,
        )
        rows = [(case, recorded[case.scene.prompt][0]) for case in benchmark.cases if case.scene.prompt in recorded]
        rows = [(case, before, repaired(case, before, task)) for case, before in rows]
        distinct = {case.scene.prompt: (before, after) for case, before, after in rows}.values()
        assert all(len(after) == sum(len(box) == 4 for _, box in before) for before, after in distinct)
        valid = [f"{sum(map(is_valid, side))} of {len(distinct)}" for side in zip(*distinct, strict=True)]

        def correct(case: Case, layout: Written, benchmark: Benchmark = benchmark) -> bool:
            return benchmark.summarize(benchmark.score_layout(case, as_detections(layout)))["accuracy"] == 100

        whole = [row for row in rows if {d.label for d in as_detections(row[1])} >= set(row[0].classes)]
        right = [sum(correct(row[0], row[side]) for row in whole) for side in (1, 2)]
        changed = sum(before != after for case, before, after in rows if is_valid(before) and correct(case, before))
        relations = [len(whole), *right] if task in ("spatial", "size") else [""] * 3
        print("|", " | ".join(map(str, [task, *valid, *relations, changed])), "|")


def first_reply(replies: tuple[str, ...]) -> Written:
    try:
        return read_reply(replies[0]).objects
    except Fault:
        return [("", ())]


def end_to_end(data: Path, planner: Planner, count: int) -> None:
    print("| Task | Prompts | Format | Valid | Correct | With repair: format | Valid | Correct |")
    for task in TASKS:
        benchmark = load_benchmark(f"hrs-{task}", data)
        benchmark = replace(
            benchmark, cases=[benchmark.cases[at * len(benchmark.cases) // count] for at in range(count)]
        )
        raw, mended = {}, {}
        for prompt in dict.fromkeys(case.scene.prompt for case in benchmark.cases):
            try:
                plan = planner.plan(prompt)
                raw[prompt], mended[prompt] = [first_reply(plan.replies)], [as_written(plan.scene)]
            except NoLayoutError as error:
                raw[prompt], mended[prompt] = [first_reply(error.replies)], [[("", ())]]
        scores = [score_layouts(benchmark, Layouts(layouts)) for layouts in (raw, mended)]
        cells = [f"{score[name]:.0f}" for score in scores for name in ("format", "validity", "accuracy")]
        print(f"| {task} | {len(raw)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="HRS's CSV files, and for repair alone gpt4_layouts_TASK.json")
    parser.add_argument("--llm", help="measure this local model, in place of repair alone")
    parser.add_argument("--count", type=int, default=27, help="prompts of each task")
    options = parser.parse_args()
    if options.llm:
        end_to_end(options.data, Planner.from_pretrained(options.llm), options.count)
    else:
        upper_bound(options.data)
