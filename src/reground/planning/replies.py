"""Reading a language model's reply. It is only ever parsed, never evaluated."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, get_args

from reground.spec.boxes import RelationKind

CANVAS = 512  # the side of the square that models are told to use
MOST_CHARACTERS = 100_000

_NUMBER = r"-?\d+(?:\.\d+)?"
_CORNERS = re.compile(rf"[(\[]\s*({_NUMBER}(?:\s*,\s*{_NUMBER})+)\s*[)\]]")
_JSON_START = re.compile(r'\{\s*"|\[\s*[{\]]|\[\s*\[\s*"')
_THOUGHT_START = re.compile(r"<(?:think|thinking|thought|reasoning)>|\[THINK\]")
_THOUGHT_END = re.compile(r"</(?:think|thinking|thought|reasoning)>|\[/THINK\]")
_NAME_KEYS, _BOX_KEYS = ("name", "label", "phrase"), ("boxes", "box", "bbox")

NamedRelation = tuple[str, RelationKind, str]


class Fault(Exception):
    """What is wrong with a reply, in words that the model can act on."""


@dataclass
class Draft:
    """A layout as it was written: pixels of the canvas, with any number of coordinates to a box."""

    objects: list[tuple[str, tuple[float, ...]]] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    relations: list[NamedRelation] = field(default_factory=list)


def read_reply(reply: str) -> Draft:
    """JSON, also in code fences or prose, or lines such as "cat: (245, 176, 345, 336)"."""
    reply = without_reasoning(reply)
    if values := list(json_values(reply)):
        drafts = [_from_json(value) for value in values]
        return next((draft for draft in reversed(drafts) if draft.objects), drafts[-1])
    draft = Draft()
    for line in re.split(r"[;\n]", reply):
        start = 0
        for corners in _CORNERS.finditer(line):
            label = re.sub(
                r"^[\W_]*(\d+[.)])?", "", line[start : corners.start()].rpartition(":")[0].rpartition(":")[2]
            )
            if label.strip():
                draft.objects.append((as_phrase(label), tuple(map(float, corners[1].split(",")))))
            start = corners.end()
    if not draft.objects:
        raise Fault("The reply has no layout. Answer with the JSON object alone.")
    return draft


def without_reasoning(reply: str) -> str:
    """What follows the model's thinking. The opening tag may be in the chat template, and the closing one cut off."""
    return _THOUGHT_START.split(_THOUGHT_END.split(reply)[-1])[0]


def as_phrase(label: str) -> str:
    """From "teddy_bear", "fork_1" or "Car (center)" to words."""
    bare = re.sub(r"\([^()]*\)|[*`\"]", " ", label).replace("_", " ")
    words = " ".join(bare.lower().split())
    return re.sub(r"(?<=[a-z]{2})[ #-]*\d{1,2}$", "", words) or label.strip()


def json_values(reply: str) -> Iterator[Any]:
    if len(reply) > MOST_CHARACTERS:
        raise Fault("The reply is far too long.")
    decoder, at = json.JSONDecoder(object_pairs_hook=_keep_repeats), 0
    while start := _JSON_START.search(reply, at):
        try:
            value, at = decoder.raw_decode(reply, start.start())
        except (ValueError, RecursionError):
            raise Fault("The JSON is broken or cut off.") from None
        yield value


def _keep_repeats(pairs: list[tuple[str, Any]]) -> Any:
    """An object such as {"cat": [...], "cat": [...]} lists two cats."""
    return dict(pairs) if len(dict(pairs)) == len(pairs) else [list(pair) for pair in pairs]


def _from_json(value: Any) -> Draft:
    top = value if isinstance(value, dict) else {}
    entries = next((top[key] for key in ("objects", "regions", "boxes", "layout") if key in top), value)
    draft = Draft(relations=read_relations(top))
    if isinstance(entries, dict):
        entries = [entries] if entries.keys() & set(_NAME_KEYS) else list(entries.items())
    for entry in entries if isinstance(entries, list) else [entries]:
        if isinstance(entry, list | tuple) and len(entry) == 2:
            entry = {"name": entry[0], "boxes": entry[1]}
        label = next((entry[key] for key in _NAME_KEYS if key in entry), None) if isinstance(entry, dict) else None
        if not isinstance(label, str) or not label.strip():
            raise Fault('Every object needs a "name", a "count" and "boxes".')
        boxes = next((entry[key] for key in _BOX_KEYS if key in entry), entry)
        several = isinstance(boxes, list) and all(isinstance(box, list | dict) for box in boxes)
        boxes, phrase = boxes if several else [boxes], as_phrase(label)
        draft.objects += [(phrase, read_corners(box)) for box in boxes]
        count = entry.get("count")
        draft.counts[phrase] = draft.counts.get(phrase, 0) + (count if type(count) is int else len(boxes))
    return draft


def read_relations(top: dict[str, Any]) -> list[NamedRelation]:
    relations = []
    for relation in top["relations"] if isinstance(top.get("relations"), list) else ():
        match relation:
            case {"subject": str(subject), "relation": str(kind), "object": str(other)}:
                kind = kind.lower().replace("_", " ")
                kinds = [known for known in get_args(RelationKind) if known.split()[0] in kind.split()]
                relations += [(as_phrase(subject), known, as_phrase(other)) for known in kinds]
    return relations


def read_corners(box: Any) -> tuple[float, ...]:
    if isinstance(box, dict):
        names = ("x1", "y1", "x2", "y2") if "x2" in box else ("x0", "y0", "x1", "y1")
        box = [box.get(name) for name in names]
    numbers = [value for value in box if type(value) in (int, float)] if isinstance(box, list) else []
    return tuple(float(value) for value in numbers if abs(value) < 1e9)  # false for NaN too
