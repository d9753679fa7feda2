"""The smallest movement that puts boxes on the canvas and makes their relations true."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from reground.spec.boxes import DIRECTIONS, Box, Relation, area, shared_area

LEAST_SIDE = 0.03  # given to a box with no width or height
# A false relation is corrected by a visible margin: the first of these that fits on the canvas.
MARGINS = (0.1, 0.01)
AREA_RATIOS = (1.3, 1.02)
RESIZING_COST = 3  # against 1 for moving

Vector = NDArray[np.float64]


def is_valid(box: Box) -> bool:
    return 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1


def repair(boxes: Sequence[Box], relations: Sequence[Relation] = (), fixed: Collection[int] = ()) -> list[Box] | None:
    """Boxes in fractions, or None if the relations cannot all hold. The `fixed` ones stay exactly as they are."""
    if all(map(is_valid, boxes)) and all(relation.holds(boxes) for relation in relations):
        return list(boxes)
    upright = [box if is_valid(box) else _upright(box) for box in boxes]
    sizes = [relation for relation in relations if relation.kind not in DIRECTIONS]
    directions = [relation for relation in relations if relation.kind in DIRECTIONS]
    for margin, ratio in zip(MARGINS, AREA_RATIOS, strict=True):
        current: list[Box] | None = upright
        # Making room for a direction can shrink a box, and so undo a size.
        for _ in range(3):
            resized = current and _resize(current, sizes, fixed, ratio)
            current = resized and _move(resized, directions, fixed, margin)
            if current and all(map(is_valid, current)) and all(relation.holds(current) for relation in relations):
                return current
    return None


def free_place(twins: Sequence[Box], others: Sequence[Box]) -> Box:
    """A place for one more of `twins`: where it covers least, and smaller if it would otherwise hide one of them."""
    like, twins, others = _upright(twins[0]), list(map(_upright, twins)), list(map(_upright, others))
    for scale in (1.0, 0.7, 0.5, 0.35):
        width, height = scale * (like[2] - like[0]), scale * (like[3] - like[1])
        places = [(x, y, x + width, y + height) for y in _spread(1 - height) for x in _spread(1 - width)]
        if clear := [box for box in places if _covered(box, twins) <= 0.1 * area(box)]:
            break
    return min(clear or places, key=lambda box: (_covered(box, others), math.dist(box, like)))


def _covered(box: Box, others: Sequence[Box]) -> float:
    return round(sum(shared_area(box, other) for other in others), 4)


def _spread(room: float) -> list[float]:
    return [room * step / 12 for step in range(13)]


def _upright(box: Box) -> Box:
    """Corners in order, and a size that fits on the canvas, around the same centre."""
    corners = []
    for start, end in (box[::2], box[1::2]):
        side = min(1.0, abs(end - start) or LEAST_SIDE)
        corners.append(((start + end - side) / 2, (start + end + side) / 2))
    return corners[0][0], corners[1][0], corners[0][1], corners[1][1]


def _resize(boxes: list[Box], sizes: list[Relation], fixed: Collection[int], ratio: float) -> list[Box] | None:
    """Scale boxes about their centres. In logarithms of the areas, the problem is linear."""
    if all(relation.holds(boxes) for relation in sizes):
        return boxes
    unit, logs = np.eye(len(boxes)), np.log([area(box) for box in boxes])
    limits = []
    for relation in sizes:
        row = (unit[relation.subject] - unit[relation.other]) * (1 if relation.kind == "larger than" else -1)
        limits.append((row, min(row @ logs, math.log(ratio)) if relation.holds(boxes) else math.log(ratio)))
    most = [log - 2 * math.log(max(box[2] - box[0], box[3] - box[1])) for box, log in zip(boxes, logs, strict=True)]
    bounds = [(log, log) if index in fixed else (None, most[index]) for index, log in enumerate(logs)]
    solution = _nearest(logs, unit, limits, bounds)
    if solution is None:
        return None
    corners = np.array(boxes)
    centres = np.tile(corners[:, :2] + corners[:, 2:], 2) / 2
    return _changed(boxes, centres + (corners - centres) * np.exp((solution - logs) / 2)[:, None])


def _move(boxes: list[Box], directions: list[Relation], fixed: Collection[int], margin: float) -> list[Box] | None:
    corners = np.array(boxes, dtype=float).flatten()
    unit = np.eye(len(corners)).reshape(len(boxes), 4, -1)
    centres, sides = (np.concatenate(rows) for rows in ((unit[:, :2] + unit[:, 2:]) / 2, unit[:, 2:] - unit[:, :2]))
    limits = [(side, min(side @ corners, LEAST_SIDE)) for side in sides]
    for relation in directions:
        sign, edges = DIRECTIONS[relation.kind]
        leads = sign * (unit[relation.subject] - unit[relation.other])
        along = leads[edges[0] % 2 :: 2]
        if relation.holds(boxes):
            kept = [max(leads[list(edges)], key=lambda row: row @ corners), *[along.mean(0)] * relation.by_centres]
            limits += [(lead, min(lead @ corners, margin)) for lead in kept]
        else:
            limits += [(lead, margin) for lead in along]
    bounds = [(corner, corner) if index // 4 in fixed else (0.0, 1.0) for index, corner in enumerate(corners)]
    solution = _nearest(corners, np.concatenate([centres, RESIZING_COST * sides]), limits, bounds)
    return None if solution is None else _changed(boxes, solution.reshape(-1, 4).clip(0, 1))


def _nearest(
    start: Vector, measures: Vector, limits: list[tuple[Vector, float]], bounds: Sequence[tuple[float | None, float]]
) -> Vector | None:
    """The x within `bounds`, with `row @ x >= least` for each limit, that has the least |measures @ (x - start)|."""
    from scipy.optimize import linprog  # slow to import

    slack, rows = np.eye(len(measures)), np.array([row for row, _ in limits])
    solved = linprog(
        np.concatenate([np.zeros(len(start)), np.ones(len(measures))]),
        A_ub=np.block([[measures, -slack], [-measures, -slack], [-rows, np.zeros((len(rows), len(measures)))]]),
        b_ub=np.concatenate([measures @ start, -measures @ start, [-least for _, least in limits]]),
        bounds=[*bounds, *[(0, None)] * len(measures)],
    )
    return solved.x[: len(start)] if solved.success else None


def _changed(before: list[Box], after: Vector) -> list[Box]:
    """The solver's boxes, except that those it left alone, to within its tolerance, keep their exact values."""
    return [
        old
        if np.allclose(old, new, rtol=0, atol=1e-6) and (is_valid(old) or old == tuple(new))
        else tuple(new.round(6).tolist())
        for old, new in zip(before, after, strict=True)
    ]
