"""What the language model is told, and the form of its answer."""

import json
from collections.abc import Sequence
from typing import Any, get_args

from reground.planning.replies import CANVAS, NamedRelation
from reground.spec.boxes import Box, RelationKind
from reground.spec.scene import CORNERS, Scene

Message = dict[str, str]
Thing = tuple[str, Sequence[Sequence[float]]]  # a name and its boxes, in pixels

MOST_KINDS, MOST_OF_A_KIND = 12, 12
LONGEST_TEXT = 200  # in an operation; a bound ends a small model's loops

_CANVAS = f"The canvas is {CANVAS} by {CANVAS} pixels, with (0, 0) at the top left. Answer with JSON alone."
_RELATIONS = (
    '"relations" has what the text says about positions and sizes, as a "subject", '
    f'a "relation" and an "object". The relations are: {", ".join(get_args(RelationKind))}.'
)
_PLANNING = (
    f"You lay out pictures. Give boxes to the main things in the description, and none to the scenery. {_CANVAS} "
    '"objects" has each kind of thing once: its "name" in the singular, with its colour if one is given, its "count", '
    f'and one box for each in "boxes". {_RELATIONS}'
)
_EDITING = (
    f"You edit the layouts of pictures. {_CANVAS} "
    '"operations" has the fewest steps that make the change. Whatever they leave out stays as it is. Each has an "op": '
    '"move" gives a numbered "region" a new "box", which may also resize it; '
    '"relabel" gives a "region" a new "name", as for another colour or another thing; '
    '"remove" takes a "region" out; '
    '"add" makes a region with a "name" and a "box"; '
    '"reword" replaces the exact words "old" in the prompt with "new", to keep it true and in its language; '
    f'"avoid" gives the "name" of something that the picture must be without. {_RELATIONS}'
)


def _record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


# The schemas are inlined, with named integer coordinates: llama.cpp mishandles references, tuples and bounds on floats.
_BOX = _record(**{corner: {"type": "integer", "minimum": 0, "maximum": CANVAS} for corner in CORNERS})


def _relations_schema(name: dict[str, Any]) -> dict[str, Any]:
    relation = _record(subject=name, relation={"type": "string", "enum": list(get_args(RelationKind))}, object=name)
    return {"type": "array", "items": relation, "maxItems": MOST_KINDS}


