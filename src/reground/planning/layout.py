"""From a model's draft to valid boxes, in the stated numbers and relations."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import product

from reground.planning.prompt_text import stated_counts
from reground.planning.repair import free_place, repair
from reground.planning.replies import CANVAS, Draft, Fault, NamedRelation
from reground.spec.boxes import Box, Relation, in_fractions
from reground.spec.phrases import is_a, same_thing
from reground.spec.scene import GROUNDING_SLOTS
from reground.spec.values import quoted


@dataclass
class Layout:
    """Labelled boxes in fractions, and what was done to them."""

    phrases: list[str] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)

    def add(self, phrase: str, box: Box) -> None:
        self.phrases.append(phrase)
        self.boxes.append(box)


def check_pixels(objects: Sequence[tuple[str, tuple[float, ...]]]) -> None:
    for phrase, corners in objects:
        if len(corners) != 4:
            raise Fault(f"The box of {quoted(phrase)} has {len(corners)} coordinates. It needs x0, y0, x1 and y1.")
    if objects and all(max(corners) <= 1 for _, corners in objects):
        raise Fault(f"The coordinates must be pixels from 0 to {CANVAS}, not fractions.")


def counted(draft: Draft, prompt: str) -> Layout:
    """The draft's boxes, with as many of each object as the prompt, or else the draft, says that there are."""
    check_pixels(draft.objects)
    distinct = dict.fromkeys(draft.objects)  # the same box twice would show one object
    listed, drawn = (Counter(phrase for phrase, _ in objects) for objects in (draft.objects, distinct))
    wanted = {phrase: max(0, count) for phrase, count in (dict(listed) | draft.counts).items()}
    wanted |= stated_counts(prompt, list(wanted))
    if sum(wanted.values()) > GROUNDING_SLOTS:
        raise Fault(
            f"The layout has {sum(wanted.values())} objects, and at most {GROUNDING_SLOTS} fit. Leave some out."
        )

    layout = Layout()
    for phrase, (x0, y0, x1, y1) in distinct:
        if layout.phrases.count(phrase) < wanted[phrase]:
            layout.add(phrase, in_fractions((x0, y0, x1, y1), (CANVAS, CANVAS)))
    for phrase, count in wanted.items():
        if count and not drawn[phrase]:
            raise Fault(f"{quoted(phrase)} has no box.")
        for _ in range(count - drawn[phrase]):
            twins = [box for name, box in zip(layout.phrases, layout.boxes, strict=True) if name == phrase]
            layout.add(phrase, free_place(twins, layout.boxes))
        if count != drawn[phrase]:
            layout.repairs.append(f"The boxes of {quoted(phrase)} went from {drawn[phrase]} to its count of {count}.")
    return layout


def placed(layout: Layout, stated: Sequence[NamedRelation], fixed: Collection[int] = ()) -> Layout:
    """The layout on the canvas, with the stated relations true between every pair of the objects that they name."""
    relations, repairs = [], list(layout.repairs)
    for subject, kind, other in dict.fromkeys(stated):
        subjects, others = (_named(name, layout.phrases) for name in (subject, other))
        if subjects and others and set(subjects).isdisjoint(others):
            pairs = [(a, b) for a, b in product(subjects, others) if a not in fixed or b not in fixed]
            relations += [Relation(a, kind, b, by_centres=True) for a, b in pairs]
        else:
            repairs.append(f"Ignored {quoted(f'{subject} {kind} {other}')}, which does not name two of the objects.")
    boxes = repair(layout.boxes, relations, fixed)
    if boxes is None:
        listed = "; ".join(" ".join(relation) for relation in dict.fromkeys(stated))
        raise Fault(f"These relations cannot all hold: {listed}.")
    for index, (before, after) in enumerate(zip(layout.boxes, boxes, strict=True)):
        if before != after:
            false = (r for r in relations if index in (r.subject, r.other) and not r.holds(layout.boxes))
            reasons = dict.fromkeys(f"{layout.phrases[r.subject]} is {r.kind} {layout.phrases[r.other]}" for r in false)
            reason = f"so that {' and '.join(reasons)}" if reasons else "to make it a box on the canvas"
            repairs.append(f"Moved {quoted(layout.phrases[index])} from {_shown(before)} to {_shown(after)} {reason}.")
    return Layout(layout.phrases, boxes, repairs)


def _named(name: str, phrases: list[str]) -> list[int]:
    exact = [index for index, phrase in enumerate(phrases) if same_thing(phrase, name)]
    return exact or [index for index, phrase in enumerate(phrases) if is_a(phrase, name) or is_a(name, phrase)]


def _shown(box: Box) -> str:
    return f"({', '.join(f'{corner:.2f}' for corner in box)})"
