"""HRS-Bench (Bakr et al., 2023), scored as the Attention Refocusing paper's code scores it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reground.errors import InputError, blaming
from reground.evaluation.benchmark import Benchmark, Case, Evidence, Scores, Tally, find_file, percentages, share
from reground.evaluation.benchmarks.keywords import keyword
from reground.formats.tables import read_table
from reground.spec.boxes import Box, Relation, RelationKind
from reground.spec.scene import Scene
from reground.spec.values import quoted
from reground.verification.detection import Detection

# One of these lists of relations must hold in full. Boxes are numbered by the case's classes.
Requirement = list[list[Relation]]
Counts = dict[str, int]  # how many of each class are wanted
Row = dict[str, str]

WORDS: dict[str, RelationKind] = {
    "on the left of": "left of",
    "on the right of": "right of",
    **dict.fromkeys(("on", "above", "over"), "above"),
    **dict.fromkeys(("below", "beneath", "under"), "below"),
    **dict.fromkeys(("bigger", "larger"), "larger than"),
    "smaller": "smaller than",
}
BETWEEN = ("between", "among", "in the middle of")
OBJECTS = ("obj1", "obj2", "obj3", "obj4")
COLOURS = ("color1", "color2", "color3", "color4")
HUES = ((15, "red"), (22, "orange"), (39, "yellow"), (78, "green"), (131, "blue"))  # below each, in half degrees
COLOUR_ROWS, UNSCORED_COLOUR_ROWS = 501, ("131", "500")


def load_counting(data: Path | None) -> Benchmark:
    def read(row: Row) -> tuple[tuple[str, ...], Counts]:
        # If both classes are the same, the second count replaces the first, as in the paper's code.
        wanted = {
            keyword(row[name]): _count(row, number) for name, number in (("obj1", "n1"), ("obj2", "n2")) if row[name]
        }
        return tuple(wanted), wanted

    cases = _cases(data, "counting_prompts.csv", "synthetic_prompt", ("obj1", "n1", "obj2", "n2"), read)
    return counting_benchmark(cases)


def load_spatial(data: Path | None) -> Benchmark:
    return relation_benchmark(
        _cases(data, "spatial_compositions_prompts.csv", "meta_prompt", (*OBJECTS, "rel1", "rel2"), _spatial)
    )


def load_size(data: Path | None) -> Benchmark:
    return relation_benchmark(
        _cases(data, "size_compositions_prompts.csv", "meta_prompt", (*OBJECTS, "rel1", "rel2"), _size)
    )


def load_color(data: Path | None) -> Benchmark:
    def read(row: Row) -> tuple[tuple[str, ...], list[str]]:
        colours = [keyword(row[colour]) for name, colour in zip(OBJECTS, COLOURS, strict=True) if row[name]]
        if not all(colours):
            raise InputError("An object has no colour. Fill it in.")
        return _objects(row), colours

    def score_layout(case: Case[list[str]], found: list[Detection]) -> Tally:
        wanted = {f"{colour} {name}" for name, colour in zip(case.classes, case.truth, strict=True)}
        return share(f"{case.level}:accuracy", wanted <= {detection.label for detection in found})

    def score_image(case: Case[list[str]], evidence: Evidence) -> Tally:
        if len(cases) == COLOUR_ROWS and case.id in UNSCORED_COLOUR_ROWS:
            return {}
        hues, masks = opencv_hsv(evidence.image)[..., 0], evidence.masks([found.box for found in evidence.detections])
        seen = {(found.label, colour_name(hues[mask])) for found, mask in zip(evidence.detections, masks, strict=True)}
        return share(
            f"{case.level}:accuracy",
            sum(pair in seen for pair in zip(case.classes, case.truth, strict=True)),
            len(case.truth),
        )

    cases = _cases(data, "colors_composition_prompts.csv", "meta_prompt", (*OBJECTS, *COLOURS), read)
    return Benchmark(cases, _by_level, score_image, score_layout, has_layouts=False, needs=("masks",))


def opencv_hsv(image: Image.Image) -> NDArray[np.float64]:
    """(height, width, 3) on the scales that the papers' scorers use: hue to 179, and saturation and value to 255."""
    return np.round(np.asarray(image.convert("HSV")) * (180 / 255, 1, 1)) % (180, 256, 256)


def colour_name(hues: NDArray[np.float64]) -> str:
    """The paper's rule: it ignores saturation and a hue of 0, and its mean is not circular."""
    mean = hues[hues > 0].mean() if hues.any() else 0
    return next((name for limit, name in HUES if mean < limit), "red")