def plan_schema() -> dict[str, Any]:
    name = {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9 '-]{0,39}$"}
    thing = _record(
        name=name,
        count={"type": "integer", "minimum": 1, "maximum": MOST_OF_A_KIND},
        boxes={"type": "array", "items": _BOX, "minItems": 1, "maxItems": MOST_OF_A_KIND},
    )
    return _record(objects={"type": "array", "items": thing, "maxItems": MOST_KINDS}, relations=_relations_schema(name))


def edit_schema(region_count: int) -> dict[str, Any]:
    text = {"type": "string", "maxLength": LONGEST_TEXT}
    region = {"type": "integer", "minimum": 1, "maximum": region_count}
    arguments: dict[str, dict[str, Any]] = {
        "move": {"region": region, "box": _BOX},
        "relabel": {"region": region, "name": text},
        "remove": {"region": region},
        "add": {"name": text, "box": _BOX},
        "reword": {"old": text, "new": text},
        "avoid": {"name": text},
    }
    forms = [
        _record(op={"type": "string", "enum": [op]}, **fields)
        for op, fields in arguments.items()
        if region_count or "region" not in fields
    ]
    operations = {"type": "array", "items": {"anyOf": forms}, "maxItems": 3 * region_count + MOST_OF_A_KIND}
    return _record(operations=operations, relations=_relations_schema(text))


def _box(*pixels: float) -> dict[str, int]:
    return dict(zip(CORNERS, map(round, pixels), strict=True))


def _relations(relations: Sequence[NamedRelation]) -> list[dict[str, str]]:
    return [dict(zip(("subject", "relation", "object"), relation, strict=True)) for relation in relations]


def _answer(things: Sequence[Thing], *relations: NamedRelation) -> str:
    objects = [{"name": name, "count": len(boxes), "boxes": [_box(*box) for box in boxes]} for name, boxes in things]
    return json.dumps({"objects": objects, "relations": _relations(relations)})


def _edit_request(prompt: str, regions: Sequence[tuple[str, Sequence[float]]], change: str) -> str:
    numbered = [{"region": number, "name": name, "box": _box(*box)} for number, (name, box) in enumerate(regions, 1)]
    return f"Prompt: {prompt}\nRegions: {json.dumps(numbered, ensure_ascii=False)}\nChange: {change}"


def _edit_answer(operations: list[dict[str, Any]], *relations: NamedRelation) -> str:
    return json.dumps({"operations": operations, "relations": _relations(relations)})


_PLANS = {
    "three ducks and two frogs resting by a pond": _answer(
        [
            ("duck", [(20, 120, 160, 250), (185, 100, 325, 230), (350, 120, 490, 250)]),
            ("frog", [(90, 340, 210, 450), (300, 340, 420, 450)]),
        ]
    ),
    "a lamp to the left of a green armchair": _answer(
        [("lamp", [(30, 80, 170, 470)]), ("green armchair", [(220, 190, 490, 480)])],
        ("lamp", "left of", "green armchair"),
    ),
    "a fox smaller than a tractor and bigger than a hen": _answer(
        [("fox", [(30, 310, 200, 460)]), ("tractor", [(190, 70, 500, 350)]), ("hen", [(330, 390, 410, 480)])],
        ("fox", "smaller than", "tractor"),
        ("fox", "larger than", "hen"),
    ),
    "a drum under a shelf and to the right of a guitar": _answer(
        [("drum", [(270, 290, 470, 480)]), ("shelf", [(220, 60, 500, 170)]), ("guitar", [(40, 150, 190, 480)])],
        ("drum", "below", "shelf"),
        ("drum", "right of", "guitar"),
    ),
    "two yellow tents stand in a quiet meadow": _answer([("yellow tent", [(30, 220, 240, 420), (275, 220, 485, 420)])]),
}
_BOAT, _SWAN = ("white boat", (60, 300, 260, 430)), ("swan", (330, 320, 440, 420))
_EDITS = {
    _edit_request("a white boat on a lake", [_BOAT], "add a cloud above the boat"): _edit_answer(
        [
            {"op": "add", "name": "cloud", "box": _box(70, 40, 270, 150)},
            {"op": "reword", "old": "a white boat", "new": "a white boat and a cloud"},
        ],
        ("cloud", "above", "white boat"),
    ),
    _edit_request("a white boat and a swan", [_BOAT, _SWAN], "without any swans"): _edit_answer(
        [
            {"op": "remove", "region": 2},
            {"op": "reword", "old": " and a swan", "new": ""},
            {"op": "avoid", "name": "swans"},
        ]
    ),
    _edit_request("a swan and a white boat", [_SWAN, _BOAT], "make the white one brown"): _edit_answer(
        [{"op": "relabel", "region": 2, "name": "brown boat"}, {"op": "reword", "old": "white", "new": "brown"}]
    ),
    _edit_request("a white boat and a swan", [_BOAT, _SWAN], "move the boat up"): _edit_answer(
        [{"op": "move", "region": 1, "box": _box(60, 120, 260, 250)}]
    ),
}


def _conversation(instructions: str, examples: dict[str, str], request: str) -> list[Message]:
    turns = [("system", instructions)]
    for question, answer in examples.items():
        turns += [("user", question), ("assistant", answer)]
    return [{"role": role, "content": content} for role, content in [*turns, ("user", request)]]


def plan_messages(prompt: str) -> list[Message]:
    return _conversation(_PLANNING, _PLANS, prompt)


def edit_messages(scene: Scene, change: str) -> list[Message]:
    regions = [(region.phrase, shown(box)) for region, box in zip(scene.regions, scene.boxes, strict=True)]
    return _conversation(_EDITING, _EDITS, _edit_request(scene.prompt, regions, change))


def shown(box: Box) -> tuple[int, ...]:
    """A box in fractions as the model sees it: in whole pixels of its canvas."""
    return tuple(round(CANVAS * corner) for corner in box)


def caption_messages(caption: str) -> list[Message]:
    instructions = (
        "Rewrite the caption as one sentence of at most 40 words. Keep every object, number and position, "
        "describe how each object looks, and add a background. Answer with the sentence alone."
    )
    example = {"two mugs left of a kettle": "two chipped blue mugs left of a shiny copper kettle, in a sunlit kitchen"}
    return _conversation(instructions, example, caption)
