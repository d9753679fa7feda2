"""NSR-1K, scored as LayoutGPT scores it (Feng et al., 2023), and NSR-1K-GPT as the ReGround paper builds it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

from reground.errors import InputError, blaming
from reground.evaluation.benchmark import Benchmark, Case, Evidence, Tally, find_file, percentages, reading, share
from reground.evaluation.benchmarks.boxes import instance_success
from reground.evaluation.benchmarks.keywords import keyword
from reground.formats.annotations.record import number
from reground.formats.files import read_json, read_records, write_json
from reground.spec.boxes import Box, area, clipped
from reground.spec.scene import Region, Scene
from reground.spec.values import quoted
from reground.verification.detection import Detection

if TYPE_CHECKING:
    from reground.planning.planner import Planner

MOST_COUNTING = 1000
MOST_FRACTION = 1.5  # a box may overhang the image, and is then clipped
RELATIONS = ("left", "right", "top", "bottom", "next to")


class Counting(NamedTuple):
    counts: list[tuple[str, int]]
    is_comparison: bool


class Spatial(NamedTuple):
    subject: str
    relation: str
    other: str


def load_counting(data: Path | None) -> Benchmark:
    def score_image(case: Case[Counting], evidence: Evidence) -> Tally:
        found = Counter(detection.label for detection in evidence.detections)
        exact = sum(found[name] == count for name, count in case.truth.counts)
        # A comparison adds two to the total and at most one to the hits, as in LayoutGPT's code.
        hits = _counts_hold(case, found) if case.truth.is_comparison else exact
        return share("accuracy", hits, len(case.truth.counts)) | instance_success(case, evidence)

    def score_layout(case: Case[Counting], layout: list[Detection]) -> Tally:
        found, wanted = Counter(detection.label for detection in layout), case.truth.counts
        tally = share("accuracy", _counts_hold(case, found))
        if case.truth.is_comparison:
            return tally
        hits = sum(min(found[name], count) for name, count in wanted)
        return (
            tally
            | share("precision", hits / max(1, len(layout)))
            | share("recall", hits / sum(count for _, count in wanted))
        )

    return Benchmark(_cases(find_file(data, "counting.val.json")), percentages, score_image, score_layout)


def load_spatial(data: Path | None) -> Benchmark:
    def score_layout(case: Case[Spatial], found: list[Detection]) -> Tally:
        subject, relation, other = case.truth
        first, second = ([d.box for d in found if d.label == name] for name in (subject, other))
        wanted = ("left", "right") if relation == "next to" else (relation,)
        return share("accuracy", any(_relation(a, b) in wanted for a, b in product(first, second)))

    def score_image(case: Case[Spatial], evidence: Evidence) -> Tally:
        return score_layout(case, evidence.detections) | instance_success(case, evidence)

    cases = _cases(find_file(data, "spatial.val.json"))
    return Benchmark(cases, percentages, score_image, score_layout, notes=_boxless(cases))


def rewritten_file(task: str) -> str:
    return f"{task}.model-written.json"


def cases_to_rewrite(data: Path | None, task: str) -> list[Case]:
    """1,000 random counting items, or all spatial ones, of whichever of the two splits are there."""
    folder = find_file(data, f"{task}.val.json").parent
    paths = [path for split in ("train", "val") if (path := folder / f"{task}.{split}.json").exists()]
    cases = [case for path in paths for case in _cases(path)]
    return Random(0).sample(cases, min(len(cases), MOST_COUNTING)) if task == "counting" else cases


def write_captions(
    path: Path, cases: Sequence[Case], planner: "Planner", overwrite: bool, progress: Callable[[], object]
) -> None:
    """Each caption is stored as it comes, so that a failure loses none and the next run goes on from there."""
    written: dict[str, Any] = {"model_written": True, "model": planner.chat.name, "captions": {}}
    if path.exists() and not overwrite:
        with reading(path, "a file that this command wrote"):
            if (earlier := read_json(path))["model"] != written["model"]:
                raise InputError(f"It was written by {earlier['model']}. Use that model, or replace it.", "overwrite")
            written["captions"] = dict(earlier["captions"])
    for case in cases:
        if case.id not in written["captions"]:
            written["captions"][case.id] = planner.embellish(case.scene.prompt)
            write_json(path, written)
        progress()


def load_rewritten(data: Path | None, task: str) -> Benchmark:
    originals = {case.id: case for case in cases_to_rewrite(data, task)}
    path = find_file(data, f"{task}.val.json").with_name(rewritten_file(task))
    if not path.exists():
        raise InputError(f"{path} is missing. Write it first with: reground evaluate captions nsr1k-gpt-{task}", "data")
    with reading(path):
        written = read_json(path)
        cases = [
            replace(originals[key], scene=originals[key].scene.replace(prompt=caption))
            for key, caption in written["captions"].items()
        ]
        note = f"The captions are model-written, by {written['model']}. Scores are not comparable with the paper's."
    missing = [f"Only {len(cases)} of {len(originals)} items have a caption."] * (len(cases) < len(originals))
    return Benchmark(cases, percentages, instance_success, notes=[note, *missing, *_boxless(cases)])


def _boxless(cases: list[Case]) -> list[str]:
    """Some published items come from DrawBench, and have only zeros for boxes."""
    count = sum(not case.scene.regions for case in cases)
    return [f"{count} items have no boxes. They are drawn without any, and count in no score of boxes."] * bool(count)


def _cases(path: Path) -> list[Case]:
    with reading(path):
        cases = []
        for position, record in enumerate(read_records(path), 1):
            with blaming(f"Record {position}"):
                cases.append(_case(record))
        return cases


def _case(record: dict[str, Any]) -> Case:
    truth: Counting | Spatial
    counts = [(keyword(name), _count(count)) for name, count in record.get("num_object", ())]
    if "object_list" in record:
        things = list(map(_thing, record["object_list"]))
        truth = Counting(counts, keyword(record["sub-type"]) == "comparison")
    else:
        things = [_thing(record["obj1"]), _thing(record["obj2"])]
        truth = Spatial(things[0][0], keyword(record["relation"]), things[1][0])
        if truth.relation not in RELATIONS:
            raise InputError(f"The relation is {quoted(record['relation'])}. Use one of: {', '.join(RELATIONS)}.")
    regions = [Region(phrase=name, box=box) for name, box in things if area(box)]
    classes = dict.fromkeys(name for name, _ in (*things, *counts))
    return Case(str(record["id"]), Scene(prompt=record["prompt"], regions=regions), tuple(classes), truth)


def _thing(pair: Sequence[Any]) -> tuple[str, Box]:
    name, box = pair
    x, y, width, height = map(number, box)
    if max(x, y, width, height) > MOST_FRACTION:
        raise InputError(f"The box {quoted(box)} is not in fractions. Divide pixels by the image's width and height.")
    return keyword(name), clipped((x, y, x + width, y + height))


def _count(value: Any) -> int:
    if (count := number(value)) < 0 or not count.is_integer():
        raise InputError(f"A count is {quoted(value)}. Give a whole number.")
    return int(count)


def _counts_hold(case: Case[Counting], found: Counter[str]) -> bool:
    if not case.truth.is_comparison:
        return all(found[name] == count for name, count in case.truth.counts)
    (first, count), (second, other) = case.truth.counts
    return found[first] == count and (found[second] < count, found[second] > count) == (other < count, other > count)


def _relation(a: Box, b: Box) -> str | None:
    right, up = a[0] + a[2] - b[0] - b[2], b[1] + b[3] - a[1] - a[3]
    if abs(right) == abs(up):
        return None
    return ("right" if right > 0 else "left") if abs(right) > abs(up) else "top" if up > 0 else "bottom"