def counting_benchmark(cases: Sequence[Case[Counts]]) -> Benchmark[Counts]:
    def score(case: Case[Counts], found: list[Detection]) -> Tally:
        counts = [(wanted, sum(d.label == name for d in found)) for name, wanted in case.truth.items()]
        hits, wanted, seen = sum(map(min, counts)), sum(pair[0] for pair in counts), sum(pair[1] for pair in counts)
        level = f"{case.level}:"
        tally = share(f"{level}precision", hits, seen) | share(f"{level}recall", hits, wanted)
        return tally | share(f"{level}f1", 2 * hits, wanted + seen) | share(f"{level}accuracy", hits == wanted == seen)

    return _scored_by_boxes(cases, score)


def relation_benchmark(cases: Sequence[Case[list[Requirement]]]) -> Benchmark[list[Requirement]]:
    def score(case: Case[list[Requirement]], found: list[Detection]) -> Tally:
        boxes = class_boxes(case, found)
        passed = boxes is not None and all(
            any(all(relation.holds(boxes) for relation in option) for option in requirement)
            for requirement in case.truth
        )
        return share(f"{case.level}:accuracy", passed)

    return _scored_by_boxes(cases, score)


def _scored_by_boxes(cases: Sequence[Case], score: Callable[[Case, list[Detection]], Tally]) -> Benchmark:
    """One rule scores both a layout and an image's detections."""
    return Benchmark(cases, _by_level, lambda case, seen: score(case, seen.detections), score, has_layouts=False)


def class_boxes(case: Case, found: Sequence[Detection]) -> list[Box] | None:
    """The box of each class, or None if one is missing. Of several, the paper's code takes the last."""
    last = {detection.label: detection.box for detection in found}
    return [last[name] for name in case.classes] if last.keys() >= set(case.classes) else None


def _by_level(tally: Tally) -> Scores:
    """Each score is computed for each level, and the levels are averaged."""
    scores, keys = percentages(tally), [key for key in tally if ":" in key and not key.endswith("/of")]
    names = dict.fromkeys(key.split(":")[1] for key in keys)
    return {name: float(np.mean([scores.get(key, 0.0) for key in keys if key.endswith(f":{name}")])) for name in names}


def _cases[Truth](
    data: Path | None,
    file: str,
    prompt: str,
    columns: Sequence[str],
    read: Callable[[Row], tuple[tuple[str, ...], Truth]],
) -> list[Case[Truth]]:
    """The first, second and last third of the rows are the three levels."""
    rows, cases = read_table(find_file(data, file), (prompt, *columns)), []
    for index, (place, row) in enumerate(rows.items()):
        with blaming(place):
            if not row[prompt] or not row["obj1"]:
                raise InputError(f"{'obj1' if row[prompt] else prompt} is empty. Fill it in, or remove the row.")
            classes, truth = read(row)
            cases.append(Case(str(index), Scene(prompt=row[prompt]), classes, truth, 3 * index // len(rows)))
    return cases


def _objects(row: Row) -> tuple[str, ...]:
    return tuple(keyword(row[name]) for name in OBJECTS if row[name])


def _count(row: Row, column: str) -> int:
    with suppress(ValueError):
        number = float(row[column].replace(",", "."))
        if number >= 0 and number.is_integer():
            return int(number)
    raise InputError(f"{column} is {quoted(row[column])}. Give a whole number.")


def _spatial(row: Row) -> tuple[tuple[str, ...], list[Requirement]]:
    count = len(_objects(row))
    if keyword(row["rel1"]) in BETWEEN and count > 2:
        return _objects(row), [_between(middle, count - 2, count - 1) for middle in range(count - 2)]
    pairs = {2: ([(0, 1)], []), 3: ([(0, 1)], [(0, 2)]), 4: ([(0, 2), (1, 2)], [(0, 3), (1, 3)])}
    return _objects(row), _requirements(row, pairs)


def _size(row: Row) -> tuple[tuple[str, ...], list[Requirement]]:
    return _objects(row), _requirements(
        row, {2: ([(0, 1)], []), 3: ([(0, 1)], [(0, 2)]), 4: ([(0, 1), (0, 2)], [(0, 3)])}
    )


def _requirements(row: Row, pairs: dict[int, tuple[list[tuple[int, int]], list[tuple[int, int]]]]) -> list[Requirement]:
    """`pairs` has, by the number of objects, those that rel1 and rel2 are about."""
    if len(_objects(row)) < 2:
        raise InputError("A relation needs two objects. Fill in obj2.")
    requirements = []
    for column, related in zip(("rel1", "rel2"), pairs[len(_objects(row))], strict=True):
        if related and keyword(row[column]) not in WORDS:
            raise InputError(f"{column} is {quoted(row[column])}. The relations are: {', '.join([*WORDS, *BETWEEN])}.")
        requirements += [[[Relation(a, WORDS[keyword(row[column])], b)]] for a, b in related]
    return requirements


def _between(middle: int, a: int, b: int) -> Requirement:
    sides: list[tuple[RelationKind, RelationKind]] = [("right of", "left of"), ("below", "above")]
    return [
        [Relation(middle, after, one), Relation(middle, before, other)]
        for after, before in sides
        for one, other in ((a, b), (b, a))
    ]
