"""What the language model is told, and the form of its answer."""

import json
from collections.abc import Sequence
from typing import Any, get_args

from reground.planning.replies import CANVAS
from reground.spec.boxes import Box, RelationKind

Message = dict[str, str]
Thing = tuple[str, Sequence[Sequence[float]]]  # a name and its boxes, in pixels

CORNERS = ("x0", "y0", "x1", "y1")
MOST_KINDS, MOST_OF_A_KIND = 12, 12

_FORMAT = (
    f"The canvas is {CANVAS} by {CANVAS} pixels, with (0, 0) at the top left. Answer with JSON alone. "
    '"objects" has each kind of thing once: its "name" in the singular, with its colour if one is given, its "count", '
    'and one box for each in "boxes". "relations" has what the text says about positions and sizes, as a "subject", '
    f'a "relation" and an "object". The relations are: {", ".join(get_args(RelationKind))}.'
)
_PLANNING = (
    f"You lay out pictures. Give boxes to the main things in the description, and none to the scenery. {_FORMAT}"
)
_EDITING = (
    "You change the layouts of pictures. Give the whole layout after the change, and copy every box that the change "
    f'does not concern. {_FORMAT} "prompt" describes the picture after the change, in the words of the old one.'
)


def _record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def schema(editing: bool) -> dict[str, Any]:
    """Inlined, with named integer coordinates: llama.cpp mishandles references, tuples and bounds on floats."""
    name = {"type": "string", "pattern": "^[A-Za-z][A-Za-z0-9 '-]{0,39}$"}
    box = _record(**{corner: {"type": "integer", "minimum": 0, "maximum": CANVAS} for corner in CORNERS})
    thing = _record(
        name=name,
        count={"type": "integer", "minimum": 1, "maximum": MOST_OF_A_KIND},
        boxes={"type": "array", "items": box, "minItems": 1, "maxItems": MOST_OF_A_KIND},
    )
    relation = _record(subject=name, relation={"type": "string", "enum": list(get_args(RelationKind))}, object=name)
    return _record(
        objects={"type": "array", "items": thing, "maxItems": MOST_KINDS},
        relations={"type": "array", "items": relation, "maxItems": MOST_KINDS},
        **({"prompt": {"type": "string"}} if editing else {}),
    )


def _objects(things: Sequence[Thing]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "count": len(boxes),
            "boxes": [dict(zip(CORNERS, map(round, box), strict=True)) for box in boxes],
        }
        for name, boxes in things
    ]


def _answer(things: Sequence[Thing], *relations: tuple[str, RelationKind, str], **rest: str) -> str:
    stated = [dict(zip(("subject", "relation", "object"), relation, strict=True)) for relation in relations]
    return json.dumps({"objects": _objects(things), "relations": stated, **rest})


def _edit_request(prompt: str, things: Sequence[Thing], change: str) -> str:
    return f"Prompt: {prompt}\nObjects: {json.dumps(_objects(things))}\nChange: {change}"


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
_BOAT: Thing = ("boat", [(60, 300, 260, 430)])
_EDITS = {
    _edit_request("a boat on a lake", [_BOAT], "add a cloud above the boat"): _answer(
        [_BOAT, ("cloud", [(70, 40, 270, 150)])], ("cloud", "above", "boat"), prompt="a boat and a cloud on a lake"
    ),
    _edit_request(
        "a boat and a swan", [_BOAT, ("swan", [(330, 320, 440, 420)])], "remove the swan and move the boat right"
    ): _answer([("boat", [(270, 300, 470, 430)])], prompt="a boat"),
}


def _conversation(instructions: str, examples: dict[str, str], request: str) -> list[Message]:
    turns = [("system", instructions)]
    for question, answer in examples.items():
        turns += [("user", question), ("assistant", answer)]
    return [{"role": role, "content": content} for role, content in [*turns, ("user", request)]]


def plan_messages(prompt: str) -> list[Message]:
    return _conversation(_PLANNING, _PLANS, prompt)


def edit_messages(prompt: str, phrases: Sequence[str], boxes: Sequence[Box], change: str) -> list[Message]:
    things: dict[str, list[list[float]]] = {}
    for phrase, box in zip(phrases, boxes, strict=True):
        things.setdefault(phrase, []).append([CANVAS * corner for corner in box])
    return _conversation(_EDITING, _EDITS, _edit_request(prompt, list(things.items()), change))


def caption_messages(caption: str) -> list[Message]:
    instructions = (
        "Rewrite the caption as one sentence of at most 40 words. Keep every object, number and position, "
        "describe how each object looks, and add a background. Answer with the sentence alone."
    )
    example = {"two mugs left of a kettle": "two chipped blue mugs left of a shiny copper kettle, in a sunlit kitchen"}
    return _conversation(instructions, example, caption)
