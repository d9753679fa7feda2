"""Reading a language model's reply to an edit: operations on numbered regions."""

from dataclasses import dataclass, field
from typing import Any

from reground.planning.replies import Fault, NamedRelation, json_values, read_corners, read_relations, without_reasoning
from reground.spec.values import quoted

Pixels = tuple[float, ...]


@dataclass
class Edit:
    """The operations by kind. Regions are counted from 0 here, and from 1 for the model."""

    moved: dict[int, Pixels] = field(default_factory=dict)
    relabelled: dict[int, str] = field(default_factory=dict)
    removed: set[int] = field(default_factory=set)
    added: list[tuple[str, Pixels]] = field(default_factory=list)
    reworded: list[tuple[str, str]] = field(default_factory=list)
    avoided: list[str] = field(default_factory=list)
    relations: list[NamedRelation] = field(default_factory=list)


def read_edit(reply: str, region_count: int) -> Edit:
    values = [
        {"operations": value} if isinstance(value, list) else value for value in json_values(without_reasoning(reply))
    ]
    answers = [value for value in values if isinstance(value.get("operations"), list)]
    if not answers:
        raise Fault('The reply has no list of "operations". Answer with the JSON object alone.')

    def index(number: Any) -> int:
        if str(number) not in map(str, range(1, region_count + 1)):
            raise Fault(f"There is no region {quoted(number)}. The layout has {region_count}, numbered from 1.")
        return int(number) - 1

    edit = Edit(relations=read_relations(answers[-1]))
    for operation in answers[-1]["operations"]:
        match operation:
            case {"op": "move", "region": number, "box": box}:
                edit.moved[index(number)] = read_corners(box)
            case {"op": "relabel", "region": number, "name": str(name)} if name.strip():
                edit.relabelled[index(number)] = name.strip()
            case {"op": "remove", "region": number}:
                edit.removed.add(index(number))
            case {"op": "add", "name": str(name), "box": box} if name.strip():
                edit.added.append((name.strip(), read_corners(box)))
            case {"op": "reword", "old": str(old), "new": str(new)}:
                edit.reworded.append((old, new))
            case {"op": "avoid", "name": str(name)} if name.strip():
                edit.avoided.append(name.strip())
            case _:
                raise Fault(f"{quoted(operation)} is not one of the operations, or lacks a part of it.")
    if both := edit.removed & {*edit.moved, *edit.relabelled}:
        raise Fault(f"Region {min(both) + 1} is both changed and removed. Do one or the other.")
    return edit
